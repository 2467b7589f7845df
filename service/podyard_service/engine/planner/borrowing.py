"""Which bound pods run beyond their queues' guarantees, and so may be reclaimed."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.work import Work


class Borrowing:
    """What other queues have borrowed of the guarantee that covers some work.

    The work's queue and a victim's may have a common ancestor. Only the queues below that count:
    the work's must be owed the room, and each of the victim's must be beyond its guarantee. So a
    victim that comes back is not owed its room, and reclaims settle.
    Each victim that is taken leaves less for the next.
    """

    def __init__(self, cluster: Cluster, work: Work) -> None:
        self._cluster = cluster
        self._path = cluster.queue_tree.queue_of(work.shape).path
        self._owed = [each.within_guarantee(work.charge, held=False) for each in self._path]
        self._taken: Counter[tuple[QueueUsage, str]] = Counter()

    def borrowers(self, slots: Mask) -> Mask:
        """Those of the slots whose pods could each be the next victim."""
        timeline = self._cluster.timeline
        indexes = np.flatnonzero(slots)
        _, examples, kinds = np.unique(
            timeline.ids[indexes], return_index=True, return_inverse=True
        )
        borrows = [self._borrows([pod]) for pod in timeline.pods_at(indexes[examples])]
        found = np.zeros_like(slots)
        found[indexes] = np.array(borrows, bool)[kinds]
        return found

    def take(self, pods: Sequence[Pod]) -> bool:
        """Count a pod or a gang as a victim, unless it is not borrowing. Says whether it was."""
        if not self._borrows(pods):
            return False
        for queue in self.queues_of(pods[0]):
            for pod in pods:
                for resource, amount in charge_of(pod.shape).items():
                    self._taken[queue, resource] += amount
        return True

    def queues_of(self, pod: Pod) -> list[QueueUsage]:
        """The pod's queue and those above it, up to where the work's path joins them."""
        path = self._cluster.queue_tree.queue_of(pod.shape).path
        return [queue for queue in path if queue not in self._path]

    def _borrows(self, pods: Sequence[Pod]) -> bool:
        theirs = self.queues_of(pods[0])
        shared = len(self._cluster.queue_tree.queue_of(pods[0].shape).path) - len(theirs)
        if not theirs or shared == len(self._path) or not self._owed[-1 - shared]:
            return False
        resources = {resource for pod in pods for resource in charge_of(pod.shape)}
        return all(self._is_beyond(queue, resources) for queue in theirs)

    def _is_beyond(self, queue: QueueUsage, resources: Collection[str]) -> bool:
        """Whether a queue guarantees none of these resources, or uses more than it does of one."""
        left = [
            amount - queue.staying(resource) + self._taken[queue, resource]
            for resource, amount in queue.guarantee.items()
            if resource in resources
        ]
        return min(left, default=-1) < 0
