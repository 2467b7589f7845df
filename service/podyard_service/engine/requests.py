"""What a pod needs of a node, by Kubernetes' arithmetic."""

from collections.abc import Mapping

from podyard.quantity import parse_quantity
from podyard.v1 import pod_pb2

Amounts = dict[str, int]

# Amounts sit in 64-bit columns and scores multiply them by 100, so admission stops them here.
MAX_AMOUNT = 2**53

# For scoring only: what a container that states no request is taken to use.
_ASSUMED = {"cpu": 100, "memory": 200 * 2**20}


def amounts(quantities: Mapping[str, str]) -> Amounts:
    return {name: parse_quantity(name, quantities[name]) for name in quantities}


def container_requests(container: pod_pb2.Container) -> Amounts:
    resources = container.resources
    requests = amounts(resources.requests)
    return amounts(resources.limits) | requests if resources.limits else requests


def pod_requests(spec: pod_pb2.PodSpec) -> tuple[Amounts, Amounts]:
    """The real requests, which include the pod's own slot, and the CPU and memory for scoring."""
    main = [container_requests(each) for each in spec.containers]
    init = [(container_requests(each), is_sidecar(each)) for each in spec.init_containers]
    overhead = amounts(spec.overhead)
    real = _peak(main, init, overhead)
    assumed = _peak(
        [_ASSUMED | each for each in main or [{}]],
        [(_ASSUMED | each, sidecar) for each, sidecar in init],
        overhead,
    )
    real = {name: amount for name, amount in real.items() if amount}
    return real | {"pods": 1}, {name: assumed[name] for name in _ASSUMED}


def is_sidecar(init_container: pod_pb2.Container) -> bool:
    return init_container.restart_policy == "Always"


def _peak(main: list[Amounts], init: list[tuple[Amounts, bool]], overhead: Amounts) -> Amounts:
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
