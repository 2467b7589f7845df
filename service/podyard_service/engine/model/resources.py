"""What a pod needs of a node, by Kubernetes' arithmetic."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from podyard.quantity import parse_quantity
from podyard.v1 import pod_pb2

if TYPE_CHECKING:
    from podyard_service.engine.model.shape import Shape

Amounts = dict[str, int]

# Amounts sit in columns of doubles, which hold whole numbers exactly up to here.
MAX_AMOUNT = 2**53

# For scoring only: what a container that states no request is taken to use.
_ASSUMED = {"cpu": 100, "memory": 200 * 2**20}


class PodResources(NamedTuple):
    requests: Amounts  # the positive ones, and the pod's own slot under "pods"
    assumed: Amounts  # CPU and memory, with defaults for containers that state none
    assumed_main: Amounts  # the same without init containers and overhead
    best_effort: bool  # no container has a positive request or limit for CPU or memory
    best_effort_main: bool  # the same without init containers


class Requested(NamedTuple):
    """One resource, under one way of counting it: the name of a field of Demand."""

    resource: str
    field: str = "requests"

    def __call__(self, shape: "Shape") -> int:
        amounts: Amounts = getattr(shape.resources, self.field)
        return amounts.get(self.resource, 0)


def amounts(quantities: Mapping[str, str]) -> Amounts:
    return {name: parse_quantity(name, quantities[name]) for name in quantities}


def is_sidecar(init_container: pod_pb2.Container) -> bool:
    return init_container.restart_policy == "Always"


def take_resources(
    spec: pod_pb2.PodSpec, read: Callable[[Mapping[str, str]], Amounts] = amounts
) -> PodResources:
    """Move the quantities out of `spec`. Raises ValueError for one that is wrong."""
    main, init = [], []
    idle_main = idle_init = True
    for container in spec.containers:
        requests, idle = _take(container, read)
        main.append(requests)
        idle_main &= idle
    for container in spec.init_containers:
        requests, idle = _take(container, read)
        init.append((requests, is_sidecar(container)))
        idle_init &= idle
    overhead = read(spec.overhead) if spec.overhead else {}
    spec.ClearField("overhead")

    padded = [_scored(each) for each in main] or [_ASSUMED]
    assumed = assumed_main = _peak(padded, [], {})
    if init or overhead:
        padded_init = [(_scored(each), sidecar) for each, sidecar in init]
        assumed = _scored(_peak(padded, padded_init, overhead))
    real = {name: amount for name, amount in _peak(main, init, overhead).items() if amount}
    real["pods"] = 1
    return PodResources(real, assumed, assumed_main, idle_main and idle_init, idle_main)


def _take(
    container: pod_pb2.Container, read: Callable[[Mapping[str, str]], Amounts]
) -> tuple[Amounts, bool]:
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


def _scored(requests: Amounts) -> Amounts:
    return {name: requests.get(name, default) for name, default in _ASSUMED.items()}


def _peak(main: list[Amounts], init: list[tuple[Amounts, bool]], overhead: Amounts) -> Amounts:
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
    if not first or not second:
        return first or second
    return first | {name: first.get(name, 0) + amount for name, amount in second.items()}
