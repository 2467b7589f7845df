"""The types of the arrays that have one element for each node."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]  # whole numbers, as doubles, which NumPy divides five times faster
Rows = NDArray[np.intp]


def packed(mask: Mask) -> bytes:
    """A mask as bits, without trailing zeros, so that equal sets of rows give equal bytes."""
    return np.packbits(mask).tobytes().rstrip(b"\0")
