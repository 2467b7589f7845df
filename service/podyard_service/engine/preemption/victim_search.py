"""The search for one shape's cheapest victims on every node."""

from dataclasses import dataclass

import numpy as np

from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets, EvictionLimit
from podyard_service.engine.preemption.victim_bounds import (
    Cost,
    at_most,
    cost_bounds,
    could_make_room,
)
from podyard_service.engine.state.bound_pods import PRIORITY_OFFSET, BoundPodMatrix, WithoutPods
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.timeline import start_of
from podyard_service.engine.state.view import View

_FEW_ROWS = 4  # up to so many rows, one round over all slots is cheaper than several over a few
_FIRST_DEPTH = 4  # the slots that the first round empties, at least
_EARLY_ROUNDS = 3  # searches of the rows with the least bound, before all that might still win
_NO_ROWS: Rows = np.zeros(0, np.intp)


@dataclass(frozen=True)
class _OfQueue:
    """A weigh that is 1 for the pods of one queue."""

    name: str

    def __call__(self, shape: Shape, /) -> int:
        return shape.queue_name == self.name


def cost_of(candidate: Candidate) -> tuple[float, ...]:
    """The costs of victims that were chosen elsewhere, as a sort key in the order of `Cost`."""
    priorities = [pod.shape.priority for pod in candidate.victims]
    top = max(priorities, default=-np.inf)
    starts = [start_of(pod) for pod in candidate.victims if pod.shape.priority == top]
    costs = {
        Cost.VIOLATIONS: candidate.violations,
        Cost.TOP_PRIORITY: top,
        Cost.PRIORITY_SUM: sum(priority + PRIORITY_OFFSET for priority in priorities),
        Cost.VICTIMS: len(priorities),
        Cost.AGE: -min(starts, default=np.inf),
    }
    return tuple(costs[criterion] for criterion in Cost)


