"""What a node's report about an attempt means for the pod."""

from podyard.v1 import pod_pb2
from podyard.v1.agent_service_pb2 import Exited, StatusReport
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.pod import Attempt, Cause, Phase, Pod

_MESSAGE_LENGTH = 1024


def apply_report(lifecycle: PodLifecycle, pod: Pod, report: StatusReport, now: float) -> None:
    """Act on a report about the attempt that a bound pod is making."""
    attempt, state = pod.attempts[-1], report.WhichOneof("state")
    message = report.message[:_MESSAGE_LENGTH].replace("\0", "")
    restarts = max(attempt.restarts, report.restart_count)
    known = pod.phase is Phase.RUNNING and (message, restarts) == (
        attempt.message,
        attempt.restarts,
    )
    if state == "running" and known:
        return
    attempt.message = message
    attempt.restarts = restarts
    if state == "running":
        lifecycle.note_running(pod, now)
    elif state == "exited":
        attempt.exit_code = report.exited.exit_code
        lifecycle.end_attempt(pod, _cause_of_exit(attempt, report.exited), now)
    elif state == "refused" and attempt.started_at is None:
        permanent = report.refused.permanent
        lifecycle.end_attempt(pod, pod_pb2.CAUSE_REFUSED, now, refused_for_good=permanent)
    else:
        lifecycle.lose(pod, message or f"node {attempt.node_name} lost track of it", now)


def _cause_of_exit(attempt: Attempt, exited: Exited) -> Cause:
    if not exited.signalled:
        return pod_pb2.CAUSE_FAILED if exited.exit_code else pod_pb2.CAUSE_SUCCEEDED
    # A pod that was told to stop has not finished its work, whatever its exit code.
    return attempt.eviction.cause if attempt.eviction else pod_pb2.CAUSE_NODE_LOST
