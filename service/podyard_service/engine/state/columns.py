"""The types of the arrays that have one element for each node."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]  # whole numbers, as doubles, which NumPy divides five times faster
Rows = NDArray[np.intp]

_Scalar = TypeVar("_Scalar", bound=np.generic)


def packed(mask: Mask) -> bytes:
    """A mask as bits, without trailing zeros, so that equal sets of rows give equal bytes."""
    return np.packbits(mask).tobytes().rstrip(b"\0")


def as_bits(mask: Mask) -> int:
    """A mask as one integer, in which sets of rows are quick to intersect and to hash."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def mask_of(rows: Rows | list[int], size: int) -> Mask:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def padded(column: NDArray[_Scalar], size: int) -> NDArray[_Scalar]:
    """A column from a time when the cluster may have had fewer rows."""
    return column if len(column) == size else np.pad(column, (0, size - len(column)))
