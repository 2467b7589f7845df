"""unschedulableQ: parked pods in groups of like ones, and which of those an event has woken."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Phase, Pod
from podyard_service.engine.model.queue import Limit, QueueUsage
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.group_columns import GroupColumns
from podyard_service.engine.queue.group_order import first_in_line, in_order
from podyard_service.engine.queue.waitlist import Waitlist
from podyard_service.engine.queue.wake_filter import WakeFilter
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.counts import CountSubscribers
from podyard_service.engine.state.reservation import Pool, Reservation
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.turns import Turns

# Why a group is worth a try, as bits.
_AWAKE = 1
_AWAKE_IF_ROOM = 2  # only if one of the rows that were freed could hold one of its pods
_AWAKE_IF_LIMIT = 4  # only if the limit that was in its way now leaves it enough

_ROOM_FREED = int(Event.ROOM_FREED)
_QUEUE_LIMIT = int(Event.QUEUE_LIMIT)
_ROOM_GROWN = int(Event.ROOM_FREED | Event.NODE_CAPACITY)
_RETRIED_SHAPES = 200  # how many are tried when a node joins or leaves, to renew their reasons


class ParkedGroup(NamedTuple):
    """A group of parked pods, as queries see it."""

    first: Pod  # by rank
    pods: Heap[int, Pod]
    diagnosis: Diagnosis | None  # None if it has not been tried since the engine was loaded


class Group:
    """Parked pods for which a try of the first answers."""

    __slots__ = ("diagnosis", "key", "pods", "slot", "tried_at")

    def __init__(self, key: Hashable, slot: int) -> None:
        self.key = key
        self.slot = slot  # its index in the columns
        self.pods: Heap[int, Pod] = Heap()  # by rank
        self.diagnosis: Diagnosis | None = None  # that of its last try
        self.tried_at: tuple[int, int] | None = None  # the cluster's two generations at that time


def _group_key(pod: Pod, alone: bool) -> Hashable:
    """What the pods of one group have in common. `alone` gives the pod a group of its own.

    Jobs that are alike share a group. Nominees have another than the pods that may still preempt.
    """
    shape, job = pod.shape, pod.shape.job
    if alone:
        return pod
    if not job or pod.nominated:
        return shape, pod.nominated is not None
    if job.has_reservation or job.spec.held or job.progress.failing_nodes:
        return job if job.gang_waiting else (shape, False)
    if not job.is_gang:
        return shape.ranking_shape, shape.queue_name, shape.owner, shape.max_duration
    if job.status.phase == Phase.PENDING and len(job.ready_pods) == job.size:
        return job.likeness
    return job if job.gang_waiting else (shape, False)


class ParkedPods:
    """unschedulableQ. `head` gives the first in line of the pods that are worth another try.

    kube-scheduler moves woken pods to activeQ. Here that would rewrite 100,000 rows because one pod
    has exited. So like pods form a group, and an event only wakes groups, by vector operations on
    columns that have one slot for each group. The cycle takes the first pod of the best woken group
    as if it stood in activeQ. A group stays awake while its pods bind, and sleeps again at its
    first failure.

    Invariants:
    - Every group has a pod and a slot. A spare slot is asleep.
    - A group sleeps only if its last try failed and no event since could change that, or if its
      first pod waits for extenders.
    - Events are only noted as they come. `head` applies them, all at once.
    - Nothing here is stored. A new group is awake, so after a restart every group is tried.
    """

    def __init__(self, cluster: Cluster, reservations: Reservations, turns: Turns) -> None:
        self._overdue_account: QueueUsage | None = None  # that of the head, if it is overdue
        self._cluster = cluster
        self._turns = turns
        self._groups: dict[Hashable, Group] = {}
        self._group_of: dict[Pod, Group] = {}  # unless the pod's shape tells, which saves memory
        self._by_slot: list[Group | None] = []
        self._spare_slots: list[int] = []
        self._awake: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self._columns = GroupColumns(cluster)
        self._by_count: CountSubscribers[Group] = CountSubscribers()  # the pods that it heeds
        self._filter = WakeFilter(cluster, reservations, self._columns)
        self._waitlist = Waitlist(reservations, cluster.timeline, self._columns)
        self._now = 0.0

        # What has happened since the last `head`.
        self._events = 0
        self._moved_families: set[Family] = set()  # of pods that were bound or removed
        self._joined_rows: list[int] | None = None  # None unless a node has joined or left
        self._freed_limits: set[Limit] = set()

        self._freed: set[int] = set()  # the rows that _AWAKE_IF_ROOM refers to
        self._next_to_sweep = 0  # a slot
        self._changed: set[int] = set()  # the slots whose groups have gained or lost pods
        self._best: int | None = None  # the slot of `head`
        self._order: Iterator[int] = iter(())  # those that come after it
        self._best_is_stale = False

    def __bool__(self) -> bool:
        return bool(self._groups)

    @property
    def head_is_overdue(self) -> bool:
        """Whether the head goes before other queues' pods, whatever their shares."""
        return self._overdue_account is not None

    def groups(self) -> Iterator[ParkedGroup]:
        for group in self._groups.values():
            if first := group.pods.first():
                yield ParkedGroup(first, group.pods, group.diagnosis)

    def group_of(self, pod: Pod) -> Group:
        return self._group_of.get(pod) or self._groups[pod.shape, pod.nominated is not None]

    def queues_of_plain_pods(self) -> list[str]:
        columns = self._columns
        plain = np.flatnonzero(~columns.is_job & (columns.wakes_on != 0))
        return [queue.name for queue in columns.queue.among(plain)]

    # Pods coming and going.

    def add(self, pod: Pod, alone: bool = False) -> None:
        """Add a pod to its group. A new group is awake until `put_to_sleep`."""
        key = _group_key(pod, alone)
        group = self._groups.get(key) or self._new_group(key, pod)
        if alone or pod.shape.job:
            self._group_of[pod] = group
        group.pods.add(pod.rank, pod)
        self._note_first_pod(group)

    def remove(self, pod: Pod) -> None:
        group = self.group_of(pod)
        self._group_of.pop(pod, None)
        group.pods.remove(pod.rank)
        self._note_first_pod(group)
        if not group.pods:
            del self._groups[group.key]
            self._by_count.set(group)
            self._by_slot[group.slot] = None
            self._awake[group.slot] = 0
            self._columns.clear(group.slot)
            self._spare_slots.append(group.slot)

    def regroup(self, pod: Pod, alone: bool = False) -> None:
        """Move a pod to the group to which it belongs by now."""
        if _group_key(pod, alone) != self.group_of(pod).key:
            self.remove(pod)
            self.add(pod, alone)

    def follow_queues(self) -> None:
        """Take up a tree of queues that has been configured anew."""
        for group in self._groups.values():
            if first := group.pods.first():
                self._columns.describe(group.slot, first)

    # The results of tries.

    def put_to_sleep(self, pod: Pod, diagnosis: Diagnosis, pool: Pool | None) -> None:
        """Let the pod's group sleep until an event that the diagnosis names, or its pool's turn."""
        group = self.group_of(pod)
        self._changed.add(group.slot)
        self._awake[group.slot] = 0
        group.tried_at = self._generations()
        if pod.shape.job:
            self._waitlist.join(group.slot, pool, self._now)
        if diagnosis is not group.diagnosis:
            group.diagnosis = diagnosis
            self._columns.set_diagnosis(group.slot, pod, diagnosis)
            self._by_count.set(group, diagnosis.heeds)

    def suspend_group(self, pod: Pod) -> None:
        """Put the pod's group to sleep without a try, while the pod waits for extenders."""
        group = self.group_of(pod)
        group.tried_at = None
        self._waitlist.join(group.slot, None, self._now)
        self._awake[group.slot] = 0

    def sleeping(self, pod: Pod, current: bool) -> Diagnosis | None:
        """Why a pod in activeQ cannot start, if like pods ahead of it sleep. Call it after `head`.

        With `current`, only if the cluster is as it was at the group's try, so that the counts in
        the reason are those that a new try would give.
        """
        group = self._groups.get(_group_key(pod, False))
        if not group or not group.tried_at or self._awake[group.slot]:
            return None
        if current and group.tried_at != self._generations():
            return None
        first = group.pods.first()
        return group.diagnosis if first and first.rank < pod.rank else None

    # Events.

    def advance(self, now: float) -> None:
        self._now = now
        self._best_is_stale |= self._waitlist.advance(now)

    def next_due(self) -> float | None:
        """When a job may next become due, and so get a reservation."""
        due = self._waitlist.next_due
        return due if due < np.inf else None

    def wake_group(self, pod: Pod) -> None:
        self._wake(self.group_of(pod).slot, _AWAKE)

    def wake(self, events: Event) -> None:
        """Wake the groups that wait for one of these events."""
        self._waitlist.note_nodes_changed()
        if self._groups:
            self._events |= int(events)

    def wake_for_guarantees(self) -> None:
        """Wake the groups that may reclaim, if some of their queues' guarantee is unused."""
        columns = self._columns
        owed = columns.queue.where(lambda queue: any(q.has_guarantee_left for q in queue.path))
        self._wake(owed & (columns.wakes_on & int(Event.GUARANTEES) != 0), _AWAKE)

    def wake_jobs_without_pool(self) -> None:
        """Wake the jobs that could not be foreseen to fit at any time."""
        self._wake(self._without_pool(), _AWAKE)

    def room_freed(self, *rows: int) -> None:
        """Wake the groups that wait for room, if one of these rows could hold a pod of theirs."""
        if self._groups:
            self._events |= _ROOM_FREED
            self._freed.update(rows)

    def limit_freed(self, limit: Limit) -> None:
        if self._groups:
            self._events |= _QUEUE_LIMIT
            self._freed_limits.add(limit)

    def reservation_changed(self, reservation: Reservation) -> None:
        """Note that a reservation has been made, changed or dropped, so its pool may be vacant."""
        self._waitlist.note_change(reservation)
        self._best_is_stale = True

    def reservation_eased(self, reservation: Reservation) -> None:
        """Wake the groups that a reservation may no longer hold up."""
        for limit in reservation.limits:
            self.limit_freed(limit)
        columns = self._columns
        if reservation.nodes and columns.behind_reservation.any():
            self._freed.update(reservation.rows.tolist())
            self._wake(columns.behind_reservation, _AWAKE_IF_ROOM)
            anywhere = columns.spans_nodes | bool(reservation.requirements.heeds)
            self._wake(columns.behind_reservation & anywhere, _AWAKE)

    def next_in_line(self) -> Mask | None:
        return self._waitlist.next_in_line(self._now)

    def note_passed_over(self, reservation: Reservation, in_line: Mask | None) -> None:
        self._waitlist.note_made(reservation, in_line, self._now)

    def note_served(self, shape: Shape, end: float) -> None:
        """Note that work with this end has got room, which is out of turn in an overdue account."""
        account = self._cluster.queue_tree.account_of(shape)
        if account is self._overdue_account:
            self._waitlist.note_out_of_turn(account, end, self._now)

    def note_not_served(self, account: QueueUsage) -> None:
        self._waitlist.note_not_served(account)

    def nodes_changed(self, joined: int | None) -> None:
        """Note that a node has joined at this row or, with None, that one has left."""
        self._waitlist.note_nodes_changed()
        if self._groups:
            self._joined_rows = self._joined_rows or []
            if joined is not None:
                self._joined_rows.append(joined)

    def pod_moved(self, family: Family) -> None:
        """Note that a pod of this family was bound or removed."""
        if self._by_count:
            self._moved_families.add(family)
        if self._best is not None:  # the room that woke it may be gone, and turns have changed
            self._best_is_stale = True

    def sweep(self, slots: int) -> bool:
        """Wake the groups in the next few slots. Returns whether more slots are to come."""
        some = slice(self._next_to_sweep, self._next_to_sweep + slots)
        self._awake[some][self._columns.wakes_on[some] != 0] = _AWAKE
        self._best_is_stale = True
        self._next_to_sweep = some.stop if some.stop < len(self._by_slot) else 0
        return bool(self._next_to_sweep)

    def head(self) -> Pod | None:
        """The first in line of the pods that are worth another try."""
        columns = self._columns
        if self._joined_rows is not None:
            self._wake_for_node_set(self._joined_rows)
            self._joined_rows = None
        if self._events & _ROOM_FREED:
            self._wake(columns.wakes_on & _ROOM_FREED != 0, _AWAKE_IF_ROOM)
        if others := self._events & ~_ROOM_FREED:
            self._wake(columns.wakes_on & others != 0, _AWAKE)
        self._events = 0
        while self._freed_limits:
            if (code := columns.limit.code(self._freed_limits.pop())) > 0:
                self._wake(columns.limit.codes == code, _AWAKE_IF_LIMIT)
        while self._moved_families:
            for group in self._by_count.subscribers_of(self._moved_families.pop()):
                self._wake(group.slot, _AWAKE)
        if self._changed:
            self._best_is_stale |= any(map(self._is_worth_a_try, self._changed))
            self._changed.clear()
        if self._best_is_stale:
            self._best_is_stale = False
            self._order = self._in_order()
            self._best = next(self._order, None)
        while self._best is not None and not self._is_worth_a_try(self._best):
            self._best = next(self._order, None)
        best = None if self._best is None else self._by_slot[self._best]
        return best.pods.first() if best else None

    def _wake_for_node_set(self, joined: list[int]) -> None:
        """Wake the groups that a change in the set of nodes may help.

        Trying 20,000 shapes for each new node would starve all later pods. So only the first few
        by rank are tried, to renew their reasons, and those that a filter of Reach.CLUSTER rejected
        or that have no pool. For the others only the new node can have changed, as if room were
        freed on it.
        """
        columns = self._columns
        only_limit = (columns.limit.codes > 0) & (columns.wakes_on & _ROOM_FREED == 0)
        slots = np.flatnonzero((columns.wakes_on != 0) & (~only_limit | self._without_pool()))
        by_rank = slots[np.lexsort((columns.position[slots], -columns.priority[slots]))]
        rest = by_rank[_RETRIED_SHAPES:]
        rest = rest[~(columns.spans_nodes | self._without_pool())[rest]]
        self._wake(np.setdiff1d(slots, rest, assume_unique=True), _AWAKE)
        if joined and len(rest):
            columns.wakes_on[rest] |= _ROOM_GROWN
            self.room_freed(*joined)
            for row in joined:
                columns.ruled_out.reopen(row)

    def _without_pool(self) -> Mask:
        without: Mask = self._columns.is_job & (self._columns.pool.codes == 0)
        return without

    def _in_order(self) -> Iterator[int]:
        """The slots that are worth a try now, the first in line first."""
        self._sleep_without_room()
        while True:
            awake, overdue = self._awake != 0, None
            if (in_line := self.next_in_line()) is not None:
                awake |= in_line
                overdue = self._waitlist.overdue(np.flatnonzero(in_line), self._now)
            self._overdue_account = None if overdue is None else self._columns.account.at(overdue)
            slots = np.flatnonzero(awake)
            if len(slots):
                yield first_in_line(slots, self._columns, self._turns, overdue)
            if overdue is None:
                break
        # Tries that fail change no turn. Looking for the first again after each would be quadratic.
        if len(slots) > 1:
            yield from in_order(slots, self._columns, self._turns).tolist()

    def _is_worth_a_try(self, slot: int) -> bool:
        return bool(self._awake[slot]) or self._waitlist.is_next_in_line(slot, self._now)

    def _sleep_without_room(self) -> None:
        """Put back to sleep the groups that what was freed cannot help."""
        awake = self._awake
        if self._freed:
            slots = np.flatnonzero(awake & (_AWAKE_IF_ROOM | _AWAKE) == _AWAKE_IF_ROOM)
            if len(slots):
                rows = np.fromiter(self._freed, np.intp)
                could = self._filter.could_use_rows(slots, rows, self._now)
                awake[slots[~could]] &= ~np.uint8(_AWAKE_IF_ROOM)
            if not len(slots) or not could.any():
                self._freed.clear()
        if self._cluster.queue_tree.limited:
            slots = np.flatnonzero(awake & (_AWAKE_IF_LIMIT | _AWAKE) == _AWAKE_IF_LIMIT)
            if len(slots):
                could = self._filter.could_use_limits(slots, self._now)
                awake[slots[~could]] &= ~np.uint8(_AWAKE_IF_LIMIT)

    def _wake(self, slots: int | Rows | Mask, why: int) -> None:
        self._awake[slots] |= why
        self._best_is_stale = True

    def _generations(self) -> tuple[int, int]:
        return self._cluster.rules_generation, self._cluster.pod_generation

    def _note_first_pod(self, group: Group) -> None:
        """Keep the group's rank, which is its first pod's, after a pod has come or gone."""
        first = group.pods.first()
        if first and first.arrival != self._columns.arrival[group.slot]:
            self._columns.set_first(group.slot, first)
            self._waitlist.note_first_pod(group.slot, self._now)
        self._changed.add(group.slot)

    def _new_group(self, key: Hashable, pod: Pod) -> Group:
        if not self._spare_slots:
            size = len(self._by_slot)
            extra = max(16, size // 4)
            self._spare_slots = list(reversed(range(size, size + extra)))
            self._by_slot += [None] * extra
            self._awake = np.pad(self._awake, (0, extra))
            self._columns.grow(extra)
        group = self._groups[key] = Group(key, self._spare_slots.pop())
        self._by_slot[group.slot] = group
        self._columns.describe(group.slot, pod)
        self._columns.set_first(group.slot, pod)
        self._awake[group.slot] = _AWAKE
        return group
