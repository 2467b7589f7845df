"""Nodes and what is bound to them, as NumPy columns with one row to a node."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.node import Node
from podyard_service.engine.pod import Pod
from podyard_service.engine.requests import Measure

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]  # whole numbers, as doubles, which NumPy divides five times faster
Rows = NDArray[np.intp]

_T = TypeVar("_T")
_LOG_LENGTH = 16384
_DERIVED_LIMIT = 256


class Cluster:
    """Rows of removed nodes are reused, so `present` says which rows count.

    An array that is read from here stays live until `layout` changes. Plugins must not write to it.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.rows: list[Node | None] = []
        self.present: Mask = np.zeros(0, bool)
        self.layout = 0  # raised by every change other than a pod's coming or going
        self._spare_rows: list[int] = []
        self._allocatable: dict[str, Numbers] = {}
        self._free: dict[str, Numbers] = {}
        self._held: dict[Measure, Numbers] = {}
        self._derived: dict[Hashable, Any] = {}
        self._log: list[int] = []  # the row of each pod that came or went
        self._log_start = 0

    @property
    def size(self) -> int:
        """The length of every column."""
        return len(self.rows)

    @property
    def version(self) -> int:
        """Counts the pods that came or went."""
        return self._log_start + len(self._log)

    def allocatable(self, resource: str) -> Numbers:
        return self._column(self._allocatable, resource)

    def free(self, resource: str) -> Numbers:
        """Allocatable less requested. It is negative on a node that has shrunk below its pods."""
        return self._column(self._free, resource)

    def held(self, measure: Measure) -> Numbers:
        """The sum over each node's pods. It is kept up from the first call on."""
        column = self._held.get(measure)
        if column is None:
            sums = [sum(measure(p.shape) for p in node.pods) if node else 0 for node in self.rows]
            column = self._held[measure] = np.array(sums, float)
        return column

    def offers(self, resource: str) -> bool:
        return resource in self._allocatable

    def derived(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """`build()`, kept until the layout changes. It may read nodes, but not their pods."""
        try:
            return cast(_T, self._derived[key])
        except KeyError:
            if len(self._derived) >= _DERIVED_LIMIT:
                self._derived.clear()
            value = self._derived[key] = build()
            return value

    def changed_since(self, version: int) -> list[int] | None:
        """The rows where pods came or went, or None if that is too long ago to say."""
        start = version - self._log_start
        return self._log[start:] if start >= 0 else None

    def add(self, node: Node) -> None:
        if not self._spare_rows:
            self._grow()
        node.row = self._spare_rows.pop()
        self.nodes[node.name] = self.rows[node.row] = node
        self.present[node.row] = True
        self.refresh(node)

    def refresh(self, node: Node) -> None:
        """Take up the node's new description."""
        for resource in node.allocatable:
            self._ensure(resource)
        for resource, column in self._allocatable.items():
            amount = node.allocatable.get(resource, 0)
            self._free[resource][node.row] += amount - column[node.row]
            column[node.row] = amount
        self.invalidate()

    def remove(self, node: Node) -> None:
        """Remove a node that holds no pod."""
        del self.nodes[node.name]
        self.rows[node.row] = None
        self.present[node.row] = False
        for column in (*self._allocatable.values(), *self._free.values()):
            column[node.row] = 0
        self._spare_rows.append(node.row)
        self.invalidate()

    def invalidate(self) -> None:
        self.layout += 1
        self._derived.clear()

    def place(self, pod: Pod, node: Node) -> None:
        pod.node = node
        node.pods[pod] = None
        self._count(pod, node.row, 1)

    def lift(self, pod: Pod, node: Node) -> None:
        pod.node = None
        del node.pods[pod]
        self._count(pod, node.row, -1)

    def _count(self, pod: Pod, row: int, sign: int) -> None:
        shape = pod.shape
        for resource, amount in shape.requests.items():
            if resource not in self._free:
                self._ensure(resource)
            self._free[resource][row] -= sign * amount
        for measure, column in self._held.items():
            column[row] += sign * measure(shape)
        if len(self._log) == _LOG_LENGTH:
            del self._log[: _LOG_LENGTH // 2]
            self._log_start += _LOG_LENGTH // 2
        self._log.append(row)

    def _column(self, columns: dict[str, Numbers], resource: str) -> Numbers:
        column = columns.get(resource)
        return self.derived("zeros", self._zeros) if column is None else column

    def _zeros(self) -> Numbers:
        return np.zeros(self.size)

    def _ensure(self, resource: str) -> None:
        if resource not in self._allocatable:
            self._allocatable[resource] = self._zeros()
            self._free[resource] = self._zeros()
            self.invalidate()

    def _grow(self) -> None:
        # Every try computes over spare rows too, so the steps are small.
        extra = max(8, self.size // 32)
        self._spare_rows = list(reversed(range(self.size, self.size + extra)))
        self.rows += [None] * extra
        self.present = np.pad(self.present, (0, extra))
        for columns in (self._allocatable, self._free):
            for resource, column in columns.items():
                columns[resource] = np.pad(column, (0, extra))
        self._held = {each: np.pad(column, (0, extra)) for each, column in self._held.items()}
