"""Nodes grouped by some part of their description, so that a rule looks at each group once."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Self, TypeVar

import numpy as np

from podyard_service.engine.model.node import Node
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows

_V = TypeVar("_V", bound=Hashable)


class NodeClasses(Generic[_V]):
    """Spare rows count as `blank`, which has code 0. Every other code is in use."""

    values: dict[_V, int]  # value to code, in order of code
    codes: Rows

    def __init__(self, cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> None:
        self._cluster = cluster
        self._part = part
        self._blank = blank
        self._seen = -1

    def current(self) -> Self:
        """One node's change must not cost a loop over all nodes."""
        log = self._cluster.node_log
        if self._seen != log.count:
            changed, self._seen = log.since(self._seen), log.count
            if changed is None or not self._recode(sorted(set(changed))):
                self.values = {self._blank: 0}
                self.codes = self._codes_of(self._cluster.rows)
        return self

    def _recode(self, rows: list[int]) -> bool:
        """False if that leaves a code unused."""
        self.codes = np.pad(self.codes, (0, self._cluster.size - len(self.codes)))
        self.codes[rows] = self._codes_of(self._cluster.rows[row] for row in rows)
        return bool(np.bincount(self.codes, minlength=len(self.values))[1:].all())

    def _codes_of(self, nodes: Iterable[Node | None]) -> Rows:
        found, values = (self._part(n) if n else self._blank for n in nodes), self.values
        return np.array([values.setdefault(value, len(values)) for value in found], np.intp)

    def where(self, test: Callable[[_V], object]) -> Mask:
        return np.array([bool(test(value)) for value in self.values])[self.codes]

    def numbers(self, measure: Callable[[_V], int]) -> Numbers:
        return np.array([measure(value) for value in self.values], float)[self.codes]


def node_classes(cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> NodeClasses[_V]:
    """Kept under `part`, which should therefore be a function of a module."""
    return cluster.indexes.get_or_build(part, lambda: NodeClasses(cluster, part, blank)).current()
