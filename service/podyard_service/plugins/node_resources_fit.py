"""NodeResourcesFit: the pod must fit, and the node with the most left over is preferred."""

from collections.abc import Iterable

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
from podyard_service.engine.view import View
from podyard_service.plugins.usage import Usage, offered_everywhere

_SCORED = ("cpu", "memory")


class NodeResourcesFit(Plugin):
    name = "NodeResourcesFit"
    wakes_on = Event.ROOM_FREED | Event.NODE_CAPACITY

    def filter(self, context: Context) -> Filter:
        return _Fit(context)

    def scorer(self, context: Context) -> Scorer:
        return _LeastAllocated(context)


class _Fit(Filter):
    """Only what the pod requests is checked, so it may join a node that is over in another way."""

    reach = Reach.OWN_PODS

    def __init__(self, context: Context) -> None:
        self.needs = context.shape.requests
        self._usages = [Usage(context, resource) for resource in self.needs]

    def check(self, view: View) -> Iterable[Rejection]:
        for usage in self._usages:
            resource = usage.resource
            reason = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
            yield Rejection(reason, usage.with_pod(view) > view.take(usage.allocatable))


class _LeastAllocated(Scorer):
    """The mean percentage left, over the resources that the node has."""

    reach = Reach.OWN_PODS

    def __init__(self, context: Context) -> None:
        self._usages = [Usage(context, resource, assumed=True) for resource in _SCORED]
        self._everywhere = offered_everywhere(context.cluster, _SCORED)

    def score(self, view: View) -> Numbers:
        first, second = (self._percent_left(usage, view) for usage in self._usages)
        first += second
        if self._everywhere:
            return first >> 1
        offered = sum(view.take(usage.allocatable) > 0 for usage in self._usages)
        return first // np.maximum(offered, 1)

    @staticmethod
    def _percent_left(usage: Usage, view: View) -> Numbers:
        left = view.take(usage.allocatable) - usage.with_pod(view)
        np.maximum(left, 0, out=left)
        left *= 100
        left //= view.take(usage.divisor())
        return left
