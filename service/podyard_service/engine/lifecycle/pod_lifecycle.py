"""What happens to a pod once a node is chosen: bind, run, eviction, and the end of an attempt."""

from podyard.v1 import agent_service_pb2, pod_pb2
from podyard_service.engine.framework.gpu_devices import devices_for
from podyard_service.engine.framework.taint_eviction import taint_eviction
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.unreachable_nodes import UnreachableNodes
from podyard_service.engine.lifecycle.usage import UsageLedger
from podyard_service.engine.model.changes import Changes, Evict
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Attempt, Cause, Eviction, Phase, Pod, SubQueue
from podyard_service.engine.model.status_reason import NO_REASON, Reason, StatusReason
from podyard_service.engine.model.taints import UNREACHABLE
from podyard_service.engine.queue.deadlines import Deadlines
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster

KEPT_ATTEMPTS = 10
MAX_BACKOFF_SECONDS = 60

_MESSAGE_LENGTH = 1024
# A stronger cause replaces a weaker one in an eviction under way. These two never requeue.
_FINAL = {pod_pb2.CAUSE_CANCELLED: 1, pod_pb2.CAUSE_DELETED: 2}
_REASONS = {
    pod_pb2.CAUSE_SUCCEEDED: Reason.COMPLETED,
    pod_pb2.CAUSE_FAILED: Reason.ERROR,
    pod_pb2.CAUSE_CANCELLED: Reason.CANCELLED,
    pod_pb2.CAUSE_DELETED: Reason.DELETED,
    pod_pb2.CAUSE_NODE_LOST: Reason.NODE_LOST,
    pod_pb2.CAUSE_REFUSED: Reason.REFUSED,
    pod_pb2.CAUSE_PREEMPTED: Reason.PREEMPTED,
    pod_pb2.CAUSE_TAINTED: Reason.TAINTED,
    pod_pb2.CAUSE_DRAINED: Reason.DRAINED,
    pod_pb2.CAUSE_TIMED_OUT: Reason.DEADLINE_EXCEEDED,
    pod_pb2.CAUSE_GANG_STOPPED: Reason.GANG_STOPPED,
    pod_pb2.CAUSE_RECLAIMED: Reason.RECLAIMED,
}


