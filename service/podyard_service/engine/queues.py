"""The three queues that pods wait in."""

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.deadlines import Deadlines
from podyard_service.engine.line import Line
from podyard_service.engine.parked import Parked
from podyard_service.engine.pod import Pod, Queue


class Queues:
    def __init__(self, cluster: Cluster) -> None:
        self.parked = Parked(cluster)
        self._active = Line()
        self.backoff = Deadlines()

    def add(self, pod: Pod, queue: Queue, backoff_until: float | None = None) -> None:
        pod.queue, pod.backoff_until = queue, backoff_until
        if backoff_until is not None:
            self.backoff.set(pod, backoff_until)
        elif queue is Queue.ACTIVE:
            self._active.add(pod)
        else:
            self.parked.add(pod)

    def remove(self, pod: Pod) -> None:
        """Take the pod out of its queue, if it is in one."""
        if pod.queue is Queue.ACTIVE:
            self._active.remove(pod)
        elif pod.queue is Queue.UNSCHEDULABLE:
            self.parked.remove(pod)
        elif pod.queue is Queue.BACKOFF:
            self.backoff.clear(pod)
        pod.queue = pod.backoff_until = None

    def head(self) -> Pod | None:
        """The next pod to try. A woken pod keeps its rank against those in activeQ."""
        active, woken = self._active.head(), self.parked.head()
        if active and woken:
            return active if active.rank < woken.rank else woken
        return active or woken
