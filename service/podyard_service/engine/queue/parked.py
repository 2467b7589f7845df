"""unschedulableQ: parked pods by shape, and which of them an event has woken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.ruled_out_nodes import RuledOutNodeSets
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.counts import CountSubscribers

_Column = NDArray[np.int64]

# Whether a group is worth a try.
_ASLEEP = 0
_AWAKE_IF_ROOM = 1  # only if one of the rows that were freed could hold one of its pods
_AWAKE = 2

_ROOM_FREED = int(Event.ROOM_FREED)
_ROOM_GROWN = int(Event.ROOM_FREED | Event.NODE_CAPACITY)
_NEVER_PREEMPTS = -(2**31)  # no priority is below this
_RETRIED_SHAPES = 200  # how many are tried when a node joins or leaves, to renew their reasons
_INSPECTED_ROWS = 8  # with more freed rows than this, shapes that could preempt are simply tried
_INSPECTED_CELLS = 200_000  # excluded sets times freed rows; with more, the sets are not consulted

# A group's key is a shape and whether its pods are nominees, since the other pods of the shape may
# still need to preempt. A pod whose diagnosis holds for it alone has a group of its own.
_Key = tuple[Shape, bool | Pod]


class ParkedGroup(NamedTuple):
    """A group of parked pods, as queries see it."""

    first: Pod  # by rank
    pods: Heap[int, Pod]
    diagnosis: Diagnosis | None  # None if it has not been tried since the engine was loaded


class _Group:
    """Parked pods for which one try answers."""

    __slots__ = ("diagnosis", "pods", "slot", "tried_at")

    def __init__(self, slot: int) -> None:
        self.slot = slot  # its index in the columns of ParkedPods
        self.pods: Heap[int, Pod] = Heap()  # by rank
        self.diagnosis: Diagnosis | None = None  # that of its last try
        self.tried_at: tuple[int, int] | None = None  # the cluster's two generations at that time


class ParkedPods:
    """One tenant's unschedulableQ. `head` gives the best pod that an event has woken.

    kube-scheduler moves woken pods to activeQ. Here that would rewrite 100,000 rows because one pod
    has exited. So pods of one shape form a group, and an event only wakes groups, by vector
    operations on columns that have one slot for each group. The cycle takes the first pod of the
    best woken group as if it stood in activeQ. A group stays awake while its pods bind, and sleeps
    again at its first failure.

    Invariants:
    - Every group has a pod and a slot. A spare slot is asleep, and wakes on nothing.
    - A group sleeps only if its last try failed and no event since could change that, or if its
      first pod waits for extenders.
    - Events are only noted as they come. `head` applies them, all at once.
    - Nothing here is stored. A new group is awake, so after a restart every group is tried.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._groups: dict[_Key, _Group] = {}
        self._pod_specific: set[Pod] = set()  # the pods that have a group of their own
        self._by_slot: list[_Group | None] = []
        self._spare_slots: list[int] = []

        # By slot: whether the group is awake, and its rank.
        self._awake: NDArray[np.int8] = np.zeros(0, np.int8)
        self._priority: _Column = np.zeros(0, np.int64)
        self._arrival: _Column = np.zeros(0, np.int64)  # the work_arrival of its first pod

        # By slot: what its last diagnosis says could help it.
        self._wakes_on: _Column = np.zeros(0, np.int64)  # Events
        self._needs: dict[str, _Column] = {}  # by resource: what a node must have free
        self._copies: _Column = np.zeros(0, np.int64)  # how many of its pods must fit at once
        self._preempts_below: _Column = np.zeros(0, np.int64)  # it may evict lower priorities
        self._spans_nodes: Mask = np.zeros(0, bool)  # a filter of Reach.CLUSTER is among its causes
        self._ruled_out = RuledOutNodeSets()
        self._by_count: CountSubscribers[_Group] = CountSubscribers()  # the pods that it heeds

        # What has happened since the last `head`.
        self._events = 0
        self._moved_families: set[Family] = set()  # of pods that were bound or removed
        self._joined_rows: list[int] | None = None  # None unless a node has joined or left

        self._freed: set[int] = set()  # the rows that _AWAKE_IF_ROOM refers to
        self._freed_rows: Rows = np.zeros(0, np.intp)  # the same, as of the last `head`
        self._next_to_sweep = 0  # a slot
        self._best: _Group | None = None  # the best of the groups that are awake
        self._best_is_stale = False

    def __bool__(self) -> bool:
        return bool(self._groups)

    def members(self, shape: Shape, nominated: bool) -> Iterator[Pod]:
        """The pods of one group, in the order in which they were parked."""
        group = self._groups.get((shape, nominated))
        return iter(group.pods if group else ())

    def groups(self) -> Iterator[ParkedGroup]:
        for group in self._groups.values():
            if first := group.pods.first():
                yield ParkedGroup(first, group.pods, group.diagnosis)

    def add(self, pod: Pod) -> None:
        """Add a pod to its group. A new group is awake until `put_to_sleep`."""
        key = self._key(pod)
        group = self._groups.get(key) or self._new_group(key, pod.shape)
        group.pods.add(pod.rank, pod)
        self._note_first_pod(group)

    def remove(self, pod: Pod) -> None:
        key = self._key(pod)
        group = self._groups[key]
        self._pod_specific.discard(pod)
        group.pods.remove(pod.rank)
        self._note_first_pod(group)
        if not group.pods:
            del self._groups[key]
            self._by_count.set(group)
            self._by_slot[group.slot] = None
            self._awake[group.slot] = _ASLEEP
            self._wakes_on[group.slot] = 0
            self._ruled_out.set(group.slot, b"")
            self._spare_slots.append(group.slot)

    def set_pod_specific(self, pod: Pod, pod_specific: bool) -> None:
        """Give a pod a group of its own, or put it back with its shape."""
        if pod_specific != (pod in self._pod_specific):
            self.remove(pod)
            if pod_specific:
                self._pod_specific.add(pod)
            self.add(pod)

    def wake_group(self, pod: Pod) -> None:
        """Wake the pod's group."""
        self._set_awake(self._groups[self._key(pod)].slot, _AWAKE)

    def suspend_group(self, pod: Pod) -> None:
        """Put the pod's group to sleep without a try, while the pod waits for extenders."""
        group = self._groups[self._key(pod)]
        group.tried_at = None
        self._set_awake(group.slot, _ASLEEP)

    def sleeping(self, shape: Shape, current: bool) -> Diagnosis | None:
        """Why the shape fits nowhere, if its group sleeps. Call this right after `head`.

        With `current`, only if the cluster is as it was at the group's try, so that the counts in
        the reason are those that a new try would give.
        """
        group = self._groups.get((shape, False))
        if not group or not group.tried_at or self._awake[group.slot]:
            return None
        if current and group.tried_at != self._generations():
            return None
        return group.diagnosis

    def put_to_sleep(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """Let the pod's group sleep until an event that the diagnosis of its try names."""
        group = self._groups[self._key(pod)]
        slot = group.slot
        if self._awake[slot]:
            self._set_awake(slot, _ASLEEP)
        group.tried_at = self._generations()
        if diagnosis is group.diagnosis:
            return
        group.diagnosis = diagnosis
        wakes_on = diagnosis.wakes_on
        if Event.ROOM_FREED in wakes_on:
            # A pod that waits for room must also wake when a node's capacity grows.
            wakes_on |= Event.NODE_CAPACITY
        self._wakes_on[slot] = wakes_on
        self._copies[slot] = diagnosis.copies
        preempts = diagnosis.preempts and not pod.nominated
        self._preempts_below[slot] = pod.shape.priority if preempts else _NEVER_PREEMPTS
        self._by_count.set(group, diagnosis.heeds)
        self._spans_nodes[slot] = bool(diagnosis.heeds)
        self._ruled_out.set(slot, diagnosis.ruled_out)
        for resource in diagnosis.needs:
            if resource not in self._needs and self._cluster.offers(resource):
                self._needs[resource] = np.zeros(len(self._by_slot), np.int64)
        for resource, column in self._needs.items():
            column[slot] = diagnosis.needs.get(resource, 0)

    def wake(self, events: Event) -> None:
        """Wake the groups that wait for one of these events."""
        if self._groups:
            self._events |= int(events)

    def room_freed(self, *rows: int) -> None:
        """Wake the groups that wait for room, if one of these rows could hold a pod of theirs."""
        if self._groups:
            self._events |= _ROOM_FREED
            self._freed.update(rows)

    def nodes_changed(self, joined: int | None) -> None:
        """Note that a node has joined at this row or, with None, that one has left."""
        if self._groups:
            self._joined_rows = self._joined_rows or []
            if joined is not None:
                self._joined_rows.append(joined)

    def pod_moved(self, family: Family) -> bool:
        """Note that a pod of this family was bound or removed. True if a group may wake."""
        if self._by_count:
            self._moved_families.add(family)
        return bool(self._moved_families)

    def sweep(self, slots: int) -> bool:
        """Wake the groups in the next few slots. Returns whether more slots are to come."""
        some = slice(self._next_to_sweep, self._next_to_sweep + slots)
        self._awake[some][self._wakes_on[some] != 0] = _AWAKE
        self._best_is_stale = True
        self._next_to_sweep = some.stop if some.stop < len(self._by_slot) else 0
        return bool(self._next_to_sweep)

    def head(self) -> Pod | None:
        """The best of the pods that are worth another try."""
        if self._joined_rows is not None:
            self._wake_for_node_set(self._joined_rows)
            self._joined_rows = None
        if self._events:
            self._wake_for_events(self._events)
            self._events = 0
        while self._moved_families:
            for group in self._by_count.subscribers_of(self._moved_families.pop()):
                self._set_awake(group.slot, _AWAKE)
        if self._best_is_stale:
            self._best = self._best_awake()
            self._best_is_stale = False
        return self._best.pods.first() if self._best else None

    def _wake_for_node_set(self, joined: list[int]) -> None:
        """Wake the groups that a change in the set of nodes may help.

        Trying 20,000 shapes for each new node would starve all later pods. So only the first few
        by rank are tried, to renew their reasons, and those that a filter of Reach.CLUSTER
        rejected. For the others only the new node can have changed, as if room were freed on it.
        """
        slots = np.flatnonzero(self._wakes_on)
        by_rank = slots[np.lexsort((self._arrival[slots], -self._priority[slots]))]
        rest = by_rank[_RETRIED_SHAPES:]
        rest = rest[~self._spans_nodes[rest]]
        self._set_awake(np.setdiff1d(slots, rest, assume_unique=True), _AWAKE)
        if joined and len(rest):
            self._wakes_on[rest] |= _ROOM_GROWN
            self.room_freed(*joined)
            for row in joined:
                self._ruled_out.reopen(row)

    def _wake_for_events(self, events: int) -> None:
        if events & _ROOM_FREED:
            self._freed_rows = np.fromiter(self._freed, np.intp)
            wants_room = (self._wakes_on & _ROOM_FREED) != 0
            self._set_awake(wants_room & (self._awake == _ASLEEP), _AWAKE_IF_ROOM)
        if others := events & ~_ROOM_FREED:
            self._set_awake((self._wakes_on & others) != 0, _AWAKE)

    def _best_awake(self) -> _Group | None:
        if self._freed:
            self._sleep_without_room()
        slots = np.flatnonzero(self._awake)
        if len(slots) > 1:
            priorities = self._priority[slots]
            slots = slots[priorities == priorities.max()]
            return self._by_slot[int(slots[self._arrival[slots].argmin()])]
        return self._by_slot[int(slots[0])] if len(slots) else None

    def _sleep_without_room(self) -> None:
        """Put back to sleep the groups that the freed rows cannot help, even by preemption."""
        slots = np.flatnonzero(self._awake == _AWAKE_IF_ROOM)
        hopeless = slots[self._lack_room(slots)] if len(slots) else slots
        highest = int(self._preempts_below[hopeless].max(initial=_NEVER_PREEMPTS))
        if self._cluster.has_pod_below(highest):
            hopeless = hopeless[~self._could_make_room(hopeless)]
        self._awake[hopeless] = _ASLEEP
        if len(hopeless) == len(slots):
            self._freed.clear()

    def _lack_room(self, slots: Rows) -> Mask:
        """For each slot: whether the freed rows that are open to it lack a resource it needs."""
        rows, ruled_out = self._freed_rows, self._ruled_out
        if len(ruled_out) * len(rows) <= _INSPECTED_CELLS:
            allowed = ruled_out.allowed(rows)
            set_ids = ruled_out.id_of_slot[slots]
        else:  # as if every slot had the empty set
            allowed = np.ones((1, len(rows)), bool)
            set_ids = np.zeros(len(slots), np.intp)
        lacking: Mask = ~np.logical_or.reduce(allowed, axis=1)[set_ids]
        copies = self._copies[slots].astype(float)
        for resource, column in self._needs.items():
            free, needs = self._cluster.free(resource), column[slots]
            most_free = (allowed * free[rows]).max(axis=1, initial=0)  # for each set
            lacking |= needs > most_free[set_ids]
            if copies.max() > 1:
                lacking |= needs * copies > np.maximum(free, 0).sum()
        return lacking

    def _could_make_room(self, slots: Rows) -> Mask:
        """For each slot: whether evicting every lower pod from a freed row would make room."""
        cluster, preempts_below = self._cluster, self._preempts_below[slots]
        if len(self._freed_rows) > _INSPECTED_ROWS:
            return preempts_below > _NEVER_PREEMPTS
        could = np.zeros(len(slots), bool)
        set_ids = self._ruled_out.id_of_slot[slots]
        for node in filter(None, (cluster.rows[row] for row in self._freed_rows)):
            shapes = sorted((pod.shape for pod in node.pods), key=lambda shape: shape.priority)
            lower = np.searchsorted([shape.priority for shape in shapes], preempts_below)
            allowed = self._ruled_out.allowed(np.array([node.row]))[set_ids, 0]
            fits = allowed & (lower > 0)
            for resource, needs in self._needs.items():
                held = np.cumsum([0.0, *(shape.requests.get(resource, 0) for shape in shapes)])
                room = cluster.free(resource)[node.row] + held[lower]
                fits &= needs[slots] <= np.maximum(room, 0)
            could |= fits
        return could

    def _set_awake(self, slots: int | Rows | Mask, value: int) -> None:
        self._awake[slots] = value
        self._best_is_stale = True

    def _generations(self) -> tuple[int, int]:
        return self._cluster.rules_generation, self._cluster.pod_generation

    def _key(self, pod: Pod) -> _Key:
        if pod in self._pod_specific:
            return pod.shape, pod
        return pod.shape, pod.nominated is not None

    def _note_first_pod(self, group: _Group) -> None:
        """Keep the group's rank, which is its first pod's, after a pod has come or gone."""
        if first := group.pods.first():
            self._arrival[group.slot] = first.work_arrival
        if self._awake[group.slot]:
            self._best_is_stale = True

    def _new_group(self, key: _Key, shape: Shape) -> _Group:
        if not self._spare_slots:
            self._grow()
        group = self._groups[key] = _Group(self._spare_slots.pop())
        self._by_slot[group.slot] = group
        self._priority[group.slot] = shape.priority
        self._awake[group.slot] = _AWAKE
        return group

    def _grow(self) -> None:
        size = len(self._by_slot)
        extra = max(16, size // 4)
        self._spare_slots = list(reversed(range(size, size + extra)))
        self._by_slot += [None] * extra
        self._awake = np.pad(self._awake, (0, extra))
        self._priority = np.pad(self._priority, (0, extra))
        self._arrival = np.pad(self._arrival, (0, extra))
        self._wakes_on = np.pad(self._wakes_on, (0, extra))
        self._needs = {name: np.pad(needs, (0, extra)) for name, needs in self._needs.items()}
        self._copies = np.pad(self._copies, (0, extra))
        self._preempts_below = np.pad(self._preempts_below, (0, extra))
        self._spans_nodes = np.pad(self._spans_nodes, (0, extra))
        self._ruled_out.grow(extra)
