"""Tunes the garbage collector of a process that runs an engine."""

import gc


def collect_rarely() -> None:
    """A step allocates many objects and frees nearly all by reference count."""
    gc.set_threshold(50_000, 20, 100)
