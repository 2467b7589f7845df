"""Carries out the decision of a try."""

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.jobs.gangs import settle_rendezvous
from podyard_service.engine.jobs.reservations import Reservations
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.extenders import ExtenderRequest
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.decisions import (
    Bind,
    Blocked,
    Decision,
    Failure,
    GangBind,
    GangWait,
    JoinParked,
    Wait,
    Withdraw,
)
from podyard_service.engine.scheduling.reclaim_deadlines import ReclaimDeadlines
from podyard_service.engine.state.cluster import Cluster

KEPT_VICTIMS = 100  # how many of its victims a pod's status names

_MESSAGE_LENGTH = 1024


class Applier:
    """Turns decisions into calls of `PodLifecycle` and the queue. It has no state of its own."""

    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        objects: ObjectController,
        job_controller: JobController,
        reservations: Reservations,
        reclaim_deadlines: ReclaimDeadlines,
        changes: Changes,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._lifecycle = lifecycle
        self._objects = objects
        self._job_controller = job_controller
        self._reservations = reservations
        self._reclaim_deadlines = reclaim_deadlines
        self._changes = changes

    def apply(self, pod: Pod, decision: Decision, now: float) -> None:
        """Carry out the decision for the pod that was tried, and for its gang if it has one."""
        job = pod.shape.job
        match decision:
            case Bind():
                self._bind(pod, decision, now)
            case Wait():
                self._wait(pod, decision, now)
            case Withdraw():
                if decision.rejected_by_extender and pod.nominated:
                    pod.extender_rejected_nodes |= {pod.nominated.message.metadata.uid}
                self._lifecycle.withdraw_nomination(pod)
            case JoinParked():
                self._lifecycle.park(pod)
                self._queue.reasons.set_reason(pod, decision.reason)
            case Blocked():
                self._block(pod, decision.diagnosis)
            case GangBind() if job:
                self._bind_gang(job, decision, now)
            case GangWait() if job:
                self._park_gang(job, decision, now)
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
        self._lifecycle.bind(pod, bind.node, now, bind.device)
        for message in bind.changed_objects:
            self._objects.store_with_bind(message, now)
        if self._reservations.waiting_for_room:
            self._reservations.note_bind(pod)

    def _wait(self, pod: Pod, wait: Wait, now: float) -> None:
        if wait.preempt:
            self._preempt(pod, wait.preempt, now)
        self._park(
            pod, wait.diagnosis, preempted=bool(wait.preempt), pod_specific=wait.pod_specific
        )
        if pod.nominated:
            self._queue.nominator.by_count.set(pod, wait.rules.invalidating_counts())
            if wait.preempt and wait.rules.cluster_filters:
                self._queue.nominator.retry(pod)  # spreading ignores its victims from now on
            self._reclaim_deadlines.enforce(pod, now)
        elif pod.shape.job and not wait.pod_specific:
            self._reservations.block(pod)

    def _preempt(self, pod: Pod, candidate: Candidate, now: float) -> None:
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
            message = f"preempted on node {node.name} by pod {pod}, {why}"
            self._lifecycle.evict(victim, cause, message, None, now, by=str(pod))
        self._changes.preemptions.append(len(candidate.victims))
        pod.victims = (*pod.victims, *map(str, candidate.victims))[-KEPT_VICTIMS:]
        self._lifecycle.park(pod)
        self._lifecycle.nominate(pod, node)

    def _block(self, pod: Pod, diagnosis: Diagnosis) -> None:
        """Park a pod that its job or its queue keeps waiting. It may hold no node meanwhile."""
        if pod.nominated:
            self._lifecycle.withdraw_nomination(pod)
            return
        job = pod.shape.job
        if job and job.gang_waiting and not job.progress.restarting:
            # Finding the cause scans all members. Park them all now, to avoid one scan for each.
            for member in list(job.ready_pods):
                self._park(member, diagnosis, whole_gang=True)
        else:
            self._park(pod, diagnosis)
        if job:
            self._reservations.unblock(job)  # it does not wait for nodes, so reserve none

    def _park(
        self,
        pod: Pod,
        diagnosis: Diagnosis,
        preempted: bool = False,
        pod_specific: bool = False,
        whole_gang: bool = False,
    ) -> None:
        """Have a pod sleep in unschedulableQ until the diagnosis says, and update its reason.

        `preempted` says that it has just evicted victims, `pod_specific` that the diagnosis does
        not hold for its whole shape, and `whole_gang` that the caller parks every member of its
        gang.
        """
        queue, reason = self._queue, diagnosis.status_reason
        newly_parked = pod.sub_queue is SubQueue.ACTIVE
        if newly_parked:
            self._lifecycle.park(pod)
        queue.regroup(pod, pod_specific)
        if pod_specific:
            changed = reason != pod.status_reason
        else:
            changed = whole_gang and reason.rejected_by != pod.status_reason.rejected_by
        if newly_parked or preempted or changed:
            queue.reasons.set_reason(pod, reason)
            queue.reasons.supersede(pod)
        elif not pod_specific:
            queue.reasons.update_group(pod, reason)
        queue.put_to_sleep(pod, diagnosis)

    def _bind_gang(self, job: Job, decision: GangBind, now: float) -> None:
        for pod, bind in decision.binds.items():
            self._bind(pod, bind, now)
        first = min(decision.binds, key=lambda pod: pod.index)
        settle_rendezvous(job, decision.binds[first].node, self._cluster.gangs)
        self._changes.mark(job)
        self._job_controller.wake_pods(job)  # members beyond the minimum may now join

    def _park_gang(self, job: Job, wait: GangWait, now: float) -> None:
        waiting = (SubQueue.ACTIVE, SubQueue.UNSCHEDULABLE)
        members = [pod for pod in job.live_pods if pod.sub_queue in waiting]
        if wait.withdraw:
            for pod in members:
                if pod.nominated:
                    self._lifecycle.withdraw_nomination(pod)
            return
        preempt = wait.preempt or {}
        for pod, candidate in preempt.items():
            self._preempt(pod, candidate, now)
        for pod in members:
            self._park(pod, wait.diagnosis, preempted=pod in preempt, whole_gang=True)
            if pod.nominated:
                self._queue.nominator.by_count.set(pod, wait.invalidating_counts)
                self._reclaim_deadlines.enforce(pod, now)
        if any(pod.nominated for pod in members):
            self._reservations.unblock(job)
        else:
            self._reservations.block(members[0])
