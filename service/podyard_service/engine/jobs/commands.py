"""Jobs being submitted, changed and restored."""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from random import Random

from podyard.v1 import job_pb2, pod_pb2
from podyard_service.engine.errors import AlreadyExists, Invalid, NotFound, WrongState
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.identity import generated_name, new_uid
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase, Pod, SubQueue
from podyard_service.engine.model.shape import SchedulingClass
from podyard_service.engine.model.submissions import JobSubmission
from podyard_service.engine.model.template import Template
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster


class JobCommands:
    def __init__(
        self,
        cluster: Cluster,
        pods: PodIndex,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        controller: JobController,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.by_name = controller.jobs
        self._cluster = cluster
        self._pods = pods
        self._queue = queue
        self._lifecycle = lifecycle
        self._job_controller = controller
        self._changes = changes
        self._rng = rng

    def find(self, namespace: str, name: str, uid: str = "") -> Job:
        job = self.by_name.get((namespace, name))
        if job is None:
            raise NotFound(f"job {namespace}/{name} not found")
        if uid and uid != job.message.metadata.uid:
            raise WrongState(
                f"job {job} is another job by now, with uid {job.message.metadata.uid}"
            )
        return job

    def prepare(
        self,
        submissions: Sequence[JobSubmission],
        admit: Callable[[Template, bool], SchedulingClass],
    ) -> list[JobSubmission]:
        """Named copies with their standing filled in. Changes nothing; raises a Refusal."""
        prepared: dict[tuple[str, str], JobSubmission] = {}
        stated = {_key(each.message) for each in submissions}
        for index, (source, templates) in enumerate(submissions):
            message = job_pb2.Job.FromString(source.SerializeToString())
            metadata = message.metadata
            if _key(message) in self.by_name:
                raise AlreadyExists(
                    f"jobs[{index}].metadata.name: job {'/'.join(_key(message))} already exists; "
                    "delete it or choose another name"
                )
            while not metadata.name:
                key = metadata.namespace, generated_name(self._rng, metadata.generate_name)
                if key not in self.by_name and key not in stated and key not in prepared:
                    metadata.name = key[1]
            try:
                _settle(message, templates, admit)
                for at, dependency in enumerate(message.spec.after):
                    key = metadata.namespace, dependency.job
                    if key not in stated and key not in self.by_name:
                        raise Invalid(
                            f"spec.after[{at}].job", f"no job is named {dependency.job!r}"
                        )
            except Invalid as error:
                raise error.within(f"jobs[{index}]") from None
            prepared[_key(message)] = JobSubmission(message, templates)
        needs = {
            k: [(k[0], d.job) for d in each.message.spec.after] for k, each in prepared.items()
        }
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle = " -> ".join(name for _, name in error.args[1][:20])
            raise Invalid("jobs", f"their dependencies form a cycle: {cycle}") from None
        return list(prepared.values())

    def add(self, prepared: Sequence[JobSubmission], now: float) -> list[Job]:
        jobs = []
        for message, templates in prepared:
            message.metadata.uid = new_uid(self._rng, now)
            message.metadata.creation_timestamp.FromMicroseconds(round(now * 1e6))
            message.status.phase, message.status.arrival = Phase.PENDING, self._pods.arrive()
            message.status.waiting_for.extend(message.spec.after)
            job = Job(message, templates, self._job_controller.dirty_jobs)
            self._take_on(job)
            self._changes.jobs[job] = None
            jobs.append(job)
        for job in jobs:
            for name in {each.job for each in job.spec.after}:
                if (other := self.by_name[job.namespace, name]).finished_at is not None:
                    self._job_controller.resolve_dependency(job, other, now)
        return jobs

    def restore(self, message: job_pb2.Job) -> None:
        """Jobs come before pods."""
        templates = [
            Template.parse(each.template.SerializeToString(deterministic=True))
            for each in message.spec.tasks
        ]
        job = Job(message, templates, self._job_controller.dirty_jobs)
        if message.status.HasField("finish_time"):
            job.finished_at = message.status.finish_time.ToMicroseconds() / 1e6
        self._pods.arrive(job.arrival)
        self._take_on(job)

    def owner_of(self, namespace: str, job_name: str, arrival: int) -> Job | None:
        """A finished pod may outlast its job, and a later job may have the name."""
        job = self.by_name.get((namespace, job_name))
        return job if job and job.arrival < arrival else None

    def check_open(self, job: Job) -> None:
        if job.finished_at is not None or job.progress.ending:
            raise WrongState(f"job {job} has ended")

    def hold(self, job: Job, held: bool) -> None:
        job.spec.held = held
        self._job_controller.activate_pods(job)
        for pod in [pod for pod in job.live_pods if pod.nominated] if held else ():
            self._queue.nominate(pod, None)
        self._changed(job)

    def cap(self, job: Job, parallelism: int) -> None:
        job.spec.parallelism = parallelism
        self._changed(job)

    def scale(self, job: Job, replicas: int, now: float) -> None:
        progress = job.progress
        self._job_controller.reconcile(now)
        template = job.templates[0]
        self._cluster.gpu_demand.note(
            template.parsed.family, template.resources, replicas - job.size
        )
        job.spec.tasks[0].count = replicas
        job.load_spec(job.templates)
        progress.next_index = min(progress.next_index, replicas)
        progress.again[:] = [index for index in progress.again if index < replicas]
        for pod in [pod for pod in job.live_pods if pod.index >= replicas]:
            self._lifecycle.stop(pod, pod_pb2.CAUSE_DELETED, None, now)
        # One that is still exiting from an earlier scale-down is replaced when it has gone.
        exiting = {
            pod.index for pod in job.live_pods if pod.node and progress.next_index <= pod.index
        }
        if returning := [index for index in exiting if index < replicas]:
            gap = range(progress.next_index, max(returning) + 1)
            progress.again.extend(index for index in gap if index not in exiting)
            progress.next_index = gap.stop
        self._changed(job)

    def rerank(
        self, job: Job, templates: Sequence[Template], scheduling_class: SchedulingClass
    ) -> None:
        """`templates` differ from its own only in their priority and class."""
        for group, template in zip(job.spec.tasks, templates, strict=True):
            group.template.ParseFromString(template.data)
        job.status.priority = scheduling_class.priority
        job.progress.preemption_policy = "" if scheduling_class.preempts else "Never"
        job.load_spec(templates)
        for pod in job.live_pods:
            if pod.sub_queue or pod.node:
                self._reissue(pod, *job.task(pod.index))
        self._changed(job)

    def _take_on(self, job: Job) -> None:
        self._job_controller.add(job)
        for group, template in zip(job.spec.tasks, job.templates, strict=True):
            tasks = group.count if group.HasField("count") else 1
            self._cluster.gpu_demand.note(template.parsed.family, template.resources, tasks)

    def _reissue(self, pod: Pod, template: Template, scheduling_class: SchedulingClass) -> None:
        node, pause = pod.node, pod.backoff_until
        if node:
            self._cluster.remove_pod(pod, node)
        self._queue.remove(pod)
        self._pods.replace_template(pod, template, scheduling_class)
        if node:
            self._cluster.add_pod(pod, node)
            self._queue.moved(pod.shape, node.row, freed=True)  # it may be a victim now
        else:
            self._queue.add(pod, SubQueue.ACTIVE if pause is None else SubQueue.BACKOFF, pause)

    def _changed(self, job: Job) -> None:
        self._changes.jobs[job] = None
        job.mark_dirty()


def _key(message: job_pb2.Job) -> tuple[str, str]:
    return message.metadata.namespace, message.metadata.name


def _settle(
    message: job_pb2.Job,
    templates: Sequence[Template],
    admit: Callable[[Template, bool], SchedulingClass],
) -> None:
    scheduling_classes = []
    for index, template in enumerate(templates):
        try:
            scheduling_classes.append(admit(template, message.spec.HasField("gang")))
            if scheduling_classes[-1][:3] != scheduling_classes[0][:3]:
                raise Invalid("spec", "differs from the first in queue, priority or preemption")
        except Invalid as error:
            raise error.within(f"spec.tasks[{index}].template") from None
    status = message.status
    status.priority = scheduling_classes[0].priority
    status.progress.preemption_policy = "" if scheduling_classes[0].preempts else "Never"
    status.progress.time_limits.extend(each.time_limit for each in scheduling_classes)
