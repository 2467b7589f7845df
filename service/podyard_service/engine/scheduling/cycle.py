"""The scheduling cycle: take the next pod, and bind it, make room for it, or park it."""

import logging
from collections.abc import Callable
from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.ranking_cache import Rankings
from podyard_service.engine.framework.rules import Diagnosis
from podyard_service.engine.jobs.controller import Foreman
from podyard_service.engine.jobs.gangs import settle_rendezvous
from podyard_service.engine.jobs.reservations import Reservations
from podyard_service.engine.lifecycle.object_controller import Registry
from podyard_service.engine.lifecycle.pod_lifecycle import Lifecycle
from podyard_service.engine.model.changes import Changes, Result
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod, Queue, Verdict
from podyard_service.engine.preemption.evaluator import Preemption
from podyard_service.engine.preemption.victim_search import Choice
from podyard_service.engine.queue.extender_queue import Question
from podyard_service.engine.queue.reason_updater import Retelling
from podyard_service.engine.queue.scheduling_queue import Queues
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.scheduling.decisions import Bind, Failure, GangBind, GangWait, Wait
from podyard_service.engine.scheduling.extender_cycle import AdvisedTry, Outcome, panel_of
from podyard_service.engine.state.cluster import Cluster

KEPT_VICTIMS = 100

_BACKLOG = 250  # with more pods in activeQ, one may be parked with a reason from an earlier try
_RESULTS: dict[type, Result] = {
    Bind: Result.SCHEDULED,
    GangBind: Result.SCHEDULED,
    Wait: Result.UNSCHEDULABLE,
    GangWait: Result.UNSCHEDULABLE,
    Failure: Result.ERROR,
}

_log = logging.getLogger(__name__)


