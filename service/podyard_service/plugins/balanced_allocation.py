"""NodeResourcesBalancedAllocation: prefers nodes whose CPU and memory would be equally full."""

import numpy as np

from podyard_service.engine.cluster import Numbers
from podyard_service.engine.framework import Context, Plugin, Reach, Scorer
from podyard_service.engine.view import View
from podyard_service.plugins.usage import Usage, offered_everywhere

_SCORED = ("cpu", "memory")


class BalancedAllocation(Plugin):
    name = "NodeResourcesBalancedAllocation"

    def scorer(self, context: Context) -> Scorer | None:
        if context.shape.requests.keys().isdisjoint(_SCORED):
            return None
        return _Balance(context)


class _Balance(Scorer):
    reach = Reach.OWN_PODS

    def __init__(self, context: Context) -> None:
        self._usages = [Usage(context, resource) for resource in _SCORED]
        self._everywhere = offered_everywhere(context.cluster, _SCORED)

    def score(self, view: View) -> Numbers:
        cpu, memory = (
            np.minimum(usage.with_pod(view) / view.take(usage.divisor()), 1.0)
            for usage in self._usages
        )
        deviation = np.abs(cpu - memory) / 2
        if not self._everywhere:
            for usage in self._usages:
                deviation[view.take(usage.allocatable) == 0] = 0
        scores: Numbers = ((1 - deviation) * 100).astype(np.int64)
        return scores
