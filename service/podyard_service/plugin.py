"""The public interface for authors of scheduling plugins.

Of these classes, only the attributes that docs/plugins.md lists are public.
"""

from collections.abc import Callable

import numpy as np

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    FixedFilter,
    FixedScorer,
    Plugin,
    Reach,
    Rejection,
    Scorer,
    Unplaceable,
)
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.view import View

__all__ = [
    "Cluster",
    "Context",
    "Count",
    "Event",
    "Family",
    "Filter",
    "FixedFilter",
    "FixedScorer",
    "Mask",
    "Node",
    "Numbers",
    "Plugin",
    "Reach",
    "Rejection",
    "Scorer",
    "Shape",
    "Unplaceable",
    "View",
    "free_amount",
    "node_column",
    "pod_column",
]


def free_amount(cluster: Cluster, resource: str, view: View) -> Numbers:
    """For each node of the view: allocatable less its pods' requests, which may be negative."""
    return view.take(cluster.free(resource)) - view.added(Requested(resource))


def node_column(cluster: Cluster, measure: Callable[[Node], float]) -> Numbers:
    """A number for each node, from its description alone, and 0 for each spare row.

    The column is cached under `measure` until a node changes, so pass a function or a method, not a
    lambda.
    """

    def build() -> Numbers:
        column = np.array([measure(node) if node else 0 for node in cluster.rows], float)
        column.flags.writeable = False
        return column

    return cluster.derived.get_or_build((node_column, measure), build)


def pod_column(cluster: Cluster, count: Count) -> Numbers:
    """The sum of `count` over each node's pods, kept up to date as pods come and go."""
    column = cluster.pod_counts.column(count).view()
    column.flags.writeable = False
    return column
