"""Tunes the garbage collector of a process that runs an engine."""

import gc


def collect_rarely() -> None:
    """The engine frees everything by reference count, so collections mostly find nothing.

    These thresholds keep a young collection to about 100,000 objects, which is a pause of some
    20 ms, and make a full one wait for three million more objects.
    """
    gc.set_threshold(20_000, 4, 30)
