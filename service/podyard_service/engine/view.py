"""The nodes that a rule is asked about: as they are, or as they would be."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.cluster import Numbers, Rows
from podyard_service.engine.shape import Shape

_Scalar = TypeVar("_Scalar", bound=np.generic)

Weigh = Callable[[Shape], int]


class View:
    """Some rows, or all. A rule's answer has one element for each.

    A rule that reads a count of pods through `total` also answers "what if" questions, with no
    further code.
    """

    def __init__(self, rows: Rows | None = None) -> None:
        self.rows = rows

    def take(self, column: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return column if self.rows is None else column[self.rows]

    def total(self, column: Numbers, weigh: Weigh) -> Numbers:
        """`column` holds, for each node, the sum of `weigh` over its pods."""
        return self.take(column)


class OneMore(View):
    """Each node with one more pod of a shape."""

    def __init__(self, rows: Rows | None, shape: Shape) -> None:
        super().__init__(rows)
        self._shape = shape

    def total(self, column: Numbers, weigh: Weigh) -> NDArray[Any]:
        return self.take(column) + weigh(self._shape)


ALL = View()
