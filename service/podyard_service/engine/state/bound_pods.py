"""Every node's pods as matrices, least important first: a slot to a row, a node to a column.

Pods that are exiting come before all others.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from podyard_service.engine.cache import Cache
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.view import Move, View, Weigh

UNLIMITED = 1e18  # the end of a pod that has no time limit
NEVER_ENDS = 2e18  # the end of a replica
PRIORITY_OFFSET = 2**31  # makes every priority count as positive in a sum

_NOT_STARTED = 1e10  # added to the time of its bind, which makes it younger than any that started
_CACHED_WEIGHS = 256
_LEAP_CELLS = 50_000
_IMPORTANCE = itemgetter(0, 1, 2, 3)


class Sums(NamedTuple):
    """Of one resource, for each node."""

    running: Numbers  # up to each slot, over the pods that are not exiting
    largest: Numbers  # of those whose priority is at most the slot's, and at least 1
    exiting: Numbers


class BoundPodMatrix:
    """Only preemption and reservations read these, and bring them up to date when they do."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._version: int | None = None
        self._clear(0)

    def refresh(self) -> None:
        cluster = self._cluster
        changed = None if self._version is None else cluster.changed_since(self._version)
        self._version = cluster.pod_generation
        if changed is None or len(self.shapes) > 2 * self.ids.size + 1024:
            self._clear(cluster.size)
            changed = list(range(cluster.size))
        rows = list(set(changed))
        for row in rows:
            node = cluster.rows[row]
            self._load(row, node.pods if node else ())
        self._widen(0)
        for resource, sums in self._sums.items() if rows else ():
            for whole, part in zip(sums, self._add_up(resource, rows), strict=True):
                whole[..., rows] = part

    def sums(self, resource: str) -> Sums:
        if resource not in self._sums:
            self._sums[resource] = self._add_up(resource, slice(None))
        return self._sums[resource]

    def _add_up(self, resource: str, rows: list[int] | slice) -> Sums:
        weights = self.weights(Requested(resource)).take(self.ids[:, rows])
        staying = weights * ~self.terminating[:, rows]
        exiting = (weights - staying).sum(axis=0)
        largest, priority = np.maximum.accumulate(np.maximum(staying, 1)), self.priority[:, rows]
        largest[:-1][priority[:-1] == priority[1:]] = np.inf  # the last of its priority has it
        return Sums(
            staying.cumsum(axis=0), np.minimum.accumulate(largest[::-1])[::-1].copy(), exiting
        )

    def weights(self, weigh: Weigh) -> Numbers:
        """What a pod weighs, by the id of its shape."""
        known = self._weights.get_or_build(weigh, lambda: np.zeros(1))
        if len(known) <= len(self.shapes):
            new = self.shapes[len(known) - 1 :]
            try:
                known = np.append(known, _weigh_all(weigh, new))
            except Exception:
                # The shape at fault may be of a pod that has left, which a full reload forgets.
                self._version = None
                raise
            self._weights[weigh] = known
        return known

    def _clear(self, size: int) -> None:
        self.pods: dict[int, Sequence[Pod]] = {}
        self.shapes: list[Shape] = []  # the one at index i has id i + 1; id 0 is an empty slot
        self.ids: Rows = np.zeros((0, size), np.intp)
        self.priority: Numbers = np.zeros((0, size))  # infinite for an empty slot
        self.start: Numbers = np.zeros((0, size))
        self.bound_at: Numbers = np.zeros((0, size))
        self.end: Numbers = np.zeros((0, size))  # by when it is gone
        self.terminating: Mask = np.zeros((0, size), bool)
        self.least_priority: Numbers = np.zeros(
            size
        )  # each node's lowest priority, with the offset
        self._sums: dict[str, Sums] = {}
        self._ids: dict[Shape, int] = {}
        self._weights: Cache[Weigh, Numbers] = Cache(_CACHED_WEIGHS)

    def _load(self, row: int, pods: Iterable[Pod]) -> None:
        # A dry run's pods share an arrival, so the order of their binds breaks ties.
        entries = sorted(map(self._entry, pods), key=_IMPORTANCE, reverse=True)[::-1]
        count = len(entries)
        self._widen(count)
        staying, priority, start, _, ids, bound, end, self.pods[row] = (
            zip(*entries, strict=True) if entries else [()] * 8
        )
        self.ids[:count, row], self.priority[:count, row] = ids, priority
        self.bound_at[:count, row], self.end[:count, row] = bound, end
        self.least_priority[row] = min(priority, default=0) + PRIORITY_OFFSET
        self.start[:count, row] = np.negative(start)
        self.terminating[:count, row] = np.logical_not(staying)
        self.ids[count:, row], self.priority[count:, row], self.terminating[count:, row] = (
            0,
            np.inf,
            False,
        )

    def _entry(self, pod: Pod) -> tuple[Any, ...]:
        """The first four fields give the order."""
        shape = pod.shape
        if not (id := self._ids.get(shape)):
            self.shapes.append(shape)
            id = self._ids[shape] = len(self.shapes)
        staying, bound = not shape.family.flags.terminating, pod.attempts[-1].bound_at
        return staying, shape.priority, -start_of(pod), -pod.arrival, id, bound, _end(pod), pod

    def _widen(self, slots: int) -> None:
        depth, width = self.ids.shape
        if slots > depth or width < self._cluster.size:
            extra = (0, max(slots - depth, 0)), (0, self._cluster.size - width)
            self.ids = np.pad(self.ids, extra)
            self.priority = np.pad(self.priority, extra, constant_values=np.inf)
            self.start = np.pad(self.start, extra)
            self.bound_at, self.end = np.pad(self.bound_at, extra), np.pad(self.end, extra)
            self.terminating, self.least_priority = (
                np.pad(self.terminating, extra),
                np.pad(self.least_priority, extra[1]),
            )
            self._sums.clear()


