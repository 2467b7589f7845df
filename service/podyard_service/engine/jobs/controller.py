"""Keeps each job's pods in line with its spec, and its status in line with its pods."""

from collections import Counter

from podyard.v1 import pod_pb2
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.retention import FinishedRecords
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase, Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.settings import Retention

DELETED = "Deleted"

_REMOVED_AT_A_TIME = 5000


class JobController:
    """An array has one pod in line at a time: the next is made when it is bound or nominated."""

    def __init__(
        self,
        pods: PodIndex,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        changes: Changes,
        keep: Retention,
    ) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        self.dirty_jobs: dict[Job, None] = {}
        self.finished: FinishedRecords[Job] = FinishedRecords(keep)
        self.unfinished: Counter[str] = Counter()  # by queue
        self.deleting: dict[Job, None] = {}  # deleted, with finished pods still to remove
        self._dependants: dict[tuple[str, str], dict[Job, None]] = {}
        self._pods = pods
        self._queue = queue
        self._lifecycle = lifecycle
        self._changes = changes

    def add(self, job: Job) -> None:
        self.jobs[job.namespace, job.name] = job
        if job.finished_at is not None:
            self.finished.add(job, restored=True)
            if job.progress.ending == DELETED:
                self.deleting[job] = None
            return
        self.unfinished[job.queue_name] += 1
        for dependency in job.status.waiting_for:
            self._dependants.setdefault((job.namespace, dependency.job), {})[job] = None
        job.mark_dirty()

    def reconcile(self, now: float) -> None:
        while self.dirty_jobs:
            job = next(iter(self.dirty_jobs))
            self._reconcile_job(job, now)
            if not job.dirty_pods:
                del self.dirty_jobs[job]

    def collect_garbage(self, now: float) -> None:
        """Remove what is deleted or past its retention, a bounded amount at a time."""
        room = _REMOVED_AT_A_TIME
        for job in list(self.deleting):
            while job.pods and room:
                room -= 1
                if not (pod := job.pods.popitem()[0]).removed:
                    self._pods.remove(pod)
            if not job.pods:
                self._remove(job)
        for job in self.finished.expired(now):
            if job not in self.deleting:
                self._remove(job)

    def due(self) -> float | None:
        return 0.0 if self.dirty_jobs or self.deleting else self.finished.due()

    def end(self, job: Job, reason: str, message: str, grace: int | None, now: float) -> None:
        """Stop all its pods. It fails once they have."""
        if not job.progress.ending or reason == DELETED:
            job.progress.ending, job.status.reason, job.status.message = reason, reason, message
            self._changes.jobs[job] = None
        if job.finished_at is not None and reason == DELETED:
            self.deleting[job] = None
        for pod in list(job.live_pods):
            self._lifecycle.stop(pod, pod_pb2.CAUSE_CANCELLED, grace, now)
        job.mark_dirty()

    def activate_pods(self, job: Job) -> None:
        """Have its parked pods tried again."""
        for pod in job.live_pods:
            if pod.sub_queue is SubQueue.UNSCHEDULABLE:
                self._queue.tenants.parked(pod.shape).activate(pod)

    def resolve_dependency(self, job: Job, other: Job, now: float) -> None:
        """Take up the result of a finished job that this one may depend on."""
        waiting = job.status.waiting_for
        for index in reversed(range(len(waiting))):
            if waiting[index].job == other.name:
                wanted = waiting[index].condition or Phase.SUCCEEDED
                del waiting[index]
                self._changes.jobs[job] = None
                job.mark_dirty()
                if wanted not in ("Finished", other.status.phase):
                    message = f"job {other.name} has {other.status.phase.lower()}"
                    self.end(job, "DependencyFailed", message, None, now)

    def _reconcile_job(self, job: Job, now: float) -> None:
        before = _summary(job)
        self._count_dirty_pods(job)
        if job.finished_at is not None:
            return
        if job.is_gang and not job.progress.ending:
            self._keep_gang_whole(job, now)
        if not job.progress.ending:
            self._create_pods(job, now)
        self._count_dirty_pods(job)
        self._update_status(job, now)
        if _summary(job) != before:
            self._changes.jobs[job] = None

    def _count_dirty_pods(self, job: Job) -> None:
        status, progress = job.status, job.progress
        while job.dirty_pods:
            pod, _ = job.dirty_pods.popitem()
            if pod.sub_queue and pod.sub_queue is not SubQueue.BACKOFF and not pod.nominated:
                job.ready_pods[pod] = None
            else:
                job.ready_pods.pop(pod, None)
            if pod.removed:
                job.pods.pop(pod, None)
            if pod.sub_queue or pod.node or pod not in job.live_pods:
                continue
            del job.live_pods[pod]
            index = pod.index
            if job.spec.keep_running:
                if index < job.size and not progress.ending:
                    progress.again.append(index)
            elif pod.phase is Phase.SUCCEEDED:
                status.succeeded += 1
                if job.is_gang:
                    progress.succeeded.append(index)
            elif not progress.ending or pod.status_reason.reason != "Cancelled":
                status.failed += 1

    def _keep_gang_whole(self, job: Job, now: float) -> None:
        status, progress = job.status, job.progress
        if job.size - status.failed < job.min_members:
            message = f"{status.failed} of the gang's {job.size} tasks failed"
            self.end(job, "TasksFailed", message, None, now)
            return
        if not status.HasField("rendezvous"):
            return
        if job.staying + status.succeeded < job.min_members:
            progress.restarting = True
        # Those that join later must not look for each other on a node that the gang has left.
        hosts = (pod.node.address for pod in job.live_pods if pod.node)
        if job.bound and status.rendezvous.address not in hosts:
            status.rendezvous.address = next(pod.node.address for pod in job.live_pods if pod.node)
        if progress.restarting and job.staying:
            message = f"the gang of job {job} fell below its {job.min_members} members"
            for pod in job.live_pods:
                if pod.node and not pod.attempts[-1].eviction:
                    self._lifecycle.evict(pod, pod_pb2.CAUSE_GANG_STOPPED, message, None, now)
        if progress.restarting and not job.bound and (job.live_pods or progress.again):
            progress.again.extend(progress.succeeded)
            progress.ClearField("succeeded")
            progress.restarting, progress.counted, status.succeeded = False, False, 0
            status.ClearField("rendezvous")
            self.activate_pods(job)

    def _create_pods(self, job: Job, now: float) -> None:
        spec, progress = job.spec, job.progress
        if spec.held or job.status.waiting_for:
            return
        while progress.again or progress.next_index < job.size:
            if not job.is_gang and (job.ready_pods or 0 < spec.parallelism <= len(job.live_pods)):
                return
            if progress.again:
                index = progress.again.pop()
            else:
                index, progress.next_index = progress.next_index, progress.next_index + 1
            template, scheduling_class = job.task(index)
            name = f"{job.name}-{index}"
            taken = self._pods.has(job.namespace, name)
            submission = Submission(template, f"{name}-" if taken else name, generate=taken)
            (pod,) = self._pods.create([submission], [scheduling_class], now)
            pod.job_name, pod.index = job.name, index
            job.pods[pod] = job.live_pods[pod] = job.ready_pods[pod] = None
            self._queue.add(pod, SubQueue.ACTIVE)

    def _update_status(self, job: Job, now: float) -> None:
        status, progress = job.status, job.progress
        unmade = 0 if progress.ending else len(progress.again) + job.size - progress.next_index
        status.bound = job.bound
        status.waiting = unmade + len(job.live_pods) - job.bound
        if job.bound:
            status.phase = Phase.RUNNING
        if not job.live_pods and (progress.ending or not (unmade or job.spec.keep_running)):
            self._finish(job, now)
        elif not progress.ending:
            status.reason, status.message = holdup(job) or _first_reason(job)

    def _finish(self, job: Job, now: float) -> None:
        status, ending = job.status, job.progress.ending
        if not ending and status.failed:
            status.reason = "TasksFailed"
            status.message = f"{status.failed} of its {job.size} tasks failed"
        elif not ending:
            status.reason, status.message = "Completed", ""
        status.phase = Phase.FAILED if ending or status.failed else Phase.SUCCEEDED
        status.ClearField("rendezvous")
        status.finish_time.FromMicroseconds(round(now * 1e6))
        job.finished_at = now
        self.finished.add(job)
        self.unfinished -= Counter([job.queue_name])
        for dependency in status.waiting_for:
            self._dependants.get((job.namespace, dependency.job), {}).pop(job, None)
        if ending == DELETED:
            self.deleting[job] = None
        for dependant in self._dependants.pop((job.namespace, job.name), ()):
            self.resolve_dependency(dependant, job, now)

    def _remove(self, job: Job) -> None:
        del self.jobs[job.namespace, job.name]
        self.finished.discard(job)
        self.deleting.pop(job, None)
        job.pods.clear()
        job.removed = True
        self._changes.jobs[job] = None


def holdup(job: Job) -> tuple[Reason, str] | None:
    """Why none of its pods may be placed, as a reason and a message."""
    if job.spec.held:
        return Reason.HELD, f"job {job} is held"
    if job.status.waiting_for:
        names = ", ".join(each.job for each in job.status.waiting_for[:10])
        return Reason.DEPENDENCIES, f"waits for job(s) {names}"
    if job.progress.restarting:
        return Reason.RESTARTING, f"the gang of job {job} waits for its members to stop"
    return None


def _first_reason(job: Job) -> tuple[str, str]:
    pod: Pod | None = next(iter(job.ready_pods), None)
    if pod and pod.sub_queue is SubQueue.UNSCHEDULABLE:
        return pod.status_reason.reason, pod.status_reason.message
    return "", ""


def _summary(job: Job) -> bytes:
    return job.status.SerializeToString()
