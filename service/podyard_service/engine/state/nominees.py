"""Nominees: the waiting pods for which a node is held while their victims exit."""

from collections.abc import Collection, Iterator

import numpy as np

from podyard_service.engine.cache import Cache
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.counts import try_weigh
from podyard_service.engine.state.view import Move, View, Weigh

_CACHED_COLUMNS = 64


class Nominees:
    """The nominated pods by row, and their sums as columns.

    Every try checks nodes together with their nominees, and summing those each time would loop over
    pods in Python. So the sums that were asked for lately are kept up as nominees come and go.

    Invariants:
    - `by_row` has no empty list.
    - Each cached column is exact. One whose weigh fails on a nominee is discarded. Rules fetch a
      column for each use, so none holds a discarded one.
    """

    def __init__(self) -> None:
        self.by_row: dict[int, list[Pod]] = {}  # in order of nomination
        self._size = 0
        self._columns: Cache[tuple[Weigh, int, str], Numbers] = Cache(_CACHED_COLUMNS)

    def __iter__(self) -> Iterator[Pod]:
        return (pod for pods in self.by_row.values() for pod in pods)

    def resize(self, size: int) -> None:
        """Take up the new length of the cluster's columns."""
        self._size = size
        self._columns.clear()

    def count(self, pod: Pod, row: int, sign: int) -> None:
        """Add (1) or remove (-1) a nominee on a row."""
        if sign > 0:
            self.by_row.setdefault(row, []).append(pod)
        else:
            self.by_row[row].remove(pod)
            if not self.by_row[row]:
                del self.by_row[row]
        if not self.by_row:
            self._columns.clear()
        # Only keys are walked: reading a column from the cache is slow, and most do not change.
        for key in list(self._columns):
            weigh, priority, queue = key
            if counts_against(pod, priority, queue):
                weight = try_weigh(weigh, pod.shape)
                if weight is None:
                    del self._columns[key]
                elif weight:
                    self._columns[key][row] += sign * weight

    def column(self, weigh: Weigh, priority: int, queue: str) -> Numbers:
        """The sum over each node's nominees that count against a pod of this priority and queue."""
        return self._columns.get_or_build(
            (weigh, priority, queue), lambda: self._add_up(weigh, priority, queue)
        )

    def _add_up(self, weigh: Weigh, priority: int, queue: str) -> Numbers:
        column = np.zeros(self._size)
        for row, pods in self.by_row.items():
            counted = (pod for pod in pods if counts_against(pod, priority, queue))
            column[row] = sum(weigh(pod.shape) for pod in counted)
        return column


def counts_against(nominee: Pod, priority: int, queue: str) -> bool:
    """Whether a pod of this priority and queue must leave room for the nominee.

    Priorities rank the pods of one queue only, so another queue's nominee always counts.
    """
    return nominee.shape.priority >= priority or nominee.shape.queue_name != queue


class WithNominees(View):
    """A view that adds to another view the nominees that count against a shape, bar `ignored`."""

    hypothetical = True

    def __init__(
        self, inner: View, nominees: Nominees, shape: Shape, ignored: Collection[Pod] = ()
    ) -> None:
        super().__init__(inner.rows, inner.size)
        self._inner = inner
        self._nominees = nominees
        self._priority = shape.priority
        self._queue = shape.queue_name
        self._ignored = ignored

    def without_nominees(self) -> View:
        return self._inner

    def added(self, weigh: Weigh) -> Numbers:
        if self._ignored:
            added = self.filled(0)
            for move in self._nominee_moves():
                added[move.at] += weigh(move.shape)
        else:
            added = self.take(self._nominees.column(weigh, self._priority, self._queue))
        return added + self._inner.added(weigh) if self._inner.hypothetical else added

    def moves(self) -> Iterator[Move]:
        yield from self._inner.moves()
        yield from self._nominee_moves()

    def moves_of(self, weigh: Weigh) -> Iterator[Move]:
        yield from self._inner.moves_of(weigh)
        yield from (move for move in self._nominee_moves() if weigh(move.shape))

    def _nominee_moves(self) -> Iterator[Move]:
        by_row = self._nominees.by_row
        rows = np.arange(self.size) if self.rows is None else self.rows
        indexes = [0] if self.size == 1 else np.isin(rows, list(by_row)).nonzero()[0].tolist()
        for index in indexes:
            for pod in by_row.get(rows[index], ()):
                if counts_against(pod, self._priority, self._queue) and pod not in self._ignored:
                    yield Move(index, pod.shape, 1)
