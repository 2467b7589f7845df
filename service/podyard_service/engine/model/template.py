"""A valid pod without its name, its status and what else the server sets for each pod."""

from typing import TYPE_CHECKING, NamedTuple

from podyard.v1 import pod_pb2
from podyard_service.engine.model.resources import PodResources, take_resources
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Family, RuntimeFlags, SchedulingClass

if TYPE_CHECKING:
    from podyard_service.engine.model.job import Job

DEFAULT_GRACE_SECONDS = 30


class ParsedSpec(NamedTuple):
    """All that the engine reads of a template, other than its amounts."""

    family: Family
    priority: int | None
    priority_class: str
    preemption_policy: str
    grace: int
    requeue: bool
    at_most_once: bool
    queue_name: str
    time_limit: int
    owner: str

    @classmethod
    def of(cls, pod: pod_pb2.Pod, best_effort: bool) -> "ParsedSpec":
        """Consumes the message, whose quantities are already taken out."""
        spec = pod.spec
        stated = spec.HasField("termination_grace_period_seconds")
        grace = spec.termination_grace_period_seconds if stated else DEFAULT_GRACE_SECONDS
        priority = spec.priority if spec.HasField("priority") else None
        rank = priority, spec.priority_class_name, spec.preemption_policy
        requeue, at_most_once = spec.requeue != "Never", spec.at_most_once
        account = spec.queue or DEFAULT_QUEUE, spec.active_deadline_seconds, pod.metadata.owner
        _keep_what_rules_read(pod)
        return cls(
            Family(pod, RuntimeFlags(best_effort)), *rank, grace, requeue, at_most_once, *account
        )

    def scheduling_class(
        self, priority: int, preempts: bool, time_limit: int, job: "Job | None" = None
    ) -> SchedulingClass:
        max_duration = time_limit + self.grace if time_limit else 0
        return SchedulingClass(priority, preempts, self.queue_name, time_limit, max_duration, job)


class Template(NamedTuple):
    data: bytes
    parsed: ParsedSpec
    resources: PodResources

    @classmethod
    def parse(cls, data: bytes) -> "Template":
        pod = pod_pb2.Pod.FromString(data)
        resources = take_resources(pod.spec)
        return cls(data, ParsedSpec.of(pod, resources.best_effort), resources)

    @property
    def namespace(self) -> str:
        return self.parsed.family.namespace


def _keep_what_rules_read(pod: pod_pb2.Pod) -> None:
    # Fields are removed by name, so that a new field is part of the family until listed here.
    metadata, spec = pod.metadata, pod.spec
    metadata.ClearField("annotations")
    metadata.ClearField("generate_name")
    metadata.ClearField("owner")
    metadata.ClearField("account")
    spec.ClearField("at_most_once")
    spec.ClearField("priority")
    spec.ClearField("priority_class_name")
    spec.ClearField("preemption_policy")
    spec.ClearField("restart_policy")
    spec.ClearField("termination_grace_period_seconds")
    spec.ClearField("requeue")
    spec.ClearField("queue")
    spec.ClearField("active_deadline_seconds")
    spec.ClearField("output_path")
    for index in reversed(range(len(spec.volumes))):
        spec.volumes[index].ClearField("name")
        if not spec.volumes[index].WhichOneof("source"):
            del spec.volumes[index]
    for container in (*spec.containers, *spec.init_containers):
        container.ClearField("name")
        container.ClearField("command")
        container.ClearField("args")
        container.ClearField("working_dir")
        container.ClearField("env")
        container.ClearField("resources")
        container.ClearField("security_context")
