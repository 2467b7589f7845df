"""The event loop on which blocking clients run, in a thread that never keeps the process alive."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="podyard", daemon=True)
        self._thread.start()

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Wait for the result. If the wait is interrupted, as by Ctrl-C, the work is cancelled."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("a Client cannot be used inside `until`; loop over `follow` instead")
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Do not wait. Finalizers can call this, on any thread."""
        asyncio.run_coroutine_threadsafe(work(), self._loop)


_lock = threading.Lock()
_shared: LoopThread | None = None


def loop_thread() -> LoopThread:
    """The process's one loop thread, started on first use."""
    global _shared
    with _lock:
        if _shared is None:
            _shared = LoopThread()
        return _shared
