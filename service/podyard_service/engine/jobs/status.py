"""A job's status: its counts of tasks, why it waits, and how it has ended."""

from itertools import islice

from podyard.v1 import job_pb2
from podyard_service.engine.jobs.array_tasks import note_unsuccessful
from podyard_service.engine.jobs.dependencies import drop_dependencies
from podyard_service.engine.jobs.index_ranges import with_index
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.pod import Phase, Pod
from podyard_service.engine.model.pod_state import PodState
from podyard_service.engine.model.status_reason import NO_REASON, Reason, StatusReason, utc_text
from podyard_service.engine.model.timestamps import set_time

UPDATING = StatusReason(Reason.JOB_UPDATING, "the job's pods are being created or changed")

_LISTED_NODES = 1000
_READY = (PodState.ACTIVE, PodState.PARKED)


def count_dirty_pods(job: Job) -> None:
    """Bring `ready_pods`, `live_pods` and the counts of results up to date."""
    while job.dirty_pods:
        pod, _ = job.dirty_pods.popitem()
        if pod.state in _READY:
            job.ready_pods[pod] = None
        else:
            job.ready_pods.pop(pod, None)
        if pod.finished_at is not None and pod in job.live_pods:
            del job.live_pods[pod]
            _count_result(job, pod)


def update_status(job: Job, now: float) -> bool:
    """Bring a job's counts, phase and reason up to date. Returns whether it has finished."""
    status, ending = job.status, job.progress.ending
    uncreated = 0 if ending else job.uncreated_count
    status.bound = job.bound
    status.waiting = uncreated + len(job.live_pods) - job.bound
    if job.bound and status.phase != Phase.RUNNING:
        status.phase = Phase.RUNNING
        status.start_time.seconds = int(now)
    if not job.live_pods and (ending or not (uncreated or job.spec.keep_running)):
        _set_outcome(job, now)
        return True
    if not ending:
        why = blocking_reason(job) or (_first_pods_reason(job) if job.ready_pods else NO_REASON)
        if why is not NO_REASON or status.reason or status.message:
            status.reason = why.reason
            status.message = why.message
    return False


def _set_outcome(job: Job, now: float) -> None:
    """Give a job that has no pod left to run its last phase and reason, and its time."""
    status = job.status
    if job.progress.ending == Reason.DEADLINE_EXCEEDED and 0 < status.succeeded == job.size:
        # No task had to be stopped. Their results came late, as when the server was down.
        job.progress.ending = ""
    # A gang that ends with its first task has been stopped too, and has succeeded.
    ending = job.progress.ending not in ("", Reason.COMPLETED)
    if not ending and status.failed:
        status.reason = Reason.TASKS_FAILED
        status.message = failure_text(job)
    elif not ending:
        status.reason = Reason.COMPLETED
        status.message = ""
    status.phase = Phase.FAILED if ending or status.failed else Phase.SUCCEEDED
    status.ClearField("rendezvous")
    if job.is_gang or job.size == 1:
        nodes = {pod.index: pod.attempts[-1].node_name for pod in job.pods if pod.attempts}
        status.node_names[:] = [nodes[index] for index in sorted(nodes)[:_LISTED_NODES]]
    job.finished_at = now
    # Its last task may have been reported late. After a retry, its pods may be of an earlier run.
    if not (ending or job.progress.retried) and len(job.pods) >= job.size > 0:
        job.finished_at = max(pod.finished_at or now for pod in job.pods)
    set_time(status.finish_time, job.finished_at)


def failure_text(job: Job) -> str:
    """How many of a job's tasks have failed, and why the first one has."""
    status, result = job.status, job.status.result
    why = result.message if result.reason not in ("", Reason.COMPLETED) else ""
    if job.size == 1:
        return why or "its task was cancelled"
    whose = "the gang's" if job.is_gang else "its"
    text = f"{status.failed} of {whose} {job.size} tasks failed"
    return f"{text}; task {result.index}: {why}" if why else text


def blocking_reason(job: Job) -> StatusReason | None:
    """Why none of a job's pods may be placed, whatever room there is."""
    if job.spec.held:
        return StatusReason(Reason.HELD, f"job {job} is held")
    if job.awaits_dependencies:
        names = (each.job for each in job.status.waiting_for)
        awaited = islice((name for name in names if name not in job.ended_dependencies), 10)
        return StatusReason(Reason.DEPENDENCIES, f"waits for job(s) {', '.join(awaited)}")
    if job.too_early and (start := job.earliest_start):
        return StatusReason(Reason.BEGIN_TIME, f"job {job} may not start before {utc_text(start)}")
    if job.progress.restarting:
        message = f"the gang of job {job} waits for its members to stop"
        return StatusReason(Reason.RESTARTING, message)
    if job.pods_to_review or job.lacks_members:
        return UPDATING
    return None


def current_message(job: Job) -> job_pb2.Job:
    """A copy of a job's message, without the dependencies that have ended since it was stored."""
    message = copied(job.message)
    if job.ended_dependencies and (reason := blocking_reason(job)):
        drop_dependencies(message.status, job.ended_dependencies)
        message.status.message = reason.message
    return message


def _count_result(job: Job, pod: Pod) -> None:
    """Count a finished pod in its job's status. A replica's task gets a new pod instead."""
    status, progress = job.status, job.progress
    if job.spec.keep_running:
        if pod.index < job.size and not progress.ending:
            progress.again.append(pod.index)
        return
    is_result = not status.failed and pod.index == job.index_at(0)
    if pod.phase is Phase.SUCCEEDED:
        status.succeeded += 1
        if job.is_gang:
            progress.succeeded.append(pod.index)
    else:
        if job.is_array:
            note_unsuccessful(job, pod)
        stopped_by_job = progress.ending and pod.status_reason.reason is Reason.CANCELLED
        if not stopped_by_job and progress.ending != Reason.COMPLETED:
            is_result = not status.failed
            status.failed += 1
            status.failed_indexes = with_index(status.failed_indexes, pod.index)
    if is_result:
        status.result.CopyFrom(_result_of(pod))


def note_lowest_succeeded(job: Job, pod: Pod | None) -> None:
    """Make the success of a job's lowest task its result again. That task's pod may be gone."""
    bare = job_pb2.TaskResult(index=job.index_at(0), reason=Reason.COMPLETED, exit_code=0)
    job.status.result.CopyFrom(_result_of(pod) if pod else bare)


def _result_of(pod: Pod) -> job_pb2.TaskResult:
    why = pod.status_reason
    result = job_pb2.TaskResult(index=pod.index, reason=why.reason, message=why.message)
    if pod.attempts:
        attempt = pod.attempts[-1]
        set_time(result.start_time, attempt.started_at or attempt.bound_at)
        if attempt.exit_code is not None:
            result.exit_code = attempt.exit_code
    return result


def _first_pods_reason(job: Job) -> StatusReason:
    """Why the job's first ready pod waits, if it is parked."""
    pod = next(iter(job.ready_pods))
    return pod.status_reason if pod.state is PodState.PARKED else NO_REASON
