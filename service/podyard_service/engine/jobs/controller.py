"""Keeps each job's pods in line with its spec, and its status in line with its pods."""

from collections import Counter

from podyard.v1 import pod_pb2
from podyard_service.engine.lifecycle.pod_index import Pods, Submission
from podyard_service.engine.lifecycle.pod_lifecycle import Lifecycle
from podyard_service.engine.lifecycle.retention import Finished, Retention
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase, Pod, Queue
from podyard_service.engine.queue.scheduling_queue import Queues

DELETED = "Deleted"

_REMOVED_AT_A_TIME = 5000


class Foreman:
    """An array has one pod in line at a time: the next is made when it is bound or nominated."""

    def __init__(
        self, pods: Pods, queues: Queues, lifecycle: Lifecycle, changes: Changes, keep: Retention
    ) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}
        self.stirred: dict[Job, None] = {}
        self.finished: Finished[Job] = Finished(keep)
        self.unfinished: Counter[str] = Counter()  # by queue
        self.clearing: dict[Job, None] = {}  # deleted, with finished pods still to remove
        self._dependants: dict[tuple[str, str], dict[Job, None]] = {}
        self._pods = pods
        self._queues = queues
        self._lifecycle = lifecycle
        self._changes = changes

    def take_on(self, job: Job) -> None:
        self.jobs[job.namespace, job.name] = job
        if job.finished_at is not None:
            self.finished.add(job, restored=True)
            if job.progress.ending == DELETED:
                self.clearing[job] = None
            return
        self.unfinished[job.queue] += 1
        for dependency in job.status.waiting_for:
            self._dependants.setdefault((job.namespace, dependency.job), {})[job] = None
        job.stir()

    def run(self, now: float) -> None:
        while self.stirred:
            job = next(iter(self.stirred))
            self._review(job, now)
            if not job.touched:
                del self.stirred[job]

    def tidy(self, now: float) -> None:
        """Remove what is deleted or past its retention, a bounded amount at a time."""
        room = _REMOVED_AT_A_TIME
        for job in list(self.clearing):
            while job.records and room:
                room -= 1
                if not (pod := job.records.popitem()[0]).gone:
                    self._pods.remove(pod)
            if not job.records:
                self._remove(job)
        for job in self.finished.expired(now):
            if job not in self.clearing:
                self._remove(job)

    def due(self) -> float | None:
        return 0.0 if self.stirred or self.clearing else self.finished.due()

    def end(self, job: Job, reason: str, message: str, grace: int | None, now: float) -> None:
        """Stop all its pods. It fails once they have."""
        if not job.progress.ending or reason == DELETED:
            job.progress.ending, job.status.reason, job.status.message = reason, reason, message
            self._changes.jobs[job] = None
        if job.finished_at is not None and reason == DELETED:
            self.clearing[job] = None
        for pod in list(job.live):
            self._lifecycle.stop(pod, pod_pb2.CAUSE_CANCELLED, grace, now)
        job.stir()

    def rouse(self, job: Job) -> None:
        """Have its parked pods tried again."""
        for pod in job.live:
            if pod.queue is Queue.UNSCHEDULABLE:
                self._queues.wings.parked(pod.shape).rouse(pod)

    def resolve(self, job: Job, other: Job, now: float) -> None:
        """Take up the result of a finished job that this one may depend on."""
        waiting = job.status.waiting_for
        for index in reversed(range(len(waiting))):
            if waiting[index].job == other.name:
                wanted = waiting[index].condition or Phase.SUCCEEDED
                del waiting[index]
                self._changes.jobs[job] = None
                job.stir()
                if wanted not in ("Finished", other.status.phase):
                    message = f"job {other.name} has {other.status.phase.lower()}"
                    self.end(job, "DependencyFailed", message, None, now)

    def _review(self, job: Job, now: float) -> None:
        before = _summary(job)
        self._sort_pods(job)
        if job.finished_at is not None:
            return
        if job.is_gang and not job.progress.ending:
            self._keep_gang_whole(job, now)
        if not job.progress.ending:
            self._make_pods(job, now)
        self._sort_pods(job)
        self._describe(job, now)
        if _summary(job) != before:
            self._changes.jobs[job] = None

    def _sort_pods(self, job: Job) -> None:
        status, progress = job.status, job.progress
        while job.touched:
            pod, _ = job.touched.popitem()
            if pod.queue and pod.queue is not Queue.BACKOFF and not pod.nominated:
                job.ready[pod] = None
            else:
                job.ready.pop(pod, None)
            if pod.gone:
                job.records.pop(pod, None)
            if pod.queue or pod.node or pod not in job.live:
                continue
            del job.live[pod]
            index = pod.index
            if job.spec.keep_running:
                if index < job.size and not progress.ending:
                    progress.again.append(index)
            elif pod.phase is Phase.SUCCEEDED:
                status.succeeded += 1
                if job.is_gang:
                    progress.succeeded.append(index)
            elif not progress.ending or pod.verdict.reason != "Cancelled":
                status.failed += 1

    def _keep_gang_whole(self, job: Job, now: float) -> None:
        status, progress = job.status, job.progress
        if job.size - status.failed < job.minimum:
            message = f"{status.failed} of the gang's {job.size} tasks failed"
            self.end(job, "TasksFailed", message, None, now)
            return
        if not status.HasField("rendezvous"):
            return
        if job.present + status.succeeded < job.minimum:
            progress.restarting = True
        # Those that join later must not look for each other on a node that the gang has left.
        hosts = (pod.node.address for pod in job.live if pod.node)
        if job.bound and status.rendezvous.address not in hosts:
            status.rendezvous.address = next(pod.node.address for pod in job.live if pod.node)
        if progress.restarting and job.present:
            message = f"the gang of job {job} fell below its {job.minimum} members"
            for pod in job.live:
                if pod.node and not pod.attempts[-1].eviction:
                    self._lifecycle.evict(pod, pod_pb2.CAUSE_GANG_STOPPED, message, None, now)
        if progress.restarting and not job.bound and (job.live or progress.again):
            progress.again.extend(progress.succeeded)
            progress.ClearField("succeeded")
            progress.restarting, progress.counted, status.succeeded = False, False, 0
            status.ClearField("rendezvous")
            self.rouse(job)

    def _make_pods(self, job: Job, now: float) -> None:
        spec, progress = job.spec, job.progress
        if spec.held or job.status.waiting_for:
            return
        while progress.again or progress.next_index < job.size:
            if not job.is_gang and (job.ready or 0 < spec.parallelism <= len(job.live)):
                return
            if progress.again:
                index = progress.again.pop()
            else:
                index, progress.next_index = progress.next_index, progress.next_index + 1
            template, standing = job.task(index)
            name = f"{job.name}-{index}"
            taken = self._pods.has(job.namespace, name)
            submission = Submission(template, f"{name}-" if taken else name, generate=taken)
            (pod,) = self._pods.create([submission], [standing], now)
            pod.job_name, pod.index = job.name, index
            job.records[pod] = job.live[pod] = job.ready[pod] = None
            self._queues.add(pod, Queue.ACTIVE)

    def _describe(self, job: Job, now: float) -> None:
        status, progress = job.status, job.progress
        unmade = 0 if progress.ending else len(progress.again) + job.size - progress.next_index
        status.bound = job.bound
        status.waiting = unmade + len(job.live) - job.bound
        if job.bound:
            status.phase = Phase.RUNNING
        if not job.live and (progress.ending or not (unmade or job.spec.keep_running)):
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
        self.unfinished -= Counter([job.queue])
        for dependency in status.waiting_for:
            self._dependants.get((job.namespace, dependency.job), {}).pop(job, None)
        if ending == DELETED:
            self.clearing[job] = None
        for dependant in self._dependants.pop((job.namespace, job.name), ()):
            self.resolve(dependant, job, now)

    def _remove(self, job: Job) -> None:
        del self.jobs[job.namespace, job.name]
        self.finished.discard(job)
        self.clearing.pop(job, None)
        job.records.clear()
        job.gone = True
        self._changes.jobs[job] = None


def holdup(job: Job) -> tuple[str, str] | None:
    """Why none of its pods may be placed, as a reason and a message."""
    if job.spec.held:
        return "Held", f"job {job} is held"
    if job.status.waiting_for:
        names = ", ".join(each.job for each in job.status.waiting_for[:10])
        return "Dependencies", f"waits for job(s) {names}"
    if job.progress.restarting:
        return "Restarting", f"the gang of job {job} waits for its members to stop"
    return None


def _first_reason(job: Job) -> tuple[str, str]:
    pod: Pod | None = next(iter(job.ready), None)
    return pod.verdict[:2] if pod and pod.queue is Queue.UNSCHEDULABLE else ("", "")


def _summary(job: Job) -> bytes:
    return job.status.SerializeToString()
