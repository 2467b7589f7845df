"""The three queues that pods wait in, and the nominations that some parked pods hold."""

from collections import Counter

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.extenders import ExtenderSet
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.extender_queue import ExtenderQueue
from podyard_service.engine.queue.fair_share import FairShareQueue
from podyard_service.engine.queue.pod_heap import PodHeap
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.counts import CountSubscribers

_GUARANTEE_SECONDS = 1.0


class SchedulingQueue:
    """Trying every nominee whenever a victim exits would take quadratic time.

    So a nominee is due only when its own node's pods change. For other nodes, nominees of one shape
    wake head first, as any parked pods do. Whatever else might spoil a nomination puts it in doubt,
    which is settled when nothing else is to be tried.
    """

    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self.tenants = FairShareQueue(cluster)
        self.backoff = Deadlines()
        self.length = 0
        self.parked_count = 0  # how many of those are in unschedulableQ
        self.waiting_by_family: Counter[Family] = Counter()
        self.waiting_by_claim: Counter[tuple[str, str]] = Counter()  # waiting pods, by claim
        self.nominees_by_count: CountSubscribers[Pod] = (
            CountSubscribers()
        )  # nominees with filters that span nodes
        self.extender_queue = ExtenderQueue()
        self._awaiting_extenders = self.extender_queue.members
        self._cluster = cluster
        self._changes = changes
        self._nominees = cluster.nominees.by_row
        self.exits = 0  # counts the times that room was freed
        self.replica_moves = 0
        self.guarantees_due: float | None = None  # when to wake the pods that may reclaim
        self._guarantees_woken = -_GUARANTEE_SECONDS
        self._due = PodHeap()
        self._to_revalidate: dict[Pod, None] = {}
        self._revalidate_all = False

    def lengths(self) -> dict[SubQueue, int]:
        backoff = len(self.backoff)
        active = self.length - backoff - self.parked_count
        return {
            SubQueue.ACTIVE: active,
            SubQueue.BACKOFF: backoff,
            SubQueue.UNSCHEDULABLE: self.parked_count,
        }

    def add(self, pod: Pod, sub_queue: SubQueue, backoff_until: float | None = None) -> None:
        pod.sub_queue, pod.backoff_until = sub_queue, backoff_until
        tenant = self.tenants.of(pod.shape)
        self.length += 1
        tenant.length += 1
        if job := pod.shape.job:
            job.mark_dirty(pod)
        self.waiting_by_family[pod.shape.family] += 1
        for claim in pod.shape.family.claims:
            self.waiting_by_claim[claim] += 1
        if backoff_until is not None:
            self.backoff.set(pod, backoff_until)
        elif sub_queue is SubQueue.ACTIVE:
            tenant.active.add(pod)
        else:
            self.parked_count += 1
            self.tenants.parked(pod.shape).add(pod)

    def remove(self, pod: Pod, bound_to: Node | None = None) -> None:
        """Take the pod out of its queue, if it is in one, and withdraw its nomination."""
        if self._awaiting_extenders:
            self._leave_lane(pod)
        if pod.sub_queue is SubQueue.ACTIVE:
            self.tenants.by_queue[pod.shape.queue_name].active.remove(pod)
        elif pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self.parked_count -= 1
            self.tenants.parked(pod.shape).remove(pod)
            self._withdraw(pod, freed=pod.nominated is not bound_to)
        elif pod.sub_queue is SubQueue.BACKOFF:
            self.backoff.clear(pod)
        else:
            return
        pod.sub_queue = pod.backoff_until = None
        self.length -= 1
        self.tenants.by_queue[pod.shape.queue_name].length -= 1
        if job := pod.shape.job:
            job.mark_dirty(pod)
        family = pod.shape.family
        if waiting := self.waiting_by_family[family] - 1:
            self.waiting_by_family[family] = waiting
        else:
            self.waiting_by_family.pop(family)
        for claim in family.claims:
            self.waiting_by_claim[claim] -= 1
            if not self.waiting_by_claim[claim]:
                del self.waiting_by_claim[claim]

    def move(self, pod: Pod, sub_queue: SubQueue) -> None:
        self.remove(pod)
        self.add(pod, sub_queue)
        self._changes.pods[pod] = None

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """Hold a node for a parked pod, or with None stop doing so. The pod is tried again."""
        self._leave_lane(pod)
        self.tenants.parked(pod.shape).remove(pod)
        self._withdraw(pod, freed=True)
        if node:
            self._cluster.nominate(pod, node)
            self.moved(pod.shape, node.row)
        self.tenants.parked(pod.shape).add(pod)
        if not node:
            self.tenants.parked(pod.shape).activate(pod)
        if job := pod.shape.job:
            job.mark_dirty(pod)
        self._changes.pods[pod] = None

    def await_extenders(self, pod: Pod, extenders: ExtenderSet) -> None:
        """The pod stays in its queue, but is tried only when its extenders are ready for it."""
        if pod.sub_queue is SubQueue.UNSCHEDULABLE:
            self.tenants.parked(pod.shape).deactivate(pod)
            self.confirm(pod)
        elif pod not in self._awaiting_extenders:
            self.tenants.of(pod.shape).active.remove(pod)
        self.extender_queue.join(pod, extenders)

    def release_from_extenders(self, parked: Pod, alone: bool) -> None:
        """With `alone` it waits apart from its shape, whose other pods may get other answers."""
        self._leave_lane(parked)
        self.tenants.parked(parked.shape).set_apart(parked, alone)

    def _leave_lane(self, pod: Pod) -> None:
        if pod in self._awaiting_extenders:
            self.extender_queue.leave(pod)
            if pod.sub_queue is SubQueue.ACTIVE:
                self.tenants.of(pod.shape).active.add(pod)
            else:
                self.tenants.parked(pod.shape).activate(pod)

    def wake(self, events: Event) -> None:
        self.tenants.wake(events)
        self._revalidate_all = bool(self._nominees)

    def nodes_changed(self, joined: Node | None = None) -> None:
        """This node has joined, or one has left."""
        self.tenants.nodes_changed(joined.row if joined else None)
        self._revalidate_all = bool(self._nominees)

    def sweep(self, shapes: int) -> bool:
        if not (more := self.tenants.sweep(shapes)):
            self._revalidate_all = bool(self._nominees)
        return more

    def reconsider_guarantees(self, at: float = 0.0) -> None:
        """Nearly any bind or exit bears on reclaims, so they are tried once a second at most."""
        if self._cluster.queue_tree.guaranteed:
            due = max(at, self._guarantees_woken + _GUARANTEE_SECONDS)
            self.guarantees_due = min(due, self.guarantees_due or due)

    def wake_for_guarantees(self, now: float) -> None:
        if self.guarantees_due is not None and self.guarantees_due <= now:
            self.guarantees_due, self._guarantees_woken = None, now
            self.tenants.wake(Event.GUARANTEES)

    def moved(self, shape: Shape, row: int, freed: bool = False) -> None:
        """A pod of the shape has come to the row or left it, as a resident or as a nominee."""
        self.tenants.moved(shape, row, freed)
        self.exits += freed
        if shape.job and shape.job.spec.keep_running:
            self.replica_moves += 1
        if self.length:
            self.reconsider_guarantees()
        if self._nominees:
            for pod in self._nominees.get(row, ()):
                self.retry(pod)
            self._revalidate_all |= bool(shape.family.terms)  # which no nominee may have heeded yet
            if self.nominees_by_count:
                self._to_revalidate.update(
                    dict.fromkeys(self.nominees_by_count.heeding(shape.family))
                )

    def retry(self, nominee: Pod) -> None:
        if nominee not in self._due:
            self._due.add(nominee)

    def confirm(self, nominee: Pod) -> None:
        """Its nomination has just been found sound."""
        if nominee in self._due:
            self._due.remove(nominee)
        self._to_revalidate.pop(nominee, None)

    def head(self) -> Pod | None:
        """The next pod to try."""
        head = self.tenants.head()
        if self._awaiting_extenders:
            ready = (*self.extender_queue.heads(), *filter(None, [head]))
            head = min(ready, key=lambda pod: pod.rank, default=None)
        if not self._nominees:
            return head
        if (due := self._due.head()) and not (head and head.rank < due.rank):
            return due
        if self._revalidate_all and not head:
            self._to_revalidate, self._revalidate_all = dict.fromkeys(self._cluster.nominees), False
        return head or next(reversed(self._to_revalidate), None)

    def _withdraw(self, pod: Pod, freed: bool) -> None:
        if node := pod.nominated:
            self.confirm(pod)
            if self.nominees_by_count:
                self.tenants.wake(Event.NOMINATION)
            self.nominees_by_count.set(pod)
            self._cluster.nominate(pod, None)
            self.moved(pod.shape, node.row, freed)
            if (job := pod.shape.job) and job.is_gang and not job.gang_started:
                self._revalidate_all = True  # a gang is nominated whole or not at all