class Cycle:
    def __init__(
        self,
        cluster: Cluster,
        rankings: Rankings,
        preemption: Preemption,
        reservations: Reservations,
        decider: Decider,
        queues: Queues,
        lifecycle: Lifecycle,
        foreman: Foreman,
        registry: Registry,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.retelling = Retelling(queues.wings, changes)
        self._cluster = cluster
        self._rankings = rankings
        self._preemption = preemption
        self._reservations = reservations
        self._decider = decider
        self._queues = queues
        self._lifecycle = lifecycle
        self._foreman = foreman
        self._registry = registry
        self._changes = changes
        self._rng = rng

    def run(
        self, now: float, proceed: Callable[[], bool], begin: Callable[[], None] = lambda: None
    ) -> None:
        """Try pods until none is left or, after a try, `proceed` says no.

        With `begin`, which comes before the first try, a caller can time each of them.
        """
        self._review_jobs(now)
        stirred, tries = self._foreman.stirred, self._changes.tries
        begin()
        while pod := self._queues.head():
            job = pod.shape.job
            pods = job.minimum if job and not job.under_way else 1
            tries.append((pod.shape.family.profile, self._try(pod, now), pods))
            if stirred:
                self._review_jobs(now)
            if not proceed():
                break
        self.retelling.run(now)
        self._review_jobs(now)

    def _review_jobs(self, now: float) -> None:
        self._foreman.run(now)
        self._reservations.drop_stale()
        self._decider.headroom.drop_stale()

    def _try(self, pod: Pod, now: float) -> Result | None:
        job = pod.shape.job
        if (job or self._cluster.shares.limited) and (holdup := self._decider.holdup(pod, now)):
            self._hold(pod, holdup)
            return None
        try:
            reservations, kept = self._reservations, self._reservations.last
            if reservations.blocked and not reservations.advance(now, pod):
                return None  # the pod keeps its turn
            if reservations.last is kept and self._park_with_its_like(pod, now):
                return Result.UNSCHEDULABLE
            outcome = self._decide(pod, now)
        except Exception as error:
            _log.exception("a plugin failed on pod %s", pod)
            self._rankings.forget(pod.shape)
            outcome = Failure(f"a plugin failed: {error!r}")
        match outcome:
            case Bind():
                self._bind(pod, outcome, now)
            case Wait(withdraw=True):
                self._queues.nominate(pod, None)
            case Wait():
                if outcome.preempt:
                    self._preempt(pod, outcome.preempt, now)
                self._park(pod, outcome.diagnosis, bool(outcome.preempt), outcome.alone)
                if pod.nominated:
                    self._queues.watchful.set(pod, outcome.plan.guarded())
                    if outcome.preempt and outcome.plan.wide:
                        self._queues.retry(pod)  # spreading ignores its victims from now on
                elif job and not outcome.alone:
                    self._reservations.block(pod)
            case GangBind() if job:
                self._bind_gang(job, outcome, now)
            case GangWait() if job:
                self._park_gang(job, outcome, now)
            case Failure():
                pod.tries += 1
                verdict = Verdict("SchedulerError", outcome.message[:1024].replace("\0", ""))
                self._lifecycle.back_off(pod, verdict, pod.tries, now)
            case Question():
                self._queues.consultations.ask(outcome)
                self._changes.questions.append(outcome)
        return _RESULTS.get(type(outcome))

    def _park_with_its_like(self, pod: Pod, now: float) -> bool:
        """A shape that sleeps fits nowhere, so a try would only spend a pass over all nodes."""
        queues = self._queues
        wing = queues.wings.by_queue[pod.shape.queue]
        if not wing.parked or pod.queue is not Queue.ACTIVE or pod.shape.job or pod.attempts:
            return False
        if pod in queues.consultations.members:
            return False
        diagnosis = wing.parked.sleeping(pod.shape, current=len(wing.active) <= _BACKLOG)
        if not diagnosis or diagnosis.verdict.reason != "Unschedulable":
            return False
        kept, fenced = self._reservations.last, "Reservation" in diagnosis.verdict.rejected_by
        if fenced and (not kept or self._reservations.barred(pod, kept, now) is None):
            return False
        queues.move(pod, Queue.UNSCHEDULABLE)
        self.retelling.tell(pod, diagnosis.verdict)
        return True

    def _decide(self, pod: Pod, now: float) -> Outcome | GangBind | GangWait | None:
        """None while it is another pod's turn with the extenders."""
        job, decider = pod.shape.job, self._decider
        if job and job.is_gang and not job.under_way:
            return decider.decide_gang(job, now)
        fences = (
            decider.fences(pod, now) if job or pod.attempts or self._reservations.blocked else []
        )
        ranking = self._rankings.of(pod.shape)
        if not ranking.plan.profile.extenders or not (panel := panel_of(ranking.plan)):
            return decider.decide(pod, ranking, fences, now)
        consultations = self._queues.consultations
        self._queues.bench(pod, panel)
        if not consultations.has_turn(pod):
            return None
        advice = consultations.advice(pod)
        advised = AdvisedTry(pod, ranking, fences, advice, self._preemption, self._rng)
        return advised.decide(decider.avoided(pod, now))

    def _bind(self, pod: Pod, bind: Bind, now: float) -> None:
        pod.tries += 1
        self._lifecycle.bind(pod, bind.node, now, bind.device)
        for message in bind.reserved:
            self._registry.put(message, now)
        if self._reservations.blocked:
            self._reservations.note_bind(pod)

    def _bind_gang(self, job: Job, outcome: GangBind, now: float) -> None:
        for pod, bind in outcome.binds.items():
            self._bind(pod, bind, now)
        first = min(outcome.binds, key=lambda pod: pod.index)
        settle_rendezvous(job, outcome.binds[first].node, self._cluster.gangs)
        self._changes.jobs[job] = None
        self._foreman.rouse(job)

    def _park_gang(self, job: Job, wait: GangWait, now: float) -> None:
        members = [pod for pod in job.live if pod.queue and pod.queue is not Queue.BACKOFF]
        if wait.withdraw:
            for pod in members:
                if pod.nominated:
                    self._queues.nominate(pod, None)
            return
        preempt = wait.preempt or {}
        for pod, choice in preempt.items():
            self._preempt(pod, choice, now)
        for pod in members:
            self._park(pod, wait.diagnosis, pod in preempt, together=True)
            if pod.nominated:
                self._queues.watchful.set(pod, wait.guarded)
        if any(pod.nominated for pod in members):
            self._reservations.unblock(job)
        else:
            self._reservations.block(members[0])

    def _hold(self, pod: Pod, holdup: Diagnosis) -> None:
        job = pod.shape.job
        if pod.nominated:
            self._queues.nominate(pod, None)
            return
        # Where the cause takes a look at all members, one look serves them all.
        whole = job and job.is_gang and not job.under_way and not job.progress.restarting
        for each in list(job.ready) if job and whole else [pod]:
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
        queues, verdict = self._queues, diagnosis.verdict
        if pod.queue is Queue.ACTIVE:
            queues.move(pod, Queue.UNSCHEDULABLE)
            news = True
        queues.unbench(pod, alone)
        other_cause = verdict.rejected_by != pod.verdict.rejected_by
        if news or (alone and verdict != pod.verdict) or (together and other_cause):
            self.retelling.tell(pod, verdict)
            self.retelling.supersede(pod)
        elif not alone:
            self.retelling.note(pod, verdict)
        if pod.nominated:
            queues.confirm(pod)
        queues.wings.parked(pod.shape).put_to_sleep(pod, diagnosis)

    def _preempt(self, pod: Pod, choice: Choice, now: float) -> None:
        node, shape = choice.node, pod.shape
        for other in list(self._cluster.nominees.by_row.get(node.row, ())):
            if other.shape.priority < shape.priority and other.shape.queue == shape.queue:
                self._queues.nominate(other, None)
        for victim in choice.victims:
            if victim.shape.queue == shape.queue:
                cause = pod_pb2.CAUSE_PREEMPTED
                why = f"whose priority is {shape.priority} against {victim.shape.priority}"
            else:
                cause = pod_pb2.CAUSE_RECLAIMED
                why = f"whose queue {shape.queue} takes back its guarantee"
            message = f"preempted on node {node.name} by pod {pod}, {why}"
            self._lifecycle.evict(victim, cause, message, None, now, str(pod))
        self._changes.preemptions.append(len(choice.victims))
        pod.victims = (*pod.victims, *map(str, choice.victims))[-KEPT_VICTIMS:]
        self._queues.move(pod, Queue.UNSCHEDULABLE)
        self._queues.nominate(pod, node)
