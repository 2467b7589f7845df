"""Carries out the decision of a try."""

from collections.abc import Collection, Sequence

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.jobs.gangs import settle_rendezvous
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.extenders import ExtenderRequest
from podyard_service.engine.model.pod import KEPT_VICTIMS, Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.planner.plan import Plan
from podyard_service.engine.planner.reserver import Reserver
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.decisions import (
    Blocked,
    Decision,
    Failure,
    JoinParked,
    Nomination,
    PlannedWait,
    Start,
    Wait,
    Withdraw,
)
from podyard_service.engine.scheduling.reclaim_deadlines import ReclaimDeadlines
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.nominees import counts_against
from podyard_service.engine.state.reservation import Pool
from podyard_service.engine.state.timeline import end_if_started
from podyard_service.engine.state.work import Work

_MESSAGE_LENGTH = 1024
_COULD_MAKE_IT_FIT = ~(Event.ROOM_FREED | Event.QUEUE_LIMIT | Event.GUARANTEES)


class Applier:
    """Turns decisions into calls of `PodLifecycle` and the queue. It has no state of its own."""

    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        objects: ObjectController,
        job_controller: JobController,
        plan: Plan,
        reserver: Reserver,
        reclaim_deadlines: ReclaimDeadlines,
        changes: Changes,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._lifecycle = lifecycle
        self._objects = objects
        self._job_controller = job_controller
        self._plan = plan
        self._reserver = reserver
        self._reclaim_deadlines = reclaim_deadlines
        self._changes = changes

    def apply(self, pod: Pod, decision: Decision, now: float) -> None:
        """Carry out the decision for the pod that was tried, and for its gang if it has one."""
        match decision:
            case Bind():
                self._bind(pod, decision, now)
            case Wait():
                self._wait(pod, decision, now)
            case Withdraw():
                if decision.rejected_by_extender and pod.nominated:
                    pod.extender_rejected_nodes |= {pod.nominated.message.metadata.uid}
                for member in _waiting_with(pod):
                    if member.nominated:
                        self._lifecycle.withdraw_nomination(member)
            case JoinParked():
                for member in _waiting_with(pod):
                    self._lifecycle.park(member)
                    self._queue.reasons.set_reason(member, decision.reason)
            case Blocked():
                self._block(pod, decision.diagnosis)
            case Start():
                self._start(pod, decision, now)
            case PlannedWait():
                self._wait_as_planned(pod, decision, now)
            case Failure():
                pod.tries += 1
                message = decision.message[:_MESSAGE_LENGTH].replace("\0", "")
                errors = pod.status_reason.errors + 1
                reason = StatusReason(Reason.SCHEDULER_ERROR, message, errors=errors)
                self._lifecycle.back_off(pod, reason, errors, now)
            case ExtenderRequest():
                self._queue.extender_queue.ask(decision)
                self._changes.extender_requests.append(decision)

    def _bind(self, pod: Pod, bind: Bind, now: float) -> None:
        pod.tries += 1
        if pod.shape.job and self._queue.parked.head_is_overdue:
            self._queue.parked.note_served(pod.shape, end_if_started(pod.shape, now))
        self._lifecycle.bind(pod, bind.node, now, bind.device)
        for message in bind.changed_objects:
            self._objects.store_with_bind(message, now)

    def _start(self, pod: Pod, start: Start, now: float) -> None:
        job = pod.shape.job
        starts_gang = job and job.gang_waiting
        for member, bind in start.binds.items():
            self._bind(member, bind, now)
        if self._cluster.nominees.by_row:
            work = Work(list(start.binds), self._cluster.queue_tree)
            self._displace_lower_nominees(work, {bind.node.row for bind in start.binds.values()})
        self._plan.move(start.moves)
        self._plan.doubt(start.displaced)
        if job and job.has_reservation:
            self._plan.release(job)
        if job and starts_gang:
            first = min(start.binds, key=lambda member: member.index)
            settle_rendezvous(job, start.binds[first].node, self._cluster.gangs)
            self._changes.mark(job)
            self._job_controller.wake_pods(job)  # members beyond the minimum may now join

    def _wait(self, pod: Pod, wait: Wait, now: float) -> None:
        if wait.preempt:
            self._preempt(pod, wait.preempt, 0, now)
            self._changes.preemptions.append(len(wait.preempt.victims))
        self._park([pod], wait.diagnosis, bool(wait.preempt), wait.pod_specific)
        if pod.nominated:
            self._queue.nominator.by_count.set(pod, wait.rules.invalidating_counts())
            if wait.preempt and wait.rules.cluster_filters:
                self._queue.nominator.retry(pod)  # spreading ignores its victims from now on
            self._reclaim_deadlines.enforce(pod, now)

    def _wait_as_planned(self, pod: Pod, wait: PlannedWait, now: float) -> None:
        work, diagnosis, pool = wait.work, wait.diagnosis, None
        if wait.nomination:
            self._nominate(work, wait.nomination, now)
        elif work.job and not work.first.nominated:
            pool = self._reserver.reserve(work, diagnosis.limit and diagnosis.limit[0], now)
            if work.job.has_reservation:
                diagnosis = diagnosis._replace(overrides=True)
            elif not pool:  # no forecast has it fit, as the nodes and the objects are
                diagnosis = diagnosis._replace(wakes_on=diagnosis.wakes_on | _COULD_MAKE_IT_FIT)
        if wait.retry_at is not None:
            self._queue.reclaim_timer.request(wait.retry_at)
        alone = wait.pod_specific and not work.is_gang
        self._park(_waiting_with(pod), diagnosis, bool(wait.nomination), alone, pool)
        if work.first.nominated:
            for member in work.pods:
                self._queue.nominator.by_count.set(member, wait.invalidating_counts)
                self._reclaim_deadlines.enforce(member, now)
        if wait.nomination and (diagnosis.heeds or diagnosis.behind_reservation):
            # It may fit already. Spreading ignores its victims from now on, and some may only have
            # been in the way of a reservation that it has moved.
            self._queue.nominator.retry(work.first)

    def _nominate(self, work: Work, nomination: Nomination, now: float) -> None:
        owed = work.is_owed()
        for member, candidate in nomination.candidates.items():
            self._preempt(member, candidate, nomination.start, now)
        candidates = nomination.candidates.values()
        self._changes.preemptions.append(sum(len(each.victims) for each in candidates))
        for pod in nomination.awaited:
            if owed and pod.shape.queue_name != work.shape.queue_name:
                # The eviction that is under way keeps its cause, and gets a reclaim's deadline.
                grace = self._cluster.queue_tree.queue_of(pod.shape).reclaim_grace
                self._lifecycle.evict(pod, pod_pb2.CAUSE_RECLAIMED, "", grace, now)
        self._displace_lower_nominees(work, ())
        self._plan.move(nomination.moves)
        self._plan.doubt(nomination.displaced)
        if work.job:
            self._plan.release_unless_sooner(work.job, nomination.start)

    def _displace_lower_nominees(self, work: Work, rows: Collection[int]) -> None:
        """Withdraw the lower nominees whose room the work takes, on these rows or under a limit.

        That cannot wait for their own tries. Another queue's later nominee would give way instead,
        and then evict the work to get its room back.
        """
        cluster, shape = self._cluster, work.shape
        shared_rows = {
            row
            for row in rows
            for other in cluster.nominees.by_row.get(row, ())
            if other.shape.queue_name != shape.queue_name
        }
        if not work.limits and not shared_rows:
            return
        for other in reversed(list(self._queue.nominator.starts)):
            if not other.nominated or counts_against(other, shape.priority, shape.queue_name):
                continue
            path = cluster.queue_tree.account_of(other.shape).path
            over_limit = any(
                limit.left + limit.account.terminating.get(limit.resource, 0) < 0
                for limit in work.limits
                if limit.account in path and limit.resource in charge_of(other.shape)
            )
            if over_limit or other.nominated.row in shared_rows:
                self._lifecycle.withdraw_nomination(other)
            else:
                self._queue.nominator.retry(other)

    def _preempt(self, pod: Pod, candidate: Candidate, start: float, now: float) -> None:
        """Evict the victims, and nominate the pod to their node in place of lower nominees."""
        node, shape = candidate.node, pod.shape
        for other in list(self._cluster.nominees.by_row.get(node.row, ())):
            if other.shape.priority < shape.priority and other.shape.queue_name == shape.queue_name:
                self._lifecycle.withdraw_nomination(other)
        for victim in candidate.victims:
            if victim.shape.queue_name == shape.queue_name:
                cause = pod_pb2.CAUSE_PREEMPTED
                why = f"whose priority is {shape.priority} against {victim.shape.priority}"
            else:
                cause = pod_pb2.CAUSE_RECLAIMED
                why = f"whose queue {shape.queue_name} takes back its guarantee"
            message = f"preempted on node {victim.attempts[-1].node_name} by pod {pod}, {why}"
            self._lifecycle.evict(victim, cause, message, None, now, by=str(pod))
        pod.victims = (*pod.victims, *map(str, candidate.victims))[-KEPT_VICTIMS:]
        self._lifecycle.park(pod)
        self._lifecycle.nominate(pod, node, start)

    def _block(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """Park a pod that its job keeps waiting. It may hold no node meanwhile."""
        if pod.nominated:
            self._lifecycle.withdraw_nomination(pod)
            return
        job = pod.shape.job
        # Finding the cause scans all members. Park them all now, to avoid one scan for each.
        together = job and job.gang_waiting and not job.progress.restarting
        self._park(list(job.ready_pods) if job and together else [pod], diagnosis)

    def _park(
        self,
        pods: Sequence[Pod],
        diagnosis: Diagnosis,
        preempted: bool = False,
        pod_specific: bool = False,
        pool: Pool | None = None,
    ) -> None:
        """Have a pod or a gang sleep in unschedulableQ, and update their reasons.

        `preempted` says that they have just evicted victims, and `pod_specific` that the diagnosis
        does not hold for like pods.
        """
        queue, reason = self._queue, diagnosis.status_reason
        last_group = last_reason = None
        changed = False
        for pod in pods:
            newly_parked = pod.sub_queue is SubQueue.ACTIVE
            if newly_parked:
                self._lifecycle.park(pod)
            # A gang's members share a group and mostly a reason, and it may have 10,000.
            if pod.nominated or queue.parked.group_of(pod) is not last_group:
                queue.regroup(pod, pod_specific)
            if pod.status_reason is not last_reason:
                last_reason = pod.status_reason
                changed = len(pods) > 1 and reason.differs_in_kind(last_reason)
            if newly_parked or preempted or (pod_specific and reason != pod.status_reason):
                queue.reasons.set_reason(pod, reason)
                queue.reasons.supersede(pod)
            elif changed or queue.reasons.is_due_another(pod):
                queue.reasons.update_member(pod, reason)
            elif not pod_specific and pod is pods[0]:
                queue.reasons.update_group(pod, reason)
            if pod.nominated or queue.parked.group_of(pod) is not last_group:
                queue.put_to_sleep(pod, diagnosis, pool)
                last_group = queue.parked.group_of(pod)


def _waiting_with(pod: Pod) -> list[Pod]:
    """The pod, and if its gang has yet to start, the other members that are ready or nominated."""
    job = pod.shape.job
    if not job or not job.gang_waiting:
        return [pod]
    waiting = (SubQueue.ACTIVE, SubQueue.UNSCHEDULABLE)
    return [each for each in job.live_pods if each.sub_queue in waiting]
