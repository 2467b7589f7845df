"""Jobs being submitted, changed and restored."""

from collections.abc import Container, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from random import Random
from typing import NamedTuple

from podyard._internal.index_sets import IndexSet
from podyard.v1 import job_pb2
from podyard.v1.meta_pb2 import ObjectMeta
from podyard_service.engine.errors import AlreadyExists, Invalid, WrongState
from podyard_service.engine.jobs import array_tasks
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.jobs.status import note_lowest_succeeded
from podyard_service.engine.lifecycle.class_resolver import ClassResolver
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.identity import generated_name, new_uids
from podyard_service.engine.model.job import Job, SpecSummary
from podyard_service.engine.model.pod import Phase, Pod
from podyard_service.engine.model.priorities import Priority
from podyard_service.engine.model.shape import SchedulingClass
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.model.submissions import JobSubmission, JobUpdate
from podyard_service.engine.model.template import Template
from podyard_service.engine.model.timestamps import set_time
from podyard_service.engine.state.cluster import Cluster

_Name = tuple[str, str]  # a job's namespace and name


class PreparedJob(NamedTuple):
    """A new job that has passed all checks, with a message of its own."""

    message: job_pb2.Job
    summary: SpecSummary
    templates: Sequence[Template]


class JobCommands:
    """Carries out the engine's commands about jobs. `JobController` holds the jobs."""

    def __init__(
        self,
        cluster: Cluster,
        pods: PodIndex,
        lifecycle: PodLifecycle,
        resolver: ClassResolver,
        controller: JobController,
        changes: Changes,
        rng: Random,
    ) -> None:
        self._cluster = cluster
        self._pods = pods
        self._lifecycle = lifecycle
        self._resolver = resolver
        self._controller = controller
        self._changes = changes
        self._rng = rng
        self.last_number = 0  # the highest that a job or a task has had

    def prepare(self, submissions: Sequence[JobSubmission]) -> list[PreparedJob]:
        """Check new jobs, and give each a message of its own, with its name and its first status.

        It changes nothing, and raises a RequestError.
        """
        existing = self._controller.jobs
        stated = {(each.namespace, each.name) for each in submissions}
        prepared: dict[_Name, PreparedJob] = {}
        # By the id of a message, which many jobs may share.
        completed: dict[int, tuple[job_pb2.Job, SpecSummary]] = {}
        for index, (given, templates, namespace, name, _) in enumerate(submissions):
            if (namespace, name) in existing:
                raise AlreadyExists(
                    f"jobs[{index}].metadata.name: job {namespace}/{name} already exists; "
                    "delete it or choose another name"
                )
            while not name:
                key = namespace, generated_name(self._rng, given.metadata.generate_name)
                if key not in existing and key not in stated and key not in prepared:
                    _, name = key
            if id(given) not in completed:
                try:
                    status = self._first_status(given.spec, templates)
                    _check_dependencies(given, existing, stated)
                except Invalid as error:
                    raise error.within(f"jobs[{index}]") from None
                whole = job_pb2.Job(status=status)
                whole.MergeFrom(given)
                completed[id(given)] = whole, SpecSummary.of(given.spec)
            whole, summary = completed[id(given)]
            message = job_pb2.Job()
            message.CopyFrom(whole)  # for a small job, this can take half the memory of parsing
            message.metadata.name = name
            prepared[namespace, name] = PreparedJob(message, summary, templates)
        if dependants := [e.message for e in prepared.values() if e.summary.has_dependencies]:
            _check_no_cycle(dependants)
        return list(prepared.values())

    def add(self, prepared: Sequence[PreparedJob], now: float) -> None:
        """Create the jobs that `prepare` has returned."""
        uids = new_uids(self._rng, now, len(prepared))
        for (message, summary, templates), uid in zip(prepared, uids, strict=True):
            metadata = message.metadata
            metadata.uid = uid
            set_time(metadata.creation_timestamp, now)
            message.status.arrival = self._pods.next_arrival()
            message.status.number = self.last_number + 1
            self.last_number += summary.numbers
            job = Job(message, summary, templates, self._controller.dirty_jobs)
            self._register(job)
            self._changes.mark(job)
        self._changes.last_job_number = self.last_number

    def restore(self, message: job_pb2.Job) -> Job:
        """Take up a stored job, before any of its pods."""
        templates = [
            Template.parse(each.template.SerializeToString(deterministic=True))
            for each in message.spec.tasks
        ]
        job = Job(message, SpecSummary.of(message.spec), templates, self._controller.dirty_jobs)
        if message.status.HasField("finish_time"):
            job.finished_at = message.status.finish_time.ToMicroseconds() / 1e6
        self._pods.note_arrival(job.arrival)
        self._register(job)
        return job

    def update(self, job: Job, update: JobUpdate, now: float) -> None:
        """Change a job that has not ended. Raises a RequestError."""
        self._controller.reconcile(now)
        check_not_ended(job)
        if update.templates is not None:
            priority = self._resolver.resolve_new_priority(update.templates[0].parsed)
            self._set_priority(job, update.templates, priority, now)
        if update.time_limit is not None:
            job.progress.time_limits[:] = [update.time_limit] * len(job.templates)
            job.load_spec(job.summary, job.templates)
            self._controller.review(job, job.live_pods, now)
        if update.display_name is not None:
            job.spec.display_name = update.display_name
        if update.held is not None:
            self._set_held(job, update.held)
        if update.parallelism is not None:
            job.spec.parallelism = update.parallelism
        self._changes.mark(job)
        if update.replicas is not None:
            self._controller.reconcile(now)
            self._scale(job, update.replicas, now)
            self._changes.mark(job)

    def set_metadata(self, job: Job, metadata: ObjectMeta) -> None:
        """Give a job in any state these labels and annotations."""
        own = job.message.metadata
        if (labels := dict(own.labels)) != dict(metadata.labels):
            self._changes.earlier_labels.setdefault(job, labels)
        for old, new in ((own.labels, metadata.labels), (own.annotations, metadata.annotations)):
            old.clear()
            old.update(new)
        self._changes.mark(job)

    def cancel_tasks(self, job: Job, indexes: IndexSet, now: float) -> list[Pod]:
        """Fail an array's tasks that have no pods yet. Returns the others' pods, to be stopped."""
        if not job.is_array:
            raise Invalid("indexes", "apply only to an array; cancel the job, or its pods")
        self._controller.reconcile(now)
        if job.finished_at is not None or job.progress.ending:
            return []
        pods = array_tasks.cancel(job, indexes)
        self._changes.mark(job)
        return pods

    def retry(self, job: Job, now: float) -> int:
        """Have an array's failed tasks run again, or a failed gang. Returns how many will."""
        self._controller.reconcile(now)
        self._check_retry(job)
        status, progress, finished = job.status, job.progress, job.finished_at is not None
        awaited = job.spec.after if _has_unmet_dependencies(job) else ()
        count = job.size - status.succeeded if finished else status.failed
        if job.is_array:
            self._retry_tasks(job)
        else:
            status.ClearField("result")
            count, status.succeeded = job.size, 0
            progress.next_index = progress.failed_runs = 0
            progress.restarting = progress.counted = False
            del progress.again[:], progress.succeeded[:]
        status.failed, status.failed_indexes = 0, ""
        progress.stray_failures, progress.ending = 0, ""
        progress.ClearField("failing_nodes")
        progress.ClearField("ending_grace_seconds")
        progress.retried = True
        if finished:
            _make_pending(job, awaited)
            self._controller.reopen(job)
        self._changes.mark(job)
        return count

    def _retry_tasks(self, job: Job) -> None:
        tasks, lowest = array_tasks.to_retry(job), job.index_at(0)
        array_tasks.retry(job, tasks)
        job.status.ClearField("result")
        if not tasks[0] and all(pod.index != lowest for pod in job.live_pods):
            note_lowest_succeeded(job, self._pods.finished_task(job, lowest))

    def _check_retry(self, job: Job) -> None:
        """Raise a RequestError unless the job has something to retry, and could run again."""
        status, finished = job.status, job.finished_at is not None
        if job.spec.keep_running:
            raise WrongState(f"job {job} has replicas, which run again by themselves")
        if job.progress.ending == Reason.DELETED or (job.progress.ending and not finished):
            raise WrongState(f"job {job} is being stopped; wait for its end")
        if status.phase != Phase.FAILED and not (job.is_array and status.failed):
            raise WrongState(f"job {job} has nothing to retry: it is {status.phase}")
        self._first_status(job.spec, job.templates)  # its queue may have changed, or be gone
        if finished and _has_unmet_dependencies(job):
            _check_dependencies(job.message, self._controller.jobs, ())

    def _first_status(
        self, spec: job_pb2.JobSpec, templates: Sequence[Template]
    ) -> job_pb2.JobStatus:
        """A new job's status, with its dependencies and its tasks' priority and time limits."""
        classes: list[SchedulingClass] = []
        for index, template in enumerate(templates):
            try:
                own = self._resolver.resolve_task(template, spec.HasField("gang"))
                if classes and not _same_place_in_line(own, classes[0]):
                    raise Invalid("spec", "differs from the first in queue, priority or preemption")
            except Invalid as error:
                raise error.within(f"spec.tasks[{index}].template") from None
            classes.append(own)
        status = job_pb2.JobStatus(phase=Phase.PENDING, waiting_for=spec.after)
        _write_priority(status, Priority(classes[0].priority, classes[0].preempts))
        status.progress.time_limits.extend(each.time_limit for each in classes)
        return status

    def _register(self, job: Job) -> None:
        self._controller.add(job)
        for tasks, template in zip(job.summary.group_sizes, job.templates, strict=True):
            self._cluster.gpu_demand.note(template.parsed.family, template.resources, tasks)

    def _set_priority(
        self, job: Job, templates: Sequence[Template], priority: Priority, now: float
    ) -> None:
        for group, template in zip(job.spec.tasks, templates, strict=True):
            group.template.ParseFromString(template.data)
        _write_priority(job.status, priority)
        job.load_spec(job.summary, templates)
        self._controller.review(job, job.live_pods, now)

    def _set_held(self, job: Job, held: bool) -> None:
        if job.spec.held and not held:
            job.progress.ClearField("failing_nodes")  # they may have been repaired meanwhile
        job.spec.held = held
        self._controller.wake_pods(job)
        if held:
            for pod in job.live_pods:
                if pod.nominated:
                    self._lifecycle.withdraw_nomination(pod)

    def _scale(self, job: Job, replicas: int, now: float) -> None:
        """Change the number of replicas. Those with the highest indexes go first."""
        progress, template = job.progress, job.templates[0]
        more = replicas - job.size
        self._cluster.gpu_demand.note(template.parsed.family, template.resources, more)
        job.spec.tasks[0].count = replicas
        job.load_spec(SpecSummary.of(job.spec), job.templates)
        progress.next_index = min(progress.next_index, replicas)
        progress.again[:] = [index for index in progress.again if index < replicas]
        surplus = (pod for pod in job.live_pods if pod.index >= replicas)
        self._controller.review(job, chain(job.pods_to_review or (), surplus), now)
        # A replica still terminating from an earlier scale-down is replaced once it has gone.
        terminating = {pod.index for pod in job.live_pods if pod.index >= progress.next_index}
        if returning := [index for index in terminating if index < replicas]:
            gap = range(progress.next_index, max(returning) + 1)
            progress.again.extend(index for index in gap if index not in terminating)
            progress.next_index = gap.stop


