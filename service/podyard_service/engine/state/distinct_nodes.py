"""A view of the whole cluster in which the nodes that a rule cannot tell apart appear once."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Rows
from podyard_service.engine.state.view import View

_Scalar = TypeVar("_Scalar", bound=np.generic)
_Values = tuple[float, ...]  # one row's element of each column

_MOST_COLUMNS = 64
# Costs, in units of the time that it takes to filter and score one row among many.
_TRY_COST = 2048  # for a try of a new shape, beside its rows
_REGROUP_ROW_COST = 64  # for each row, when all are grouped anew
_MOVE_ROW_COST = 256  # for a row whose pods have changed


class DistinctNodes(View):
    """A view with one element for each group of rows that are equal in all columns that rules take.

    A shape that is new must be scored on every node, in some forty passes over whole columns. But
    nodes come in few sizes, and those that are empty or hold like pods get the same answer. So the
    rules run on short copies of their columns, and `by_row` spreads the answer over the rows.

    The view learns the columns as rules take them. It serves only rules that read nothing else.

    Invariants:
    - It is valid only while the cluster's `rules_generation` is unchanged.
    - While `is_current`, each copy indexed by `_codes` equals its column. An element that no row's
      code refers to is spare, and holds values that mean nothing.
    """

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(None, 1)
        self._codes: Rows = np.zeros(0, np.intp)  # each row's index in the view
        self._cluster = cluster
        self._columns: dict[int, NDArray[Any]] = {}  # by `id`, since an array is not hashable
        self._copies: dict[int, NDArray[Any]] = {}  # likewise
        self._cells: list[tuple[Any, Any]] = []  # memoryviews of each column and of its copy
        self._code_of: dict[_Values, int] = {}
        self._values: list[_Values] = []  # by code
        self._members: list[int] = []  # by code: how many rows have it
        self._spare_codes: list[int] = []
        self._pod_generation: int | None = None  # None until the rows are grouped by all columns
        self._credit = 0

    @property
    def is_current(self) -> bool:
        """Whether the answers hold. They do not once a rule has taken a column that is new."""
        return self._pod_generation == self._cluster.pod_generation

    def take(self, column: NDArray[_Scalar]) -> NDArray[_Scalar]:
        copy = self._copies.get(id(column))
        if copy is None:
            if len(self._columns) >= _MOST_COLUMNS:
                self._columns.clear()
            self._columns[id(column)] = column
            self._pod_generation = None
            return np.ones(self.size, column.dtype)
        return copy

    def by_row(self, answer: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """An answer for this view, as a new column."""
        return answer.take(self._codes, mode="clip")  # the mode spares a check of each code

    def catch_up(self) -> bool:
        """Follow the pods that have come and gone, if that is worth it. Returns whether it was.

        Each call earns what a try on all rows costs, and grouping is paid for from that. So the
        view costs little where new shapes are rare, or where nodes change all the time.
        """
        cluster = self._cluster
        rows, generation = cluster.size, cluster.pod_generation
        regroup_cost = _REGROUP_ROW_COST * rows + 2 * _TRY_COST
        self._credit += rows + _TRY_COST
        seen, changed = self._pod_generation, None
        if seen is not None and (generation - seen) * _MOVE_ROW_COST <= self._credit:
            changed = cluster.changed_since(seen)
        if changed is not None:
            self._credit = min(self._credit - len(changed) * _MOVE_ROW_COST, regroup_cost)
            for row in changed:
                self._move(row)
        elif self._credit >= regroup_cost:
            self._credit = 0
            self._regroup()
        else:
            return False
        self._pod_generation = generation
        return True

    def _regroup(self) -> None:
        """Group all rows anew."""
        columns = [column.tolist() for column in self._columns.values()]
        rows = zip(*columns, strict=True) if columns else [()] * self._cluster.size
        self._code_of = code_of = dict[_Values, int]()
        self._codes = np.array([code_of.setdefault(each, len(code_of)) for each in rows], np.intp)
        self._values = list(code_of)
        self._members = np.bincount(self._codes).tolist()
        self._spare_codes = []
        self._copies = {}
        for key, column in self._columns.items():
            self._copies[key] = np.empty(len(code_of), column.dtype)
            self._copies[key][self._codes] = column
        self._grow()

    def _move(self, row: int) -> None:
        """Take a row out of its group, and put it into the one that has its present values."""
        code = self._codes.item(row)
        self._members[code] -= 1
        if not self._members[code]:
            del self._code_of[self._values[code]]
            self._spare_codes.append(code)
        values = tuple([column[row] for column, _ in self._cells])
        known = self._code_of.get(values)
        if known is None:
            if not self._spare_codes:
                self._grow()
            code = self._code_of[values] = self._spare_codes.pop()
            self._values[code] = values
            for column, copy in self._cells:
                copy[code] = column[row]
        else:
            code = known
        self._codes[row] = code
        self._members[code] += 1

    def _grow(self) -> None:
        """Add spare codes. Rules compute over those too, so the steps are small."""
        used = len(self._values)
        extra = max(64, used // 16)
        self.size = used + extra
        self._spare_codes += range(used, self.size)
        self._values += [()] * extra
        self._members += [0] * extra
        for key, copy in self._copies.items():
            self._copies[key] = np.append(copy, np.ones(extra, copy.dtype))
        self._cells = [(each.data, self._copies[key].data) for key, each in self._columns.items()]
