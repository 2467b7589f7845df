"""Copies an attempt's output to stdout."""

import asyncio
import os
import select
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future

from podyard import AsyncClient, AsyncStream, PodyardError, Unavailable
from podyard.v1.pod_service_pb2 import PodRef, ReadLogsResponse
from podyard_cli.terminal import note

_PATIENCE_SECONDS = 30.0
_LONGEST_LINE = 2**20

# A write whose copy was cancelled ends before the next copy's first.
_writing = threading.Lock()


async def copy_output(
    client: AsyncClient,
    pod: PodRef,
    attempt: int,
    follow: bool,
    is_over: Callable[[], bool] = lambda: False,
    prefix: str = "",
) -> None:
    """Copy one attempt's output to stdout.

    Once `is_over`, all the output exists, and a long silence raises Unavailable.

    With a `prefix`, it writes whole lines that start with it, so that several copies can mix.
    """
    lines = _LinePrefixer(prefix.encode())
    try:
        await _copy(client.logs(pod, attempt=attempt, follow=follow), is_over, lines)
    except PodyardError:
        await _write(lines.rest())
        raise
    await _write(lines.rest())


class _LinePrefixer:
    """Puts a prefix before each line of output. With no prefix, it passes output on as it is.

    Invariants:
    - With a prefix, only whole lines come out. `_unfinished` holds the start of the next, which is
      shorter than _LONGEST_LINE.
    """

    def __init__(self, prefix: bytes) -> None:
        self._prefix = prefix
        self._unfinished = b""

    def add(self, data: bytes) -> bytes:
        """Take more output, and return the lines that it completes.

        A carriage return ends a line too, as progress bars have no other.
        """
        if not self._prefix:
            return data
        lines = (self._unfinished + data).splitlines(keepends=True)
        # A last carriage return may be the first half of a line's end.
        unended = lines and not lines[-1].endswith(b"\n") and len(lines[-1]) < _LONGEST_LINE
        self._unfinished = lines.pop() if unended else b""
        return b"".join(map(self._prefixed, lines))

    def rest(self) -> bytes:
        """The unfinished line as a whole one, for the end of the output."""
        return self._unfinished and self._prefixed(self._unfinished)

    def _prefixed(self, line: bytes) -> bytes:
        return self._prefix + line.rstrip(b"\r\n") + b"\n"


async def _copy(
    pieces: AsyncStream[ReadLogsResponse], is_over: Callable[[], bool], lines: _LinePrefixer
) -> None:
    """Write each piece of output, and note the gaps where the node has dropped some."""
    expected = 0
    gaps = []
    async with pieces:
        while piece := await _next_piece(pieces, is_over):
            if piece.offset > expected:
                gaps.append(piece.offset - expected)
                if len(gaps) == 1:
                    note(
                        f"podyard: the node no longer has {gaps[0]} bytes of output;"
                        " `podyard run --output FILE` keeps all of a pod's"
                    )
            expected = piece.offset + len(piece.data)
            await _write(lines.add(piece.data))
    if len(gaps) > 1:
        note(f"podyard: in all, {sum(gaps)} bytes of output are missing, in {len(gaps)} places")


async def _next_piece(
    pieces: AsyncStream[ReadLogsResponse], is_over: Callable[[], bool]
) -> ReadLogsResponse | None:
    """The next piece, or None at the end. A long silence after `is_over` raises Unavailable."""
    while True:
        was_over = is_over()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await anext(pieces, None)
        except TimeoutError:
            if was_over:
                raise Unavailable(
                    "its node does not answer; `podyard logs` shows it once the agent is back"
                ) from None


async def _write(data: bytes) -> None:
    """Write to stdout without blocking the event loop.

    A reader that stalls, as a pager does, must hold up neither signals nor the exit. So this uses a
    daemon thread, and passes by the lock of `sys.stdout`, which the exit takes.
    """
    if not data:
        return
    written: Future[None] = Future()
    written.set_running_or_notify_cancel()
    descriptor = sys.stdout.fileno()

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
