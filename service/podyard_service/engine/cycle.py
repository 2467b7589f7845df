"""The scheduling cycle: take the next pod, and bind it, make room for it, or park it."""

import logging
from collections.abc import Callable
from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.advised import AdvisedTry, Outcome, panel_of
from podyard_service.engine.changes import Changes
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.consultations import Question
from podyard_service.engine.decisions import Bind, Failure, Wait
from podyard_service.engine.lifecycle import Lifecycle
from podyard_service.engine.pod import Pod, Queue, Verdict
from podyard_service.engine.preemption import Choice, Preemption, can_be_met
from podyard_service.engine.queues import Queues
from podyard_service.engine.ranking import Ranking
from podyard_service.engine.rankings import Rankings
from podyard_service.engine.registry import Registry
from podyard_service.engine.retelling import Retelling
from podyard_service.engine.view import OneNode

AVOID_SECONDS = 120  # for how long a pod shuns a node that refused it
KEPT_VICTIMS = 100

_log = logging.getLogger(__name__)


class Cycle:
    def __init__(
        self,
        cluster: Cluster,
        rankings: Rankings,
        preemption: Preemption,
        queues: Queues,
        lifecycle: Lifecycle,
        registry: Registry,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.retelling = Retelling(queues.parked, changes)
        self._cluster = cluster
        self._rankings = rankings
        self._preemption = preemption
        self._queues = queues
        self._lifecycle = lifecycle
        self._registry = registry
        self._changes = changes
        self._rng = rng

    def run(self, now: float, proceed: Callable[[], bool]) -> None:
        """Try pods until none is left or, after a try, `proceed` says no."""
        while pod := self._queues.head():
            self._try(pod, now)
            if not proceed():
                break
        self.retelling.run(now)

    def decide(self, pod: Pod, ranking: Ranking, now: float) -> Bind | Wait:
        """Without extenders. Changes nothing, and raises whatever a plugin raises."""
        plan, held = ranking.plan, pod.nominated
        if held and not plan.unfit(OneNode(held.row), ignored=(pod,))[0]:
            return Bind.to(plan, held.row)
        row = ranking.pick(self._rng, self._avoided(pod, now) if pod.attempts else ())
        if row is not None:
            return Bind.to(plan, row)
        if held:
            return Wait(plan, ranking.diagnosis(), withdraw=not can_be_met(plan, pod))
        return Wait(plan, ranking.diagnosis(), self._preemption.choose(plan, self._rng))

    def _try(self, pod: Pod, now: float) -> None:
        if pod.attempts and self._held_back(pod, now):
            return
        outcome: Outcome | None
        try:
            ranking = self._rankings.of(pod.shape)
            if ranking.plan.profile.extenders and panel_of(ranking.plan):
                outcome = self._consult(pod, ranking, now)
            else:
                outcome = self.decide(pod, ranking, now)
        except Exception as error:
            _log.exception("a plugin failed on pod %s", pod)
            self._rankings.forget(pod.shape)
            outcome = Failure(f"a plugin failed: {error!r}")
        match outcome:
            case Bind():
                pod.tries += 1
                self._lifecycle.bind(pod, outcome.node, now)
                for message in outcome.reserved:
                    self._registry.put(message, now)
            case Wait(withdraw=True):
                self._queues.nominate(pod, None)
            case Wait():
                self._park(pod, outcome, now)
            case Failure():
                pod.tries += 1
                verdict = Verdict("SchedulerError", outcome.message[:1024].replace("\0", ""))
                self._lifecycle.back_off(pod, verdict, pod.tries, now)
            case Question():
                self._queues.consultations.ask(outcome)
                self._changes.questions.append(outcome)

    def _consult(self, pod: Pod, ranking: Ranking, now: float) -> Outcome | None:
        """None while it is another pod's turn."""
        consultations = self._queues.consultations
        self._queues.bench(pod, panel_of(ranking.plan))
        if not consultations.has_turn(pod):
            return None
        advised = AdvisedTry(pod, ranking, consultations.advice(pod), self._preemption, self._rng)
        return advised.decide(self._avoided(pod, now))

    def _park(self, pod: Pod, wait: Wait, now: float) -> None:
        queues, verdict = self._queues, wait.diagnosis.verdict
        fresh = pod.queue is Queue.ACTIVE or wait.preempt
        if fresh:
            queues.move(pod, Queue.UNSCHEDULABLE)
        if wait.preempt:
            self._preempt(pod, wait.preempt, now)
        queues.unbench(pod, alone=wait.alone)
        if fresh or (wait.alone and verdict != pod.verdict):
            self.retelling.tell(pod, verdict)
            self.retelling.supersede(pod)
        elif not wait.alone:
            self.retelling.note(pod, verdict)
        if pod.nominated:
            queues.confirm(pod)
            queues.watchful.set(pod, wait.plan.heeds())
        queues.parked.put_to_sleep(pod, wait.diagnosis)

    def _preempt(self, pod: Pod, choice: Choice, now: float) -> None:
        node, priority = choice.node, pod.shape.priority
        for other in list(self._cluster.nominees.by_row.get(node.row, ())):
            if other.shape.priority < priority:
                self._queues.nominate(other, None)
        for victim in choice.victims:
            message = (
                f"preempted on node {node.name} by pod {pod}, "
                f"whose priority is {priority} against {victim.shape.priority}"
            )
            self._lifecycle.evict(victim, pod_pb2.CAUSE_PREEMPTED, message, None, now, str(pod))
        pod.victims = (*pod.victims, *map(str, choice.victims))[-KEPT_VICTIMS:]
        self._queues.nominate(pod, node)

    def _held_back(self, pod: Pod, now: float) -> bool:
        """Send a victim to backoffQ while it could spoil a higher pod's nomination from elsewhere.

        A nomination guards only its own node. Otherwise two victims of a zone-wide anti-affinity
        could take turns to return to that zone, and be evicted without end.
        """
        last, watchful = pod.attempts[-1], self._queues.watchful
        if last.cause != pod_pb2.CAUSE_PREEMPTED or not watchful or pod.nominated:
            return False
        for nominee in watchful.heeding(pod.shape.family):
            if nominee.shape.priority > pod.shape.priority:
                verdict = Verdict("Preempted", f"waits until pod {nominee} is bound")
                waited = int(now - (last.ended_at or now))
                self._lifecycle.back_off(pod, verdict, max(waited.bit_length() - 1, 1), now)
                return True
        return False

    def _avoided(self, pod: Pod, now: float) -> set[int]:
        return {
            node.row
            for attempt in pod.attempts
            if attempt.cause == pod_pb2.CAUSE_REFUSED
            and now - (attempt.ended_at or 0) < AVOID_SECONDS
            and (node := self._cluster.nodes.get(attempt.node_name))
        }
