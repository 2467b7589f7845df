"""NodeResourcesFit's scoring strategies: how full a node should be."""

from collections.abc import Callable, Sequence

import numpy as np

from podyard_service.engine.framework.interface import Scorer
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View
from podyard_service.plugins.usage import Usage, UsageScorer

Weighted = list[tuple[Usage, int]]  # the scored resources, with their weights
Strategy = Callable[[Shape, Weighted], Scorer]


def least_allocated(shape: Shape, usages: Weighted) -> Scorer:
    """The strategy that prefers emptier nodes."""
    return _Mean(shape, usages, Usage.percent_left)


def most_allocated(shape: Shape, usages: Weighted) -> Scorer:
    """The strategy that prefers fuller nodes."""
    return _Mean(shape, usages, Usage.percent_used)


def requested_to_capacity_ratio(points: Sequence[tuple[int, int]]) -> Strategy:
    """The strategy that scores a node's utilisation by a piecewise linear function.

    `points` are (utilisation from 0 to 100, score from 0 to 10), by rising utilisation.
    """
    table = curve([(utilisation, score * 10) for utilisation, score in points])
    return lambda shape, usages: _Curve(shape, usages, table)


def curve(points: Sequence[tuple[int, int]]) -> Numbers:
    """The piecewise linear function through the points, at 0, 1 ... 100. Its ends are flat."""

    def at(x: int) -> int:
        for index, (x1, y1) in enumerate(points):
            if x <= x1:
                if index == 0:
                    return y1
                x0, y0 = points[index - 1]
                return y0 + int((y1 - y0) * (x - x0) / (x1 - x0))
        _, last = points[-1]
        return last

    return np.array([at(x) for x in range(101)], float)


class _Mean(UsageScorer):
    """Scores by the weighted mean of a percentage, over the resources that the node has."""

    def __init__(
        self, shape: Shape, usages: Weighted, percent: Callable[[Usage, View, Shape], Numbers]
    ) -> None:
        self._shape = shape
        self._usages = usages
        self._percent = percent

    def score_size(self, view: View, shape: Shape) -> Numbers:
        total: Numbers | None = None
        weights: Numbers | int = 0
        for usage, weight in self._usages:
            percent = self._percent(usage, view, shape)
            if weight != 1:
                percent *= weight
            total = percent if total is None else np.add(total, percent, out=total)
            weights = weights + (weight if usage.everywhere else weight * view.take(usage.offered))
        if total is None:
            return view.filled(0)
        total /= float(weights) if isinstance(weights, int) else np.maximum(weights, 1)
        return np.floor(total, out=total)


class _Curve(UsageScorer):
    """Scores each resource by a table, and takes the rounded weighted mean.

    Only the resources that the node has and that score above 0 count.
    """

    def __init__(self, shape: Shape, usages: Weighted, table: Numbers) -> None:
        self._shape = shape
        self._usages = usages
        self._table = table

    def score_size(self, view: View, shape: Shape) -> Numbers:
        total = view.filled(0)
        weights = view.filled(0)
        for usage, weight in self._usages:
            scores = self._table[usage.percent_used(view, shape).astype(np.intp)]
            scores *= view.take(usage.offered)
            total += weight * scores
            weights += weight * (scores > 0)
        return np.floor(total / np.maximum(weights, 1) + 0.5)
