"""One shape's cheapest victims on every node."""

import numpy as np

from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.victim_bounds import at_most, least_costs
from podyard_service.engine.preemption.victim_filters import Lent, MinimumRun, OfQueues
from podyard_service.engine.state.bound_pods import (
    PRIORITY_OFFSET,
    BoundPodMatrix,
    WithoutPods,
    start_of,
)
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import View, Weigh

_FEW_ROWS = 4
_FIRST_DEPTH = 4
_GUESSES = 3  # rounds on the most promising rows, before all that might still win
_CRITERIA = 5

Limits = tuple[tuple[Weigh, int], ...]


def cost_of(candidate: Candidate) -> tuple[float, ...]:
    """The key by which `VictimSearch` ranks nodes, for victims that were chosen elsewhere."""
    priorities = [pod.shape.priority for pod in candidate.victims]
    top = max(priorities, default=-np.inf)
    starts = [start_of(pod) for pod in candidate.victims if pod.shape.priority == top]
    total = sum(priority + PRIORITY_OFFSET for priority in priorities)
    return candidate.violations, top, total, len(priorities), -min(starts, default=np.inf)


class VictimSearch:
    """One shape's best victims on every node.

    Copying each node to try evictions on it would loop over pods in Python. Instead all nodes lose
    their lower pods at once, and get them back a slot at a time, so the filters run as often as the
    fullest node has pods. Unless a filter spans nodes, only changed rows are searched again.
    Until its victims are asked for, a row holds only a lower bound, which rules out most rows.

    Lower pods that were already told to stop count as gone. They cost no further eviction.
    """

    def __init__(
        self,
        rules: PreparedRules,
        bound_pods: BoundPodMatrix,
        shape: Shape,
        reclaim_at: float | None = None,
    ) -> None:
        """With `reclaim_at`, the pods that can go are those that other queues have borrowed for."""
        self.rules = rules
        self.spared_until: float | None = None  # when a minimum run time next ends
        self._shape = shape
        self._reclaim_at = reclaim_at
        self._lent = Lent(rules.cluster.queue_tree, shape)
        self._bound_pods = bound_pods
        self._version = -1
        self._limits: Limits = ()
        # The least wins. The first is infinite where no eviction helps.
        self._costs: Numbers = np.zeros((_CRITERIA, 0))
        self._bounded: Mask = np.zeros(0, bool)  # where the costs are only lower bounds
        self._victims: Mask = np.zeros((0, 0), bool)

    def candidate_rows(self, excluded: Mask | None = None) -> Rows:
        self._work_out(self._bounded.nonzero()[0])
        return self._open(excluded)

    def best(self, excluded: Mask | None = None) -> Rows:
        """The same as the cheapest of the candidates."""
        for _ in range(_GUESSES):
            first = self.cheapest(self._open(excluded))
            if not self._bounded[first].any():
                return first
            self._work_out(first[self._bounded[first]])
        rows = self._open(excluded)
        if len(known := self.cheapest(rows[~self._bounded[rows]])):
            rows = rows[at_most(self._costs, self._costs[:, known[0]])[rows]]
        self._work_out(rows[self._bounded[rows]])
        return self.cheapest(rows[np.isfinite(self._costs[0, rows])])

    def _open(self, excluded: Mask | None) -> Rows:
        helps = np.isfinite(self._costs[0])
        return np.flatnonzero(helps if excluded is None else helps & ~excluded)

    def cheapest(self, rows: Rows) -> Rows:
        for criterion in self._costs if len(rows) > 1 else ():
            costs = criterion.take(rows)
            if not (least := costs == costs.min()).all():
                rows = rows[least.nonzero()[0]]
        return rows

    def ranked(self, rows: Rows) -> Rows:
        order: Rows = np.lexsort(self._costs[::-1, rows])
        return rows[order]

    def candidate(self, row: int) -> Candidate:
        node, pods = self.rules.cluster.node_at(row), self._bound_pods.pods[row]
        victims = [pods[slot] for slot in self._victims[:, row].nonzero()[0][::-1]]
        return Candidate(node, victims, int(self._costs[0, row]))

    def update(self, limits: Limits) -> None:
        cluster, extent = self.rules.cluster, self._bound_pods.ids.shape
        if (self._version, self._limits) == (cluster.pod_generation, limits):
            return
        changed = cluster.changed_since(self._version)
        stale = (
            self.rules.cluster_filters or limits != self._limits or self._victims.shape != extent
        )
        self._version, self._limits = cluster.pod_generation, limits
        if changed is None or stale:
            self._costs = least_costs(self.rules, self._bound_pods, None)
            self._costs[0, self.rules.ruled_out] = np.inf
            self._bounded = np.isfinite(self._costs[0])
            self._victims = np.zeros(extent, bool)
            return
        rows = np.array(list(set(changed)), np.intp)
        rows = rows[~self.rules.ruled_out[rows]]
        self._costs[:, rows] = least_costs(self.rules, self._bound_pods, rows)
        self._bounded[rows] = np.isfinite(self._costs[0, rows])

    def _work_out(self, rows: Rows) -> None:
        if not len(rows):
            return
        fewest = int(self._costs[3, rows].max(initial=0))
        self._costs[0, rows], self._bounded[rows] = np.inf, False
        lower = self._lower(rows)
        filters = *self.rules.own_pods_filters, *self.rules.cluster_filters
        monotone, hopeful = all(rule.monotone for rule in filters), np.logical_or.reduce(lower)
        if not monotone and hopeful.any():
            for _, rejection in self.rules.rejections(View(rows)):
                if rejection.final:
                    hopeful &= ~rejection.nodes
        deepening = monotone and not self._limits and len(rows) > _FEW_ROWS
        self._descend(rows, lower, hopeful, max(_FIRST_DEPTH, fewest) if deepening else len(lower))

    def _descend(self, rows: Rows, lower: Mask, hopeful: Mask, depth: int) -> None:
        """Where the least few pods make enough room, all others stay, and need no look."""
        bound_pods, left = self._bound_pods, hopeful.nonzero()[0]
        while len(left):
            some, gone = rows[left], lower[:depth].take(left, 1)
            view = WithoutPods(some, bound_pods, bound_pods.ids[:depth].take(some, 1), gone)
            fits = ~self.rules.unfit(view)
            if depth < len(lower):
                fits &= ~bound_pods.terminating[depth, some] & gone.any(axis=0)
            if fits.any():
                self._reprieve(some[fits], gone.compress(fits, 1))
            left, depth = left[~fits] if depth < len(lower) else left[:0], 2 * depth

    def _lower(self, rows: Rows) -> Mask:
        """The pods that can go, or are going."""
        bound_pods, queue_tree, now = (
            self._bound_pods,
            self.rules.cluster.queue_tree,
            self._reclaim_at,
        )
        lower = bound_pods.priority.take(rows, 1) < self._shape.priority
        if len(queue_tree.by_name) == 1:
            return lower
        ids, terminating = bound_pods.ids.take(rows, 1), bound_pods.terminating.take(rows, 1)
        own = bound_pods.weights(OfQueues(frozenset([self._shape.queue_name])))[ids] > 0
        if now is None:
            return (lower & own) | (terminating & ~own)
        lent = bound_pods.weights(self._lent)[ids] > 0
        safe_until = (
            bound_pods.bound_at.take(rows, 1)
            + bound_pods.weights(MinimumRun(queue_tree, queue_tree.generation))[ids]
        )
        if (spared := lent & (safe_until > now)).any():
            self.spared_until = min(float(safe_until[spared].min()), self.spared_until or np.inf)
        return (lent & ~spared) | (terminating & (lower | ~own))

    def _reprieve(self, rows: Rows, lower: Mask) -> None:
        """`lower` has the first slots only. Here they are reversed: the most important first."""
        rules, bound_pods, depth = self.rules, self._bound_pods, len(lower)
        slots = slice(depth - 1, None, -1)
        ids, priority = (
            bound_pods.ids[slots].take(rows, 1),
            bound_pods.priority[slots].take(rows, 1),
        )
        start, lower = bound_pods.start[slots].take(rows, 1), lower[slots].copy()
        contested = lower & ~bound_pods.terminating[slots].take(rows, 1)
        violating = np.zeros_like(contested)
        for pods, allowed in self._limits:
            covered = (bound_pods.weights(pods)[ids] > 0) & contested
            violating |= covered & (covered.cumsum(axis=0) > allowed)

        # Pods whose eviction would break a budget get the first chance to stay.
        order = np.argsort(~violating, axis=0, kind="stable") if violating.any() else None
        if order is not None:
            ids, lower = np.take_along_axis(ids, order, 0), np.take_along_axis(lower, order, 0)
            contested = np.take_along_axis(contested, order, 0)
        view = WithoutPods(rows, bound_pods, ids, lower)
        view.readmit(contested, rules.unfit)
        victims = view.removed & contested
        if order is not None:
            np.put_along_axis(victims, order, victims.copy(), 0)

        top = np.where(victims, priority, -np.inf).max(axis=0)
        oldest = np.where(victims & (priority == top), start, np.inf).min(axis=0)
        self._victims[:depth, rows], self._victims[depth:, rows] = victims[::-1], False
        self._costs[:, rows] = (
            (victims & violating).sum(axis=0),
            top,
            np.where(victims, priority + PRIORITY_OFFSET, 0).sum(axis=0),
            victims.sum(axis=0),
            -oldest,
        )
