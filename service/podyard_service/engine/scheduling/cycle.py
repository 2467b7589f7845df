"""The scheduling cycle: take the next pod, and bind it, make room for it, or park it."""

import logging
from collections.abc import Callable
from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.jobs.gangs import settle_rendezvous
from podyard_service.engine.jobs.reservations import Reservations
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.changes import Changes, TryResult
from podyard_service.engine.model.extenders import ExtenderRequest
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator
from podyard_service.engine.queue.reason_updater import ReasonUpdater
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.scheduling.decisions import (
    Bind,
    Decision,
    Failure,
    GangBind,
    GangWait,
    Wait,
)
from podyard_service.engine.scheduling.extender_cycle import ExtenderCycle, extenders_of
from podyard_service.engine.state.cluster import Cluster

KEPT_VICTIMS = 100

_BACKLOG = 250  # with more pods in activeQ, one may be parked with a reason from an earlier try
_RESULTS: dict[type, TryResult] = {
    Bind: TryResult.SCHEDULED,
    GangBind: TryResult.SCHEDULED,
    Wait: TryResult.UNSCHEDULABLE,
    GangWait: TryResult.UNSCHEDULABLE,
    Failure: TryResult.ERROR,
}

_log = logging.getLogger(__name__)


class SchedulingCycle:
    def __init__(
        self,
        cluster: Cluster,
        rankings: RankingCache,
        preemption: PreemptionEvaluator,
        reservations: Reservations,
        decider: Decider,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        controller: JobController,
        objects: ObjectController,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.reason_updater = ReasonUpdater(queue.tenants, changes)
        self._cluster = cluster
        self._rankings = rankings
        self._preemption = preemption
        self._reservations = reservations
        self._decider = decider
        self._queue = queue
        self._lifecycle = lifecycle
        self._job_controller = controller
        self._objects = objects
        self._changes = changes
        self._rng = rng

    def run(
        self, now: float, proceed: Callable[[], bool], begin: Callable[[], None] = lambda: None
    ) -> None:
        """Try pods until none is left or, after a try, `proceed` says no.

        With `begin`, which comes before the first try, a caller can time each of them.
        """
        self._review_jobs(now)
        stirred, tries = self._job_controller.dirty_jobs, self._changes.tries
        begin()
        while pod := self._queue.head():
            job = pod.shape.job
            pods = job.min_members if job and not job.gang_started else 1
            tries.append((pod.shape.family.profile, self._try(pod, now), pods))
            if stirred:
                self._review_jobs(now)
            if not proceed():
                break
        self.reason_updater.run(now)
        self._review_jobs(now)

    def _review_jobs(self, now: float) -> None:
        self._job_controller.reconcile(now)
        self._reservations.drop_stale()
        self._decider.headroom.drop_stale()

    def _try(self, pod: Pod, now: float) -> TryResult | None:
        job = pod.shape.job
        if (job or self._cluster.queue_tree.limited) and (
            holdup := self._decider.blocking_reason(pod, now)
        ):
            self._hold(pod, holdup)
            return None
        try:
            reservations, kept = self._reservations, self._reservations.last
            if reservations.blocked and not reservations.advance(now, pod):
                return None  # the pod keeps its turn
            if reservations.last is kept and self._park_with_its_like(pod, now):
                return TryResult.UNSCHEDULABLE
            outcome = self._decide(pod, now)
        except Exception as error:
            _log.exception("a plugin failed on pod %s", pod)
            self._rankings.forget(pod.shape)
            outcome = Failure(f"a plugin failed: {error!r}")
        match outcome:
            case Bind():
                self._bind(pod, outcome, now)
            case Wait(withdraw=True):
                self._queue.nominate(pod, None)
            case Wait():
                if outcome.preempt:
                    self._preempt(pod, outcome.preempt, now)
                self._park(pod, outcome.diagnosis, bool(outcome.preempt), outcome.alone)
                if pod.nominated:
                    self._queue.nominees_by_count.set(pod, outcome.rules.invalidating_counts())
                    if outcome.preempt and outcome.rules.cluster_filters:
                        self._queue.retry(pod)  # spreading ignores its victims from now on
                elif job and not outcome.alone:
                    self._reservations.block(pod)
            case GangBind() if job:
                self._bind_gang(job, outcome, now)
            case GangWait() if job:
                self._park_gang(job, outcome, now)
            case Failure():
                pod.tries += 1
                status_reason = StatusReason(
                    Reason.SCHEDULER_ERROR, outcome.message[:1024].replace("\0", "")
                )
                self._lifecycle.back_off(pod, status_reason, pod.tries, now)
            case ExtenderRequest():
                self._queue.extender_queue.ask(outcome)
                self._changes.extender_requests.append(outcome)
        return _RESULTS.get(type(outcome))

    def _park_with_its_like(self, pod: Pod, now: float) -> bool:
        """A shape that sleeps fits nowhere, so a try would only spend a pass over all nodes."""
        queue = self._queue
        tenant = queue.tenants.by_queue[pod.shape.queue_name]
        if (
            not tenant.parked
            or pod.sub_queue is not SubQueue.ACTIVE
            or pod.shape.job
            or pod.attempts
        ):
            return False
        if pod in queue.extender_queue.members:
            return False
        diagnosis = tenant.parked.sleeping(pod.shape, current=len(tenant.active) <= _BACKLOG)
        if not diagnosis or diagnosis.status_reason.reason != "Unschedulable":
            return False
        kept, excluded = (
            self._reservations.last,
            "Reservation" in diagnosis.status_reason.rejected_by,
        )
        if excluded and (not kept or self._reservations.excluded(pod, kept, now) is None):
            return False
        queue.move(pod, SubQueue.UNSCHEDULABLE)
        self.reason_updater.set_reason(pod, diagnosis.status_reason)
        return True

    def _decide(self, pod: Pod, now: float) -> Decision | None:
        """None while it is another pod's turn with the extenders."""
        job, decider = pod.shape.job, self._decider
        if job and job.is_gang and not job.gang_started:
            return decider.decide_gang(job, now)
        exclusions = (
            decider.exclusions(pod, now)
            if job or pod.attempts or self._reservations.blocked
            else []
        )
        ranking = self._rankings.of(pod.shape)
        if not ranking.rules.profile.extenders or not (extenders := extenders_of(ranking.rules)):
            return decider.decide(pod, ranking, exclusions, now)
        extender_queue = self._queue.extender_queue
        self._queue.await_extenders(pod, extenders)
        if not extender_queue.has_turn(pod):
            return None
        result = extender_queue.result(pod)
        advised = ExtenderCycle(pod, ranking, exclusions, result, self._preemption, self._rng)
        return advised.decide(decider.avoided(pod, now))

    def _bind(self, pod: Pod, bind: Bind, now: float) -> None:
        pod.tries += 1
        self._lifecycle.bind(pod, bind.node, now, bind.device)
        for message in bind.reserved:
            self._objects.put(message, now)
        if self._reservations.blocked:
            self._reservations.note_bind(pod)

    def _bind_gang(self, job: Job, outcome: GangBind, now: float) -> None:
        for pod, bind in outcome.binds.items():
            self._bind(pod, bind, now)
        first = min(outcome.binds, key=lambda pod: pod.index)
        settle_rendezvous(job, outcome.binds[first].node, self._cluster.gangs)
        self._changes.jobs[job] = None
        self._job_controller.activate_pods(job)

    def _park_gang(self, job: Job, wait: GangWait, now: float) -> None:
        members = [
            pod for pod in job.live_pods if pod.sub_queue and pod.sub_queue is not SubQueue.BACKOFF
        ]
        if wait.withdraw:
            for pod in members:
                if pod.nominated:
                    self._queue.nominate(pod, None)
            return
        preempt = wait.preempt or {}
        for pod, candidate in preempt.items():
            self._preempt(pod, candidate, now)
        for pod in members:
            self._park(pod, wait.diagnosis, pod in preempt, together=True)
            if pod.nominated:
                self._queue.nominees_by_count.set(pod, wait.invalidating_counts)
        if any(pod.nominated for pod in members):
            self._reservations.unblock(job)
        else:
            self._reservations.block(members[0])

    def _hold(self, pod: Pod, holdup: Diagnosis) -> None:
        job = pod.shape.job
        if pod.nominated:
            self._queue.nominate(pod, None)
            return
        # Where the cause takes a look at all members, one look serves them all.
        whole = job and job.is_gang and not job.gang_started and not job.progress.restarting
        for each in list(job.ready_pods) if job and whole else [pod]:
            self._park(each, holdup, together=bool(whole))
        if job:
            self._reservations.unblock(job)

    def _park(
        self,
        pod: Pod,
        diagnosis: Diagnosis,
        news: bool = False,
        alone: bool = False,
        together: bool = False,
    ) -> None:
        """With `together`, the caller parks every pod of the shape."""
        queue, status_reason = self._queue, diagnosis.status_reason
        if pod.sub_queue is SubQueue.ACTIVE:
            queue.move(pod, SubQueue.UNSCHEDULABLE)
            news = True
        queue.release_from_extenders(pod, alone)
        other_cause = status_reason.rejected_by != pod.status_reason.rejected_by
        if news or (alone and status_reason != pod.status_reason) or (together and other_cause):
            self.reason_updater.set_reason(pod, status_reason)
            self.reason_updater.supersede(pod)
        elif not alone:
            self.reason_updater.note(pod, status_reason)
        if pod.nominated:
            queue.confirm(pod)
        queue.tenants.parked(pod.shape).put_to_sleep(pod, diagnosis)

    def _preempt(self, pod: Pod, candidate: Candidate, now: float) -> None:
        node, shape = candidate.node, pod.shape
        for other in list(self._cluster.nominees.by_row.get(node.row, ())):
            if other.shape.priority < shape.priority and other.shape.queue_name == shape.queue_name:
                self._queue.nominate(other, None)
        for victim in candidate.victims:
            if victim.shape.queue_name == shape.queue_name:
                cause = pod_pb2.CAUSE_PREEMPTED
                why = f"whose priority is {shape.priority} against {victim.shape.priority}"
            else:
                cause = pod_pb2.CAUSE_RECLAIMED
                why = f"whose queue {shape.queue_name} takes back its guarantee"
            message = f"preempted on node {node.name} by pod {pod}, {why}"
            self._lifecycle.evict(victim, cause, message, None, now, str(pod))
        self._changes.preemptions.append(len(candidate.victims))
        pod.victims = (*pod.victims, *map(str, candidate.victims))[-KEPT_VICTIMS:]
        self._queue.move(pod, SubQueue.UNSCHEDULABLE)
        self._queue.nominate(pod, node)
