"""LeastRequested, MostRequested and RequestedToCapacityRatio: how full a node should be."""

from collections.abc import Callable, Sequence

import numpy as np

from podyard_service.engine.framework.interface import Context, Plugin, Reach, Scorer
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View
from podyard_service.plugins.allocation import curve
from podyard_service.plugins.usage import Usage

_Rate = Callable[[Usage, View, Shape], Numbers]


class RequestedPriority(Plugin):
    """Scores by the mean, rounded down, of what `rate` gives for CPU and for memory."""

    def __init__(self, rate: _Rate) -> None:
        self._rate = rate

    def scorer(self, context: Context) -> Scorer:
        return _Mean(context, self._rate)


def least_requested(usage: Usage, view: View, shape: Shape) -> Numbers:
    """Rate a resource from 0 to 10 by how much of it would be left."""
    return np.floor(usage.percent_left(view, shape) / 10)


def most_requested(usage: Usage, view: View, shape: Shape) -> Numbers:
    """Rate a resource from 0 to 10 by how much would be used; 0 if the pod would not fit."""
    within = usage.wanted(view, shape) <= view.take(usage.allocatable)
    return np.floor(usage.percent_used(view, shape) / 10) * within


def capacity_ratio(points: Sequence[tuple[int, int]]) -> _Rate:
    """A rate that is a piecewise linear function of utilisation.

    Utilisation is 100 less the percentage that is left, so it is rounded up.
    """
    table = curve(points)
    return lambda usage, view, shape: table[100 - usage.percent_left(view, shape).astype(np.intp)]


def cpu_and_memory(cluster: Cluster) -> list[Usage]:
    """The usage of CPU and of memory, as kube-scheduler 1.14 counts them for scores."""
    return [Usage.of(cluster, Requested(each, "assumed_main")) for each in ("cpu", "memory")]


class _Mean(Scorer):
    """RequestedPriority's scorer for one shape."""

    reach = Reach.OWN_PODS

    def __init__(self, context: Context, rate: _Rate) -> None:
        self._shape = context.shape
        self._usages = cpu_and_memory(context.cluster)
        self._rate = rate

    def score(self, view: View) -> Numbers:
        cpu, memory = (self._rate(usage, view, self._shape) for usage in self._usages)
        return np.floor((cpu + memory) / 2)
