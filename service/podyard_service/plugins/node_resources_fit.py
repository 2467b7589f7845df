"""NodeResourcesFit: the pod must fit, and a strategy says how full a node should be."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from podyard.quantity import format_quantity
from podyard_service.engine.framework.hooks import AlikeForAllSizes, NeedsResources
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Scorer,
)
from podyard_service.engine.model.resources import Amounts, Requested
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View
from podyard_service.plugins.allocation import Strategy, least_allocated
from podyard_service.plugins.usage import Usage, is_scored


class NodeResourcesFit(Plugin, AlikeForAllSizes):
    """Filters nodes by their free resources, and scores them by `strategy`."""

    name = "NodeResourcesFit"
    wakes_on = Event.ROOM_FREED | Event.NODE_CAPACITY

    def __init__(
        self,
        strategy: Strategy = least_allocated,
        weights: Mapping[str, int] | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        """`ignored` holds extended resources, or their domains, that need not fit."""
        self._strategy = strategy
        self._ignored = frozenset(ignored)
        self._weights: list[tuple[Requested, int]] = []
        for resource, weight in (weights or {"cpu": 1, "memory": 1}).items():
            # For the score, a container that requests no CPU or memory is assumed to use some.
            field = "assumed" if resource in ("cpu", "memory") else "requests"
            self._weights.append((Requested(resource, field), weight))

    def filter(self, context: Context) -> Filter:
        requests = context.shape.requests
        if self._ignored:
            requests = {
                resource: amount
                for resource, amount in requests.items()
                if not is_extended(resource)
                or self._ignored.isdisjoint((resource, resource.partition("/")[0]))
            }
        return _Fit(context.cluster, requests)

    def scorer(self, context: Context) -> Scorer:
        cluster = context.cluster
        shape = context.shape
        usages = [
            (Usage.of(cluster, requested), weight)
            for requested, weight in self._weights
            if is_scored(requested, shape)
        ]
        return self._strategy(shape, usages)


def is_extended(resource: str) -> bool:
    """Whether the resource has a domain other than Kubernetes' own, as nvidia.com/gpu has."""
    return "/" in resource and "kubernetes.io/" not in resource


class _Fit(Filter, NeedsResources):
    """Rejects the nodes that have less free than the pod requests.

    Only the requested resources are checked, so a pod may join a node that is overcommitted in
    another.
    """

    reach = Reach.OWN_PODS
    monotone = True

    def __init__(self, cluster: Cluster, requests: Amounts) -> None:
        self._cluster = cluster
        self.needs = self._requests = requests

    def check(self, view: View) -> Iterable[Rejection]:
        for resource, amount in self._requests.items():
            reason = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
            yield Rejection(reason, self._free(resource, view) < float(amount))

    def shortfall(self, view: View) -> Numbers:
        missing = view.filled(0)
        for resource, amount in self._requests.items():
            missing += np.maximum(1 - self._free(resource, view) / amount, 0)
        return missing

    def detail(self, view: View) -> str:
        parts = []
        for resource, amount in self._requests.items():
            free = max(int(self._free(resource, view)[0]), 0)
            if free < amount:
                unit = {"cpu": "CPU", "pods": "pod slot"}.get(resource, resource)
                needed = _format_amount(resource, amount)
                part = f"needs {needed} {unit}, {_format_amount(resource, free)} free"
                if held := int(np.max(view.added(Requested(resource)))):
                    part += f" ({_format_amount(resource, held)} is held for nominated pods)"
                parts.append(part)
        return "; ".join(parts)

    def _free(self, resource: str, view: View) -> Numbers:
        free = view.take(self._cluster.free(resource))
        return free - view.added(Requested(resource)) if view.hypothetical else free


def _format_amount(resource: str, amount: int) -> str:
    """An amount for Explain. CPU is in whole or decimal cores."""
    if resource == "cpu":
        return f"{amount // 1000}.{amount % 1000:03}".rstrip("0").rstrip(".")
    return format_quantity(resource, amount)
