"""Runs calls to extenders beside the loop's steps, and brings their results back."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from podyard_service.engine.model.extenders import ExtenderRequest, ExtenderResult

if TYPE_CHECKING:
    from podyard_service.loop.extender_calls import ExtenderCalls


class ExtenderDispatcher:
    """Runs one task for each ExtenderRequest, so that no step waits for HTTP.

    Invariants:
    - Until `close`, each request's result is passed to `deliver` once, even if its calls fail.
    """

    def __init__(
        self, deliver: Callable[[ExtenderRequest, ExtenderResult], Awaitable[None]]
    ) -> None:
        self._deliver = deliver
        self._calls: ExtenderCalls | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, requests: Iterable[ExtenderRequest]) -> None:
        for request in requests:
            if self._calls is None:
                # A server with no extender never loads an HTTP client.
                from podyard_service.loop.extender_calls import ExtenderCalls

                self._calls = ExtenderCalls()
            task = asyncio.create_task(self._call_and_deliver(request, self._calls.start(request)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._calls:
            await self._calls.close()

    async def _call_and_deliver(
        self, request: ExtenderRequest, call: Awaitable[ExtenderResult]
    ) -> None:
        await self._deliver(request, await call)
