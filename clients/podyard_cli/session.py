"""Runs a command's work against the server."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import TypeVar

from podyard import AsyncClient, PodyardError, Unavailable
from podyard_cli.terminal import note

T = TypeVar("T")

_FIRST_CONTACT_SECONDS = 1.2
_CONNECT_SECONDS = 0.4


class _Notes(logging.Handler):
    """Prints the SDK's log lines about outages on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        note(f"podyard: {record.getMessage()}")


def with_client(server: str | None, work: Callable[[AsyncClient], Awaitable[T]]) -> T:
    """Run `work` with a client, in an event loop of its own, and return its result.

    A server that is down fails the command at once. One that is busy gets the usual time.
    """

    async def session() -> T:
        async with AsyncClient(server) as client:
            await _make_contact(client.server)
            return await work(client)

    outages = logging.getLogger("podyard.client")
    outages.setLevel(logging.INFO)
    outages.handlers = [_Notes()]
    return asyncio.run(session())


async def _make_contact(server: str) -> None:
    """Raise Unavailable soon if no server is there."""
    async with AsyncClient(server, timeout=_FIRST_CONTACT_SECONDS) as client:
        try:
            await client.get_node("any")
        except Unavailable as error:
            reachable = map(_accepts_connections, server.split(","))
            if str(error).startswith("cannot reach") or not any(reachable):
                raise
        except PodyardError:
            # Any answer shows that the server is there, and the real call gets its own.
            return


def _accepts_connections(server: str) -> bool:
    host, _, port = server.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError:
        return False
    return True
