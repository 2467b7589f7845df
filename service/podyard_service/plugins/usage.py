"""How much of one resource every node would use, as the scorers of resources read it."""

import numpy as np

from podyard_service.engine.framework.hooks import ScoresAnySize
from podyard_service.engine.framework.interface import Reach, Scorer
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View

# A percentage is a product with 100 / allocatable, which is rounded up so that a whole percentage
# is never missed. That errs by less than 2^-44, and any other percentage is at least
# 1 / allocatable below the next whole one. So up to here the product rounds down exactly.
_EXACT_DIVISOR = 2**44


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
        self._percent_per_unit = np.nextafter(100 / self._divisor, np.inf)
        self._exact = self._divisor.max(initial=1) <= _EXACT_DIVISOR

    @staticmethod
    def of(cluster: Cluster, requested: Requested) -> "Usage":
        """The cluster's Usage for a resource, cached until a node changes."""
        return cluster.derived.get_or_build(requested, lambda: Usage(cluster, requested))

    def wanted(self, view: View, shape: Shape) -> Numbers:
        """What each node's pods and one more of `shape` request. The caller may change it."""
        held = view.take(self._column)
        if view.hypothetical:
            held = held + view.added(self.requested)
        return held + float(self.requested(shape))

    def fraction(self, view: View, shape: Shape) -> Numbers:
        """What `wanted` gives, as a fraction of allocatable: at most 1, and 0 if there is none."""
        used = self.wanted(view, shape)
        divisor = view.take(self._divisor)
        np.minimum(used, divisor if self.everywhere else view.take(self.allocatable), out=used)
        used /= divisor
        return used

    def percent_used(self, view: View, shape: Shape) -> Numbers:
        """What `fraction` gives, as a percentage that is rounded down."""
        used = self.wanted(view, shape)
        return self._percent(np.minimum(used, view.take(self.allocatable), out=used), view)

    def percent_left(self, view: View, shape: Shape) -> Numbers:
        """The percentage of allocatable that would be left, rounded down, and at least 0."""
        used = self.wanted(view, shape)
        allocatable = view.take(self.allocatable)
        np.minimum(used, allocatable, out=used)
        return self._percent(np.subtract(allocatable, used, used), view)

    def _percent(self, amounts: Numbers, view: View) -> Numbers:
        """The amounts as percentages of allocatable, rounded down. May overwrite `amounts`.

        Integer division takes many times as long, so only huge nodes get it.
        """
        if not self._exact:
            divisor = view.take(self._divisor).astype(np.int64)
            return (amounts.astype(np.int64) * 100 // divisor).astype(float)
        amounts *= view.take(self._percent_per_unit)
        return np.floor(amounts, amounts)


class UsageScorer(Scorer, ScoresAnySize):
    """A scorer that reads nodes through `Usage` alone."""

    reach = Reach.OWN_PODS
    _shape: Shape  # the one that it was made for

    def score(self, view: View) -> Numbers:
        return self.score_size(view, self._shape)


def is_scored(requested: Requested, shape: Shape) -> bool:
    """Whether a resource counts in the shape's score. An extended one does only if requested."""
    resource = requested.resource
    return resource in ("cpu", "memory", "ephemeral-storage") or (
        resource != "pods" and resource in shape.requests
    )
