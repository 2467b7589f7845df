"""A minimal keep-alive HTTP/1.1 client: the load generator shares cores with the peer."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.servers import LOOPBACK, RunError


@dataclass
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def stream(self, request: bytes) -> AsyncIterator[bytes]:
        """Send a request, wait for a successful status, and return the body's chunks."""
        self.writer.write(request)
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        chunks = self._chunks(head)
        if head[9:10] != b"2":
            body = b"".join([chunk async for chunk in chunks])
            raise RunError(f"HTTP {head[9:12].decode()}: {body[:500]!r}")
        return chunks

    async def call(self, request: bytes) -> bytes:
        return b"".join([chunk async for chunk in await self.stream(request)])

    async def _chunks(self, head: bytes) -> AsyncIterator[bytes]:
        if length := head.partition(b"\r\ncontent-length:")[2]:
            yield await self.reader.readexactly(int(length.split()[0]))
        elif b"\r\ntransfer-encoding: chunked" in head:
            while size := int(await self.reader.readuntil(b"\r\n"), 16):
                yield (await self.reader.readexactly(size + 2))[:-2]
            await self.reader.readexactly(2)
        else:  # the body ends when the connection does
            while chunk := await self.reader.read(1 << 20):
                yield chunk


class Client:
    def __init__(self, port: int, token: str = "") -> None:
        self.port = port
        self.tls: ssl.SSLContext | None = None
        self._common = f"Host: {LOOPBACK}:{port}\r\nContent-Type: application/json\r\n"
        if token:
            self._common += f"Authorization: Bearer {token}\r\n"

    def encode(
        self, path: str, body: Any = None, accept: str = "application/json", method: str = ""
    ) -> bytes:
        """By default a GET request, or a POST if there is a body."""
        data = b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
        method = method or ("POST" if data else "GET")
        head = f"{method} {path} HTTP/1.1\r\n{self._common}"
        return f"{head}Accept: {accept}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        reader, writer = await asyncio.open_connection(LOOPBACK, self.port, ssl=self.tls)
        try:
            yield Connection(reader, writer)
        finally:
            writer.transport.abort()

    async def get(self, path: str) -> bytes:
        async with self.connect() as connection:
            return await connection.call(self.encode(path))
