"""The job controller, which keeps each job's pods in line with its spec."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from podyard.v1 import pod_pb2
from podyard_service.engine.errors import NotFound, WrongState
from podyard_service.engine.jobs import array_tasks
from podyard_service.engine.jobs.backlog import JobBacklog
from podyard_service.engine.jobs.deadlines import JobDeadlines
from podyard_service.engine.jobs.dependencies import Dependencies
from podyard_service.engine.jobs.podless import PodlessJobs
from podyard_service.engine.jobs.status import (
    UPDATING,
    count_dirty_pods,
    failure_text,
    update_status,
)
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.retention import FinishedRecords
from podyard_service.engine.model.allowance import Allowance
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase, Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.model.timestamps import set_time
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.settings import Retention


class JobController:
    """The job controller. It creates a job's pods, and updates the job's status from them.

    A job never goes through the scheduling cycle: its pods do. A gang gets all its pods before any
    is tried. An array has one waiting pod at a time, and gets the next when that one is bound or
    nominated. So an array of a million tasks costs little until they run.

    Creating or changing a large job's pods takes several steps. The job is in the backlog
    meanwhile, and none of its pods is placed.

    Invariants:
    - A job is in `dirty_jobs` whenever it or one of its pods has changed since `reconcile`.
    - The cycle reconciles last, so a job's status is committed together with its pods.
    - A job that is ending gets no new pods, and finishes once it has no live ones.
    """

    def __init__(
        self,
        pods: PodIndex,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        changes: Changes,
        retention: Retention,
        new_allowance: Callable[[], Allowance],
    ) -> None:
        self.jobs: dict[tuple[str, str], Job] = {}  # by namespace and name
        self.dirty_jobs: dict[Job, None] = {}
        self.changed_holders: dict[Job, None] = {}  # reconciled jobs that have a reservation
        self.unfinished: Counter[str] = Counter()  # by queue
        self.podless = PodlessJobs()
        self._finished: FinishedRecords[Job] = FinishedRecords(retention)
        self._deleting: dict[Job, None] = {}  # finished and deleted, with pods still to remove
        self._dependencies = Dependencies(changes)
        self._new_dependants: list[Job] = []  # added since the last reconcile
        self._deadlines = JobDeadlines(lambda job: job.deadline)
        self._starts = JobDeadlines(lambda job: job.earliest_start)
        self._ended_dependencies: deque[tuple[Job, Job]] = deque()  # a dependant, and its cause
        self._backlog = JobBacklog()
        self._for_pods = new_allowance()  # that are created or changed
        self._for_timers = new_allowance()
        self._for_dependants = new_allowance()
        self._for_removals = new_allowance()
        self._pods = pods
        self._queue = queue
        self._lifecycle = lifecycle
        self._changes = changes

    def find(self, namespace: str, name: str, uid: str = "") -> Job:
        """The job of this name. Raises NotFound, or WrongState if it has not the given uid."""
        job = self.jobs.get((namespace, name))
        if job is None:
            raise NotFound(f"job {namespace}/{name} not found")
        if uid and uid != job.message.metadata.uid:
            raise WrongState(
                f"job {job} is another job by now, with uid {job.message.metadata.uid}"
            )
        return job

    def add(self, job: Job) -> None:
        """Take charge of a new or a stored job."""
        self.jobs[job.namespace, job.name] = job
        self._count_scripts(job, 1)
        if job.finished_at is None:
            self._follow(job)
            return
        self._finished.add(job, restored=True)
        if job.progress.ending == Reason.DELETED:
            self._deleting[job] = None

    def reopen(self, job: Job) -> None:
        """Follow a finished job again, whose status has been made ready for that."""
        self._dependencies.before_removal(job)
        self._finished.discard(job)
        job.finished_at = None
        job.ended_dependencies.clear()
        self._follow(job)

    def _follow(self, job: Job) -> None:
        self.unfinished[job.queue_name] += 1
        self.podless.recount(job)
        if job.summary.stops_early:
            self._deadlines.add(job)
        if job.too_early:
            self._starts.add(job)
        if job.awaits_dependencies:
            self._dependencies.add(job)
            self._new_dependants.append(job)
        job.mark_dirty()

    def reconcile(self, now: float) -> None:
        """Bring every dirty job's pods and status up to date, and end the overdue jobs."""
        for timer in (self._deadlines, self._starts):
            for job in self._for_timers.take(timer.due(now)):
                job.mark_dirty()
        self._dependencies.mark_due(now)
        for job in self._new_dependants:
            self._note_finished_dependencies(job)
        self._new_dependants.clear()
        self._resolve_dependencies(now)
        self.reconcile_dirty(now)
        while self._backlog and self._for_pods.left > 0:
            self._backlog.next_turn().mark_dirty()
            self.reconcile_dirty(now)

    def reconcile_dirty(self, now: float) -> None:
        """The part of `reconcile` that is needed after a try, when no time has passed."""
        while self.dirty_jobs:
            # Taking a dict's first key again and again would step over all that were deleted.
            for job in list(self.dirty_jobs):
                self._reconcile_job(job, now)
                while job.dirty_pods:
                    self._reconcile_job(job, now)
                self.podless.recount(job)
                if self._backlog or job.pods_to_review or job.is_gang:
                    self._update_backlog(job)
                if job.has_reservation:
                    self.changed_holders[job] = None
                del self.dirty_jobs[job]

    def collect_garbage(self, now: float) -> None:
        """Remove the jobs that are deleted or past their retention, a bounded amount at a time."""
        if self._ended_dependencies:  # after a restart, only a finished job tells how it ended
            return
        allowance = self._for_removals
        for job in allowance.take(iter(list(self._deleting))):
            for pod in allowance.take(job.pods.popitem()[0] for _ in range(len(job.pods))):
                self._lifecycle.remove(pod)
            if not job.pods:
                self._remove(job)
        for job in allowance.take(self._finished.expired(now)):
            if job not in self._deleting:
                self._remove(job)

    def due(self) -> float | None:
        """When `reconcile` or `collect_garbage` next has something to do."""
        if self.dirty_jobs or self._deleting or self._backlog or self._ended_dependencies:
            return 0.0
        timers = self._deadlines, self._starts, self._dependencies
        times = self._finished.due(), *(each.earliest() for each in timers)
        return min((time for time in times if time is not None), default=None)

    def end(
        self, job: Job, reason: Reason, message: str, grace: int | None, now: float, by: str = ""
    ) -> None:
        """Stop all of a job's pods. It finishes once they have ended, with the first reason given.

        Reason.DELETED replaces any other, and has the job and its pods removed afterwards.
        """
        if not job.progress.ending or reason is Reason.DELETED:
            job.progress.ending = job.status.reason = reason
            job.status.message = message + (by and f" by {by}")
            job.status.ended_by = by
            self._changes.mark(job)
        if job.finished_at is not None and reason is Reason.DELETED:
            self._deleting[job] = None
        if grace is not None and job.live_pods:
            job.progress.ending_grace_seconds = grace
            self._changes.mark(job)
        self.review(job, job.live_pods, now)

    def review(self, job: Job, pods: Iterable[Pod], now: float) -> None:
        """Bring these pods in line with a job that has changed: some at once, the rest later."""
        job.pods_to_review = deque(pods)
        self._review_some(job, now)
        if job.pods_to_review:
            job.mark_dirty()

    def resume(self, job: Job) -> None:
        """Take up a stored job once it has its pods. A change may not have reached them all."""
        self.podless.recount(job)
        ending, priority, limits = (
            job.progress.ending,
            job.status.priority,
            job.progress.time_limits,
        )
        pods = [
            pod
            for pod in job.live_pods
            if ending
            or job.is_surplus(pod)
            or pod.shape.priority != priority
            or pod.shape.scheduling_class.time_limit not in limits
        ]
        if pods:
            job.pods_to_review = deque(pods)

    def wake_pods(self, job: Job) -> None:
        """Have a job's parked pods tried again."""
        for pod in job.live_pods:
            if pod.sub_queue is SubQueue.UNSCHEDULABLE:
                self._queue.wake_group(pod)

    def _note_finished_dependencies(self, job: Job) -> None:
        """Find those of a new or a stored job's dependencies that had finished before."""
        for name in self._dependencies.awaited_by(job):
            other = self.jobs.get((job.namespace, name))
            if other and other.finished_at is not None:
                self._ended_dependencies.append((job, other))

    def _resolve_dependencies(self, now: float) -> None:
        if self._ended_dependencies:
            for job, finished in self._for_dependants.take_from(self._ended_dependencies):
                if finished.finished_at is not None and self._dependencies.awaits(job, finished):
                    self._resolve_dependency(job, finished, now)

    def _resolve_dependency(self, job: Job, finished: Job, now: float) -> None:
        """Let a job stop waiting for one that has finished, or end it if that went otherwise."""
        if not self._dependencies.resolve(job, finished, now) and not job.progress.ending:
            result = None if finished.status.skipped else finished.status.phase
            job.status.skipped = result != Phase.FAILED
            how = f"has {result.lower()}" if result else "was skipped"
            why = f"job {finished.name} {how}"
            message = f"skipped, since {why}" if job.status.skipped else why
            self.end(job, Reason.DEPENDENCY_FAILED, message, None, now)

    def _reconcile_job(self, job: Job, now: float) -> None:
        self._dependencies.update_status(job)
        progress = job.progress
        marked = job in self._changes.jobs  # then it is stored, whether it changes or not
        before = b"" if marked else job.status.SerializeToString()
        job.too_early = job.too_early and now < (job.earliest_start or 0)
        if job.pods_to_review:
            self._review_some(job, now)
        count_dirty_pods(job)
        if (job.summary.stops_early or job.fatal_failure) and not progress.ending:
            self._apply_failure_policy(job, now)
        if job.is_gang and not progress.ending:
            self._keep_gang_whole(job, now)
        if job.uncreated_count and not progress.ending:
            self._create_pods(job, now)
        count_dirty_pods(job)
        if update_status(job, now):
            self._retire(job, now)
        if not marked and job.status.SerializeToString() != before:
            self._changes.mark(job)

    def _update_backlog(self, job: Job) -> None:
        if job.finished_at is None and (job.pods_to_review or job.lacks_members):
            self._backlog.add(job)
        elif job in self._backlog:
            self._backlog.discard(job)
            self.wake_pods(job)

    def _review_some(self, job: Job, now: float) -> None:
        """Stop, evict or change the next of `pods_to_review`, as the job now has it."""
        assert job.pods_to_review is not None
        lifecycle, progress = self._lifecycle, job.progress
        has_grace = progress.HasField("ending_grace_seconds")
        grace = progress.ending_grace_seconds if has_grace else None
        for pod in self._for_pods.take_from(job.pods_to_review):
            if pod.finished_at is not None:
                continue
            if progress.ending:
                lifecycle.stop(pod, pod_pb2.CAUSE_CANCELLED, grace, now, job.status.ended_by)
                continue
            template, scheduling_class = job.task(pod.index)
            if (template.data, scheduling_class) != (pod.template.data, pod.shape.scheduling_class):
                lifecycle.replace_template(pod, template, scheduling_class, pod.backoff_until)
            if job.is_surplus(pod):
                lifecycle.stop(pod, pod_pb2.CAUSE_DELETED, None, now)
            elif progress.restarting and _is_staying(pod):
                message = f"the gang of job {job} fell below its {job.min_members} members"
                lifecycle.evict(pod, pod_pb2.CAUSE_GANG_STOPPED, message, None, now)
        job.pods_to_review = job.pods_to_review or None

    def _apply_failure_policy(self, job: Job, now: float) -> None:
        """End a job for a failure rule, for too many failed tasks, or for its deadline."""
        spec, status = job.spec, job.status
        if job.fatal_failure:
            self.end(job, Reason.TASKS_FAILED, job.fatal_failure, None, now)
        elif 0 < spec.max_failures <= status.failed:
            message = f"{status.failed} of its {job.size} tasks failed, which stops the job"
            self.end(job, Reason.TASKS_FAILED, message, None, now)
        elif spec.active_deadline_seconds:
            self._keep_deadline(job, now)

    def _keep_deadline(self, job: Job, now: float) -> None:
        """Set a job's deadline once it is free to start, and end it if it has work left by then."""
        spec, status = job.spec, job.status
        seconds = spec.active_deadline_seconds
        if job.deadline is None and not (spec.held or job.awaits_dependencies or job.too_early):
            set_time(status.deadline, now + seconds)
            self._deadlines.add(job)
        work_left = spec.keep_running or status.succeeded + status.failed < job.size
        if work_left and job.is_overdue(now):
            message = f"it reached its deadline of {seconds} s"
            self.end(job, Reason.DEADLINE_EXCEEDED, message, None, now)

    def _keep_gang_whole(self, job: Job, now: float) -> None:
        """Stop all members of a gang that has fallen below its minimum, and then start it anew."""
        status, progress = job.status, job.progress
        if job.size - status.failed < job.min_members:
            self.end(job, Reason.TASKS_FAILED, failure_text(job), None, now)
            return
        if status.succeeded and job.spec.gang.ends_with_first and 0 in progress.succeeded:
            self.end(job, Reason.COMPLETED, "its first task has succeeded", None, now)
            return
        if not status.HasField("rendezvous"):
            return
        if job.staying + status.succeeded < job.min_members:
            progress.restarting = True
        # Those that join later must not look for each other on a node that the gang has left.
        hosts = (pod.node.address for pod in job.live_pods if pod.node)
        if job.bound and status.rendezvous.address not in hosts:
            status.rendezvous.address = next(pod.node.address for pod in job.live_pods if pod.node)
        if progress.restarting and job.staying and not job.pods_to_review:
            self.review(job, (pod for pod in job.live_pods if _is_staying(pod)), now)
        if progress.restarting and not job.bound and (job.live_pods or progress.again):
            progress.again.extend(progress.succeeded)
            progress.ClearField("succeeded")
            progress.restarting = progress.counted = False
            status.succeeded = 0
            status.ClearField("rendezvous")
            self.wake_pods(job)

    def _create_pods(self, job: Job, now: float) -> None:
        """Give pods to the tasks whose turn it is: first those that run again, then new ones."""
        spec = job.spec
        if spec.held or job.awaits_dependencies or job.too_early:
            return
        if job.is_gang:
            self._create_members(job, now)
            return
        if not job.ready_pods and not 0 < spec.parallelism <= len(job.live_pods):
            self._create_pod(job, now)

    def _create_members(self, job: Job, now: float) -> None:
        """Create as many of a gang's pods as the step allows."""
        wanted = job.uncreated_count
        # Its first try would otherwise have all of them to park, in one step.
        park = job in self._backlog or wanted > self._for_pods.left
        for _ in self._for_pods.take(iter(range(wanted))):
            pod = self._create_pod(job, now)
            if park:
                pod.status_reason = UPDATING
                self._lifecycle.park(pod)

    def _create_pod(self, job: Job, now: float) -> Pod:
        progress = job.progress
        if not job.is_array and progress.again:
            index = progress.again.pop()
        else:
            index = array_tasks.take_next(job)
        if progress.retried and (pod := self._pods.finished_task(job, index)):
            self._lifecycle.revive(pod, *job.task(index))
        else:
            pod = self._pods.create_task(job, index, now)
            self._lifecycle.enqueue(pod)
        job.pods[pod] = job.live_pods[pod] = job.ready_pods[pod] = None
        return pod

    def _retire(self, job: Job, now: float) -> None:
        """Stop following a job that has just finished, and tell those that wait for it."""
        self._finished.add(job)
        self._changes.finished_jobs[job] = None
        self._deadlines.discard(job)
        self._starts.discard(job)
        self.unfinished[job.queue_name] -= 1
        if not self.unfinished[job.queue_name]:
            del self.unfinished[job.queue_name]
        self._dependencies.discard(job)
        if job.progress.ending == Reason.DELETED:
            self._deleting[job] = None
        job.pods_to_review = None
        self._ended_dependencies += ((each, job) for each in self._dependencies.dependants_of(job))
        self._resolve_dependencies(now)

    def _remove(self, job: Job) -> None:
        self._dependencies.before_removal(job)
        del self.jobs[job.namespace, job.name]
        self._finished.discard(job)
        self._deleting.pop(job, None)
        job.pods.clear()
        job.removed = True
        self._count_scripts(job, -1)
        self._changes.mark(job)

    def _count_scripts(self, job: Job, sign: int) -> None:
        for template in job.templates:
            if template.parsed.script:
                self._pods.catalog.scripts.count(template.parsed.script, sign)


def _is_staying(pod: Pod) -> bool:
    return bool(pod.node) and not pod.attempts[-1].eviction