class VictimSearch:
    """One shape's cheapest victims on every node. Its queries raise PluginError.

    kube-scheduler copies each node, removes its pods of lower priority, and reprieves them one by
    one. Here that would loop over pods in Python. Instead all nodes lose those pods at once, and
    get them back a slot at a time, so the filters run as often as the fullest node has pods.

    Most rows are never searched. Until its victims are asked for, a row holds only a lower bound on
    its costs, which rules out most rows. And unless a filter spans nodes, a row keeps its result
    until its pods change.

    Terminating pods of lower priority count as gone. They cost no further eviction.

    Invariants, once `update` has run:
    - It is valid as long as its rules are. After a PluginError it must be dropped.
    - `_costs` has a row for each `Cost`, and a column for each of the cluster's rows.
    - Where `Cost.VIOLATIONS` is infinite, no eviction helps, and the other costs mean nothing.
    - Elsewhere, the costs are a lower bound where `_bounded` is set. If it is not set, they are
      exact, and `_victims` marks the victims' slots in the matrix of bound pods.
    - The matrix is current for each row on which evictions may help. Others may be stale.
    - Unless it is empty, `_best` is what `best` would find with no row excluded.
    """

    def __init__(self, rules: PreparedRules, bound_pods: BoundPodMatrix, shape: Shape) -> None:
        self.rules = rules
        self._shape = shape
        self._bound_pods = bound_pods
        self._pod_generation = -1
        self._limits: tuple[EvictionLimit, ...] = ()
        self._costs: Numbers = np.zeros((len(Cost), 0))
        self._bounded: Mask = np.zeros(0, bool)
        self._victims: Mask = np.zeros((0, 0), bool)
        self._best = _NO_ROWS

    def update(self, budgets: DisruptionBudgets) -> None:
        """Give a new lower bound to each row that may have changed.

        Loading a row into the matrix and bounding it takes some sixty calls of NumPy. But the row
        that changed is mostly the one that the last preemptor took, and often no eviction helps
        there any more. Plain arithmetic finds that out, and the cheapest of the other rows stand.
        """
        rules, cluster, bound_pods = self.rules, self.rules.cluster, self._bound_pods
        changed = cluster.changed_since(self._pod_generation)
        self._pod_generation = cluster.pod_generation
        limits: tuple[EvictionLimit, ...] = ()
        if budgets.all():
            bound_pods.refresh()
            limits = tuple(budgets.eviction_limits(len(bound_pods.ids)))  # no node has more pods
        if changed is None or limits != self._limits or (changed and rules.cluster_filters):
            self._limits = limits
            self._bound_all()
            return
        hopeful = []
        for row in set(changed):
            if could_make_room(rules, row):
                hopeful.append(row)
            elif self._costs[Cost.VIOLATIONS, row] < np.inf:
                self._costs[Cost.VIOLATIONS, row] = np.inf
                self._bounded[row] = False
                self._best = self._best[self._best != row]
        if hopeful:
            bound_pods.refresh()
        if self._victims.shape != bound_pods.ids.shape:
            self._bound_all()
        elif hopeful:
            rows = np.array(hopeful, np.intp)
            self._costs[:, rows] = cost_bounds(rules, bound_pods, rows)
            self._bounded[rows] = np.isfinite(self._costs[Cost.VIOLATIONS, rows])
            self._best = _NO_ROWS

    def candidate_rows(self, excluded: Mask | None = None) -> Rows:
        """Every row on which evictions make room, bar the excluded. This searches all rows."""
        self._search(self._bounded.nonzero()[0])
        return self._possible_rows(excluded)

    def best(self, excluded: Mask | None = None) -> Rows:
        """The cheapest of `candidate_rows`. Do not change the result."""
        if excluded is not None:
            return self._find_best(excluded)
        if not len(self._best):
            self._best = self._find_best(None)
        return self._best

    def _find_best(self, excluded: Mask | None) -> Rows:
        """The cheapest rows, found by searching as few rows as possible.

        An exact cost that no bound undercuts has won. So the rows with the least bounds are
        searched first. If that does not settle it, all rows that might beat the best so far follow.
        """
        for _ in range(_EARLY_ROUNDS):
            first = self.cheapest(self._possible_rows(excluded))
            if not self._bounded[first].any():
                return first
            self._search(first[self._bounded[first]])
        rows = self._possible_rows(excluded)
        best_exact = self.cheapest(rows[~self._bounded[rows]])
        if len(best_exact):
            rows = rows[at_most(self._costs, self._costs[:, best_exact[0]])[rows]]
        self._search(rows[self._bounded[rows]])
        return self.cheapest(rows[np.isfinite(self._costs[Cost.VIOLATIONS, rows])])

    def cheapest(self, rows: Rows) -> Rows:
        """Those of the rows that tie for the least costs."""
        if len(rows) <= 1:
            return rows
        for criterion in self._costs:
            costs = criterion.take(rows)
            least = costs == costs.min()
            if not least.all():
                rows = rows[least.nonzero()[0]]
        return rows

    def ranked(self, rows: Rows) -> Rows:
        """The rows in order, the cheapest first."""
        order: Rows = np.lexsort(self._costs[::-1, rows])
        return rows[order]

    def candidate(self, row: int) -> Candidate:
        """The victims, most important first, of a row that `best` or `candidate_rows` gave."""
        pods = self._bound_pods.pods[row]
        return Candidate(
            node=self.rules.cluster.node_at(row),
            victims=[pods[slot] for slot in self._victims[:, row].nonzero()[0][::-1]],
            violations=int(self._costs[Cost.VIOLATIONS, row]),
        )

    def _bound_all(self) -> None:
        """Forget all results, and give every row a lower bound."""
        self._bound_pods.refresh()
        self._costs = cost_bounds(self.rules, self._bound_pods, None)
        self._costs[Cost.VIOLATIONS, self.rules.ruled_out] = np.inf
        self._bounded = np.isfinite(self._costs[Cost.VIOLATIONS])
        self._victims = np.zeros(self._bound_pods.ids.shape, bool)
        self._best = _NO_ROWS

    def _possible_rows(self, excluded: Mask | None) -> Rows:
        """The rows on which evictions help, or may help for all that their bounds say."""
        helps = np.isfinite(self._costs[Cost.VIOLATIONS])
        return np.flatnonzero(helps if excluded is None else helps & ~excluded)

    def _search(self, rows: Rows) -> None:
        """Replace the bounds of these rows with their victims and exact costs."""
        if not len(rows):
            return
        fewest_victims = int(self._costs[Cost.VICTIMS, rows].max(initial=0))
        self._costs[Cost.VIOLATIONS, rows] = np.inf  # until victims are found
        self._bounded[rows] = False
        evictable = self._evictable(rows)
        possible = np.logical_or.reduce(evictable)
        filters = *self.rules.own_pods_filters, *self.rules.cluster_filters
        monotone = all(rule.monotone for rule in filters)
        if not monotone and possible.any():
            for _, rejection in self.rules.rejections(View(rows)):
                if rejection.final:
                    possible &= ~rejection.nodes
        if monotone and not self._limits and len(rows) > _FEW_ROWS:
            depth = max(_FIRST_DEPTH, fewest_victims)
        else:
            depth = len(evictable)
        self._search_in_rounds(rows, evictable, possible, depth)

    def _search_in_rounds(self, rows: Rows, evictable: Mask, possible: Mask, depth: int) -> None:
        """Find victims among the first `depth` slots, and double that where it is not enough.

        Removing all evictable pods takes as many steps to reprieve as the fullest node has pods,
        although a few victims usually do. With monotone filters and no eviction limit, if the least
        important few pods make room, all others would be reprieved, and so need not be removed.
        """
        bound_pods = self._bound_pods
        unsettled = possible.nonzero()[0]  # indexes into `rows`
        while len(unsettled):
            is_last_round = depth >= len(evictable)
            tried = rows[unsettled]
            removed = evictable[:depth].take(unsettled, 1)
            view = WithoutPods(tried, bound_pods, bound_pods.ids[:depth].take(tried, 1), removed)
            fits = ~self.rules.unfit(view)
            if not is_last_round:
                # Some pod must have been removed, and no terminating pod may lie deeper.
                fits &= ~bound_pods.terminating[depth, tried] & removed.any(axis=0)
            if fits.any():
                self._reprieve(tried[fits], removed.compress(fits, 1))
            if is_last_round:
                return
            unsettled = unsettled[~fits]
            depth *= 2

    def _evictable(self, rows: Rows) -> Mask:
        """By slot, the pods on these rows that may be evicted, or that count as gone."""
        bound_pods, queue_tree = self._bound_pods, self.rules.cluster.queue_tree
        lower = bound_pods.priority.take(rows, 1) < self._shape.priority
        if len(queue_tree.by_name) == 1:
            return lower
        ids = bound_pods.ids.take(rows, 1)
        terminating = bound_pods.terminating.take(rows, 1)
        own_queue = bound_pods.weights(_OfQueue(self._shape.queue_name))[ids] > 0
        return (lower & own_queue) | (terminating & ~own_queue)

    def _reprieve(self, rows: Rows, removed: Mask) -> None:
        """Put back each removed pod that leaves room for the shape, and record the rest as victims.

        The shape fits on each row without the pods in `removed`, which covers the first slots only.
        """
        bound_pods, depth = self._bound_pods, len(removed)
        slots = slice(depth - 1, None, -1)  # from here on, the most important pod comes first
        removed = removed[slots].copy()
        ids = bound_pods.ids[slots].take(rows, 1)
        contested = removed & ~bound_pods.terminating[slots].take(rows, 1)
        violating = np.zeros_like(contested)
        for limit in self._limits:
            covered = (bound_pods.weights(limit.pods)[ids] > 0) & contested
            violating |= covered & (covered.cumsum(axis=0) > limit.allowed)

        # Pods whose eviction would break a budget get the first chance to stay.
        order = None
        if violating.any():
            order = np.argsort(~violating, axis=0, kind="stable")
            ids = np.take_along_axis(ids, order, 0)
            removed = np.take_along_axis(removed, order, 0)
            contested = np.take_along_axis(contested, order, 0)
        view = WithoutPods(rows, bound_pods, ids, removed)
        view.reprieve(contested, self.rules.unfit)
        victims = view.removed & contested
        if order is not None:
            np.put_along_axis(victims, order, victims.copy(), 0)
        self._record(rows, victims[::-1], violating[::-1])

    def _record(self, rows: Rows, victims: Mask, violating: Mask) -> None:
        """Store the rows' victims and their exact costs. The masks cover the first slots only."""
        depth = len(victims)
        self._victims[:depth, rows] = victims
        self._victims[depth:, rows] = False
        priority = self._bound_pods.priority[:depth].take(rows, 1)
        start = self._bound_pods.start[:depth].take(rows, 1)
        top = np.where(victims, priority, -np.inf).max(axis=0)
        costs = np.empty((len(Cost), len(rows)))
        costs[Cost.VIOLATIONS] = (victims & violating).sum(axis=0)
        costs[Cost.TOP_PRIORITY] = top
        costs[Cost.PRIORITY_SUM] = np.where(victims, priority + PRIORITY_OFFSET, 0).sum(axis=0)
        costs[Cost.VICTIMS] = victims.sum(axis=0)
        costs[Cost.AGE] = -np.where(victims & (priority == top), start, np.inf).min(axis=0)
        self._costs[:, rows] = costs
