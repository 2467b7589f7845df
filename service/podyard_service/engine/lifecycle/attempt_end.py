"""What follows the end of an attempt. These functions change nothing: `PodLifecycle` does."""

from enum import Enum, auto
from typing import NamedTuple

from podyard.v1 import pod_pb2
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Attempt, Cause, Pod

# A pod that is evicted for one of these causes never runs again.
FINAL_CAUSES = (pod_pb2.CAUSE_CANCELLED, pod_pb2.CAUSE_DELETED)

_DEFAULT_BACKOFF_SECONDS = 10
_MOST_DOUBLINGS = 6
_STEADY_SECONDS = 600  # a replica that ran this long starts its backoff anew


class Action(Enum):
    """What becomes of a pod whose attempt has ended."""

    FINISH = auto()
    RETRY = auto()  # it has a result, which stands unless `job_retry` has it run again
    BACK_OFF = auto()  # its node refused it for now, so it pauses in backoffQ
    REQUEUE = auto()  # it was interrupted through no fault of its own, and returns to activeQ


class Outcome(NamedTuple):
    """An action, and the cause and the message that the pod's status then gives."""

    action: Action
    cause: Cause
    message: str


def after_attempt(
    attempt: Attempt, *, requeue: bool, replica: bool, refused_for_good: bool
) -> Outcome:
    """The outcome of an attempt that has ended. The first rule that applies decides.

    `requeue` is the pod's own policy, and `replica` says whether its job keeps it running.
    """
    cause, eviction = attempt.cause, attempt.eviction
    final = eviction is not None and eviction.cause in FINAL_CAUSES

    # A pod that exits by itself has its result, even if it had been told to stop.
    if cause in (pod_pb2.CAUSE_SUCCEEDED, pod_pb2.CAUSE_FAILED):
        message = attempt.message or f"exit code {attempt.exit_code}"
        return Outcome(Action.FINISH if final else Action.RETRY, cause, message)
    if eviction and final:
        return Outcome(Action.FINISH, eviction.cause, eviction.message)
    if eviction and eviction.cause == pod_pb2.CAUSE_TIMED_OUT:
        return Outcome(Action.RETRY, eviction.cause, eviction.message)

    message = attempt.message
    if eviction and (eviction.cause == cause or not message):
        message = eviction.message
    if cause == pod_pb2.CAUSE_REFUSED and not refused_for_good:
        return Outcome(Action.BACK_OFF, cause, f"node {attempt.node_name} refused it: {message}")
    if refused_for_good or not requeue:
        return Outcome(Action.RETRY if replica else Action.FINISH, cause, message)
    return Outcome(Action.REQUEUE, cause, message)


class Retry(NamedTuple):
    """What a job's retry policy makes of one of its pods' results."""

    delay: float | None  # the seconds until the pod runs again; None if it does not
    failures: int  # the pod's new count of failures
    failed_run: bool = False  # it counts against the whole gang, whose other members are stopped


def job_retry(job: Job, pod: Pod, succeeded: bool, now: float) -> Retry:
    """Apply the job's retry policy to a pod whose outcome is Action.RETRY."""
    spec, progress, attempt = job.spec, job.progress, pod.attempts[-1]
    if progress.ending or (succeeded and not spec.keep_running):
        return Retry(None, pod.failures)
    earlier = pod.failures
    if spec.keep_running and now - attempt.bound_at > _STEADY_SECONDS:
        earlier = 0

    # A gang that needs all its members fails as one. Any other task fails alone.
    as_one = job.is_gang and job.min_members == job.size
    if as_one:
        # `progress.counted` says that another member's failure has counted for this run already.
        timed_out = attempt.eviction and attempt.eviction.cause == pod_pb2.CAUSE_TIMED_OUT
        if progress.counted or (progress.restarting and not timed_out):
            return Retry(0, earlier)  # it failed only because its peers had gone
    count = 1 + (progress.failed_runs if as_one else earlier)
    if count > spec.retries and not spec.keep_running:
        return Retry(None, earlier, failed_run=as_one)
    first_delay = _DEFAULT_BACKOFF_SECONDS
    if spec.HasField("retry_backoff_seconds"):
        first_delay = spec.retry_backoff_seconds
    delay = first_delay * 2.0 ** min(count - 1, _MOST_DOUBLINGS)
    return Retry(delay, earlier + 1, failed_run=as_one)
