"""What should become of a waiting pod now."""

from collections import Counter
from random import Random

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.controller import blocking_reason
from podyard_service.engine.jobs.gangs import domain_of, min_members_of
from podyard_service.engine.jobs.headroom import Headroom
from podyard_service.engine.jobs.reservations import Reservation, Reservations
from podyard_service.engine.lifecycle.failing_nodes import excluded_nodes, suspect_nodes
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.extenders import ExtenderSet
from podyard_service.engine.model.failure_rules import FAILURES
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator, nomination_holds
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.decisions import (
    Bind,
    Blocked,
    Decision,
    GangBind,
    GangWait,
    JoinParked,
    Wait,
    Withdraw,
)
from podyard_service.engine.scheduling.exclusions import (
    ExcludedBy,
    NodeExclusion,
    after_eviction,
    diagnose_pod,
    of_failing_nodes,
    union,
)
from podyard_service.engine.scheduling.extender_try import ExtenderTry, extenders_of
from podyard_service.engine.scheduling.gang_try import GangTry
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode

AVOID_SECONDS = 120  # for how long a plain pod avoids a node that refused it
_AVOIDED_BY_TASKS = (*FAILURES, pod_pb2.CAUSE_NODE_LOST)


class Decider:
    """Makes the decision of a try. The cycle, dry runs and Explain all use it.

    Deciding changes no pod, job or node. It does fill caches, renew the reservation and the
    headroom that are kept for waiting jobs, and put a pod in line for its extenders.
    Its methods raise PluginError.
    """

    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        queue: SchedulingQueue,
        rankings: RankingCache,
        preemption: PreemptionEvaluator,
        reservations: Reservations,
        rng: Random,
    ) -> None:
        self._cluster = cluster
        self._catalog = catalog
        self._queue = queue
        self._rankings = rankings
        self._preemption = preemption
        self._reservations = reservations
        self._headroom = Headroom(cluster, preemption.bound_pods, queue)
        self._rng = rng

    def decide(self, pod: Pod, now: float) -> Decision | None:
        """The decision for the head of the queue. None if it must be asked for again.

        With no job, queue limit, reservation or extender in play, this comes down to `place`.
        """
        job, reservations = pod.shape.job, self._reservations

        # Answers that need no look at the nodes.
        if job or self._cluster.queue_tree.limited:
            blocked = self.blocked_by(pod, now)
            if blocked:
                return Blocked(blocked)
        earlier_reservation = reservations.last
        if reservations.waiting_for_room and not reservations.advance(now, pod):
            return None  # the choice of the job that gets the reservation is not finished
        reservation_unchanged = reservations.last is earlier_reservation
        if reservation_unchanged and (known := self._known_reason(pod, now)):
            return JoinParked(known)

        # Filter and score.
        if job and job.gang_waiting:
            return self.place_gang(job, now)
        exclusions = []
        if job or pod.attempts or reservations.waiting_for_room:
            exclusions = self.exclusions(pod, now)
        ranking = self._rankings.of(pod.shape)
        if ranking.rules.profile.extenders and (extenders := extenders_of(ranking.rules)):
            return self._place_with_extenders(pod, ranking, exclusions, extenders, now)
        return self.place(pod, ranking, exclusions, now)

    def place(
        self, pod: Pod, ranking: Ranking, exclusions: list[NodeExclusion], now: float
    ) -> Bind | Wait | Withdraw:
        """kube-scheduler's decision for one pod: bind to a best node, preempt, or wait."""
        rules, nominated, excluded = ranking.rules, pod.nominated, union(exclusions)
        if nominated and not rules.unfit(OneNode(nominated.row), ignored=(pod,))[0]:
            return Bind.to(rules, nominated.row)
        avoids = pod.attempts or pod.shape.job or self._reservations.last
        avoid = self._avoided_rows(pod, now) if avoids else ()
        row = ranking.pick(self._rng, avoid, excluded)
        if row is not None:
            return Bind.to(rules, row)

        if nominated and not nomination_holds(rules, pod):
            return Withdraw()
        diagnosis = diagnose_pod(pod, ranking, exclusions)
        pod_specific = any(each.pod_specific for each in exclusions)
        candidate = None
        if not nominated:
            candidate = self._preemption.choose(rules, pod.shape, self._rng, now, excluded)
        if candidate:
            return Wait(rules, diagnosis, preempt=candidate)
        return Wait(rules, diagnosis, pod_specific=pod_specific)

    def place_gang(self, job: Job, now: float, renew: bool = True) -> GangBind | GangWait:
        """The decision for a waiting gang that nothing blocks. `renew` is as in `exclusions`."""
        members = min_members_of(job)
        reservation = self._reservation(members[0], now, renew)

        def excluded(pod: Pod) -> Mask | None:
            exclusions = after_eviction(pod, self._cluster, self._queue.nominator.by_count)
            return union(exclusions + self._reserved_nodes(pod, reservation, now))

        avoid = {
            row for pod in job.live_pods if pod.attempts for row in self._avoided_rows(pod, now)
        }
        return GangTry(
            job,
            members,
            self._cluster,
            self._catalog,
            self._rankings,
            self._preemption,
            excluded,
            avoid,
            self._rng,
            now,
        ).decide()

    def blocked_by(self, pod: Pod, now: float) -> Diagnosis | None:
        """What keeps the pod waiting whatever room the nodes have: its job, or a queue's limit."""
        job, together = pod.shape.job, [pod]
        if job and (reason := blocking_reason(job)):
            return _blocked_until(Event.NODE_SET, reason)
        if job and job.gang_waiting:
            together = min_members_of(job)
            if not together:
                message = f"the gang of job {job} waits for a member to leave backoffQ"
                return _blocked_until(Event.NODE_SET, StatusReason(Reason.RESTARTING, message))
        if self._cluster.queue_tree.limited and (reason := self._over_limit(pod, together, now)):
            return _blocked_until(Event.QUEUE_LIMIT, reason)
        return None

    def exclusions(self, pod: Pod, now: float, renew: bool = True) -> list[NodeExclusion]:
        """The nodes that are closed to the pod although they may pass its filters.

        With `renew` the reservation is first brought up to date. That asks for other shapes'
        rankings, so it must not happen while a ranking is in use or a `Trial` is open.
        """
        exclusions = after_eviction(pod, self._cluster, self._queue.nominator.by_count)
        job = pod.shape.job
        if job and (domain := domain_of(job, self._cluster)) is not None:
            reason = "node(s) were outside the gang's domain"
            exclusions.append(NodeExclusion(ExcludedBy.GANG, reason, ~domain))
        if job and job.progress.failing_nodes:
            exclusions += self._failing_nodes(pod, job)
        return exclusions + self._reserved_nodes(pod, self._reservation(pod, now, renew), now)

    def drop_stale_reservations(self) -> None:
        """Stop keeping room for jobs that no longer wait for it."""
        self._reservations.drop_stale()
        self._headroom.drop_stale()

    def _known_reason(self, pod: Pod, now: float) -> StatusReason | None:
        """Why a new pod fits nowhere, if that is known from the parked pods of its shape.

        A try would only spend a pass over all nodes: `make scale` parks a million pods this way.
        """
        if pod.shape.job or pod.attempts:
            return None
        diagnosis = self._queue.known_diagnosis(pod)
        if not diagnosis or diagnosis.status_reason.reason is not Reason.UNSCHEDULABLE:
            return None
        if diagnosis.behind_reservation and not self._reserved_nodes(
            pod, self._reservations.last, now
        ):
            return None
        return diagnosis.status_reason

    def _place_with_extenders(
        self,
        pod: Pod,
        ranking: Ranking,
        exclusions: list[NodeExclusion],
        extenders: ExtenderSet,
        now: float,
    ) -> Decision | None:
        """As `place`, with the extenders' answers. None while it is another pod's turn to ask."""
        self._queue.await_extenders(pod, extenders)
        if not self._queue.extender_queue.has_turn(pod):
            return None
        result = self._queue.extender_queue.result(pod)
        cycle = ExtenderTry(pod, ranking, exclusions, result, self._preemption, self._rng)
        return cycle.decide(self._avoided_rows(pod, now))

    def _over_limit(self, pod: Pod, together: list[Pod], now: float) -> StatusReason | None:
        """Why a queue's limit does not allow for the pods that would start `together`."""
        charge: Counter[str] = Counter()
        for each in together:
            for resource, amount in charge_of(each.shape).items():
                charge[resource] += 0 if each.nominated else amount  # a nominee is counted already
        if over := self._cluster.queue_tree.over_limit(pod.shape, charge):
            if pod.shape.job and pod.sub_queue:
                self._headroom.claim(pod, charge)
            queue, resource = over
            message = f"queue {queue.name} would pass its limit on {resource}"
            return StatusReason(Reason.QUEUE_LIMIT, message)
        if first := self._headroom.kept_from(pod, charge, now):
            message = f"the room under the queue's limit is kept for job {first}"
            return StatusReason(Reason.QUEUE_LIMIT, message, variant=Headroom)
        return None

    def _reservation(self, pod: Pod, now: float, renew: bool) -> Reservation | None:
        if not self._reservations.waiting_for_room:
            return None
        return self._reservations.current(now, pod) if renew else self._reservations.last

    def _reserved_nodes(
        self, pod: Pod, reservation: Reservation | None, now: float
    ) -> list[NodeExclusion]:
        """The exclusion of the nodes on which the pod would delay the reservation, if any."""
        if not reservation or (nodes := self._reservations.excluded(pod, reservation, now)) is None:
            return []
        reason = f"node(s) were reserved for job {reservation.job}"
        return [NodeExclusion(ExcludedBy.RESERVATION, reason, nodes)]

    def _failing_nodes(self, pod: Pod, job: Job) -> list[NodeExclusion]:
        """The exclusion of the nodes that fail the job's tasks, if any."""
        if not (names := excluded_nodes(job)):
            return []
        ranking = self._rankings.of(pod.shape)
        if ranking.rules.profile.extenders and extenders_of(ranking.rules):
            return []  # an extender may reject every other node
        return of_failing_nodes(names, ranking, self._preemption.bound_pods)

    def _avoided_rows(self, pod: Pod, now: float) -> set[int]:
        """The rows of last resort: those that failed the pod or its job, and reserved ones."""
        job, nodes = pod.shape.job, self._cluster.nodes
        rows = set()
        if reservation := self._reservations.last:
            reserved = self._reservations.delaying(pod, reservation, now)
            if reserved is not None:
                rows.update(reserved.nonzero()[0].tolist())
        for attempt in pod.attempts:
            recent = now - (attempt.ended_at or 0) < AVOID_SECONDS
            refused = recent and attempt.cause == pod_pb2.CAUSE_REFUSED
            node = nodes.get(attempt.node_name)
            if node and (refused or (job and attempt.cause in _AVOIDED_BY_TASKS)):
                rows.add(node.row)
        if job and job.progress.failing_nodes:
            rows.update(nodes[name].row for name in suspect_nodes(job) if name in nodes)
        return rows


def _blocked_until(event: Event, reason: StatusReason) -> Diagnosis:
    return Diagnosis(
        reason.also_rejected_by(reason.reason.value),
        wakes_on=event | Event.NODE_SET,
        heeds=frozenset(),
        needs={},
        preempts=False,
    )