class PodLifecycle:
    def __init__(
        self,
        cluster: Cluster,
        pods: PodIndex,
        queue: SchedulingQueue,
        unreachable: UnreachableNodes,
        changes: Changes,
    ) -> None:
        self.unreachable = unreachable
        self.grace_periods = Deadlines()
        self.taint_evictions = Deadlines()
        self.time_limits = Deadlines()
        self.ledger = UsageLedger(changes)
        self._cluster = cluster
        self._pods = pods
        self._queue = queue
        self._changes = changes

    def bind(self, pod: Pod, node: Node, now: float, device: int | None = None) -> None:
        self._queue.remove(pod, bound_to=node)
        earlier, shape = pod.attempts[1 - KEPT_ATTEMPTS :], pod.shape
        attempt = Attempt(earlier[-1].number + 1 if earlier else 1, node.name, now)
        pod.attempts = (*earlier, attempt)
        if shape.uses_gpus:
            attempt.devices = devices_for(shape, node, device)
            pod.shape = self._pods.catalog.with_flags(shape, pod.attempts)
        self._cluster.add_pod(pod, node)
        self._queue.moved(pod.shape, node.row)
        if shape.max_duration:
            self.time_limits.set(pod, now + shape.scheduling_class.time_limit)
        pod.status_reason = NO_REASON
        self._changes.pods.pop(pod, None)
        self._changes.pods[pod] = None
        self._changes.binds.append(pod)
        if node.no_execute_taints:
            self.review_taints(pod, node)

    def review_taints(self, pod: Pod, node: Node) -> None:
        """Set or clear the time at which its node's taints evict a bound pod."""
        if due := taint_eviction(pod, node):
            self.taint_evictions.set(pod, due[0])
        else:
            self.taint_evictions.clear(pod)

    def time_out(self, now: float) -> None:
        for pod in self.time_limits.due(now):
            if pod.node and not pod.attempts[-1].eviction:
                limit, bound_at = pod.shape.scheduling_class.time_limit, pod.attempts[-1].bound_at
                message = f"it reached its time limit of {limit} s"
                # Reservations count on the deadline, however late this step comes.
                since = max(bound_at + limit, now - 1)
                self.evict(pod, pod_pb2.CAUSE_TIMED_OUT, message, None, since)

    def evict_tainted(self, now: float) -> None:
        for pod in self.taint_evictions.due(now):
            node = pod.node
            if not node or not (due := taint_eviction(pod, node)):
                continue
            if node.silent_since is not None and due[1].key == UNREACHABLE:
                self._give_up(pod, node, self.taint_evictions, now)
            elif not pod.attempts[-1].eviction:
                message = f"node {node.name} has the taint {due[1]}"
                self.evict(pod, pod_pb2.CAUSE_TAINTED, message, None, now)

    def _give_up(self, pod: Pod, node: Node, deadlines: Deadlines, now: float) -> None:
        if (later := self.unreachable.wait_until(node, now)) is None:
            self.lose(pod, f"the agent of node {node.name} has stopped answering", now)
        else:
            deadlines.set(pod, later)

    def back_off(self, pod: Pod, status_reason: StatusReason, failures: int, now: float) -> None:
        self._queue.remove(pod)
        delay = min(2 ** min(failures - 1, 16), MAX_BACKOFF_SECONDS)
        self._queue.add(pod, SubQueue.BACKOFF, now + delay)
        pod.status_reason = status_reason
        self._changes.pods[pod] = None

    def stop(self, pod: Pod, cause: Cause, grace: int | None, now: float) -> None:
        """Cancel or delete a pod in any state."""
        message = f"the pod was {_REASONS[cause].lower()}"
        if pod.node:
            self.evict(pod, cause, message, grace, now)
            return
        if pod.sub_queue:
            self._queue.remove(pod)
            self._finish(pod, cause, message, now)
        if cause == pod_pb2.CAUSE_DELETED:
            self._pods.remove(pod)

    def evict(
        self, pod: Pod, cause: Cause, message: str, grace: int | None, now: float, by: str = ""
    ) -> None:
        """Tell a bound pod to stop. It holds its resources until its end is known."""
        attempt, node = pod.attempts[-1], pod.node
        assert node
        deadline = now + (pod.template.parsed.grace if grace is None else grace)
        eviction = Eviction(cause, message, deadline, by)
        if current := attempt.eviction:
            stronger = eviction if _FINAL.get(cause, 0) > _FINAL.get(current.cause, 0) else current
            eviction = stronger._replace(deadline=min(eviction.deadline, current.deadline))
            if eviction == current:
                return
        attempt.eviction = eviction
        self._cluster.note_pods_changed(node.row)
        if job := pod.shape.job:
            job.mark_dirty(pod)
        if not current:
            self._queue.moved(pod.shape, node.row)
            self._cluster.reshape(pod, node, self._pods.catalog.with_flags(pod.shape, pod.attempts))
            self._queue.moved(pod.shape, node.row)
        self.grace_periods.set(pod, eviction.deadline)
        self._changes.pods[pod] = None
        self._changes.evicts.append(Evict(attempt.node_name, pod.uid, attempt.number, eviction))

    def report(self, report: agent_service_pb2.StatusReport, now: float) -> bool:
        """Take news from a node. False if it is about an attempt that is unknown or over."""
        pod = self._pods.by_uid.get(report.uid)
        if not pod or not pod.node or pod.attempts[-1].number != report.attempt:
            return False
        attempt = pod.attempts[-1]
        message = report.message[:_MESSAGE_LENGTH].replace("\0", "")
        restarts = max(attempt.restarts, report.restart_count)
        state = report.WhichOneof("state")
        news = (Phase.RUNNING, message, restarts)
        if state == "running" and news == (pod.phase, attempt.message, attempt.restarts):
            return True
        attempt.message, attempt.restarts = message, restarts
        if state == "running":
            if attempt.started_at is None:
                attempt.started_at = now
                self._cluster.note_pods_changed(
                    pod.node.row
                )  # preemption spares the older of two equals
            pod.phase = Phase.RUNNING
            self._changes.pods[pod] = None
        elif state == "exited":
            attempt.exit_code = report.exited.exit_code
            self._end(pod, _cause_of_exit(attempt, report.exited), now)
        elif state == "refused" and attempt.started_at is None:
            self._end(pod, pod_pb2.CAUSE_REFUSED, now, for_good=report.refused.permanent)
        else:
            self.lose(pod, message or f"node {attempt.node_name} lost track of it", now)
        return True

    def lose(self, pod: Pod, message: str, now: float, may_live: bool = False) -> None:
        """End a bound pod's attempt with no result. With `may_live`, its lease may still run."""
        pod.attempts[-1].message = message
        self._end(pod, pod_pb2.CAUSE_NODE_LOST, now)
        if may_live and pod.template.parsed.at_most_once and pod.sub_queue:
            self._queue.remove(pod)
            self._queue.add(
                pod, SubQueue.BACKOFF, now + self.unreachable.lease + self.unreachable.margin
            )

    def end_grace_periods(self, now: float) -> None:
        """Where no agent would ever confirm an exit, the deadline stands in for it."""
        for pod in self.grace_periods.due(now):
            eviction = pod.attempts[-1].eviction
            if eviction and pod.node and not pod.node.agent_instance:
                self._end(pod, eviction.cause, now)
            elif pod.node and pod.node.silent_since is not None:
                self._give_up(pod, pod.node, self.grace_periods, now)

    def _end(self, pod: Pod, cause: Cause, now: float, for_good: bool = False) -> None:
        attempt, node = pod.attempts[-1], pod.node
        assert node
        attempt.cause, attempt.ended_at = cause, now
        self.ledger.close(pod, now)
        self._cluster.remove_pod(pod, node)
        self._queue.moved(pod.shape, node.row, freed=True)
        self.grace_periods.clear(pod)
        self.taint_evictions.clear(pod)
        self.time_limits.clear(pod)
        if attempt.eviction or attempt.devices:
            pod.shape = self._pods.catalog.with_flags(pod.shape, pod.attempts)
        self._changes.pods[pod] = None
        pod.phase = Phase.PENDING

        eviction = attempt.eviction
        evicted = eviction and (eviction.cause == cause or not attempt.message)
        message = eviction.message if eviction and evicted else attempt.message
        final = eviction and eviction.cause in _FINAL
        if cause in (pod_pb2.CAUSE_SUCCEEDED, pod_pb2.CAUSE_FAILED):
            message = attempt.message or f"exit code {attempt.exit_code}"
            self._conclude(pod, cause, message, now, may_retry=not final)
        elif eviction and final:
            self._finish(pod, eviction.cause, eviction.message, now)
        elif eviction and eviction.cause == pod_pb2.CAUSE_TIMED_OUT:
            self._conclude(pod, eviction.cause, eviction.message, now, may_retry=True)
        elif cause == pod_pb2.CAUSE_REFUSED and not for_good:
            refusals = sum(each.cause == cause for each in pod.attempts)
            status_reason = StatusReason(_REASONS[cause], f"node {node.name} refused it: {message}")
            self.back_off(pod, status_reason, refusals, now)
        elif for_good or not pod.template.parsed.requeue:
            replica = bool(pod.shape.job and pod.shape.job.spec.keep_running)
            self._conclude(pod, cause, message, now, may_retry=replica)
        else:
            pod.status_reason = StatusReason(_REASONS[cause], message)
            self._queue.add(pod, SubQueue.ACTIVE)
        if eviction and eviction.cause == pod_pb2.CAUSE_DELETED:
            self._pods.remove(pod)

    def _conclude(self, pod: Pod, cause: Cause, message: str, now: float, may_retry: bool) -> None:
        """The attempt has a result of its own, which stands unless its job runs it again."""
        job = pod.shape.job if may_retry else None
        delay = job.retry_delay(pod, cause == pod_pb2.CAUSE_SUCCEEDED, now) if job else None
        if delay is None:
            self._finish(pod, cause, message, now)
        else:
            pod.status_reason = StatusReason(_REASONS[cause], f"{message}; it will run again")
            self._queue.add(pod, SubQueue.BACKOFF, now + delay)

    def _finish(self, pod: Pod, cause: Cause, message: str, now: float) -> None:
        pod.finished_at = now
        if job := pod.shape.job:
            job.mark_dirty(pod)
        pod.phase = Phase.SUCCEEDED if cause == pod_pb2.CAUSE_SUCCEEDED else Phase.FAILED
        pod.status_reason = StatusReason(_REASONS[cause], message)
        self._pods.note_finished(pod)
        self._changes.pods[pod] = None


def _cause_of_exit(attempt: Attempt, exited: agent_service_pb2.Exited) -> Cause:
    if not exited.signalled:
        return pod_pb2.CAUSE_FAILED if exited.exit_code else pod_pb2.CAUSE_SUCCEEDED
    # Told to stop, it has not finished its work, whatever its exit code.
    return attempt.eviction.cause if attempt.eviction else pod_pb2.CAUSE_NODE_LOST
