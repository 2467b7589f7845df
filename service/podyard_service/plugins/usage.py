"""How much of one resource every node would use, as the scorers of resources read it."""

import numpy as np

from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View

# Up to here a division of doubles cannot round a percentage up to the next whole number.
_EXACT_DIVISOR = 2**46


class Usage:
    """One resource's allocatable and requested amounts on every node.

    It holds nothing of the pod being placed, so all shapes share it. Get it through `of`.
    """

    def __init__(self, cluster: Cluster, requested: Requested) -> None:
        self.requested = requested
        self.allocatable = cluster.allocatable(requested.resource)
        self.offered = self.allocatable > 0
        self.everywhere = bool(self.offered[cluster.present].all())
        self._column = cluster.held(requested)
        self._divisor = np.maximum(self.allocatable, 1)
        self._exact = self._divisor.max(initial=1) <= _EXACT_DIVISOR

    @staticmethod
    def of(cluster: Cluster, requested: Requested) -> "Usage":
        """The cluster's Usage for a resource, cached until a node changes."""
        return cluster.derived.get_or_build(requested, lambda: Usage(cluster, requested))

    def wanted(self, view: View, shape: Shape) -> Numbers:
        """What each node's pods and one more of `shape` request. The caller may change it."""
        return view.total(self._column, self.requested) + self.requested(shape)

    def used(self, view: View, shape: Shape) -> Numbers:
        """What `wanted` gives, capped at allocatable."""
        used = self.wanted(view, shape)
        return np.minimum(used, view.take(self.allocatable), out=used)

    def fraction(self, view: View, shape: Shape) -> Numbers:
        """What `used` gives, as a fraction of allocatable; 0 where the node lacks the resource."""
        used = self.used(view, shape)
        used /= view.take(self._divisor)
        return used

    def percent_used(self, view: View, shape: Shape) -> Numbers:
        return self._percent(self.used(view, shape), view)

    def percent_left(self, view: View, shape: Shape) -> Numbers:
        used = self.used(view, shape)
        return self._percent(np.subtract(view.take(self.allocatable), used, out=used), view)

    def _percent(self, amounts: Numbers, view: View) -> Numbers:
        """The amounts as percentages of allocatable, rounded down. May overwrite `amounts`.

        Integer division takes five times as long, so only huge nodes get it.
        """
        divisor = view.take(self._divisor)
        if not self._exact:
            return (amounts.astype(np.int64) * 100 // divisor.astype(np.int64)).astype(float)
        amounts *= 100.0
        amounts /= divisor
        return np.floor(amounts, out=amounts)


def is_scored(requested: Requested, shape: Shape) -> bool:
    """Whether a resource counts in the shape's score. An extended one does only if requested."""
    resource = requested.resource
    return resource in ("cpu", "memory", "ephemeral-storage") or (
        resource != "pods" and resource in shape.requests
    )
