"""The waiting pods for which a node is held."""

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
    def __init__(self) -> None:
        self.by_row: dict[int, list[Pod]] = {}  # in order of nomination
        self._size = 0
        self._columns: Cache[tuple[Weigh, int, str], Numbers] = Cache(_CACHED_COLUMNS)

    def __iter__(self) -> Iterator[Pod]:
        return (pod for pods in self.by_row.values() for pod in pods)

    def resize(self, size: int) -> None:
        self._size = size
        self._columns.clear()

    def count(self, pod: Pod, row: int, sign: int) -> None:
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
            if _counts(pod, priority, queue):
                weight = try_weigh(weigh, pod.shape)
                if weight is None:
                    del self._columns[key]
                elif weight:
                    self._columns[key][row] += sign * weight

    def column(self, weigh: Weigh, priority: int, queue: str) -> Numbers:
        """The sum over each node's nominees that count against a pod of this standing."""
        return self._columns.get_or_build(
            (weigh, priority, queue), lambda: self._add_up(weigh, priority, queue)
        )

    def _add_up(self, weigh: Weigh, priority: int, queue: str) -> Numbers:
        column = np.zeros(self._size)
        for row, pods in self.by_row.items():
            column[row] = sum(weigh(p.shape) for p in pods if _counts(p, priority, queue))
        return column


def _counts(nominee: Pod, priority: int, queue: str) -> bool:
    """Priorities rank the pods of one queue only."""
    return nominee.shape.priority >= priority or nominee.shape.queue_name != queue


class WithNominees(View):
    """Each node of another view, with the nominees that count against a shape, bar `ignored`."""

    hypothetical = True

    def __init__(
        self, inner: View, nominees: Nominees, shape: Shape, ignored: Collection[Pod] = ()
    ) -> None:
        super().__init__(inner.rows, inner.size)
        self._inner = inner
        self._nominees = nominees
        self._scheduling_class = shape.priority, shape.queue_name
        self._ignored = ignored

    def without_nominees(self) -> View:
        return self._inner

    def added(self, weigh: Weigh) -> Numbers:
        if self._ignored:
            added = self.filled(0)
            for index, shape, _ in self._arrivals():
                added[index] += weigh(shape)
        else:
            added = self.take(self._nominees.column(weigh, *self._scheduling_class))
        return added + self._inner.added(weigh) if self._inner.hypothetical else added

    def moves(self) -> Iterator[Move]:
        yield from self._inner.moves()
        yield from self._arrivals()

    def moves_of(self, weigh: Weigh) -> Iterator[Move]:
        yield from self._inner.moves_of(weigh)
        yield from (move for move in self._arrivals() if weigh(move.shape))

    def _arrivals(self) -> Iterator[Move]:
        by_row = self._nominees.by_row
        rows = np.arange(self.size) if self.rows is None else self.rows
        held = np.isin(rows, list(by_row)).nonzero()[0].tolist() if self.size != 1 else [0]
        for index in held:
            for pod in by_row.get(rows[index], ()):
                if _counts(pod, *self._scheduling_class) and pod not in self._ignored:
                    yield Move(index, pod.shape, 1)
