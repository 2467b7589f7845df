"""When and where there will be room for some pods, if bound pods run to their time limits."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.room import Charged, copies, scaled
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.bound_pods import (
    NEVER_ENDS,
    UNLIMITED,
    BoundPodMatrix,
    WithoutPods,
)
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.node_labels import label_column

_MOMENT = 0.001


class Slot(NamedTuple):
    start: float  # UNLIMITED if it takes the exit of a pod that has no time limit
    rows: Rows
    amounts: dict[str, Numbers]  # for each of the rows, in the unit of Charged


class Forecast:
    """Read it before the cluster changes. Replicas are taken never to end."""

    def __init__(
        self,
        cluster: Cluster,
        rankings: RankingCache,
        bound_pods: BoundPodMatrix,
        wanted: Counter[Shape],
        topology_key: str,
        within: Mask | None,
    ) -> None:
        bound_pods.refresh()
        self._cluster = cluster
        self._bound_pods = bound_pods
        self._wanted = wanted
        self._domains = label_column(cluster, topology_key).codes if topology_key else None
        self._weights = {
            resource: bound_pods.weights(Charged(resource))[bound_pods.ids]
            for shape in wanted
            for resource in charge_of(shape)
        }
        self.suited: dict[Shape, Mask] = {}  # where each could go, were the nodes empty
        mortal = (bound_pods.ids > 0) & (bound_pods.end < NEVER_ENDS)
        for shape in wanted:
            rules = rankings.of(shape).rules
            view = WithoutPods(np.arange(cluster.size), bound_pods, bound_pods.ids, mortal)
            # A pod's affinity may need the very pods that were taken away.
            suited = ~(
                rules.unfit(view, ignore_nominees=True)
                & rules.unfit(rules.everywhere, ignore_nominees=True)
            )
            self.suited[shape] = suited if within is None else suited & within

    def earliest(self, now: float) -> Slot | None:
        """None if they could never fit."""
        # A pod that is overdue holds its room until its exit is known.
        end = np.maximum(self._bound_pods.end, now + _MOMENT)
        times = [now, *np.unique(end[(self._bound_pods.ids > 0) & (end <= UNLIMITED)]).tolist()]
        low, high = 0, len(times) - 1
        found = self._fit(times[high], end)
        while found and low < high:
            middle = (low + high) // 2
            if slot := self._fit(times[middle], end):
                found, high = slot, middle
            else:
                low = middle + 1
        return found

    def _fit(self, time: float, end: Numbers) -> Slot | None:
        staying = end > time
        free = {r: self._free(r, staying) for r in self._weights}
        # Nodes that have the least to wait for come first, and so the least lies idle.
        busy = sum(
            weights.sum(axis=0) / np.maximum(self._free(r, False), 1)
            for r, weights in self._weights.items()
        )
        order = np.argsort(busy, kind="stable")
        if self._domains is None:
            return self._fill(time, free, order)
        enough = np.ones(self._domains.max(initial=0) + 1, bool)
        for shape, count in self._wanted.items():
            room = copies(shape, free.__getitem__) * self.suited[shape]
            enough &= np.bincount(self._domains, room, len(enough)) >= count
        for code in dict.fromkeys(self._domains[order][enough[self._domains[order]]].tolist()):
            if code and (slot := self._fill(time, free, order[self._domains[order] == code])):
                return slot
        return None

    def _free(self, resource: str, staying: Mask | bool) -> Numbers:
        held: Numbers = (self._weights[resource] * staying).sum(axis=0)
        return scaled(resource, self._cluster.allocatable(resource)) - held

    def _fill(self, time: float, free: Mapping[str, Numbers], rows: Rows) -> Slot | None:
        left = {resource: column[rows] for resource, column in free.items()}
        for shape, count in self._wanted.items():
            room = copies(shape, left.__getitem__) * self.suited[shape][rows]
            taken = np.diff(np.minimum(room.cumsum(), count), prepend=0)
            if taken.sum() < count:
                return None
            for resource, amount in charge_of(shape).items():
                left[resource] = left[resource] - taken * amount
        amounts = {resource: free[resource][rows] - left[resource] for resource in free}
        used = amounts["pods"] > 0
        return Slot(time, rows[used], {resource: each[used] for resource, each in amounts.items()})
