"""What a workload is made of: plain Kubernetes manifests, which every driver can translate."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Manifest = dict[str, Any]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODE_SIZES = ((4, 16), (8, 32), (16, 64), (32, 256), (64, 256))  # cores, GiB
POD_SLOTS = 110


class Wave(NamedTuple):
    """Once all of `pods` are bound, the pods named in `exits` finish. Then the next wave comes."""

    pods: list[Manifest]
    exits: list[str]


@dataclass(frozen=True)
class Workload:
    """Create `classes` and `nodes`, bind `setup_pods`, then time `pods`."""

    nodes: list[Manifest]
    pods: list[Manifest]
    setup_pods: list[Manifest] = field(default_factory=list)
    classes: list[Manifest] = field(default_factory=list)
    queues: list[str] = field(default_factory=list)  # only Podyard has them
    one_at_a_time: bool = False  # each pod is bound before the next is submitted
    one_a_call: bool = False  # even where the scheduler takes many
    waves: list[Wave] = field(default_factory=list)  # `pods` in parts, if not all come at once


def node(index: int, cores: int = 4, gib: int = 32, zone: str | None = None) -> Manifest:
    name = f"node-{index:05d}"
    labels = {HOSTNAME: name} | ({ZONE: zone} if zone else {})
    size = {"cpu": f"{cores * 1000}m", "memory": f"{gib * 1024}Mi", "pods": str(POD_SLOTS)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": size,
            "allocatable": dict(size),
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name: str, app: str, millicores: int = 100, mib: int = 500, **spec: Any) -> Manifest:
    requests = {"cpu": f"{millicores}m", "memory": f"{mib}Mi"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": {"app": app}},
        "spec": {
            "containers": [{"name": "main", "image": "pause", "resources": {"requests": requests}}],
            "terminationGracePeriodSeconds": 0,
            **spec,
        },
    }


def priority_classes(values: dict[str, int]) -> list[Manifest]:
    header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return [{**header, "metadata": {"name": n}, "value": v} for n, v in values.items()]


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def size_of(manifest: Manifest) -> tuple[int, int]:
    """Millicores and MiB that a node or pod of this module offers or requests."""
    if manifest["kind"] == "Node":
        size = manifest["status"]["allocatable"]
    else:
        size = manifest["spec"]["containers"][0]["resources"]["requests"]
    return int(size["cpu"].removesuffix("m")), int(size["memory"].removesuffix("Mi"))