def check_not_ended(job: Job) -> None:
    """Raise WrongState if a job has finished, or is stopping its pods in order to."""
    if job.finished_at is not None or job.progress.ending:
        raise WrongState(f"job {job} has ended")


def _has_unmet_dependencies(job: Job) -> bool:
    return bool(job.status.waiting_for) or job.progress.ending == Reason.DEPENDENCY_FAILED


def _make_pending(job: Job, awaited: Sequence[job_pb2.Dependency]) -> None:
    """Clear the end from a job's status, and have it wait for these jobs."""
    status = job.status
    status.phase = Phase.PENDING
    status.reason = status.message = status.ended_by = ""
    status.skipped = False
    for field in ("finish_time", "start_time", "deadline", "node_names", "waiting_for"):
        status.ClearField(field)
    status.waiting_for.extend(awaited)
    job.fatal_failure = ""


def _name(message: job_pb2.Job) -> _Name:
    metadata = message.metadata
    return metadata.namespace, metadata.name


def _same_place_in_line(one: SchedulingClass, other: SchedulingClass) -> bool:
    return one.queue_name == other.queue_name and one.priority_only() == other.priority_only()


def _write_priority(status: job_pb2.JobStatus, priority: Priority) -> None:
    status.priority = priority.value
    status.progress.preemption_policy = "" if priority.preempts else "Never"


def _check_dependencies(
    message: job_pb2.Job, existing: Container[_Name], in_batch: Container[_Name]
) -> None:
    for index, dependency in enumerate(message.spec.after):
        name = message.metadata.namespace, dependency.job
        if name not in in_batch and name not in existing:
            raise Invalid(f"spec.after[{index}].job", f"no job is named {dependency.job!r}")


def _check_no_cycle(messages: list[job_pb2.Job]) -> None:
    if not messages:
        return
    needs = {
        _name(job): [(job.metadata.namespace, each.job) for each in job.spec.after]
        for job in messages
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = " -> ".join(name for _, name in error.args[1][:20])
        raise Invalid("jobs", f"their dependencies form a cycle: {cycle}") from None
