"""The sets of nodes that are closed to parked shapes, however much room those nodes get."""

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.columns import Mask, Rows

OPEN = 0  # the id of the empty set

_MOST_BYTES = 32 * 2**20


def packed(closed: Mask) -> bytes:
    return np.packbits(closed).tobytes() if closed.any() else b""


class Closures:
    """Many shapes share a selector, so each set is held once, as a row of bits."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {b"": OPEN}
        self._bits: NDArray[np.uint8] = np.zeros((1, 0), np.uint8)

    def __len__(self) -> int:
        return len(self._ids)

    def takes(self, closed: bytes) -> bool:
        return closed in self._ids or len(self) * len(closed) < _MOST_BYTES

    def id_of(self, closed: bytes) -> int:
        if closed not in self._ids:
            id = self._ids[closed] = len(self)
            self._fit(id + 1, len(closed))
            self._bits[id, : len(closed)] = np.frombuffer(closed, np.uint8)
        return self._ids[closed]

    def open(self, rows: Rows) -> Mask:
        """For each id, which of the rows its set leaves out."""
        self._fit(len(self), int(rows.max(initial=0)) // 8 + 1)
        open: Mask = self._bits[: len(self), rows >> 3] & (128 >> (rows & 7)) == 0
        return open

    def _fit(self, sets: int, width: int) -> None:
        depth, present = self._bits.shape
        if sets > depth or width > present:
            extra = (0, depth if sets > depth else 0), (0, max(width - present, 0))
            self._bits = np.pad(self._bits, extra)
