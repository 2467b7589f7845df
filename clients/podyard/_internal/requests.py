"""What a pod asks of a node, from its containers' requests."""

from collections import Counter
from collections.abc import Mapping

from podyard.quantity import parse_quantity
from podyard.v1.pod_pb2 import Container, PodSpec


def pod_requests(spec: PodSpec) -> Counter[str]:
    """What a pod holds on a node: its containers and sidecars, or its hungriest init step."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        peak |= running + container_requests(container)
        if container.restart_policy == "Always":
            running += container_requests(container)
    for container in spec.containers:
        running += container_requests(container)
    return (running | peak) + _amounts(spec.overhead)


def container_requests(container: Container) -> Counter[str]:
    """A container's requests in base units. A limit with no request is the request."""
    return _amounts({**container.resources.limits, **container.resources.requests})


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: parse_quantity(name, text) for name, text in quantities.items()})
