"""The three queues that pods wait in, and the nominations that some parked pods hold."""

from collections import Counter

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod, Queue
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.extender_queue import Consultations, Panel
from podyard_service.engine.queue.fair_share import Wings
from podyard_service.engine.queue.pod_heap import Line
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.counts import Watchers

_GUARANTEE_SECONDS = 1.0


class Queues:
    """Trying every nominee whenever a victim exits would take quadratic time.

    So a nominee is due only when its own node's pods change. For other nodes, nominees of one shape
    wake head first, as any parked pods do. Whatever else might spoil a nomination puts it in doubt,
    which is settled when nothing else is to be tried.
    """

    def __init__(self, cluster: Cluster, changes: Changes) -> None:
        self.wings = Wings(cluster)
        self.backoff = Deadlines()
        self.length = 0
        self.parked = 0  # how many of those are in unschedulableQ
        self.waiting: Counter[Family] = Counter()
        self.claimants: Counter[tuple[str, str]] = Counter()  # waiting pods, by claim
        self.watchful: Watchers[Pod] = Watchers()  # nominees with filters that span nodes
        self.consultations = Consultations()
        self._benched = self.consultations.members
        self._cluster = cluster
        self._changes = changes
        self._nominees = cluster.nominees.by_row
        self.exits = 0  # counts the times that room was freed
        self.replica_moves = 0
        self.guarantees_due: float | None = None  # when to wake the pods that may reclaim
        self._guarantees_woken = -_GUARANTEE_SECONDS
        self._due = Line()
        self._in_doubt: dict[Pod, None] = {}
        self._all_in_doubt = False

    def lengths(self) -> dict[Queue, int]:
        backoff = len(self.backoff)
        active = self.length - backoff - self.parked
        return {Queue.ACTIVE: active, Queue.BACKOFF: backoff, Queue.UNSCHEDULABLE: self.parked}

    def add(self, pod: Pod, queue: Queue, backoff_until: float | None = None) -> None:
        pod.queue, pod.backoff_until = queue, backoff_until
        wing = self.wings.of(pod.shape)
        self.length += 1
        wing.length += 1
        if job := pod.shape.job:
            job.stir(pod)
        self.waiting[pod.shape.family] += 1
        for claim in pod.shape.family.claims:
            self.claimants[claim] += 1
        if backoff_until is not None:
            self.backoff.set(pod, backoff_until)
        elif queue is Queue.ACTIVE:
            wing.active.add(pod)
        else:
            self.parked += 1
            self.wings.parked(pod.shape).add(pod)

    def remove(self, pod: Pod, bound_to: Node | None = None) -> None:
        """Take the pod out of its queue, if it is in one, and withdraw its nomination."""
        if self._benched:
            self._leave_lane(pod)
        if pod.queue is Queue.ACTIVE:
            self.wings.by_queue[pod.shape.queue].active.remove(pod)
        elif pod.queue is Queue.UNSCHEDULABLE:
            self.parked -= 1
            self.wings.parked(pod.shape).remove(pod)
            self._withdraw(pod, freed=pod.nominated is not bound_to)
        elif pod.queue is Queue.BACKOFF:
            self.backoff.clear(pod)
        else:
            return
        pod.queue = pod.backoff_until = None
        self.length -= 1
        self.wings.by_queue[pod.shape.queue].length -= 1
        if job := pod.shape.job:
            job.stir(pod)
        family = pod.shape.family
        if waiting := self.waiting[family] - 1:
            self.waiting[family] = waiting
        else:
            self.waiting.pop(family)
        for claim in family.claims:
            self.claimants[claim] -= 1
            if not self.claimants[claim]:
                del self.claimants[claim]

    def move(self, pod: Pod, queue: Queue) -> None:
        self.remove(pod)
        self.add(pod, queue)
        self._changes.pods[pod] = None

    def nominate(self, pod: Pod, node: Node | None) -> None:
        """Hold a node for a parked pod, or with None stop doing so. The pod is tried again."""
        self._leave_lane(pod)
        self.wings.parked(pod.shape).remove(pod)
        self._withdraw(pod, freed=True)
        if node:
            self._cluster.nominate(pod, node)
            self.moved(pod.shape, node.row)
        self.wings.parked(pod.shape).add(pod)
        if not node:
            self.wings.parked(pod.shape).rouse(pod)
        if job := pod.shape.job:
            job.stir(pod)
        self._changes.pods[pod] = None

    def bench(self, pod: Pod, panel: Panel) -> None:
        """The pod stays in its queue, but is tried only when its extenders are ready for it."""
        if pod.queue is Queue.UNSCHEDULABLE:
            self.wings.parked(pod.shape).hush(pod)
            self.confirm(pod)
        elif pod not in self._benched:
            self.wings.of(pod.shape).active.remove(pod)
        self.consultations.join(pod, panel)

    def unbench(self, parked: Pod, alone: bool) -> None:
        """With `alone` it waits apart from its shape, whose other pods may get other answers."""
        self._leave_lane(parked)
        self.wings.parked(parked.shape).set_apart(parked, alone)

    def _leave_lane(self, pod: Pod) -> None:
        if pod in self._benched:
            self.consultations.leave(pod)
            if pod.queue is Queue.ACTIVE:
                self.wings.of(pod.shape).active.add(pod)
            else:
                self.wings.parked(pod.shape).rouse(pod)

    def wake(self, events: Event) -> None:
        self.wings.wake(events)
        self._all_in_doubt = bool(self._nominees)

    def nodes_changed(self, joined: Node | None = None) -> None:
        """This node has joined, or one has left."""
        self.wings.nodes_changed(joined.row if joined else None)
        self._all_in_doubt = bool(self._nominees)

    def sweep(self, shapes: int) -> bool:
        if not (more := self.wings.sweep(shapes)):
            self._all_in_doubt = bool(self._nominees)
        return more

    def reconsider_guarantees(self, at: float = 0.0) -> None:
        """Nearly any bind or exit bears on reclaims, so they are tried once a second at most."""
        if self._cluster.shares.guaranteed:
            due = max(at, self._guarantees_woken + _GUARANTEE_SECONDS)
            self.guarantees_due = min(due, self.guarantees_due or due)

    def wake_for_guarantees(self, now: float) -> None:
        if self.guarantees_due is not None and self.guarantees_due <= now:
            self.guarantees_due, self._guarantees_woken = None, now
            self.wings.wake(Event.GUARANTEES)

    def moved(self, shape: Shape, row: int, freed: bool = False) -> None:
        """A pod of the shape has come to the row or left it, as a resident or as a nominee."""
        self.wings.moved(shape, row, freed)
        self.exits += freed
        if shape.job and shape.job.spec.keep_running:
            self.replica_moves += 1
        if self.length:
            self.reconsider_guarantees()
        if self._nominees:
            for pod in self._nominees.get(row, ()):
                self.retry(pod)
            self._all_in_doubt |= bool(shape.family.terms)  # which no nominee may have heeded yet
            if self.watchful:
                self._in_doubt.update(dict.fromkeys(self.watchful.heeding(shape.family)))

    def retry(self, nominee: Pod) -> None:
        if nominee not in self._due:
            self._due.add(nominee)

    def confirm(self, nominee: Pod) -> None:
        """Its nomination has just been found sound."""
        if nominee in self._due:
            self._due.remove(nominee)
        self._in_doubt.pop(nominee, None)

    def head(self) -> Pod | None:
        """The next pod to try."""
        head = self.wings.head()
        if self._benched:
            ready = (*self.consultations.heads(), *filter(None, [head]))
            head = min(ready, key=lambda pod: pod.rank, default=None)
        if not self._nominees:
            return head
        if (due := self._due.head()) and not (head and head.rank < due.rank):
            return due
        if self._all_in_doubt and not head:
            self._in_doubt, self._all_in_doubt = dict.fromkeys(self._cluster.nominees), False
        return head or next(reversed(self._in_doubt), None)

    def _withdraw(self, pod: Pod, freed: bool) -> None:
        if node := pod.nominated:
            self.confirm(pod)
            if self.watchful:
                self.wings.wake(Event.NOMINATION)
            self.watchful.set(pod)
            self._cluster.nominate(pod, None)
            self.moved(pod.shape, node.row, freed)
            if (job := pod.shape.job) and job.is_gang and not job.under_way:
                self._all_in_doubt = True  # a gang is nominated whole or not at all
