"""What scheduling reads of a pod. Pods that are alike share these objects."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from podyard.v1 import pod_pb2, volumes_pb2
from podyard_service.engine.model.affinity import terms_of
from podyard_service.engine.model.resources import PodResources, is_sidecar
from podyard_service.engine.model.taints import tolerations_of

if TYPE_CHECKING:
    from podyard_service.engine.model.job import Job

DEFAULT_QUEUE = "default"
NO_DEVICE = -1
DEFAULT_PROFILE = "default-scheduler"
ANY_ADDRESS = "0.0.0.0"

_ANY: frozenset[str] = frozenset()


class HostPort(NamedTuple):
    number: int
    protocol: str
    address: str


class RuntimeFlags(NamedTuple):
    """What scheduling reads of a pod beyond the fields of its family's message."""

    best_effort: bool
    terminating: bool = False  # it is bound, and has been told to stop
    taint_evicted: bool = False  # a taint has evicted it before
    device: int = NO_DEVICE  # the GPU that it has a share of


class SchedulingClass(NamedTuple):
    """What admission settles. Beyond the first two, it says when and not where a pod may run."""

    priority: int = 0
    preempts: bool = True
    queue_name: str = DEFAULT_QUEUE
    time_limit: int = 0
    max_duration: int = 0  # with a time limit: that and the grace period
    job: "Job | None" = None


class Family:
    """A shape without its amounts and its priority. Immutable; compare by identity."""

    __slots__ = (
        "__weakref__",
        "claims",
        "data",
        "flags",
        "gpu_models",
        "gpu_share",
        "key",
        "labels",
        "namespace",
        "ports",
        "profile",
        "terms",
        "tolerations",
        "volumes",
    )

    def __init__(self, pod: pod_pb2.Pod, flags: RuntimeFlags) -> None:
        """`pod` holds only what scheduling reads."""
        spec = pod.spec
        self.data = pod.SerializeToString(deterministic=True)
        self.flags = flags
        self.key = self.data, flags
        self.namespace = pod.metadata.namespace
        self.labels = dict(pod.metadata.labels.items())
        self.profile = spec.scheduler_name or DEFAULT_PROFILE
        self.gpu_share, self.gpu_models = spec.gpu.share_milli, frozenset(spec.gpu.models) or _ANY
        self.tolerations = tolerations_of(spec.tolerations)
        self.terms = tuple(terms_of(pod)) if spec.HasField("affinity") else ()
        self.ports = tuple(host_ports(spec))
        # Copies, since a part of a message would keep the whole alive.
        parse = volumes_pb2.Volume.FromString
        self.volumes = tuple(parse(each.SerializeToString()) for each in spec.volumes)
        claims = (each.persistent_volume_claim.claim_name for each in self.volumes)
        self.claims = tuple(dict.fromkeys((self.namespace, name) for name in claims if name))

    def message(self) -> pod_pb2.Pod:
        # Parsed, a pod takes some 3 KiB; parsing it again takes microseconds.
        return pod_pb2.Pod.FromString(self.data)

    def traits(self) -> Iterator[Hashable]:
        """What pods are indexed by.

        Each label as (key, value), each Term, each host port's number, each claim as
        ("claim", namespace, name), the field name of each volume's source, and ("gpu", device).
        """
        yield from self.labels.items()
        yield from self.terms
        yield from (port.number for port in self.ports)
        yield from (volume.WhichOneof("source") for volume in self.volumes)
        yield from (("claim", *claim) for claim in self.claims)
        if self.gpu_share:
            yield "gpu", self.flags.device


class Shape:
    """Pods of one shape get the same answer from every plugin. Immutable; compare by identity."""

    __slots__ = (
        "__weakref__",
        "family",
        "job",
        "max_duration",
        "namespace",
        "plain",
        "preempts",
        "priority",
        "queue_name",
        "requests",
        "resources",
        "scheduling_class",
    )

    def __init__(
        self,
        family: Family,
        resources: PodResources,
        scheduling_class: SchedulingClass,
        plain: "Shape | None",
    ) -> None:
        self.family = family
        self.namespace = family.namespace
        self.resources = resources
        self.requests = resources.requests
        self.scheduling_class = scheduling_class
        self.priority, self.preempts, self.queue_name, _, self.max_duration, self.job = (
            scheduling_class
        )
        self.plain = plain  # its like with no queue, time limit or job, unless it is that itself

    @property
    def uses_gpus(self) -> bool:
        return bool(self.family.gpu_share) or "nvidia.com/gpu" in self.requests


def host_ports(spec: pod_pb2.PodSpec) -> Iterator[HostPort]:
    """Those that the pod holds while it runs."""
    for container in (*spec.containers, *filter(is_sidecar, spec.init_containers)):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
