"""NodeResourcesFit: the pod must fit, and a strategy says how full a node should be."""

from collections.abc import Callable, Iterable

import numpy as np

from podyard_service.engine.cluster import Numbers
from podyard_service.engine.framework import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Scorer,
)
from podyard_service.engine.requests import Measure
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import View
from podyard_service.plugins.usage import Usage, is_scored


class NodeResourcesFit(Plugin):
    name = "NodeResourcesFit"
    wakes_on = Event.ROOM_FREED | Event.NODE_CAPACITY

    def __init__(self) -> None:
        self._weights = [(Measure(each, "assumed"), 1) for each in ("cpu", "memory")]

    def filter(self, context: Context) -> Filter:
        return _Fit(context)

    def scorer(self, context: Context) -> Scorer:
        cluster, shape = context.cluster, context.shape
        usages = [(Usage.of(cluster, m), w) for m, w in self._weights if is_scored(m, shape)]
        return _Mean(shape, usages, Usage.percent_left)


class _Fit(Filter):
    """Only what the pod requests is checked, so it may join a node that is over in another way."""

    reach = Reach.OWN_PODS

    def __init__(self, context: Context) -> None:
        self._cluster = context.cluster
        self.needs = self._requests = context.shape.requests

    def check(self, view: View) -> Iterable[Rejection]:
        for resource, amount in self._requests.items():
            free = view.take(self._cluster.free(resource))
            if view.hypothetical:
                free = free - view.added(Measure(resource))
            reason = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
            yield Rejection(reason, free < float(amount))


class _Mean(Scorer):
    """The weighted mean of a percentage, over the resources that the node has."""

    reach = Reach.OWN_PODS

    def __init__(
        self,
        shape: Shape,
        usages: list[tuple[Usage, int]],
        percent: Callable[[Usage, View, Shape], Numbers],
    ) -> None:
        self._shape = shape
        self._usages = usages
        self._percent = percent

    def score(self, view: View) -> Numbers:
        total: Numbers | None = None
        weights: Numbers | int = 0
        for usage, weight in self._usages:
            percent = self._percent(usage, view, self._shape)
            if weight != 1:
                percent *= weight
            total = percent if total is None else np.add(total, percent, out=total)
            weights = weights + (weight if usage.everywhere else weight * view.take(usage.offered))
        if total is None:
            return view.filled(0)
        total /= float(weights) if isinstance(weights, int) else np.maximum(weights, 1)
        return np.floor(total, out=total)
