"""What pods share: a template is all but a pod's identity, a shape is what scheduling reads."""

from typing import NamedTuple

from podyard.v1 import pod_pb2
from podyard_service.engine.requests import pod_requests

DEFAULT_GRACE_SECONDS = 30


class Shape:
    """Pods of one shape get the same answer from every plugin. Immutable; compare by identity."""

    __slots__ = ("__weakref__", "assumed", "key", "labels", "namespace", "priority", "requests")

    def __init__(self, pod: pod_pb2.Pod) -> None:
        """`pod` holds only what scheduling reads."""
        self.key = pod.SerializeToString(deterministic=True)
        self.namespace = pod.metadata.namespace
        self.labels = dict(pod.metadata.labels.items())
        self.priority = pod.spec.priority
        self.requests, self.assumed = pod_requests(pod.spec)

    def message(self) -> pod_pb2.Pod:
        # Parsed, a pod takes some 3 KiB; parsing it again takes microseconds.
        return pod_pb2.Pod.FromString(self.key)


class Template(NamedTuple):
    """A valid pod without its name, its status and what else the server sets for each pod."""

    data: bytes
    shape: Shape
    grace: int
    requeue: bool

    @classmethod
    def parse(cls, data: bytes) -> "Template":
        pod = pod_pb2.Pod.FromString(data)
        spec = pod.spec
        stated = spec.HasField("termination_grace_period_seconds")
        grace = spec.termination_grace_period_seconds if stated else DEFAULT_GRACE_SECONDS
        requeue = spec.requeue != "Never"
        _keep_what_scheduling_reads(pod)
        return cls(data, Shape(pod), grace, requeue)


def _keep_what_scheduling_reads(pod: pod_pb2.Pod) -> None:
    # Fields are removed by name, so that a new field is part of the shape until listed here.
    metadata, spec = pod.metadata, pod.spec
    metadata.ClearField("annotations")
    metadata.ClearField("generate_name")
    metadata.ClearField("owner")
    spec.ClearField("restart_policy")
    spec.ClearField("termination_grace_period_seconds")
    spec.ClearField("requeue")
    spec.ClearField("output_path")
    for container in (*spec.containers, *spec.init_containers):
        container.ClearField("name")
        container.ClearField("command")
        container.ClearField("args")
        container.ClearField("working_dir")
        container.ClearField("env")
