"""Keeps one caller from filling the event loop, or the threads that read the database."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")

TURN_SECONDS = 0.01  # for so long, one party may work before others get a turn
_BUSY_SECONDS = 200e-6  # of CPU time in one pause; with less, the event loop counts as idle
_LONGEST_PAUSE_SECONDS = 0.1  # of one caller's work, after a turn
_THREADS_AT_ONCE = 2


class Pacer:
    """One caller's turns on the event loop. All its calls share one pacer.

    Work whose size the caller chooses, such as checking a batch or filtering events, goes through
    `run`. After each turn of such work, all that caller's work waits while others have theirs.
    """

    def __init__(self) -> None:
        # Held to read a list or old events, and to parse a large request.
        self.threads = asyncio.Semaphore(_THREADS_AT_ONCE)
        self._used = 0.0  # seconds, since the last pause
        self._line = asyncio.Lock()

    async def run(self, work: Callable[[], _T], extra_seconds: float = 0) -> _T:
        """Call `work` at this caller's next turn. `extra_seconds` are for what follows from it."""
        if self._used > TURN_SECONDS or self._line.locked():
            async with self._line:
                if self._used > TURN_SECONDS:
                    await yield_to_event_loop(_LONGEST_PAUSE_SECONDS)
                    self._used = 0
        start = time.perf_counter()
        try:
            return work()
        finally:
            self._used += time.perf_counter() - start + extra_seconds

    async def collect(self, items: Iterator[_T]) -> list[_T]:
        """All the items of an iterator that is slow, taken over several turns."""
        found: list[_T] = []

        def take_some() -> bool:
            end = time.perf_counter() + TURN_SECONDS
            for item in items:
                found.append(item)
                if time.perf_counter() > end:
                    return True
            return False

        while await self.run(take_some):
            pass
        return found


class Origin(NamedTuple):
    """Whose call a task serves."""

    rpc: str
    caller: str
    pacer: Pacer


# `api/routing.py` sets this for each call, and the tasks that a call starts inherit it.
origin: ContextVar[Origin] = ContextVar("origin")


def pacer() -> Pacer:
    """The pacer of the caller whom the running task serves. The server's own work is not paced."""
    current = origin.get(None)
    return current.pacer if current else Pacer()


async def yield_to_event_loop(seconds: float) -> None:
    """Leave the event loop to others for as long as they use it, up to `seconds`.

    gRPC accepts one call in each turn of the event loop. With one turn in a pause, it would take
    a minute to let in 5,000 agents, and their leases would run out.
    """
    end = time.perf_counter() + seconds
    used = time.thread_time()
    pause = 0.0
    while time.perf_counter() < end:
        await asyncio.sleep(pause)
        pause = 0.001
        before = used
        used = time.thread_time()
        if used - before < _BUSY_SECONDS:
            return
