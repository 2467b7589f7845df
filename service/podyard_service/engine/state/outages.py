"""The nodes' planned outages, as columns."""

import math
from collections import Counter

import numpy as np

from podyard_service.engine.model.outage import Outage
from podyard_service.engine.state.columns import Mask


class Outages:
    """Says which nodes are out of service when. It is falsy if no node has a planned outage.

    Invariants:
    - `_times[0, i, row]` and `_times[1, i, row]` are the start and the end of the row's outage `i`.
      They are NaN, which fails every comparison, where the row has no such outage.
    - `_starts` and `_ends` count the finite times among those.
    """

    def __init__(self) -> None:
        self._by_row: dict[int, tuple[Outage, ...]] = {}
        self._times = np.empty((2, 0, 0))
        self._starts = _DistinctTimes()
        self._ends = _DistinctTimes()

    def __bool__(self) -> bool:
        return bool(self._by_row)

    def overlapping(self, start: float, end: float) -> Mask | None:
        """The rows with an outage that overlaps [start, end), or None if there is no such row."""
        if not self._by_row:
            return None
        starts, ends = self._times
        rows: Mask = np.logical_or.reduce((starts < end) & (start < ends))
        return rows if rows.any() else None

    def ended(self, now: float) -> list[int]:
        """The rows with an outage that is over."""
        return np.flatnonzero((self._times[1] <= now).any(axis=0)).tolist()

    def starts(self) -> list[float]:
        """The distinct times at which outages start, in order. Do not change the result."""
        return self._starts.in_order()

    def ends(self) -> list[float]:
        """The distinct times at which outages end, in order. Do not change the result."""
        return self._ends.in_order()

    def reason(self, row: int, start: float, end: float) -> str:
        """The row's first outage that overlaps [start, end), for people. Empty if it has none."""
        overlapping = (each for each in self._by_row.get(row, ()) if each.overlaps(start, end))
        return next((f"the node has {each}" for each in overlapping), "")

    def set(self, row: int, outages: tuple[Outage, ...]) -> None:
        """Replace a row's outages."""
        old = self._by_row.get(row, ())
        if outages == old:
            return
        if outages:
            self._by_row[row] = outages
        else:
            del self._by_row[row]
        for sign, group in ((-1, old), (1, outages)):
            for outage in group:
                self._starts.count(outage.start, sign)
                self._ends.count(outage.end, sign)
        if len(outages) > self._times.shape[1]:
            self._pad(len(outages) - self._times.shape[1], 0)
        self._times[:, :, row] = np.nan
        for index, outage in enumerate(outages):
            self._times[:, index, row] = outage.start, outage.end

    def resize(self, size: int) -> None:
        """Grow to this many rows."""
        self._pad(0, size - self._times.shape[2])

    def _pad(self, outages: int, rows: int) -> None:
        self._times = np.pad(self._times, ((0, 0), (0, outages), (0, rows)), constant_values=np.nan)


class _DistinctTimes:
    """A multiset of finite times, which is sorted again only when a distinct time comes or goes."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()
        self._sorted: list[float] | None = None

    def count(self, time: float, sign: int) -> None:
        """Add (1) or remove (-1) a time. An infinite one is ignored."""
        if math.isfinite(time):
            before = len(self._counts)
            self._counts[time] += sign
            if not self._counts[time]:
                del self._counts[time]
            if len(self._counts) != before:
                self._sorted = None

    def in_order(self) -> list[float]:
        if self._sorted is None:
            self._sorted = sorted(self._counts)
        return self._sorted
