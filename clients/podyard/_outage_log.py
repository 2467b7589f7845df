"""Tells the log when open streams lose the server, and when it is back."""

import asyncio
import logging
from collections.abc import Callable

log = logging.getLogger("podyard.client")

_POLL_SECONDS = 0.1


class OutageLog:
    """Logs one line when an outage begins and one when it ends, however many streams meet it.

    Invariants:
    - `_waiting` is set exactly from an outage's first line until its second, or until `close`.
    """

    def __init__(self, server: str, is_connected: Callable[[], bool]) -> None:
        self._server = server
        self._is_connected = is_connected
        self._waiting: asyncio.Task[None] | None = None

    def began(self) -> None:
        if self._waiting is None:
            log.info("lost the server at %s; waiting for it to come back", self._server)
            self._waiting = asyncio.create_task(self._until_connected())

    def ended(self) -> None:
        # A stream may still hand out what it received before the outage.
        if self._waiting is not None and self._is_connected():
            log.info("the server at %s is back", self._server)
            self.close()

    def close(self) -> None:
        waiting = self._waiting
        self._waiting = None
        if waiting is not None:
            waiting.cancel()

    async def _until_connected(self) -> None:
        """End the outage once a channel is connected.

        A stream that resumes may stay silent, so only the connection tells.
        """
        while not self._is_connected():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self.ended()
