"""A bound on what one cause may change in one step."""

from collections import deque
from collections.abc import Iterator
from typing import TypeVar

from podyard_service.engine.model.changes import Changes

_T = TypeVar("_T")


class Allowance:
    """How much more one cause, such as a kind of timer, may change in this step.

    A million time limits can end at once, and each is a row to write. So whoever has such work does
    as much as the allowance lets it, and reports that the rest is due at once.
    """

    def __init__(self, changes: Changes, weight: int) -> None:
        """`weight` is for each step, as `Changes.weight` counts it."""
        self._changes = changes
        self._weight = weight
        self._step = changes.step
        self._left = weight

    @property
    def left(self) -> int:
        if self._step != self._changes.step:
            self._step, self._left = self._changes.step, self._weight
        return self._left

    def take(self, items: Iterator[_T]) -> Iterator[_T]:
        """Yield items until the allowance is used up. Each costs what is changed for it, or 1."""
        if self.left <= 0:
            return
        for item in items:
            before = self._changes.weight
            yield item
            self._left -= max(self._changes.weight - before, 1)
            if self._left <= 0:
                return

    def take_from(self, line: deque[_T]) -> Iterator[_T]:
        """As `take`, for items that leave the front of a line."""
        return self.take(line.popleft() for _ in range(len(line)))
