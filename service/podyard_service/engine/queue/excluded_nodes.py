"""The sets of nodes that are closed to parked shapes, however much room those nodes get."""

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.state.columns import Mask, Rows

_MOST_BYTES = 32 * 2**20
_SPARE_SETS = 64


class ExcludedNodeSets:
    """A set for each slot. Many shapes share a selector, so each is held once, as a row of bits.

    A set may lose nodes, which only costs tries.
    """

    def __init__(self) -> None:
        self.of_slot: Rows = np.zeros(0, np.intp)  # the ids
        self._bits: NDArray[np.uint8] = np.zeros((1, 0), np.uint8)  # the first is the empty set
        self._ids = {b"": 0}
        self._count = 1
        self._limit = _SPARE_SETS

    def __len__(self) -> int:
        return self._count

    def grow(self, slots: int) -> None:
        self.of_slot = np.pad(self.of_slot, (0, slots))

    def set(self, slot: int, closed: bytes) -> None:
        if closed not in self._ids and self._count >= self._limit:
            self._drop_unused()
        if closed not in self._ids and self._count * len(closed) < _MOST_BYTES:
            self._fit(self._count + 1, len(closed))
            self._bits[self._count, : len(closed)] = np.frombuffer(closed, np.uint8)
            self._ids[closed] = self._count
            self._count += 1
        self.of_slot[slot] = self._ids.get(closed, 0)

    def open(self, rows: Rows) -> Mask:
        """For each id, which of the rows its set leaves out."""
        self._fit(self._count, int(rows.max(initial=0)) // 8 + 1)
        open: Mask = self._bits[: self._count, rows >> 3] & (128 >> (rows & 7)) == 0
        return open

    def reopen(self, row: int) -> None:
        """Another node has taken the row."""
        if not self.open(np.array([row])).all():
            self._bits[:, row >> 3] &= 255 - (128 >> (row & 7))
            self._ids = {b"": 0}

    def _drop_unused(self) -> None:
        used, ids = np.unique(np.append(0, self.of_slot), return_inverse=True)
        self._bits, self.of_slot = self._bits[used], ids[1:]
        self._ids = {bits.tobytes().rstrip(b"\0"): id for id, bits in enumerate(self._bits)}
        self._count, self._limit = len(used), 2 * len(used) + _SPARE_SETS

    def _fit(self, sets: int, width: int) -> None:
        depth, present = self._bits.shape
        if sets > depth or width > present:
            extra = (0, depth if sets > depth else 0), (0, max(width - present, 0))
            self._bits = np.pad(self._bits, extra)
