"""A minimal gRPC client for one unary method, one call at a time.

The load generator shares cores with the server, and grpc.aio would take much of one for
one-pod calls. This is to Podyard what `http_client` is to its peers.
"""

import asyncio
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from benchmarks.servers import RunError

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DEFAULT_WINDOW, _LARGEST_WINDOW, _FRAME_SIZE = 2**16 - 1, 2**31 - 1, 2**14
_FIRST_DYNAMIC_INDEX = 62


@asynccontextmanager
async def connect(address: str, method: str, token: str) -> AsyncIterator["Connection"]:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": method,
        ":authority": address,
        "content-type": "application/grpc",
        "te": "trailers",
        "authorization": f"Bearer {token}",
    }
    host, _, port = address.rpartition(":")
    transport, connection = await asyncio.get_running_loop().create_connection(
        lambda: Connection(headers), host, int(port)
    )
    try:
        yield connection
    finally:
        transport.abort()


class Connection(asyncio.Protocol):
    def __init__(self, headers: dict[str, str]) -> None:
        # As gRPC's own clients do, the first call enters its headers in the server's HPACK table,
        # and the others refer to them.
        self._first = b"".join(b"\x40" + _string(k) + _string(v) for k, v in headers.items())
        self._later = bytes(0x80 | _FIRST_DYNAMIC_INDEX + n for n in reversed(range(len(headers))))
        self._stream = -1
        self._initial_window = self._connection_window = self._stream_window = _DEFAULT_WINDOW
        self._unsent = self._unread = self._answer = b""
        self._unacknowledged = 0
        self._done: asyncio.Future[bytes] | None = None

    async def call(self, request: bytes) -> bytes:
        if self._transport.is_closing():
            raise RunError("the server closed the connection")
        self._stream += 2
        self._stream_window = self._initial_window
        self._unsent, self._answer = struct.pack(">BI", 0, len(request)) + request, b""
        self._done = asyncio.get_running_loop().create_future()
        headers = self._first if self._stream == 1 else self._later
        self._send(_frame(_HEADERS, _END_HEADERS, self._stream, headers))
        return await self._done

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        settings = struct.pack(">HI", _INITIAL_WINDOW_SIZE, _LARGEST_WINDOW)
        opening = _frame(_SETTINGS, 0, 0, settings) + _grant(_LARGEST_WINDOW - _DEFAULT_WINDOW)
        self._transport.write(_PREFACE + opening)

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("the server closed the connection")

    def data_received(self, data: bytes) -> None:
        data, at, replies = self._unread + data, 0, b""
        while len(data) >= (end := at + 9 + int.from_bytes(data[at : at + 3])):
            kind, flags, stream = struct.unpack_from(">BBI", data, at + 3)
            if stream in (0, self._stream):
                replies += self._handle(kind, flags, stream, data[at + 9 : end])
            at = end
        self._unread = data[at:]
        self._send(replies)

    def _handle(self, kind: int, flags: int, stream: int, payload: bytes) -> bytes:
        """The frame to send in reply, if any."""
        if kind == _DATA:
            self._answer += payload
            self._unacknowledged += len(payload)
            if self._unacknowledged > _LARGEST_WINDOW // 2:
                size, self._unacknowledged = self._unacknowledged, 0
                return _grant(size)
        elif kind == _HEADERS and flags & _END_STREAM:
            # A unary call that fails has no message, so its status needs no decoding.
            if not self._answer:
                self._fail(f"the server refused the call: {payload[-500:]!r}")
            elif self._done and not self._done.done():
                self._done.set_result(self._answer[5:])
        elif kind == _WINDOW_UPDATE and stream:
            self._stream_window += int.from_bytes(payload)
        elif kind == _WINDOW_UPDATE:
            self._connection_window += int.from_bytes(payload)
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            window = settings.get(_INITIAL_WINDOW_SIZE, self._initial_window)
            self._stream_window += window - self._initial_window
            self._initial_window = window
            return _frame(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            return _frame(_PING, _ACK, 0, payload)
        elif kind in (_RESET, _GOAWAY):
            self._fail(f"the server broke off the call: {payload!r}")
        return b""

    def _send(self, frames: bytes) -> None:
        """These frames, and as much of the request as the server's windows allow."""
        parts, at = [frames], 0
        windows = min(self._stream_window, self._connection_window)
        allowed = min(max(windows, 0), len(self._unsent))
        while at < allowed:
            end = min(at + _FRAME_SIZE, allowed)
            flags = _END_STREAM if end == len(self._unsent) else 0
            parts.append(_frame(_DATA, flags, self._stream, self._unsent[at:end]))
            at = end
        self._unsent = self._unsent[allowed:]
        self._stream_window -= allowed
        self._connection_window -= allowed
        if data := b"".join(parts):
            self._transport.write(data)

    def _fail(self, why: str) -> None:
        self._unsent = b""
        if self._done and not self._done.done():
            self._done.set_exception(RunError(why))


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def _grant(size: int) -> bytes:
    return _frame(_WINDOW_UPDATE, 0, 0, size.to_bytes(4))


def _string(text: str) -> bytes:
    if len(data := text.encode()) > 126:
        raise ValueError("a header is too long for a one-byte length")
    return bytes([len(data)]) + data
