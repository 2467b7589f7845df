"""The scheduling queue, through which the rest of the engine uses this folder."""

from collections import Counter
from collections.abc import Iterable, Iterator

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.heap import Heap
from podyard_service.engine.model.allowance import Allowance
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.extenders import ExtenderSet
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.queue import Limit, QueueUsage
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.active import ActivePods, Tenant
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.extender_queue import ExtenderQueue
from podyard_service.engine.queue.nominator import Nominator
from podyard_service.engine.queue.parked import ParkedGroup, ParkedPods
from podyard_service.engine.queue.reason_updater import ReasonUpdater
from podyard_service.engine.queue.reclaim_timer import ReclaimTimer
from podyard_service.engine.queue.reservation_events import ReservationEvents
from podyard_service.engine.queue.short_first import due_ms
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.reservation import Pool, Reservation
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.turns import Turns

_BACKLOG = 250  # with more pods in activeQ, one may be parked with a reason from an earlier try


class SchedulingQueue:
    """All waiting pods: activeQ, backoffQ and unschedulableQ. `head` gives the next one to try.

    Only `PodLifecycle` calls `add`, `remove` and `nominate`, since those change a pod's state.

    Invariants:
    - A pod is here if and only if its `sub_queue` is set, which says where.
    - One in activeQ is in its tenant's heap, unless it is a member of `extender_queue`.
    - Only a pod in unschedulableQ is nominated.
    - `length`, `parked_count` and the two counters of waiting pods agree with the pods.
    """

    def __init__(
        self,
        cluster: Cluster,
        reservations: Reservations,
        turns: Turns,
        changes: Changes,
        allowance: Allowance,
    ) -> None:
        self._cluster = cluster
        self._turns = turns
        self._active = ActivePods(cluster.queue_tree, turns)
        self.parked = ParkedPods(cluster, reservations, turns)
        self.reservation_events = ReservationEvents(cluster.queue_tree, reservations)
        self.backoff = Deadlines()  # backoffQ
        self.nominator = Nominator(cluster)
        self.extender_queue = ExtenderQueue()
        self.reclaim_timer = ReclaimTimer(cluster.queue_tree)
        self.reasons = ReasonUpdater(self.parked, changes, allowance)
        self.length = 0
        self.parked_count = 0  # how many are in unschedulableQ
        self.generation = 0  # raised whenever a pod leaves a sub-queue, or comes or goes on a node
        self.waiting_by_family: Counter[Family] = Counter()
        self.waiting_by_claim: Counter[tuple[str, str]] = Counter()

    def head(self) -> Pod | None:
        """The next pod to try. It stays the head until its try binds it, parks it or moves it."""
        head = self._active.head()
        if self.parked_count and (woken := self.parked.head()):
            head = woken if not head or self._goes_first(woken, head) else head
        if self.extender_queue.members:
            ready = self.extender_queue.heads()
            if head:
                ready.append(head)
            head = min(ready, key=lambda pod: pod.rank, default=None)
        if self._cluster.nominees.by_row:
            return self.nominator.head(head)
        return head

    def passed_over(self, tried: Iterable[Shape]) -> Iterator[Pod]:
        """The pods in activeQ of those who had no turn in these tries. Try each before the next."""
        served = {(each.queue_name, owner) for each in tried for owner in (each.owner, "")}
        for heap in self._active.passed_over(served):
            while self.head() and (pod := heap.first()):  # `head` applies the events so far
                yield pod

    # Pods coming and going.

    def add(self, pod: Pod, sub_queue: SubQueue, backoff_until: float | None = None) -> None:
        """Put a pod that is in no sub-queue into one. `backoff_until` goes with backoffQ."""
        pod.sub_queue = sub_queue
        pod.backoff_until = backoff_until
        shape = pod.shape
        tenant = self._active.tenant_of(pod)
        pod.due_ms = due_ms(pod) if tenant.short_first else 0
        self.length += 1
        tenant.length += 1
        self.waiting_by_family[shape.family] += 1
        for claim in shape.family.claims:
            self.waiting_by_claim[claim] += 1
        if backoff_until is not None:
            self.backoff.set(pod, backoff_until)
        elif sub_queue is SubQueue.ACTIVE:
            self._active.add(pod, tenant)
        else:
            self.parked_count += 1
            self.parked.add(pod)

    def remove(self, pod: Pod, bound_to: Node | None = None) -> None:
        """Take a pod out of its sub-queue, if it is in one, and end its nomination."""
        if pod.sub_queue is None:
            return
        if self.extender_queue.members:
            self._leave_extender_queue(pod)
        shape = pod.shape
        tenant = self._active.tenants[shape.queue_name]
        if pod.sub_queue is SubQueue.ACTIVE:
            self._active.remove(pod, tenant)
        elif pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self.parked_count -= 1
            self.parked.remove(pod)
            self._end_nomination(pod, freed=pod.nominated is not bound_to)
            if pod.attempts:  # see `would_lose_reclaim_to`
                self.reclaim_timer.request()
        else:
            self.backoff.clear(pod)
        pod.sub_queue = pod.backoff_until = None
        self.generation += 1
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

    def nominate(self, pod: Pod, node: Node | None, start: float = 0) -> None:
        """Hold a node for a parked pod, or with None stop doing so and have it tried again."""
        self._leave_extender_queue(pod)
        self.parked.remove(pod)
        self._end_nomination(pod, freed=True)
        if node:
            self._cluster.nominate(pod, node)
            self.nominator.add(pod, start)
            self.pod_moved(pod.shape, node.row)
        else:  # its queue's order may have changed while it was nominated
            pod.due_ms = due_ms(pod) if self._active.tenant_of(pod).short_first else 0
        self.parked.add(pod)
        if not node:
            self.wake_group(pod)

    def follow_queues(self) -> None:
        """Take up a tree of queues that has been configured anew, and wake every parked pod."""
        queues, tenants = self._cluster.queue_tree.by_name, self._active.tenants
        for name, tenant in list(tenants.items()):
            queue = queues.get(name)
            if queue is None:
                del tenants[name]
            elif (tenant.by_owner, tenant.short_first) != (
                queue.shares_among_owners,
                queue.short_first,
            ):
                self._reorder(tenant, queue)
        self.parked.follow_queues()
        self.wake(Event.NODE_SET)  # for which every parked pod waits

    # The results of tries.

    def put_to_sleep(self, parked: Pod, diagnosis: Diagnosis, pool: Pool | None) -> None:
        """Leave a parked pod's group alone until an event that the diagnosis names.

        With `pool`, its job is also in line for that pool's reservation.
        """
        if parked.nominated:
            self.nominator.confirm(parked)
        self.parked.put_to_sleep(parked, diagnosis, pool)

    def known_diagnosis(self, pod: Pod) -> Diagnosis | None:
        """For the head, if it is in activeQ: why it cannot start, if like pods sleep.

        With a backlog the diagnosis may be an older one, whose counts of nodes are out of date.
        """
        if not self.parked_count or pod.sub_queue is not SubQueue.ACTIVE:
            return None
        if pod in self.extender_queue.members:
            return None
        return self.parked.sleeping(pod, current=self._active.length <= _BACKLOG)

    def await_extenders(self, pod: Pod, extenders: ExtenderSet) -> None:
        """Have the pod tried only when it has its turn with these extenders."""
        if pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self.parked.suspend_group(pod)
            self.nominator.confirm(pod)
        elif pod not in self.extender_queue.members:
            self._active.remove(pod, self._active.tenant_of(pod))
        self.extender_queue.join(pod, extenders)

    def regroup(self, parked: Pod, pod_specific: bool) -> None:
        """After a try, have a parked pod wait with like pods or in a group of its own."""
        self._leave_extender_queue(parked)
        self.parked.regroup(parked, pod_specific)

    # Waking parked pods.

    def wake_group(self, parked: Pod) -> None:
        """Wake one parked pod's group."""
        self.parked.wake_group(parked)

    def wake(self, events: Event) -> None:
        """Wake the pods that wait for one of these events, and revalidate every nomination."""
        self.parked.wake(events)
        self.reservation_events.note_cluster_changed()
        self.nominator.revalidate_all()

    def wake_for_guarantees(self, now: float) -> bool:
        """Wake the pods that may reclaim a guarantee if the reclaim timer is due, and say if so."""
        due = self.reclaim_timer.fire(now)
        if due:
            self.parked.wake_for_guarantees()
        return due

    def reservation_eased(self, reservation: Reservation) -> None:
        """Wake the pods that a reservation may no longer keep from starting or from reclaiming."""
        self.parked.reservation_eased(reservation)
        self.reclaim_timer.request()

    def nodes_changed(self, joined: Node | None = None) -> None:
        """Note that this node has joined or, with None, that one has left."""
        self.parked.nodes_changed(joined.row if joined else None)
        self.reservation_events.note_cluster_changed()
        self.nominator.revalidate_all()

    def pod_bound(self, shape: Shape, row: int) -> None:
        self._turns.note_bind(shape)
        self.pod_moved(shape, row)

    def pod_moved(self, shape: Shape, row: int, freed: bool = False) -> None:
        """Note that a pod of the shape has come to the row or left it, bound or as a nominee.

        With `freed`, other pods may now find room there.
        """
        self.generation += 1
        if self.parked_count:
            self.parked.pod_moved(shape.family)
            if freed:
                self._note_freed(shape, row)
        if self.length:
            self.reclaim_timer.request()
        if self._cluster.nominees.by_row:
            self.nominator.pod_moved(shape, row, freed)

    def sweep(self, shapes: int) -> bool:
        """Wake about so many more parked shapes. Returns whether any are still to come."""
        more = self.parked.sweep(shapes)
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
        tenant = self._active.tenants.get(queue_name)
        return tenant.length if tenant else 0

    def active_heaps(self) -> list[Heap[int, Pod]]:
        """Each tenant's activeQ, without the members of `extender_queue`."""
        return [heap for tenant in self._active.tenants.values() for heap in tenant.heaps.values()]

    def parked_groups(self) -> Iterator[ParkedGroup]:
        return self.parked.groups()

    def _goes_first(self, woken: Pod, active: Pod) -> bool:
        if self.parked.head_is_overdue and (
            woken.shape.queue_name != active.shape.queue_name
            or (
                woken.shape.priority >= active.shape.priority
                and woken.shape.owner != active.shape.owner
                and self._active.tenant_of(woken).by_owner
            )
        ):
            return True
        return self._turns.precedes(woken, active)

    def _note_freed(self, shape: Shape, row: int) -> None:
        self.parked.room_freed(row)
        self._note_limits_freed(shape)
        self.reservation_events.note_departure(shape, row)
        if shape.job and shape.job.spec.keep_running:
            self.parked.wake_jobs_without_pool()  # a replica was taken never to end

    def _note_limits_freed(self, shape: Shape) -> None:
        tree = self._cluster.queue_tree
        if tree.limited:
            for account in tree.account_of(shape).path:
                for resource in account.limit:
                    self.parked.limit_freed(Limit(account, resource))

    def _reorder(self, tenant: Tenant, queue: QueueUsage) -> None:
        """Give a tenant's pods their places under new settings, but for those that hold a turn."""
        pods = [pod for heap in tenant.heaps.values() for pod in heap]
        for group in self.parked.groups():
            if group.first.shape.queue_name == queue.name and not group.first.nominated:
                pods += [pod for pod in group.pods if pod not in self.extender_queue.members]
        sub_queues = [pod.sub_queue for pod in pods]
        for pod in pods:
            self.remove(pod)
        tenant.by_owner, tenant.short_first = queue.shares_among_owners, queue.short_first
        for pod, sub_queue in zip(pods, sub_queues, strict=True):
            assert sub_queue
            self.add(pod, sub_queue)

    def _leave_extender_queue(self, pod: Pod) -> None:
        """Undo `await_extenders`."""
        if pod in self.extender_queue.members:
            self.extender_queue.leave(pod)
            if pod.sub_queue is SubQueue.ACTIVE:
                self._active.add(pod, self._active.tenant_of(pod))
            else:
                self.wake_group(pod)

    def _end_nomination(self, pod: Pod, freed: bool) -> None:
        node = pod.nominated
        if not node:
            return
        if self.nominator.by_count or freed:
            self.parked.wake(Event.NOMINATION)
        self.nominator.forget(pod)
        self._cluster.nominate(pod, None)
        self.pod_moved(pod.shape, node.row, freed)
        if not freed:  # it is being bound, and from now on its end is known and it can be evicted
            self._note_limits_freed(pod.shape)
            self.reservation_events.note_departure(pod.shape, node.row)