class WithoutPods(View):
    """Each node less the pods in `removed`, which can be put back a slot at a time."""

    hypothetical = True

    def __init__(self, rows: Rows, bound_pods: BoundPodMatrix, ids: Rows, removed: Mask) -> None:
        super().__init__(rows)
        self.removed = removed
        self._bound_pods = bound_pods
        self._ids = ids
        self._sums: dict[Weigh, tuple[Numbers, Numbers]] = {}  # weights by slot, and the result

    def added(self, weigh: Weigh) -> Numbers:
        if weigh not in self._sums:
            weights = self._bound_pods.weights(weigh).take(self._ids)
            self._sums[weigh] = weights, -(weights * self.removed).sum(axis=0)
        return self._sums[weigh][1]

    def moves(self) -> Iterator[Move]:
        return self._moves(self.removed)

    def moves_of(self, weigh: Weigh) -> Iterator[Move]:
        return self._moves(self.removed & (self._bound_pods.weights(weigh)[self._ids] != 0))

    def _moves(self, removed: Mask) -> Iterator[Move]:
        for slot, index in zip(*removed.nonzero(), strict=True):
            yield Move(int(index), self._bound_pods.shapes[self._ids[slot, index] - 1], -1)

    def readmit(self, contested: Mask, unfit: Callable[[View], Mask]) -> None:
        """Put back each contested pod in turn, unless its node would then be `unfit`."""
        if contested.size * len(contested) <= _LEAP_CELLS:
            self._readmit_in_leaps(contested.copy(), unfit)
            return
        for slot in np.flatnonzero(contested.any(axis=1)).tolist():
            self.toggle(slot, contested[slot], 1)
            self.toggle(slot, contested[slot] & unfit(self), -1)

    def _readmit_in_leaps(self, pending: Mask, unfit: Callable[[View], Mask]) -> None:
        """For a few nodes, a call for each slot is nearly all overhead.

        So one call asks about every pending pod with those before it put back, which settles them
        up to the first that does not fit. The next asks about each alone, which settles them up to
        the first that does.
        """
        assert self.rows is not None
        numbers, together = np.arange(len(pending))[:, None], True
        while len((cells := pending.nonzero())[0]):
            slots, nodes = cells
            back = pending.take(nodes, 1) & (numbers <= slots) if together else numbers == slots
            removed = self.removed.take(nodes, 1) & ~back
            asked = WithoutPods(
                self.rows[nodes], self._bound_pods, self._ids.take(nodes, 1), removed
            )
            fits = np.zeros_like(pending)
            fits[cells] = ~unfit(asked)
            breaks = pending & (fits != together)
            settled = pending & (breaks.cumsum(axis=0) <= breaks)
            self.removed ^= settled & fits
            pending ^= settled
            together = not together
        self._sums.clear()

    def toggle(self, slot: int, where: Mask, sign: int) -> None:
        """Put back (1) or remove again (-1) the slot's pods on some nodes."""
        self.removed[slot] ^= where
        factor = where * float(sign)
        for weights, added in self._sums.values():
            added += weights[slot] * factor


def _weigh_all(weigh: Weigh, shapes: list[Shape]) -> Numbers:
    """Each shape's weight. A Count is asked only once for each family."""
    if isinstance(weigh, Count):
        families: set[Family] = {shape.family for shape in shapes}
        by_family = {family: weigh.weigh(family) for family in families}
        return np.array([by_family[shape.family] for shape in shapes], float)
    return np.array([weigh(shape) for shape in shapes], float)


def start_of(pod: Pod) -> float:
    attempt = pod.attempts[-1]
    return attempt.bound_at + _NOT_STARTED if attempt.started_at is None else attempt.started_at


def _end(pod: Pod) -> float:
    attempt, shape = pod.attempts[-1], pod.shape
    if attempt.eviction:
        return attempt.eviction.deadline
    if shape.max_duration:
        return attempt.bound_at + shape.max_duration
    return NEVER_ENDS if shape.job and shape.job.spec.keep_running else UNLIMITED
