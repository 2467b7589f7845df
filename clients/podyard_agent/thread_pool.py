"""Blocking work, kept off an event loop that the agent may share with the server."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


_Call = tuple[Callable[[], Any], asyncio.Future[Any]]


class ThreadPool:
    """The agent's own threads for blocking work.

    With a pool of its own, a slow disk holds up no one who uses the event loop's default pool.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(8, thread_name_prefix="podyard-agent")
        self._batches: dict[Hashable, list[_Call]] = {}

    async def call(self, work: Callable[[*_Arguments], _Result], *args: *_Arguments) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work, *args)

    async def call_in_batch(
        self, key: Hashable, work: Callable[[*_Arguments], _Result], *args: *_Arguments
    ) -> _Result:
        """As `call`, but the calls with one key from one turn of the loop share a thread.

        For short work, waking a thread and then the loop costs more than the work does.
        """
        loop = asyncio.get_running_loop()
        if key not in self._batches:
            loop.call_soon(self._start_batch, key)
        result: asyncio.Future[_Result] = loop.create_future()
        self._batches.setdefault(key, []).append((partial(work, *args), result))
        return await result

    def start(self, work: Callable[[*_Arguments], object], *args: *_Arguments) -> None:
        """Have work done that no one waits for. Once the pool is closed, this does nothing."""
        with contextlib.suppress(RuntimeError):
            self._executor.submit(work, *args)

    async def close(self) -> None:
        """Wait for the work under way, which goes on even if its caller was cancelled."""
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)

    def _start_batch(self, key: Hashable) -> None:
        self.start(_run_batch, self._batches.pop(key), asyncio.get_running_loop())


def _run_batch(calls: list[_Call], loop: asyncio.AbstractEventLoop) -> None:
    outcomes: list[tuple[asyncio.Future[Any], Callable[[Any], None], Any]] = []
    for work, future in calls:
        try:
            outcomes.append((future, future.set_result, work()))
        except Exception as error:
            outcomes.append((future, future.set_exception, error))

    def deliver() -> None:
        for future, settle, outcome in outcomes:
            if not future.cancelled():
                settle(outcome)

    loop.call_soon_threadsafe(deliver)
