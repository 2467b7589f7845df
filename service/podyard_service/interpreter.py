"""Tunes the interpreter of a process that runs an engine: its garbage collector, and its lock."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCH_SECONDS = 0.0005
_SLOW_COLLECTION_SECONDS = 0.05


def collect_rarely() -> None:
    """Raise the collector's thresholds.

    The engine frees everything by reference count, so collections mostly find nothing.
    These thresholds keep a young collection to about 20,000 objects, which are still in the CPU's
    cache, and make a full one wait for three million more objects.
    """
    gc.set_threshold(10_000, 0, 150)


def keep_pauses_short() -> None:
    """Tune a server, where no thread may keep the others waiting for long.

    The event loop gives up the interpreter's lock at every system call. By default it would then
    wait 5 ms to get it back from the engine's thread.

    A full collection stops all threads, and with a million pods takes seconds. So one comes after
    every 200,000 new objects, and if it was slow, what has survived it is never walked again.
    Reference counting still frees such objects.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(10_000, 0, 10)
    if not any(isinstance(each, _FreezeSurvivors) for each in gc.callbacks):
        gc.callbacks.append(_FreezeSurvivors())


class _FreezeSurvivors:
    """A callback of the collector, which freezes all objects after a slow full collection."""

    def __init__(self) -> None:
        self._start = 0.0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._start = time.thread_time()
        elif (
            info["generation"] == 2 and time.thread_time() - self._start > _SLOW_COLLECTION_SECONDS
        ):
            gc.freeze()


@contextmanager
def freezing_new_objects() -> Iterator[None]:
    """Hide what the block loads from the collector, which would walk every pod for seconds."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def collect_frozen_objects() -> None:
    """Free what was hidden from the collector, such as an engine that has been dropped."""
    gc.unfreeze()
    gc.collect()
