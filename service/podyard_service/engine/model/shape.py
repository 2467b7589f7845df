"""What scheduling reads of a pod. Pods that are alike share these objects.

A shape is a family, plus the resources that the pod requests, plus a scheduling class.
"""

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

_ANY_MODEL: frozenset[str] = frozenset()


class HostPort(NamedTuple):
    """A port that a pod holds on its node."""

    number: int
    protocol: str
    address: str


class RuntimeFlags(NamedTuple):
    """What plugins read of a pod beyond its family's message. Most of it changes as it runs."""

    best_effort: bool  # it has no positive request or limit for CPU or memory
    terminating: bool = False  # it is bound, and has been told to stop
    taint_evicted: bool = False  # a taint has evicted it before
    device: int = NO_DEVICE  # the GPU that it has a share of


class SchedulingClass(NamedTuple):
    """A pod's resolved priority, queue and time limit, its job and its owner.

    Only `priority` and `preempts` affect which nodes the pod fits. The rest says when it may run.
    """

    priority: int = 0
    preempts: bool = True
    queue_name: str = DEFAULT_QUEUE
    time_limit: int = 0  # in seconds; 0 for none
    max_duration: int = 0  # the time limit plus the grace period; 0 with no time limit
    job: "Job | None" = None
    owner: str = ""

    @property
    def is_priority_only(self) -> bool:
        """Whether it is of the default queue, and has no time limit, job or owner."""
        return self.queue_name == DEFAULT_QUEUE and not (self.time_limit or self.job or self.owner)

    def priority_only(self) -> "SchedulingClass":
        """The same priority in the default queue, with no time limit, job or owner."""
        return SchedulingClass(priority=self.priority, preempts=self.preempts)


class Family:
    """What plugins read of a pod, other than its amounts and its priority.

    That is its namespace, labels, selectors, affinity, tolerations, ports, volumes and images.
    It is immutable, and is compared by identity: see `Catalog`.
    """

    __slots__ = (
        "__weakref__",
        "affinity_terms",
        "base_terms",
        "claims",
        "data",
        "flags",
        "gpu_models",
        "gpu_share",
        "has_image",
        "key",
        "labels",
        "namespace",
        "ports",
        "profile",
        "tolerations",
        "volumes",
    )

    def __init__(self, pod: pod_pb2.Pod, flags: RuntimeFlags) -> None:
        """`pod` holds only what plugins read."""
        spec = pod.spec
        self.data = pod.SerializeToString(deterministic=True)
        self.flags = flags
        self.key = self.data, flags
        self.namespace = pod.metadata.namespace
        self.labels = dict(pod.metadata.labels.items())
        self.profile = spec.scheduler_name or DEFAULT_PROFILE
        self.gpu_share = spec.gpu.share_milli  # in thousandths of one GPU
        self.gpu_models = frozenset(spec.gpu.models) or _ANY_MODEL
        self.tolerations = tolerations_of(spec.tolerations)
        self.affinity_terms = tuple(terms_of(pod)) if spec.HasField("affinity") else ()
        self.base_terms = tuple(term.base() for term in self.affinity_terms)
        self.has_image = any(each.image for each in (*spec.containers, *spec.init_containers))
        self.ports = tuple(host_ports(spec))
        # Copies, since a part of a message would keep the whole alive.
        parse = volumes_pb2.Volume.FromString
        self.volumes = tuple(parse(each.SerializeToString()) for each in spec.volumes)
        claims = (each.persistent_volume_claim.claim_name for each in self.volumes)
        self.claims = tuple(dict.fromkeys((self.namespace, name) for name in claims if name))

    def message(self) -> pod_pb2.Pod:
        """The family as a Pod. It is parsed anew, in microseconds: kept, it would take 3 KiB."""
        return pod_pb2.Pod.FromString(self.data)

    def traits(self) -> Iterator[Hashable]:
        """The keys under which bound pods are indexed, so that a `Count` need not ask them all.

        They are each label as (key, value), each affinity term's base, each of a term's exceptions
        as (base, key, value), each host port's number, each claim as ("claim", namespace, name),
        the field name of each volume's source, and ("gpu", device).
        """
        yield from self.labels.items()
        for term, base in zip(self.affinity_terms, self.base_terms, strict=True):
            yield base
            if term is not base:
                yield from ((base, *label) for label in term.exceptions())
        yield from (port.number for port in self.ports)
        yield from (volume.WhichOneof("source") for volume in self.volumes)
        yield from (("claim", *claim) for claim in self.claims)
        if self.gpu_share:
            yield "gpu", self.flags.device


class Shape:
    """All that scheduling reads of a pod. Pods of one shape get the same answer from every plugin.

    It is immutable, and is compared by identity: see `Catalog`.
    """

    __slots__ = (
        "__weakref__",
        "family",
        "job",
        "max_duration",
        "namespace",
        "owner",
        "preempts",
        "priority",
        "queue_name",
        "ranking_shape",
        "requests",
        "resources",
        "scheduling_class",
    )

    def __init__(
        self,
        family: Family,
        resources: PodResources,
        scheduling_class: SchedulingClass,
        ranking_shape: "Shape | None",
    ) -> None:
        self.family = family
        self.resources = resources
        self.scheduling_class = scheduling_class
        # The same shape without queue, time limit, job and owner, so that all such shapes can share
        # one ranking. None if this shape has none of the four.
        self.ranking_shape = ranking_shape
        # Shortcuts, for what is read for every pod.
        self.namespace = family.namespace
        self.requests = resources.requests
        self.priority = scheduling_class.priority
        self.preempts = scheduling_class.preempts
        self.queue_name = scheduling_class.queue_name
        self.max_duration = scheduling_class.max_duration
        self.job = scheduling_class.job
        self.owner = scheduling_class.owner

    @property
    def uses_gpus(self) -> bool:
        return bool(self.family.gpu_share) or "nvidia.com/gpu" in self.requests


def host_ports(spec: pod_pb2.PodSpec) -> Iterator[HostPort]:
    """The ports that a pod holds on its node while it runs."""
    for container in (*spec.containers, *filter(is_sidecar, spec.init_containers)):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
