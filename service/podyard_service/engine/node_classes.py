"""Nodes grouped by some part of their description, so that a rule looks at each group once."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.columns import Mask, Numbers, Rows
from podyard_service.engine.node import Node

_V = TypeVar("_V", bound=Hashable)


class NodeClasses(Generic[_V]):
    def __init__(self, cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> None:
        """Spare rows count as `blank`, which has code 0."""
        self.values = values = {blank: 0}  # value to code, in order of code
        found = (part(node) if node else blank for node in cluster.rows)
        self.codes: Rows = np.array([values.setdefault(v, len(values)) for v in found], np.intp)

    def where(self, test: Callable[[_V], object]) -> Mask:
        return np.array([bool(test(value)) for value in self.values])[self.codes]

    def numbers(self, measure: Callable[[_V], int]) -> Numbers:
        return np.array([measure(value) for value in self.values], float)[self.codes]


def node_classes(cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> NodeClasses[_V]:
    """Kept under `part`, which should therefore be a function of a module."""
    return cluster.derived(part, lambda: NodeClasses(cluster, part, blank))
