"""NodeResourcesBalancedAllocation: prefers nodes whose resources would be equally full."""

from collections.abc import Sequence

import numpy as np

from podyard_service.engine.framework.hooks import AlikeForAllSizes
from podyard_service.engine.framework.interface import Context, Plugin, Scorer
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.view import View
from podyard_service.plugins.usage import Usage, UsageScorer, is_scored


class BalancedAllocation(Plugin, AlikeForAllSizes):
    """Scores nodes by the balance of `resources`, for a pod that requests any of them."""

    name = "NodeResourcesBalancedAllocation"

    def __init__(self, resources: Sequence[str] = ("cpu", "memory")) -> None:
        self._resources = tuple(resources)
        self._requested = [Requested(each) for each in resources]

    def scorer(self, context: Context) -> Scorer | None:
        cluster = context.cluster
        shape = context.shape
        if shape.requests.keys().isdisjoint(self._resources):
            return None
        usages = [Usage.of(cluster, each) for each in self._requested if is_scored(each, shape)]
        return _Balance(shape, usages)


class _Balance(UsageScorer):
    """Scores 100 less the standard deviation of the resources' percentages in use.

    The operations keep kube-scheduler's order, since the result is cut to a whole number.
    """

    def __init__(self, shape: Shape, usages: list[Usage]) -> None:
        self._shape = shape
        self._usages = usages

    def score_size(self, view: View, shape: Shape) -> Numbers:
        usages = self._usages
        fractions = [usage.fraction(view, shape) for usage in usages]
        if len(usages) == 2 and usages[0].everywhere and usages[1].everywhere:
            # The deviation is half the gap. Halving is exact, so it can be left until last.
            scores = fractions[0]
            scores -= fractions[1]
            np.subtract(2.0, np.abs(scores, out=scores), out=scores)
            scores *= 50.0
        else:
            deviation = _deviation(np.array(fractions), [view.take(u.offered) for u in usages])
            scores = (1.0 - deviation) * 100.0
        return np.floor(scores, out=scores)


def _deviation(fractions: Numbers, offered: Sequence[Mask]) -> Numbers:
    """The standard deviation of the fractions, over the resources that each node has."""
    counted = np.array(offered)
    count = counted.sum(axis=0)
    divisor = np.maximum(count, 1)
    # Built-in sums add row by row, as kube-scheduler does; NumPy's may pair them up.
    mean = sum(fractions) / divisor
    spread = np.sqrt(sum((fractions - mean) ** 2 * counted) / divisor)
    gap = fractions.max(axis=0) - np.where(counted, fractions, 1.0).min(axis=0)
    deviation: Numbers = np.where(count == 2, gap / 2, spread)
    return deviation
