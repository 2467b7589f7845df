"""Room under a queue's limit that is kept for its first waiting job."""

import numpy as np

from podyard_service.engine.jobs.room import Charged
from podyard_service.engine.model.charges import Charge
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.preemption.victim_filters import OfQueues
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.bound_pods import NEVER_ENDS, UNLIMITED, BoundPodMatrix
from podyard_service.engine.state.cluster import Cluster


class Headroom:
    """As a reservation does on nodes: or small jobs would take each bit as it is freed."""

    def __init__(
        self, cluster: Cluster, bound_pods: BoundPodMatrix, queue: SchedulingQueue
    ) -> None:
        self._cluster = cluster
        self._bound_pods = bound_pods
        self._queue = queue
        self._first: dict[str, tuple[Pod, Charge]] = {}  # by queue

    def claim(self, pod: Pod, charge: Charge) -> None:
        """A job's pod was held up by a limit, with this much to place at once."""
        path = self._cluster.queue_tree.queue_of(pod.shape).path
        possible = all(charge.get(r, 0) <= limit for s in path for r, limit in s.limit.items())
        first = self._first.get(pod.shape.queue_name)
        if possible and (first is None or pod.rank < first[0].rank):
            self._first[pod.shape.queue_name] = pod, charge

    def drop_stale(self) -> None:
        for queue, (pod, _) in list(self._first.items()):
            job = pod.shape.job
            if (
                pod.sub_queue is not SubQueue.UNSCHEDULABLE
                or pod.nominated
                or (job and job.spec.held)
            ):
                del self._first[queue]
                self._queue.wake_for_limit(queue)

    def kept_from(self, pod: Pod, charge: Charge, now: float) -> Job | None:
        """The job that this much more would delay, if the pod must give way to it."""
        first, wanted = self._first.get(pod.shape.queue_name, (pod, charge))
        if first.shape.job is pod.shape.job or pod.rank <= first.rank or pod.nominated:
            return None
        for share in self._cluster.queue_tree.queue_of(pod.shape).path:
            for resource in share.limit.keys() & charge.keys() & wanted.keys():
                room = share.limit[resource] - wanted[resource]
                if share.used.get(resource, 0) + charge[resource] > room and self._delays(
                    pod, share, resource, room, charge[resource], now
                ):
                    return first.shape.job
        return None

    def _delays(
        self, pod: Pod, share: QueueUsage, resource: str, room: int, amount: int, now: float
    ) -> bool:
        bound_pods, queue_tree = self._bound_pods, self._cluster.queue_tree
        bound_pods.refresh()
        below = OfQueues(frozenset(each.name for each in queue_tree.leaves(share)))
        held = (bound_pods.weights(Charged(resource)) * bound_pods.weights(below))[bound_pods.ids]
        ends, held = bound_pods.end[held > 0], held[held > 0]
        excess = held.sum() - room
        if excess <= 0:
            return True  # it waits only for nodes by now
        order = np.argsort(ends)
        start = ends[order][np.searchsorted(held[order].cumsum(), excess)]
        if start >= UNLIMITED:
            return bool(start < NEVER_ENDS)
        in_time = pod.shape.max_duration and now + pod.shape.max_duration <= start
        return not in_time and bool(held[ends > start].sum() + amount > room)
