"""All nodes at once, for a reader that cannot afford a loop over them."""

from podyard_service.engine.model.charges import Charge
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.node_labels import nodes_matching


class NodeColumns:
    """The cluster as columns, with one element for each row. Do not write to them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    @property
    def size(self) -> int:
        """The number of rows. Some are spare, and hold no node."""
        return self._cluster.size

    @property
    def generation(self) -> int:
        """A count of the times that a node has joined, changed or left."""
        return self._cluster.node_log.count

    def changed_since(self, generation: int) -> list[int] | None:
        """The rows of those nodes, or None if that generation is too long ago to say."""
        return self._cluster.node_log.since(generation)

    def node_at(self, row: int) -> Node | None:
        return self._cluster.rows[row]

    def capacity(self) -> Charge:
        """All that the nodes offer."""
        return self._cluster.capacity()

    def allocatable(self, resource: str) -> Numbers:
        return self._cluster.allocatable(resource)

    def requested(self, resource: str) -> Numbers:
        """What the bound pods request."""
        return self._cluster.allocatable(resource) - self._cluster.free(resource)

    def matching(self, selector: Selector) -> Mask:
        """The nodes whose labels match."""
        return nodes_matching(self._cluster, selector)
