"""A supervisor's wait for its descriptors. Unlike asyncio, it costs next to no memory."""

import select
from collections.abc import Callable


class Poller:
    """Calls a handler for each descriptor that is readable. A call may find nothing to read."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def watch(self, descriptor: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def unwatch(self, descriptor: int) -> None:
        """Call this before closing the descriptor."""
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def wait(self, seconds: float | None) -> None:
        """Wait until some descriptors are readable or the time is up, and call their handlers."""
        for descriptor, _ in self._poll.poll(None if seconds is None else seconds * 1000):
            if handler := self._handlers.get(descriptor):
                handler()
