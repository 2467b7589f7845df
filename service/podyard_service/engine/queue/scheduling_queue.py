"""The scheduling queue, through which the rest of the engine uses this folder."""

from collections import Counter
from collections.abc import Iterator

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.heap import Heap
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.extenders import ExtenderSet
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.extender_queue import ExtenderQueue
from podyard_service.engine.queue.fair_share import FairShareQueue
from podyard_service.engine.queue.nominator import Nominator
from podyard_service.engine.queue.parked import ParkedGroup
from podyard_service.engine.queue.reason_updater import ReasonUpdater
from podyard_service.engine.queue.reclaim_timer import ReclaimTimer
from podyard_service.engine.state.cluster import Cluster

_BACKLOG = 250  # with more pods in activeQ, one may be parked with a reason from an earlier try


class SchedulingQueue:
    """All waiting pods: activeQ, backoffQ and unschedulableQ. `head` gives the next one to try.

    activeQ and unschedulableQ are divided by Queue object, in `FairShareQueue`. Only `PodLifecycle`
    calls `add`, `remove` and `nominate`, since those change a pod's state.

    Invariants:
    - A pod is here if and only if its `sub_queue` is set, which says where.
    - One in activeQ is in its tenant's heap, unless it is a member of `extender_queue`.
    - Only a pod in unschedulableQ is nominated.
    - `length`, `parked_count` and the two counters of waiting pods agree with the pods.
    """

    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self._cluster = cluster
        self._tenants = FairShareQueue(cluster)
        self.backoff = Deadlines()  # backoffQ
        self.nominator = Nominator(cluster)
        self.extender_queue = ExtenderQueue()
        self.reclaim_timer = ReclaimTimer(cluster.queue_tree)
        self.reasons = ReasonUpdater(self._tenants, changes)
        self.length = 0
        self.parked_count = 0  # how many are in unschedulableQ
        self.waiting_by_family: Counter[Family] = Counter()
        self.waiting_by_claim: Counter[tuple[str, str]] = Counter()
        # `Reservations` compares these two counters to learn whether its forecasts still hold.
        self.exits = 0  # the times that room was freed
        self.replica_moves = 0  # the times that a replica came to a node or left one

    def head(self) -> Pod | None:
        """The next pod to try. It stays the head until its try binds it, parks it or moves it."""
        head = self._tenants.head()
        if self.extender_queue.members:
            ready = self.extender_queue.heads()
            if head:
                ready.append(head)
            head = min(ready, key=lambda pod: pod.rank, default=None)
        if self._cluster.nominees.by_row:
            return self.nominator.head(head)
        return head

    # Pods coming and going.

    def add(self, pod: Pod, sub_queue: SubQueue, backoff_until: float | None = None) -> None:
        """Put a pod that is in no sub-queue into one. `backoff_until` goes with backoffQ."""
        pod.sub_queue = sub_queue
        pod.backoff_until = backoff_until
        shape = pod.shape
        tenant = self._tenants.of(shape)
        self.length += 1
        tenant.length += 1
        self.waiting_by_family[shape.family] += 1
        for claim in shape.family.claims:
            self.waiting_by_claim[claim] += 1
        if backoff_until is not None:
            self.backoff.set(pod, backoff_until)
        elif sub_queue is SubQueue.ACTIVE:
            tenant.active.add(pod.rank, pod)
        else:
            self.parked_count += 1
            self._tenants.parked(shape).add(pod)

    def remove(self, pod: Pod, bound_to: Node | None = None) -> None:
        """Take a pod out of its sub-queue, if it is in one, and end its nomination."""
        if pod.sub_queue is None:
            return
        if self.extender_queue.members:
            self._leave_extender_queue(pod)
        shape = pod.shape
        tenant = self._tenants.by_queue[shape.queue_name]
        if pod.sub_queue is SubQueue.ACTIVE:
            tenant.active.remove(pod.rank)
        elif pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self.parked_count -= 1
            self._tenants.parked(shape).remove(pod)
            self._end_nomination(pod, freed=pod.nominated is not bound_to)
        else:
            self.backoff.clear(pod)
        pod.sub_queue = pod.backoff_until = None
        self.length -= 1
        tenant.length -= 1
        family = shape.family
        if waiting := self.waiting_by_family[family] - 1:
            self.waiting_by_family[family] = waiting
        else:
            self.waiting_by_family.pop(family)
        for claim in family.claims:
            self.waiting_by_claim[claim] -= 1
            if not self.waiting_by_claim[claim]:
                del self.waiting_by_claim[claim]

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """Hold a node for a parked pod, or with None stop doing so and have it tried again."""
        self._leave_extender_queue(pod)
        self._tenants.parked(pod.shape).remove(pod)
        self._end_nomination(pod, freed=True)
        if node:
            self._cluster.nominate(pod, node)
            self.pod_moved(pod.shape, node.row)
        self._tenants.parked(pod.shape).add(pod)
        if not node:
            self.wake_group(pod)

    # The results of tries.

    def put_to_sleep(self, parked: Pod, diagnosis: Diagnosis) -> None:
        """Leave a parked pod's group alone until an event that the diagnosis names."""
        if parked.nominated:
            self.nominator.confirm(parked)
        self._tenants.parked(parked.shape).put_to_sleep(parked, diagnosis)

    def known_diagnosis(self, pod: Pod) -> Diagnosis | None:
        """For the head, if it is in activeQ: why it would fit nowhere, if its shape sleeps.

        With a backlog the diagnosis may be an older one, whose counts of nodes are out of date.
        """
        tenant = self._tenants.by_queue[pod.shape.queue_name]
        if not tenant.parked or pod.sub_queue is not SubQueue.ACTIVE:
            return None
        if pod in self.extender_queue.members:
            return None
        return tenant.parked.sleeping(pod.shape, current=len(tenant.active) <= _BACKLOG)

    def await_extenders(self, pod: Pod, extenders: ExtenderSet) -> None:
        """Have the pod tried only when it has its turn with these extenders."""
        if pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self._tenants.parked(pod.shape).suspend_group(pod)
            self.nominator.confirm(pod)
        elif pod not in self.extender_queue.members:
            self._tenants.of(pod.shape).active.remove(pod.rank)
        self.extender_queue.join(pod, extenders)

    def regroup(self, parked: Pod, pod_specific: bool) -> None:
        """After a try, have a parked pod wait in its shape's group or in one of its own."""
        self._leave_extender_queue(parked)
        self._tenants.parked(parked.shape).set_pod_specific(parked, pod_specific)

    # Waking parked pods.

    def wake_group(self, parked: Pod) -> None:
        """Wake one parked pod's group."""
        self._tenants.parked(parked.shape).wake_group(parked)

    def wake(self, events: Event) -> None:
        """Wake the pods that wait for one of these events, and revalidate every nomination."""
        self._tenants.wake(events)
        self.nominator.revalidate_all()

    def wake_all(self) -> None:
        """Wake every parked pod. They all wait for Event.NODE_SET."""
        self.wake(Event.NODE_SET)

    def wake_for_limit(self, queue_name: str) -> None:
        """Wake the pods of one Queue object that wait for room under a limit."""
        self._tenants.wake(Event.QUEUE_LIMIT, [queue_name])

    def wake_for_room_on(self, rows: list[int]) -> None:
        """Wake the pods that could use these rows, which may have been closed to them."""
        self._tenants.wake_for_room_on(rows)

    def wake_for_guarantees(self, now: float) -> bool:
        """Wake the pods that may reclaim a guarantee if the reclaim timer is due, and say if so."""
        due = self.reclaim_timer.fire(now)
        if due:
            self._tenants.wake(Event.GUARANTEES)
        return due

    def nodes_changed(self, joined: Node | None = None) -> None:
        """Note that this node has joined or, with None, that one has left."""
        self._tenants.nodes_changed(joined.row if joined else None)
        self.nominator.revalidate_all()

    def pod_moved(self, shape: Shape, row: int, freed: bool = False) -> None:
        """Note that a pod of the shape has come to the row or left it, bound or as a nominee.

        With `freed`, other pods may now find room there.
        """
        self._tenants.pod_moved(shape, row, freed)
        self.exits += freed
        if shape.job and shape.job.spec.keep_running:
            self.replica_moves += 1
        if self.length:
            self.reclaim_timer.request()
        if self._cluster.nominees.by_row:
            self.nominator.pod_moved(shape, row)

    def sweep(self, shapes: int) -> bool:
        """Wake about so many more parked shapes. Returns whether any are still to come."""
        more = self._tenants.sweep(shapes)
        if not more:
            self.nominator.revalidate_all()
        return more

    # For queries.

    def lengths(self) -> dict[SubQueue, int]:
        backoff = len(self.backoff)
        return {
            SubQueue.ACTIVE: self.length - backoff - self.parked_count,
            SubQueue.BACKOFF: backoff,
            SubQueue.UNSCHEDULABLE: self.parked_count,
        }

    def length_of(self, queue_name: str) -> int:
        """How many pods of one Queue object wait."""
        tenant = self._tenants.by_queue.get(queue_name)
        return tenant.length if tenant else 0

    def active_heaps(self) -> list[Heap[int, Pod]]:
        """Each tenant's activeQ, without the members of `extender_queue`."""
        return [tenant.active for tenant in self._tenants.by_queue.values()]

    def parked_groups(self) -> Iterator[ParkedGroup]:
        for tenant in self._tenants.by_queue.values():
            yield from tenant.parked.groups()

    def _leave_extender_queue(self, pod: Pod) -> None:
        """Undo `await_extenders`."""
        if pod in self.extender_queue.members:
            self.extender_queue.leave(pod)
            if pod.sub_queue is SubQueue.ACTIVE:
                self._tenants.of(pod.shape).active.add(pod.rank, pod)
            else:
                self.wake_group(pod)

    def _end_nomination(self, pod: Pod, freed: bool) -> None:
        node = pod.nominated
        if not node:
            return
        if self.nominator.by_count:
            self._tenants.wake(Event.NOMINATION)
        self.nominator.forget(pod)
        self._cluster.nominate(pod, None)
        self.pod_moved(pod.shape, node.row, freed)
