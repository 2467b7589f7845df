"""Copies an attempt's output to stdout."""

import asyncio
from collections.abc import Callable

from podyard import AsyncClient, AsyncStream, PodyardError, Unavailable
from podyard.v1.pod_service_pb2 import PodRef, ReadLogsResponse
from podyard_cli.running.writing import write
from podyard_cli.terminal import note

_PATIENCE_SECONDS = 30.0
_LONGEST_LINE = 2**20


async def copy_output(
    client: AsyncClient,
    pod: PodRef,
    attempt: int,
    follow: bool,
    is_over: Callable[[], bool] = lambda: False,
    prefix: str = "",
    tail: int | None = None,
) -> None:
    """Copy one attempt's output to stdout. With `tail`, begin so many lines before its end.

    Once `is_over`, all the output exists, and a long silence raises Unavailable.

    With a `prefix`, it writes whole lines that start with it, so that several copies can mix.
    """
    lines = _LinePrefixer(prefix.encode())
    try:
        offset = 0
        if tail is not None:
            last, found, offset = await _last_lines(client.logs(pod, attempt=attempt), tail)
            attempt = found or attempt
            await write(lines.add(last))
        if follow or tail is None:
            pieces = client.logs(pod, attempt=attempt, follow=follow, offset=offset)
            await _copy(pieces, offset, is_over, lines)
    except PodyardError:
        await write(lines.rest())
        raise
    await write(lines.rest())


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


async def _last_lines(pieces: AsyncStream[ReadLogsResponse], count: int) -> tuple[bytes, int, int]:
    """The last lines of some output, its attempt if it has any, and the offset of its end."""
    data, attempt, end = bytearray(), 0, 0
    async with pieces:
        async for piece in pieces:
            data += piece.data
            attempt, end = piece.attempt, piece.offset + len(piece.data)
    start = len(data) - data.endswith(b"\n")
    for _ in range(count):
        if (start := data.rfind(b"\n", 0, start)) < 0:
            break
    return bytes(data[start + 1 :]), attempt, end


async def _copy(
    pieces: AsyncStream[ReadLogsResponse],
    expected: int,
    is_over: Callable[[], bool],
    lines: _LinePrefixer,
) -> None:
    """Write each piece of output, and note the gaps where the node has dropped some."""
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
            await write(lines.add(piece.data))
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
