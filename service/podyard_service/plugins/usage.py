"""One resource on every node, as the resource rules read it."""

import numpy as np

from podyard_service.engine.cluster import Cluster, Numbers
from podyard_service.engine.framework import Context
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import View


class Usage:
    """With `assumed`, a container that states no CPU or memory request counts as a small one."""

    def __init__(self, context: Context, resource: str, assumed: bool = False) -> None:
        cluster = context.cluster
        self.resource = resource
        self.allocatable = cluster.allocatable(resource)
        self._cluster = cluster
        self._assumed = assumed and resource in context.shape.assumed
        self._column = cluster.assumed(resource) if self._assumed else cluster.requested(resource)
        self.request = self.weigh(context.shape)

    def weigh(self, shape: Shape) -> int:
        return (shape.assumed if self._assumed else shape.requests).get(self.resource, 0)

    def with_pod(self, view: View) -> Numbers:
        """What each node's pods would hold, the new one included. The caller may change it."""
        return view.total(self._column, self.weigh) + self.request

    def divisor(self) -> Numbers:
        """`allocatable`, with 1 where the node lacks the resource."""
        key = ("divisor", self.resource)
        return self._cluster.derived(key, lambda: np.maximum(self.allocatable, 1))


def offered_everywhere(cluster: Cluster, resources: tuple[str, ...]) -> bool:
    def build() -> bool:
        return all(cluster.allocatable(each)[cluster.present].all() for each in resources)

    return cluster.derived(("everywhere", resources), build)
