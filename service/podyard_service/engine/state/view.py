"""The nodes that a rule is asked about: as they are, or as they would be."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers, Rows

_Scalar = TypeVar("_Scalar", bound=np.generic)


class Weigh(Protocol):
    """What one pod adds to a sum. Equal weighs give equal answers, so results can be kept."""

    def __call__(self, shape: Shape, /) -> int: ...


class Move(NamedTuple):
    at: int  # an index into the view
    shape: Shape
    sign: int  # 1 for a pod that would come, -1 for one that would go


class View:
    """Some rows, or all `size` of them. A rule's answer has one element for each.

    A rule that reads sums over pods through `total` or `added` also answers "what if" questions,
    with no further code. Each row is a question of its own: its changes affect no other row.
    """

    hypothetical = False

    def __init__(self, rows: Rows | None, size: int = 0) -> None:
        self.rows = rows
        self.size = size if rows is None else len(rows)

    def take(self, column: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Do not change the result, which may be the column itself."""
        return column if self.rows is None else column[self.rows]

    def filled(self, value: float) -> Numbers:
        return np.full(self.size, value, float)

    def added(self, weigh: Weigh) -> Numbers | int:
        """The sum of `weigh` over the pods that a node would gain, less those it would lose."""
        return 0

    def moves(self) -> Iterable[Move]:
        """The same pod by pod, for a rule that is no sum. This is far slower than `added`."""
        return ()

    def moves_of(self, weigh: Weigh) -> Iterable[Move]:
        """Only the moves of pods that weigh something."""
        return (move for move in self.moves() if weigh(move.shape))

    def without_nominees(self) -> "View":
        return self

    def only_row(self) -> int:
        assert self.rows is not None and len(self.rows) == 1
        return int(self.rows[0])

    def total(self, column: Numbers, weigh: Weigh) -> Numbers:
        """`column` holds, for each node, the sum of `weigh` over its pods."""
        return self.take(column) + self.added(weigh) if self.hypothetical else self.take(column)


class OneMore(View):
    """Each node with one more pod of a shape."""

    hypothetical = True

    def __init__(self, rows: Rows, shape: Shape) -> None:
        super().__init__(rows)
        self._shape = shape

    def added(self, weigh: Weigh) -> int:
        return weigh(self._shape)

    def moves(self) -> Iterable[Move]:
        return (Move(index, self._shape, 1) for index in range(self.size))


class OneNode(View):
    """One node, less some of its pods."""

    def __init__(self, row: int, without: Sequence[Shape] = ()) -> None:
        super().__init__(np.array([row]))
        self.hypothetical = bool(without)
        self._without = without

    def added(self, weigh: Weigh) -> int:
        return -sum(map(weigh, self._without))

    def moves(self) -> Iterable[Move]:
        return (Move(0, shape, -1) for shape in self._without)
