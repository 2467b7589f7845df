"""What should become of a pod now. Deciding changes nothing but caches."""

from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.controller import holdup
from podyard_service.engine.jobs.gangs import home_of, min_members_of
from podyard_service.engine.jobs.headroom import Headroom
from podyard_service.engine.jobs.reservations import Reservation, Reservations
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator, can_be_met
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.decisions import Bind, GangBind, GangWait, Wait
from podyard_service.engine.scheduling.exclusions import (
    ExcludedBy,
    NodeExclusion,
    after_eviction,
    diagnose_pod,
    union,
)
from podyard_service.engine.scheduling.gang_try import GangTry
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode

AVOID_SECONDS = 120  # for how long a pod shuns a node that refused it


class Decider:
    """Its methods raise whatever a plugin raises."""

    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        rankings: RankingCache,
        preemption: PreemptionEvaluator,
        reservations: Reservations,
        queue: SchedulingQueue,
        rng: Random,
    ) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._rankings = rankings
        self._preemption = preemption
        self._reservations = reservations
        self.headroom = Headroom(cluster, preemption.bound_pods, queue)
        self._nominees_by_count = queue.nominees_by_count
        self._rng = rng

    def blocking_reason(self, pod: Pod, now: float) -> Diagnosis | None:
        """What keeps the pod waiting, whatever the nodes say."""
        job, queue_tree, together = pod.shape.job, self._cluster.queue_tree, [pod]
        if job and (found := holdup(job)):
            return _until(Event.NODE_SET, *found)
        if job and job.is_gang and not job.gang_started:
            together = min_members_of(job)
            if not together:
                message = f"the gang of job {job} waits for a member to leave backoffQ"
                return _until(Event.NODE_SET, Reason.RESTARTING, message)
        if queue_tree.limited:
            charge: dict[str, int] = {}
            for each in together:  # a nominee is counted already
                for resource, amount in charge_of(each.shape).items():
                    charge[resource] = charge.get(resource, 0) + amount * (not each.nominated)
            if over := queue_tree.over_limit(pod.shape, charge):
                if job and pod.sub_queue:
                    self.headroom.claim(pod, charge)
                message = f"queue {over[0].name} would pass its limit on {over[1]}"
                return _until(Event.QUEUE_LIMIT, Reason.QUEUE_LIMIT, message)
            if first := self.headroom.kept_from(pod, charge, now):
                message = f"the room under the queue's limit is kept for job {first}"
                return _until(Event.QUEUE_LIMIT, Reason.QUEUE_LIMIT, message)
        return None

    def exclusions(self, pod: Pod, now: float, renew: bool = True) -> list[NodeExclusion]:
        """Call this only while no plan is in use."""
        job, reservations = pod.shape.job, self._reservations
        exclusions = (
            after_eviction(pod, self._cluster, self._nominees_by_count) if pod.attempts else []
        )
        if job and (home := home_of(job, self._cluster)) is not None:
            exclusions.append(
                NodeExclusion(ExcludedBy.GANG, "node(s) were outside the gang's domain", ~home)
            )
        kept = self._reservation(pod, now, renew)
        if kept and (excluded := reservations.excluded(pod, kept, now)) is not None:
            exclusions.append(
                NodeExclusion(
                    ExcludedBy.RESERVATION, f"node(s) were reserved for job {kept.job}", excluded
                )
            )
        return exclusions

    def decide(
        self, pod: Pod, ranking: Ranking, exclusions: list[NodeExclusion], now: float
    ) -> Bind | Wait:
        """For a pod on its own, without extenders."""
        rules, held, excluded = ranking.rules, pod.nominated, union(exclusions)
        if held and not rules.unfit(OneNode(held.row), ignored=(pod,))[0]:
            return Bind.to(rules, held.row)
        avoid = self.avoided(pod, now) if pod.attempts or self._reservations.last else ()
        row = ranking.pick(self._rng, avoid, excluded)
        if row is not None:
            return Bind.to(rules, row)
        wait = Wait(
            rules, diagnose_pod(pod, ranking, exclusions), alone=any(f.personal for f in exclusions)
        )
        if held:
            return wait._replace(withdraw=not can_be_met(rules, pod))
        candidate = self._preemption.choose(rules, pod.shape, self._rng, now, excluded)
        return wait._replace(preempt=candidate, alone=False) if candidate else wait

    def decide_gang(self, job: Job, now: float, renew: bool = True) -> GangBind | GangWait:
        """For a gang that nothing holds up."""
        core, reservations = min_members_of(job), self._reservations
        kept = self._reservation(core[0], now, renew)

        def excluded(pod: Pod) -> Mask | None:
            exclusions = (
                after_eviction(pod, self._cluster, self._nominees_by_count) if pod.attempts else []
            )
            if kept and (nodes := reservations.excluded(pod, kept, now)) is not None:
                exclusions.append(NodeExclusion(ExcludedBy.RESERVATION, "", nodes))
            return union(exclusions)

        avoid = {row for pod in job.live_pods if pod.attempts for row in self.avoided(pod, now)}
        parts = self._cluster, self._catalog, self._rankings, self._preemption
        return GangTry(job, core, *parts, excluded, avoid, self._rng, now).decide()

    def _reservation(self, pod: Pod, now: float, renew: bool) -> Reservation | None:
        """It must not be renewed while a trial is under way."""
        reservations = self._reservations
        if not reservations.blocked:
            return None
        return reservations.current(now, pod) if renew else reservations.last

    def avoided(self, pod: Pod, now: float) -> set[int]:
        """Rows of last resort: those that refused it, and reserved ones that it may take."""
        kept = self._reservations.last
        reserved = self._reservations.delaying(pod, kept, now) if kept else None
        return set(() if reserved is None else reserved.nonzero()[0].tolist()) | {
            node.row
            for attempt in pod.attempts
            if attempt.cause == pod_pb2.CAUSE_REFUSED
            and now - (attempt.ended_at or 0) < AVOID_SECONDS
            and (node := self._cluster.nodes.get(attempt.node_name))
        }


def _until(event: Event, reason: Reason, message: str) -> Diagnosis:
    return Diagnosis(
        StatusReason(reason, message, (reason.value,)),
        event | Event.NODE_SET,
        frozenset(),
        {},
        False,
    )
