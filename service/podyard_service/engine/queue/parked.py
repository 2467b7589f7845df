"""unschedulableQ: parked pods by shape, and which of them an event has woken."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.excluded_nodes import ExcludedNodeSets
from podyard_service.engine.queue.pod_heap import PodHeap
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.counts import CountSubscribers

_Column = NDArray[np.int64]

_ASLEEP, _IF_ROOM, _AWAKE = 0, 1, 2
_ROOM_FREED = int(Event.ROOM_FREED)
_IF_GROWN = int(Event.ROOM_FREED | Event.NODE_CAPACITY)
_RETRIED_SHAPES = 200
_NO_REACH = -(2**31)
_INSPECTED_ROWS = 8  # with more freed rows than this, shapes that could preempt are simply tried
_INSPECTED_CELLS = 200_000  # closures times freed rows; with more, closures are not consulted

# Nominees wait apart from the rest of their shape, which may still need to preempt. A pod that
# is set apart has a group of its own.
_Key = tuple[Shape, bool | Pod]


class _Group:
    __slots__ = ("diagnosis", "pods", "slot", "tried")

    def __init__(self, slot: int) -> None:
        self.slot = slot
        self.pods = PodHeap()
        self.diagnosis: Diagnosis | None = None
        self.tried: tuple[int, int] | None = None  # the cluster's layout and version at that time


class ParkedPods:
    """Moving woken pods to activeQ would rewrite 100,000 rows for one freed slot.

    So an event only marks shapes, in columns with one slot to a shape. The cycle takes the head of
    the best marked shape as if it stood in activeQ. A shape stays marked while its pods bind, and
    sleeps again at its first failure. Marks are not stored: a loaded shape starts out marked.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._groups: dict[_Key, _Group] = {}
        self._by_slot: list[_Group | None] = []
        self._spare_slots: list[int] = []
        self._mark: NDArray[np.int8] = np.zeros(0, np.int8)
        self._wakes_on: _Column = np.zeros(0, np.int64)
        self._priority: _Column = np.zeros(0, np.int64)
        self._preempts_below: _Column = np.zeros(
            0, np.int64
        )  # it may evict pods below this priority
        self._copies: _Column = np.zeros(0, np.int64)  # how many must fit at once
        self._arrival: _Column = np.zeros(0, np.int64)  # of the head
        self._wide: Mask = np.zeros(0, bool)  # a rule that spans nodes is among its causes
        self._excluded_nodes = ExcludedNodeSets()
        self._needs: dict[str, _Column] = {}
        self._watchers: CountSubscribers[_Group] = CountSubscribers()
        self._apart: set[Pod] = set()
        self._moved: set[Family] = set()
        self._events = 0  # not yet turned into marks
        self._joined: list[int] | None = None  # the same for new rows, if nodes have come or gone
        self._swept = 0  # the slots that the sweep under way has passed
        self._freed: set[int] = set()  # the rows that _IF_ROOM marks refer to
        self._freed_rows: Rows = np.zeros(0, np.intp)
        self._woken: _Group | None = None
        self._settled = True  # whether `_woken` is up to date

    def __bool__(self) -> bool:
        return bool(self._groups)

    def members(self, shape: Shape, nominated: bool) -> Iterator[Pod]:
        group = self._groups.get((shape, nominated))
        return iter(group.pods if group else ())

    def groups(self) -> Iterator[tuple[Pod, PodHeap, Diagnosis | None]]:
        """Each group's first pod, all its pods, and its last try's result since the load."""
        for group in self._groups.values():
            if head := group.pods.head():
                yield head, group.pods, group.diagnosis

    def add(self, pod: Pod) -> None:
        """A shape's first pod marks it, until `put_to_sleep`."""
        group = self._groups.get(self._key(pod)) or self._open(self._key(pod))
        group.pods.add(pod)
        self._note_head(group)

    def remove(self, pod: Pod) -> None:
        key = self._key(pod)
        group = self._groups[key]
        self._apart.discard(pod)
        group.pods.remove(pod)
        self._note_head(group)
        if not group.pods:
            del self._groups[key]
            self._watchers.set(group)
            self._by_slot[group.slot] = None
            self._mark[group.slot] = self._wakes_on[group.slot] = 0
            self._excluded_nodes.set(group.slot, b"")
            self._spare_slots.append(group.slot)

    def set_apart(self, pod: Pod, apart: bool) -> None:
        if apart != (pod in self._apart):
            self.remove(pod)
            if apart:
                self._apart.add(pod)
            self.add(pod)

    def deactivate(self, pod: Pod) -> None:
        """Unmark its group, until `rouse`."""
        group = self._groups[self._key(pod)]
        self._mark[group.slot], self._settled, group.tried = _ASLEEP, False, None

    def activate(self, pod: Pod) -> None:
        self._mark[self._groups[self._key(pod)].slot], self._settled = _AWAKE, False

    def sleeping(self, shape: Shape, current: bool) -> Diagnosis | None:
        """Call this right after `head`. Why the shape fits nowhere, if it is known not to.

        With `current`, only if nothing has changed since, so that the reasons are as a try's.
        """
        group = self._groups.get((shape, False))
        if not group or not group.tried or self._mark[group.slot]:
            return None
        cluster = self._cluster
        stale = current and group.tried != (cluster.rules_generation, cluster.pod_generation)
        return None if stale else group.diagnosis

    def put_to_sleep(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """The pod's shape has just been found to fit nowhere."""
        group = self._groups[self._key(pod)]
        slot = group.slot
        if self._mark[slot]:
            self._mark[slot], self._settled = _ASLEEP, False
        group.tried = self._cluster.rules_generation, self._cluster.pod_generation
        if diagnosis is group.diagnosis:
            return
        group.diagnosis = diagnosis
        wakes_on = diagnosis.wakes_on
        if Event.ROOM_FREED in wakes_on:
            # A wake-up that is skipped for lack of room is owed once the node grows.
            wakes_on |= Event.NODE_CAPACITY
        self._wakes_on[slot], self._copies[slot] = wakes_on, diagnosis.copies
        preempts = diagnosis.preempts and not pod.nominated
        self._preempts_below[slot] = pod.shape.priority if preempts else _NO_REACH
        self._watchers.set(group, diagnosis.heeds)
        self._wide[slot] = bool(diagnosis.heeds)
        self._excluded_nodes.set(slot, diagnosis.excluded_nodes)
        for resource in diagnosis.needs:
            if resource not in self._needs and self._cluster.offers(resource):
                self._needs[resource] = np.zeros(len(self._by_slot), np.int64)
        for resource, column in self._needs.items():
            column[slot] = diagnosis.needs.get(resource, 0)

    def wake(self, events: Event) -> None:
        if self._groups:
            self._events |= int(events)

    def room_freed(self, *rows: int) -> None:
        if self._groups:
            self._events |= _ROOM_FREED
            self._freed.update(rows)

    def nodes_changed(self, joined: int | None) -> None:
        """A node has joined at this row, or has left."""
        if self._groups:
            self._joined = self._joined or []
            if joined is not None:
                self._joined.append(joined)

    def sweep(self, slots: int) -> bool:
        """Mark the shapes in the next few slots. Returns whether more are to come."""
        some = slice(self._swept, self._swept + slots)
        self._mark[some][self._wakes_on[some] != 0], self._settled = _AWAKE, False
        self._swept = some.stop if some.stop < len(self._by_slot) else 0
        return bool(self._swept)

    def moved(self, family: Family) -> bool:
        """Whether that may wake any pod."""
        if self._watchers:
            self._moved.add(family)
        return bool(self._moved)

    def head(self) -> Pod | None:
        """The best of the pods that are worth another try."""
        if self._joined is not None:
            self._mark_for_nodes(self._joined)
        if self._events:
            self._mark_for_events()
        while self._moved:
            for group in self._watchers.heeding(self._moved.pop()):
                self._mark[group.slot], self._settled = _AWAKE, False
        if not self._settled:
            self._woken, self._settled = self._best_marked(), True
        return self._woken.pods.head() if self._woken else None

    def _mark_for_nodes(self, joined: list[int]) -> None:
        """Trying 20,000 shapes for each new node would starve all later pods.

        The first few are tried, to renew their reasons. For the others, unless a rule that spans
        nodes rejected them, only the new node can have changed, as if room were freed on it.
        """
        self._joined, self._settled = None, False
        slots = np.flatnonzero(self._wakes_on)
        rest = slots[np.lexsort((self._arrival[slots], -self._priority[slots]))[_RETRIED_SHAPES:]]
        rest = rest[~self._wide[rest]]
        self._mark[np.setdiff1d(slots, rest, assume_unique=True)] = _AWAKE
        if joined and len(rest):
            self._wakes_on[rest] |= _IF_GROWN
            self.room_freed(*joined)
            for row in joined:
                self._excluded_nodes.reopen(row)

    def _mark_for_events(self) -> None:
        events, self._events, self._settled = self._events, 0, False
        if events & _ROOM_FREED:
            self._freed_rows = np.fromiter(self._freed, np.intp)
            self._mark[(self._wakes_on & _ROOM_FREED != 0) & (self._mark == _ASLEEP)] = _IF_ROOM
        if others := events & ~_ROOM_FREED:
            self._mark[self._wakes_on & others != 0] = _AWAKE

    def _best_marked(self) -> _Group | None:
        if self._freed:
            self._drop_marks_without_room()
        slots = np.flatnonzero(self._mark)
        if len(slots) > 1:
            priorities = self._priority[slots]
            slots = slots[priorities == priorities.max()]
            return self._by_slot[int(slots[self._arrival[slots].argmin()])]
        return self._by_slot[int(slots[0])] if len(slots) else None

    def _drop_marks_without_room(self) -> None:
        slots = np.flatnonzero(self._mark == _IF_ROOM)
        cramped = slots[self._cramped(slots)] if len(slots) else slots
        if self._cluster.holds_lower(int(self._preempts_below[cramped].max(initial=_NO_REACH))):
            cramped = cramped[~self._could_make_room(cramped)]
        self._mark[cramped] = _ASLEEP
        if len(cramped) == len(slots):
            self._freed.clear()

    def _cramped(self, slots: Rows) -> Mask:
        """Whether the freed rows that are open to a shape all lack something that it needs."""
        cluster, rows = self._cluster, self._freed_rows
        if len(self._excluded_nodes) * len(rows) <= _INSPECTED_CELLS:
            open, closures = self._excluded_nodes.open(rows), self._excluded_nodes.of_slot[slots]
        else:
            open, closures = np.ones((1, len(rows)), bool), np.zeros(len(slots), np.intp)
        cramped: Mask = ~np.logical_or.reduce(open, axis=1)[closures]
        copies = self._copies[slots].astype(float)
        for resource, column in self._needs.items():
            free, needs = cluster.free(resource), column[slots]
            cramped |= needs > (open * free[rows]).max(axis=1, initial=0)[closures]
            if copies.max() > 1:
                cramped |= needs * copies > np.maximum(free, 0).sum()
        return cramped

    def _could_make_room(self, slots: Rows) -> Mask:
        """On one of the freed rows, by evicting every pod that the shape outranks."""
        cluster, reach = self._cluster, self._preempts_below[slots]
        if len(self._freed_rows) > _INSPECTED_ROWS:
            return reach > _NO_REACH
        could = np.zeros(len(slots), bool)
        for node in filter(None, (cluster.rows[row] for row in self._freed_rows)):
            shapes = sorted((pod.shape for pod in node.pods), key=lambda shape: shape.priority)
            outranked = np.searchsorted([shape.priority for shape in shapes], reach)
            open = self._excluded_nodes.open(np.array([node.row]))[
                self._excluded_nodes.of_slot[slots], 0
            ]
            fits = open & (outranked > 0)
            for resource, needs in self._needs.items():
                held = np.cumsum([0.0, *(shape.requests.get(resource, 0) for shape in shapes)])
                room = cluster.free(resource)[node.row] + held[outranked]
                fits &= needs[slots] <= np.maximum(room, 0)
            could |= fits
        return could

    def _key(self, pod: Pod) -> _Key:
        return pod.shape, pod if pod in self._apart else pod.nominated is not None

    def _note_head(self, group: _Group) -> None:
        if head := group.pods.head():
            self._arrival[group.slot] = head.work_arrival
        if self._mark[group.slot]:
            self._settled = False

    def _open(self, key: _Key) -> _Group:
        if not self._spare_slots:
            self._grow()
        group = self._groups[key] = _Group(self._spare_slots.pop())
        self._by_slot[group.slot] = group
        self._priority[group.slot] = key[0].priority
        self._mark[group.slot] = _AWAKE
        return group

    def _grow(self) -> None:
        size = len(self._by_slot)
        extra = max(16, size // 4)
        self._spare_slots = list(reversed(range(size, size + extra)))
        self._by_slot += [None] * extra
        self._mark = np.pad(self._mark, (0, extra))
        self._wakes_on = np.pad(self._wakes_on, (0, extra))
        self._priority = np.pad(self._priority, (0, extra))
        self._preempts_below = np.pad(self._preempts_below, (0, extra))
        self._copies = np.pad(self._copies, (0, extra))
        self._arrival = np.pad(self._arrival, (0, extra))
        self._wide = np.pad(self._wide, (0, extra))
        self._excluded_nodes.grow(extra)
        self._needs = {name: np.pad(needs, (0, extra)) for name, needs in self._needs.items()}
