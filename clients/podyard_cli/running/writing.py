"""Writes a pod's output to this process's own, without blocking the event loop."""

import asyncio
import os
import select
import threading
from concurrent.futures import Future

# A write whose copy was cancelled ends before the next copy's first.
_writing = threading.Lock()


async def write(data: bytes, descriptor: int = 1) -> None:
    """Write to stdout, or to another descriptor.

    A reader that stalls, as a pager does, must hold up neither signals nor the exit. So this uses a
    daemon thread, and passes by the lock of `sys.stdout`, which the exit takes.
    """
    if not data:
        return
    written: Future[None] = Future()
    written.set_running_or_notify_cancel()

    def work() -> None:
        try:
            with _writing:
                _write_all(descriptor, memoryview(data))
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)

    threading.Thread(target=work, daemon=True).start()
    await asyncio.wrap_future(written)


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
