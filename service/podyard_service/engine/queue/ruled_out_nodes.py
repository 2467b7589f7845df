"""The sets of nodes that parked shapes' filters rule out, however much room those nodes get."""

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.state.columns import Mask, Rows

_MOST_BYTES = 32 * 2**20
_SPARE_SETS = 64


class RuledOutNodeSets:
    """For each slot of `ParkedPods`, the nodes that its shape's selectors and taints rule out.

    Without this, each exit on a node would wake every shape that waits for room in another pool:
    `make scale` measures that under "parked". Many shapes share a selector, so each distinct set is
    held once, as a row of bits under an id.

    Invariants:
    - A slot's set holds only nodes that are ruled out. It may lack some, which only costs tries.
    - Id 0 is the empty set, which stands in when memory runs short.
    """

    def __init__(self) -> None:
        self.id_of_slot: Rows = np.zeros(0, np.intp)
        self._bits: NDArray[np.uint8] = np.zeros((1, 0), np.uint8)  # by id; it has spare rows
        self._ids = {b"": 0}  # by packed mask; it may lack some
        self._count = 1
        self._limit = _SPARE_SETS  # at this count, the sets that no slot has are dropped

    def __len__(self) -> int:
        """The number of sets."""
        return self._count

    def grow(self, slots: int) -> None:
        self.id_of_slot = np.pad(self.id_of_slot, (0, slots))

    def set(self, slot: int, ruled_out: bytes) -> None:
        """Give the slot a set, as a packed mask."""
        if ruled_out not in self._ids and self._count >= self._limit:
            self._drop_unused()
        if ruled_out not in self._ids and self._count * len(ruled_out) < _MOST_BYTES:
            self._make_room(self._count + 1, len(ruled_out))
            self._bits[self._count, : len(ruled_out)] = np.frombuffer(ruled_out, np.uint8)
            self._ids[ruled_out] = self._count
            self._count += 1
        self.id_of_slot[slot] = self._ids.get(ruled_out, 0)

    def allowed(self, rows: Rows) -> Mask:
        """A matrix of ids by `rows`, which is True where the set does not have the row."""
        self._make_room(self._count, int(rows.max(initial=0)) // 8 + 1)
        byte, bit = rows >> 3, 128 >> (rows & 7)
        allowed: Mask = (self._bits[: self._count, byte] & bit) == 0
        return allowed

    def reopen(self, row: int) -> None:
        """Take a row out of every set, because another node now has it."""
        if not self.allowed(np.array([row])).all():
            self._bits[:, row >> 3] &= 255 - (128 >> (row & 7))
            self._ids = {b"": 0}

    def _drop_unused(self) -> None:
        used, ids = np.unique(np.append(0, self.id_of_slot), return_inverse=True)
        self._bits = self._bits[used]
        self.id_of_slot = ids[1:]
        self._ids = {bits.tobytes().rstrip(b"\0"): id for id, bits in enumerate(self._bits)}
        self._count = len(used)
        self._limit = 2 * len(used) + _SPARE_SETS

    def _make_room(self, sets: int, width: int) -> None:
        """Grow `_bits` to hold so many sets of so many bytes."""
        depth, present_width = self._bits.shape
        if sets > depth or width > present_width:
            more_sets = depth if sets > depth else 0
            more_bytes = max(width - present_width, 0)
            self._bits = np.pad(self._bits, ((0, more_sets), (0, more_bytes)))
