"""Nodes grouped by some part of their description, so that a rule looks at each group once."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, Self, TypeVar

import numpy as np

from podyard_service.engine.model.node import Node
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows

_V = TypeVar("_V", bound=Hashable)


class NodeClasses(Generic[_V]):
    """A code for each node, which is equal for the nodes that are equal in one part.

    Testing a label or a list of taints node by node would loop over nodes in Python. Few values are
    distinct, so a rule tests each value once, and the codes spread the answers over the nodes.

    Invariants, once `current` has run:
    - `codes` has an element for each of the cluster's rows.
    - Spare rows count as `blank`, which has code 0. Every other code is in use.
    """

    values: dict[_V, int]  # value to code, in order of code
    codes: Rows  # each row's code

    def __init__(self, cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> None:
        self._cluster = cluster
        self._part = part
        self._blank = blank
        self._seen = -1  # the count of the cluster's `node_log` when the codes were last current

    def all_blank(self) -> Self:
        """Make the codes current without a look at the nodes, which are known to be blank."""
        self.values = {self._blank: 0}
        self.codes = np.zeros(self._cluster.size, np.intp)
        self._seen = self._cluster.node_log.count
        return self

    def current(self) -> Self:
        """Bring the codes up to date, and return this object.

        One node's change must not cost a loop over all nodes, so only the changed rows are read.
        """
        log = self._cluster.node_log
        if self._seen != log.count:
            changed = log.since(self._seen)
            self._seen = log.count
            if changed is None or not self._recode(sorted(set(changed))):
                self.values = {self._blank: 0}
                self.codes = self._codes_of(self._cluster.rows)
        return self

    def _recode(self, rows: list[int]) -> bool:
        """Give these rows their codes anew. Returns False if that leaves a code unused."""
        self.codes = np.pad(self.codes, (0, self._cluster.size - len(self.codes)))
        self.codes[rows] = self._codes_of(self._cluster.rows[row] for row in rows)
        return bool(np.bincount(self.codes, minlength=len(self.values))[1:].all())

    def _codes_of(self, nodes: Iterable[Node | None]) -> Rows:
        values = self.values
        found = (self._part(node) if node else self._blank for node in nodes)
        return np.array([values.setdefault(value, len(values)) for value in found], np.intp)

    def where(self, test: Callable[[_V], object]) -> Mask:
        """The rows whose value passes a test."""
        return np.array([bool(test(value)) for value in self.values])[self.codes]

    def numbers(self, measure: Callable[[_V], int]) -> Numbers:
        """A column with the measure of each row's value."""
        return np.array([measure(value) for value in self.values], float)[self.codes]


def node_classes(cluster: Cluster, part: Callable[[Node], _V], blank: _V) -> NodeClasses[_V]:
    """The nodes' current classes by `part`.

    They are cached under `part`, which should therefore be a function of a module.
    """
    return cluster.indexes.get_or_build(part, lambda: NodeClasses(cluster, part, blank)).current()
