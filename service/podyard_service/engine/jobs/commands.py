"""Jobs being submitted, changed and restored."""

from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from random import Random
from typing import NamedTuple

from podyard.v1 import job_pb2, pod_pb2
from podyard_service.engine.errors import AlreadyExists, Invalid, NotFound, WrongState
from podyard_service.engine.jobs.controller import Foreman
from podyard_service.engine.lifecycle.pod_index import Pods
from podyard_service.engine.lifecycle.pod_lifecycle import Lifecycle
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.identity import generated_name, new_uid
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase, Pod, Queue
from podyard_service.engine.model.shape import Standing
from podyard_service.engine.model.template import Template
from podyard_service.engine.queue.scheduling_queue import Queues
from podyard_service.engine.state.cluster import Cluster


class JobSubmission(NamedTuple):
    message: job_pb2.Job  # admitted, and no part of a request
    templates: Sequence[Template]


class Jobs:
    def __init__(
        self,
        cluster: Cluster,
        pods: Pods,
        queues: Queues,
        lifecycle: Lifecycle,
        foreman: Foreman,
        changes: Changes,
        rng: Random,
    ) -> None:
        self.by_name = foreman.jobs
        self._cluster = cluster
        self._pods = pods
        self._queues = queues
        self._lifecycle = lifecycle
        self._foreman = foreman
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
        self, submissions: Sequence[JobSubmission], admit: Callable[[Template, bool], Standing]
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
            job = Job(message, templates, self._foreman.stirred)
            self._take_on(job)
            self._changes.jobs[job] = None
            jobs.append(job)
        for job in jobs:
            for name in {each.job for each in job.spec.after}:
                if (other := self.by_name[job.namespace, name]).finished_at is not None:
                    self._foreman.resolve(job, other, now)
        return jobs

    def restore(self, message: job_pb2.Job) -> None:
        """Jobs come before pods."""
        templates = [
            Template.parse(each.template.SerializeToString(deterministic=True))
            for each in message.spec.tasks
        ]
        job = Job(message, templates, self._foreman.stirred)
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
        self._foreman.rouse(job)
        for pod in [pod for pod in job.live if pod.nominated] if held else ():
            self._queues.nominate(pod, None)
        self._changed(job)

    def cap(self, job: Job, parallelism: int) -> None:
        job.spec.parallelism = parallelism
        self._changed(job)

    def scale(self, job: Job, replicas: int, now: float) -> None:
        progress = job.progress
        self._foreman.run(now)
        template = job.templates[0]
        self._cluster.workload.note(template.frame.family, template.demand, replicas - job.size)
        job.spec.tasks[0].count = replicas
        job.describe(job.templates)
        progress.next_index = min(progress.next_index, replicas)
        progress.again[:] = [index for index in progress.again if index < replicas]
        for pod in [pod for pod in job.live if pod.index >= replicas]:
            self._lifecycle.stop(pod, pod_pb2.CAUSE_DELETED, None, now)
        # One that is still exiting from an earlier scale-down is replaced when it has gone.
        exiting = {pod.index for pod in job.live if pod.node and progress.next_index <= pod.index}
        if returning := [index for index in exiting if index < replicas]:
            gap = range(progress.next_index, max(returning) + 1)
            progress.again.extend(index for index in gap if index not in exiting)
            progress.next_index = gap.stop
        self._changed(job)

    def rerank(self, job: Job, templates: Sequence[Template], standing: Standing) -> None:
        """`templates` differ from its own only in their priority and class."""
        for group, template in zip(job.spec.tasks, templates, strict=True):
            group.template.ParseFromString(template.data)
        job.status.priority = standing.priority
        job.progress.preemption_policy = "" if standing.preempts else "Never"
        job.describe(templates)
        for pod in job.live:
            if pod.queue or pod.node:
                self._reissue(pod, *job.task(pod.index))
        self._changed(job)

    def _take_on(self, job: Job) -> None:
        self._foreman.take_on(job)
        for group, template in zip(job.spec.tasks, job.templates, strict=True):
            tasks = group.count if group.HasField("count") else 1
            self._cluster.workload.note(template.frame.family, template.demand, tasks)

    def _reissue(self, pod: Pod, template: Template, standing: Standing) -> None:
        node, pause = pod.node, pod.backoff_until
        if node:
            self._cluster.lift(pod, node)
        self._queues.remove(pod)
        self._pods.retemplate(pod, template, standing)
        if node:
            self._cluster.place(pod, node)
            self._queues.moved(pod.shape, node.row, freed=True)  # it may be a victim now
        else:
            self._queues.add(pod, Queue.ACTIVE if pause is None else Queue.BACKOFF, pause)

    def _changed(self, job: Job) -> None:
        self._changes.jobs[job] = None
        job.stir()


def _key(message: job_pb2.Job) -> tuple[str, str]:
    return message.metadata.namespace, message.metadata.name


def _settle(
    message: job_pb2.Job, templates: Sequence[Template], admit: Callable[[Template, bool], Standing]
) -> None:
    standings = []
    for index, template in enumerate(templates):
        try:
            standings.append(admit(template, message.spec.HasField("gang")))
            if standings[-1][:3] != standings[0][:3]:
                raise Invalid("spec", "differs from the first in queue, priority or preemption")
        except Invalid as error:
            raise error.within(f"spec.tasks[{index}].template") from None
    status = message.status
    status.priority = standings[0].priority
    status.progress.preemption_policy = "" if standings[0].preempts else "Never"
    status.progress.time_limits.extend(each.time_limit for each in standings)
