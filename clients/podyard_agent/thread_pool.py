"""Blocking work, kept off an event loop that the agent may share with the server."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class ThreadPool:
    """The agent's own threads for blocking work.

    With a pool of its own, a slow disk holds up no one who uses the event loop's default pool.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(8, thread_name_prefix="podyard-agent")

    async def call(self, work: Callable[[*_Arguments], _Result], *args: *_Arguments) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work, *args)

    async def close(self) -> None:
        """Wait for the work under way, which goes on even if its caller was cancelled."""
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)
