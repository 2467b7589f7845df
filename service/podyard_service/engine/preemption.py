"""Where a pod that fits nowhere could go by evicting pods of lower priority, and which ones."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from podyard_service.engine.budgets import Budgets
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.columns import Mask, Numbers, Rows
from podyard_service.engine.counts import Selected
from podyard_service.engine.node import Node
from podyard_service.engine.plan import Plan
from podyard_service.engine.pod import Pod
from podyard_service.engine.residents import Residents, Without, start_of
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import OneNode, View

_CACHED_SEARCHES = 16
_CRITERIA = 5

_Limits = tuple[tuple[Selected, int], ...]


class Choice(NamedTuple):
    node: Node
    victims: list[Pod]  # none if pods that are exiting already make the room
    violations: int  # how many of them break a budget

    def cost(self) -> tuple[float, ...]:
        """The order in which Search ranks nodes, for victims that were chosen elsewhere."""
        priorities = [pod.shape.priority for pod in self.victims]
        top = max(priorities, default=-np.inf)
        starts = [start_of(pod) for pod in self.victims if pod.shape.priority == top]
        total = sum(priority + 2**31 for priority in priorities)
        return self.violations, top, total, len(priorities), -min(starts, default=np.inf)


class Search:
    """One shape's best victims on every node.

    Copying each node to try evictions on it would loop over pods in Python. Instead all nodes lose
    their lower pods at once, and get them back a slot at a time, so the filters run as often as the
    fullest node has pods. Unless a filter spans nodes, only changed rows are searched again.

    Lower pods that were already told to stop count as gone. They cost no further eviction.
    """

    def __init__(self, plan: Plan, residents: Residents) -> None:
        self.plan = plan
        self._residents = residents
        self._version = -1
        self._limits: _Limits = ()
        self._costs: Numbers = np.zeros(
            (_CRITERIA, 0)
        )  # the least wins; infinite if it cannot help
        self._victims: Mask = np.zeros((0, 0), bool)

    def candidates(self) -> Rows:
        return np.flatnonzero(np.isfinite(self._costs[0]))

    def cheapest(self, rows: Rows) -> Rows:
        for criterion in self._costs:
            costs = criterion[rows]
            rows = rows[costs == costs.min(initial=np.inf)]
        return rows

    def ranked(self, rows: Rows) -> Rows:
        order: Rows = np.lexsort(self._costs[::-1, rows])
        return rows[order]

    def choice(self, row: int) -> Choice:
        node, pods = self.plan.cluster.node_at(row), self._residents.pods[row]
        victims = [pods[slot] for slot in self._victims[:, row].nonzero()[0]]
        return Choice(node, victims, int(self._costs[0, row]))

    def update(self, limits: _Limits) -> None:
        cluster, extent = self.plan.cluster, self._residents.ids.shape
        if (self._version, self._limits) == (cluster.version, limits):
            return
        changed = cluster.changed_since(self._version)
        stale = self.plan.wide or limits != self._limits or self._victims.shape != extent
        if changed is None or stale:
            self._costs = np.zeros((_CRITERIA, cluster.size))
            self._victims = np.zeros(extent, bool)
            rows = np.arange(cluster.size)
        else:
            rows = np.array(list(set(changed)), np.intp)
        self._version, self._limits = cluster.version, limits
        self._costs[0, rows] = np.inf
        if len(rows := self._hopeful(rows)):
            self._reprieve(rows)

    def _hopeful(self, rows: Rows) -> Rows:
        """The rows where the pod would fit with all lower pods gone."""
        plan, residents = self.plan, self._residents
        rows = rows[~plan.barred[rows]]
        rows = rows[(residents.priority[:, rows] < plan.shape.priority).any(axis=0)]
        if len(rows) and not all(rule.monotone for rule in (*plan.local, *plan.wide)):
            final = [each.nodes for _, each in plan.judge(View(rows)) if each.final]
            rows = rows[~np.any(final, axis=0)] if final else rows
        if not len(rows):
            return rows
        lower = residents.priority[:, rows] < plan.shape.priority
        return rows[~plan.unfit(Without(rows, residents, residents.ids[:, rows], lower))]

    def _reprieve(self, rows: Rows) -> None:
        plan, residents = self.plan, self._residents
        ids, priority = residents.ids[:, rows], residents.priority[:, rows]
        lower = priority < plan.shape.priority
        contested = lower & ~residents.leaving[:, rows]
        violating = np.zeros_like(contested)
        for pods, allowed in self._limits:
            covered = (residents.weights(pods)[ids] > 0) & contested
            violating |= covered & (covered.cumsum(axis=0) > allowed)

        # Pods whose eviction would break a budget get the first chance to stay.
        order = np.argsort(~violating, axis=0, kind="stable") if violating.any() else None
        if order is not None:
            ids, lower = np.take_along_axis(ids, order, 0), np.take_along_axis(lower, order, 0)
            contested = np.take_along_axis(contested, order, 0)
        view = Without(rows, residents, ids, lower)
        for slot in np.flatnonzero(contested.any(axis=1)).tolist():
            view.toggle(slot, contested[slot], 1)
            view.toggle(slot, contested[slot] & plan.unfit(view), -1)
        victims = view.removed & contested
        if order is not None:
            np.put_along_axis(victims, order, victims.copy(), 0)

        top = np.where(victims, priority, -np.inf).max(axis=0)
        oldest = np.where(victims & (priority == top), residents.start[:, rows], np.inf).min(axis=0)
        self._victims[:, rows] = victims
        self._costs[:, rows] = (
            (victims & violating).sum(axis=0),
            top,
            np.where(victims, priority + 2**31, 0).sum(axis=0),
            victims.sum(axis=0),
            -oldest,
        )


class Preemption:
    def __init__(self, cluster: Cluster, budgets: Budgets) -> None:
        self._cluster = cluster
        self._budgets = budgets
        self._residents = Residents(cluster)
        self._recent: dict[Shape, Search] = {}

    def search(self, plan: Plan) -> Search | None:
        """For a shape that fits nowhere. None if it has nobody to evict."""
        if not plan.may_preempt or not self._cluster.holds_lower(plan.shape.priority):
            return None
        self._residents.refresh()
        search = self._recent.pop(plan.shape, None)
        if search is None or search.plan is not plan:
            search = Search(plan, self._residents)
        search.update(self._budgets.binding(most=len(self._residents.ids)))
        self._recent[plan.shape] = search
        if len(self._recent) > _CACHED_SEARCHES:
            del self._recent[next(iter(self._recent))]
        return search

    def choose(self, plan: Plan, rng: Random) -> Choice | None:
        search = self.search(plan)
        rows = search.cheapest(search.candidates()) if search else ()
        return search.choice(int(rows[rng.randrange(len(rows))])) if search and len(rows) else None


def can_be_met(plan: Plan, nominee: Pod) -> bool:
    """Equals that were nominated later had to leave room for it, so they cannot oust it."""
    assert nominee.nominated
    nominees = plan.cluster.nominees.by_row[nominee.nominated.row]
    later = nominees[nominees.index(nominee) :]
    equals = [pod for pod in later if pod.shape.priority == nominee.shape.priority]
    return fits_after(plan, nominee.nominated, (), equals)


def fits_after(plan: Plan, node: Node, victims: Iterable[Pod], ignored: Sequence[Pod] = ()) -> bool:
    """Whether the pod would fit once the victims, and the lower pods that are exiting, are gone."""
    priority = plan.shape.priority
    exiting = (p for p in node.pods if p.shape.family.marks.leaving and p.shape.priority < priority)
    gone = [pod.shape for pod in {*exiting, *victims}]
    return bool(gone) and not plan.unfit(OneNode(node.row, gone), ignored=ignored)[0]
