"""A way to PostgreSQL over loopback that can fall silent, as a network does."""

import asyncio
import contextlib
from typing import Self
from urllib.parse import quote, urlencode

from benchmarks.servers import LOOPBACK


class Relay:
    """Passes connections to `url` on to the database, inside an `async with` block."""

    def __init__(self, database_url: str) -> None:
        from podyard_storage.postgres_url import parse_url  # it needs psycopg

        self.url = ""
        self._parameters = parse_url(database_url).parameters
        self._silent = False
        self._writers: list[asyncio.StreamWriter] = []
        self._copying: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._serve, LOOPBACK, 0)
        here = {"host": LOOPBACK, "port": self._listener.sockets[0].getsockname()[1]}
        self.url = f"postgresql://?{urlencode(self._parameters | here, quote_via=quote)}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        for writer in self._writers:
            writer.close()
        await asyncio.gather(*self._copying)

    def fall_silent(self) -> None:
        """Pass nothing on any more, not even the end of a connection."""
        self._silent = True

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host = self._parameters.get("host", LOOPBACK)
        port = self._parameters.get("port", "5432")
        if host.startswith("/"):
            far_reader, far_writer = await asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
        else:
            far_reader, far_writer = await asyncio.open_connection(host, port)
        self._writers += writer, far_writer
        for source, target in ((reader, far_writer), (far_reader, writer)):
            self._copying.append(asyncio.create_task(self._copy(source, target)))

    async def _copy(self, source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(2**16):
                if not self._silent and not target.is_closing():
                    target.write(data)
        if not self._silent:
            target.close()
