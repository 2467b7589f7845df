"""Views: the nodes that a rule is asked about, as they are or as they would be."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers, Rows

_Scalar = TypeVar("_Scalar", bound=np.generic)


class Weigh(Protocol):
    """A function that gives what one pod adds to a sum.

    Equal weighs give equal answers, so results can be cached under a weigh.
    """

    def __call__(self, shape: Shape, /) -> int: ...


class Move(NamedTuple):
    """One pod that a node of a view would gain or lose."""

    at: int  # an index into the view
    shape: Shape
    sign: int  # 1 for a pod that would come, -1 for one that would go


class View:
    """Some of the cluster's rows, or all `size` of them. A rule's answer has one element for each.

    This class shows nodes as they are, and its subclasses show them with pods added or removed. A
    rule that reads sums over pods through `total` or `added` thus also answers "what if" questions,
    with no further code. Each row is a question of its own: its changes affect no other row.
    """

    hypothetical = False  # whether its nodes would gain or lose pods

    def __init__(self, rows: Rows | None, size: int = 0) -> None:
        self.rows = rows
        self.size = size if rows is None else len(rows)

    def take(self, column: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """A column's elements for the view's rows. Do not change them: they may be the column."""
        return column if self.rows is None else column[self.rows]

    def filled(self, value: float) -> Numbers:
        """A new answer with one value for every row."""
        return np.full(self.size, value, float)

    def added(self, weigh: Weigh) -> Numbers | int:
        """The sum of `weigh` over the pods that a node would gain, less those it would lose."""
        return 0

    def moves(self) -> Iterable[Move]:
        """The pods gained and lost, for a rule that is no sum. This is far slower than `added`."""
        return ()

    def moves_of(self, weigh: Weigh) -> Iterable[Move]:
        """Only the moves of pods that weigh something."""
        return (move for move in self.moves() if weigh(move.shape))

    def without_nominees(self) -> "View":
        """The view as it was before nominees were added to it."""
        return self

    def only_row(self) -> int:
        """The row of a view that has just one."""
        assert self.rows is not None and len(self.rows) == 1
        return int(self.rows[0])

    def total(self, column: Numbers, weigh: Weigh) -> Numbers:
        """The sum of `weigh` over the pods that each of the view's nodes would have.

        `column` holds that sum for the cluster as it is.
        """
        if self.hypothetical:
            return self.take(column) + self.added(weigh)
        return self.take(column)


class OneMore(View):
    """A view of nodes, each with one more pod of a shape."""

    hypothetical = True

    def __init__(self, rows: Rows, shape: Shape) -> None:
        super().__init__(rows)
        self._shape = shape

    def added(self, weigh: Weigh) -> int:
        return weigh(self._shape)

    def moves(self) -> Iterable[Move]:
        return (Move(index, self._shape, 1) for index in range(self.size))


class OneNode(View):
    """A view of one node, less some of its pods."""

    def __init__(self, row: int, without: Sequence[Shape] = ()) -> None:
        super().__init__(np.array([row]))
        self.hypothetical = bool(without)
        self._without = without

    def added(self, weigh: Weigh) -> int:
        return -sum(map(weigh, self._without))

    def moves(self) -> Iterable[Move]:
        return (Move(0, shape, -1) for shape in self._without)
