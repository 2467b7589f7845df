"""The event loop on which blocking clients run, in a thread that never keeps the process alive."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _LoopThread:
    """An event loop in a daemon thread, shared by all the blocking clients of a process.

    It starts with the first call, so a process may fork until then.

    Invariants:
    - The thread starts at most once, under `_lock`, and never stops.
    - Only the process that started the thread gives it work.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._pid: int | None = None

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine on the loop, and wait for its result.

        If the wait is interrupted, as by Ctrl-C, the work is cancelled.
        """
        if self._pid not in (None, os.getpid()):
            # gRPC's threads and this one are gone in the child, so the call would hang.
            raise RuntimeError(
                "a Client cannot be used in a process that was forked after a call; "
                'use threads, or multiprocessing\'s "spawn" start method'
            )
        if threading.current_thread() is self._thread:
            raise RuntimeError("a Client cannot be used inside `until`; loop over `follow` instead")
        future = asyncio.run_coroutine_threadsafe(work(), self._running_loop())
        try:
            return future.result()
        finally:
            future.cancel()

    def clean_up(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a coroutine on the loop, for a finalizer.

        It takes no lock, does not wait, and does nothing before a first call.
        """
        if self._loop is not None and self._pid == os.getpid():
            asyncio.run_coroutine_threadsafe(work(), self._loop)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                self._thread = threading.Thread(
                    target=loop.run_forever, name="podyard", daemon=True
                )
                self._thread.start()
                self._loop = loop
                self._pid = os.getpid()
            return self._loop


loop_thread = _LoopThread()
