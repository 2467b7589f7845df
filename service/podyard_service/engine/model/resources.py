"""What a pod needs of a node, by Kubernetes' arithmetic."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from podyard.quantity import parse_quantity
from podyard.v1 import pod_pb2

if TYPE_CHECKING:
    from podyard_service.engine.model.shape import Shape

Amounts = dict[str, int]  # parsed quantities by resource: CPU in thousandths, memory in bytes

# Amounts sit in columns of doubles, which hold whole numbers exactly up to here.
MAX_AMOUNT = 2**53

# For scoring only: what a container that states no request is taken to use.
_ASSUMED = {"cpu": 100, "memory": 200 * 2**20}


class PodResources(NamedTuple):
    """A pod's requests, summed over its containers, in each form that some plugin reads."""

    requests: Amounts  # the positive ones, and the pod's own slot under "pods"
    assumed: Amounts  # CPU and memory, with defaults for containers that state none
    assumed_main: Amounts  # the same without init containers and overhead
    best_effort: bool  # no container has a positive request or limit for CPU or memory
    best_effort_main: bool  # the same without init containers


class Requested(NamedTuple):
    """A function that weighs a pod by one resource, in the named field of PodResources."""

    resource: str
    field: str = "requests"

    def __call__(self, shape: "Shape") -> int:
        amounts: Amounts = getattr(shape.resources, self.field)
        return amounts.get(self.resource, 0)


def amounts(quantities: Mapping[str, str]) -> Amounts:
    """Quantities as whole numbers. Raises ValueError for one that is wrong."""
    return {name: parse_quantity(name, quantities[name]) for name in quantities}


def is_sidecar(init_container: pod_pb2.Container) -> bool:
    return init_container.restart_policy == "Always"


def take_resources(
    spec: pod_pb2.PodSpec, read: Callable[[Mapping[str, str]], Amounts] = amounts
) -> PodResources:
    """Move the quantities out of `spec`, and sum them. Raises ValueError for one that is wrong."""
    main, init = [], []
    best_effort_main = best_effort_init = True
    for container in spec.containers:
        requests, best_effort = _take_requests(container, read)
        main.append(requests)
        best_effort_main &= best_effort
    for container in spec.init_containers:
        requests, best_effort = _take_requests(container, read)
        init.append((requests, is_sidecar(container)))
        best_effort_init &= best_effort
    overhead = {}
    if spec.overhead:
        overhead = read(spec.overhead)
        spec.ClearField("overhead")

    padded = list(map(_with_assumed, main)) or [_ASSUMED]
    assumed = assumed_main = _peak_requests(padded, [], {})
    if init or overhead:
        padded_init = [(_with_assumed(each), sidecar) for each, sidecar in init]
        assumed = _with_assumed(_peak_requests(padded, padded_init, overhead))
    real = _peak_requests(main, init, overhead) | {"pods": 1}
    if 0 in real.values():
        real = {name: amount for name, amount in real.items() if amount}
    best_effort = best_effort_main and best_effort_init
    return PodResources(real, assumed, assumed_main, best_effort, best_effort_main)


def _take_requests(
    container: pod_pb2.Container, read: Callable[[Mapping[str, str]], Amounts]
) -> tuple[Amounts, bool]:
    """Move the quantities out of a container: its requests, and whether it is best-effort.

    A limit stands in for a request that is not stated.
    """
    resources = container.resources
    requests = ceilings = read(resources.requests)
    if resources.limits:
        limits = read(resources.limits)
        if any(requests.get(name, 0) > limit for name, limit in limits.items()):
            raise ValueError("a request is more than its limit")
        requests, ceilings = limits | requests, requests | limits
        resources.ClearField("limits")
    resources.ClearField("requests")
    return requests, not (ceilings.get("cpu") or ceilings.get("memory"))


def _with_assumed(requests: Amounts) -> Amounts:
    """The requests for CPU and memory alone, with a default for each that is not stated."""
    return {
        "cpu": requests.get("cpu", _ASSUMED["cpu"]),
        "memory": requests.get("memory", _ASSUMED["memory"]),
    }


def _peak_requests(
    main: list[Amounts], init: list[tuple[Amounts, bool]], overhead: Amounts
) -> Amounts:
    """The most that a pod's containers request at any one time, plus its overhead.

    `init` has each init container's requests, and whether it is a sidecar. They start in order, and
    a sidecar keeps running beside all later containers.
    """
    if len(main) == 1 and not init and not overhead:
        return main[0]
    running: Amounts = {}
    starting = []
    for requests, sidecar in init:
        together = _add(running, requests)
        starting.append(together)
        if sidecar:
            running = together
    for requests in main:
        running = _add(running, requests)
    for moment in starting:
        running = running | {n: a for n, a in moment.items() if a > running.get(n, 0)}
    return _add(running, overhead)


def _add(first: Amounts, second: Amounts) -> Amounts:
    """The sum of two sets of amounts. It may be one of the two itself."""
    if not first or not second:
        return first or second
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}
