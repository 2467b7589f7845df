"""Tunes the garbage collector of a process that runs an engine."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def collect_rarely() -> None:
    """Raise the collector's thresholds.

    The engine frees everything by reference count, so collections mostly find nothing.

    These thresholds keep a young collection to about 20,000 objects, which are still in the CPU's
    cache, and make a full one wait for three million more objects.
    """
    gc.set_threshold(10_000, 0, 150)


@contextmanager
def freezing_new_objects(thaw_first: bool) -> Iterator[None]:
    """Hide what the block loads from the collector, which would walk every pod for seconds.

    With `thaw_first`, an earlier engine that was hidden in this way is freed first.
    """
    if thaw_first:
        gc.unfreeze()
        gc.collect()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
