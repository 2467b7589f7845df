"""The nodes that a rule is asked about: as they are, or as they would be."""

from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.cluster import Numbers, Rows
from podyard_service.engine.shape import Shape

_Scalar = TypeVar("_Scalar", bound=np.generic)


class Weigh(Protocol):
    """What one pod adds to a sum. Equal weighs give equal answers, so results can be kept."""

    def __call__(self, shape: Shape, /) -> int: ...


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
