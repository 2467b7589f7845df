"""Bounds how long a guarantee waits for other queues' pods that are terminating already."""

import logging
from bisect import bisect_left

from podyard.v1 import pod_pb2
from podyard_service.engine.errors import PluginError
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.preemption.evaluator import counts_as_gone
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.view import OneNode

_log = logging.getLogger(__name__)


class ReclaimDeadlines:
    """Brings forward the deadlines of terminating pods whose room is owed to another queue.

    A search for victims counts a terminating pod as gone, and so never evicts it. Its nominee
    would then wait out the whole grace period, however long. This class has no state of its own.
    """

    def __init__(self, cluster: Cluster, rankings: RankingCache, lifecycle: PodLifecycle) -> None:
        self._cluster = cluster
        self._rankings = rankings
        self._lifecycle = lifecycle

    def enforce_all(self, now: float) -> None:
        """Do as `enforce` for every nominee, since a guarantee may have come to cover it."""
        for nominees in list(self._cluster.nominees.by_row.values()):
            node = nominees[0].nominated
            assert node
            if any(self._is_late(pod, now) for pod in node.pods):
                for nominee in nominees:
                    self.enforce(nominee, now)

    def enforce(self, nominee: Pod, now: float) -> None:
        """If a guarantee covers the nominee, give the pods in its way no longer than a reclaim.

        Other terminating pods of its node keep their time, those with the most time first.
        """
        tree, shape = self._cluster.queue_tree, nominee.shape
        if not tree.guaranteed:
            return
        charge = charge_of(shape)
        if not any(each.within_guarantee(charge, held=True) for each in tree.queue_of(shape).path):
            return
        assert nominee.nominated
        gone, late = [], []
        for pod in nominee.nominated.pods:
            if not counts_as_gone(pod.shape, shape):
                continue
            if not self._is_late(pod, now):
                gone.append(pod)
            elif pod.shape.queue_name != shape.queue_name:
                late.append(pod)
        if not late or self._fits_without(nominee, gone):
            return
        late.sort(key=lambda pod: (_deadline(pod), pod.arrival))
        # Most are not in the way, and bisection spares those without a check for each.
        enough = bisect_left(
            range(len(late)), True, key=lambda n: self._fits_without(nominee, gone + late[:n])
        )
        del late[enough:]
        while late:
            pod = late.pop()
            if not self._fits_without(nominee, gone + late):
                gone.append(pod)
                grace = tree.queue_of(pod.shape).reclaim_grace
                # The eviction that is under way keeps its cause and its message.
                self._lifecycle.evict(pod, pod_pb2.CAUSE_RECLAIMED, "", grace, now)

    def _is_late(self, pod: Pod, now: float) -> bool:
        """Whether a bound pod is terminating, with more time left than a reclaim would give it."""
        if not pod.shape.family.flags.terminating:
            return False
        return _deadline(pod) > now + self._cluster.queue_tree.queue_of(pod.shape).reclaim_grace

    def _fits_without(self, nominee: Pod, pods: list[Pod]) -> bool:
        """Whether the nominee is known to fit on its node once these pods have left it."""
        assert nominee.nominated
        view = OneNode(nominee.nominated.row, [pod.shape for pod in pods])
        try:
            return not self._rankings.of(nominee.shape).rules.unfit(view, ignored=(nominee,))[0]
        except PluginError:
            _log.exception("a plugin failed on pod %s", nominee)
            self._rankings.forget(nominee.shape)
            return False


def _deadline(pod: Pod) -> float:
    eviction = pod.attempts[-1].eviction
    assert eviction
    return eviction.deadline
