"""The scheduling cycle: take the next pod, and bind it or park it."""

import logging
from collections.abc import Callable
from itertools import islice
from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.changes import Changes
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.framework import Profile
from podyard_service.engine.lifecycle import Lifecycle
from podyard_service.engine.plan import Diagnosis
from podyard_service.engine.pod import Pod, Queue, Verdict
from podyard_service.engine.queues import Queues
from podyard_service.engine.ranking import Rankings

AVOID_SECONDS = 120  # for how long a pod shuns a node that refused it

# When nodes join or leave, this many parked pods of a shape learn the new reason. The rest keep
# that of their own last try, since every reason is a row to write.
_RETOLD = 100

_log = logging.getLogger(__name__)


class Cycle:
    def __init__(
        self,
        cluster: Cluster,
        profile: Profile,
        queues: Queues,
        lifecycle: Lifecycle,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.rankings = Rankings(cluster, profile)
        self._cluster = cluster
        self._queues = queues
        self._lifecycle = lifecycle
        self._changes = changes
        self._rng = rng

    def run(self, now: float, proceed: Callable[[], bool]) -> None:
        """Try pods until none is left or, after a try, `proceed` says no."""
        while pod := self._queues.head():
            self._try(pod, now)
            if not proceed():
                return

    def _try(self, pod: Pod, now: float) -> None:
        try:
            ranking = self.rankings.of(pod.shape)
            row = ranking.pick(self._rng, self._avoided(pod, now) if pod.attempts else ())
            outcome = ranking.diagnosis() if row is None else self._cluster.rows[row]
        except Exception as error:
            _log.exception("a plugin failed on pod %s", pod)
            self.rankings.forget(pod.shape)
            pod.tries += 1
            verdict = Verdict("SchedulerError", f"a plugin failed: {error!r}"[:1024])
            self._lifecycle.back_off(pod, verdict, pod.tries, now)
            return
        if isinstance(outcome, Diagnosis):
            self._park(pod, outcome)
        else:
            assert outcome
            pod.tries += 1
            self._lifecycle.bind(pod, outcome, now)

    def _park(self, pod: Pod, diagnosis: Diagnosis) -> None:
        parked, verdict = self._queues.parked, diagnosis.verdict
        if pod.queue is Queue.ACTIVE:
            self._queues.remove(pod)
            self._queues.add(pod, Queue.UNSCHEDULABLE)
            self._tell(pod, verdict)
        elif pod.verdict != verdict:
            others = _node_count(pod.verdict) != _node_count(verdict)
            self._tell(pod, verdict)
            for other in islice(parked.members(pod.shape), _RETOLD if others else 0):
                if other.verdict != verdict:
                    self._tell(other, verdict)
        parked.put_to_sleep(pod.shape, diagnosis)

    def _tell(self, pod: Pod, verdict: Verdict) -> None:
        pod.verdict = verdict
        pod.tries += 1
        self._changes.pods[pod] = None

    def _avoided(self, pod: Pod, now: float) -> set[int]:
        return {
            node.row
            for attempt in pod.attempts
            if attempt.cause == pod_pb2.CAUSE_REFUSED
            and now - (attempt.ended_at or 0) < AVOID_SECONDS
            and (node := self._cluster.nodes.get(attempt.node_name))
        }


def _node_count(verdict: Verdict) -> str:
    return verdict.message.partition(" ")[0]
