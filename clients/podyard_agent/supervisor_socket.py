"""What the agent asks of a supervisor for a client, over the supervisor's socket.

A connection carries one request, as a line of JSON, and then one reply with any descriptors. For a
signal that is all. Otherwise the connection lasts as long as the client stays:

    the agent sends a byte      the client's input has ended
    the agent closes it         the client has gone
    the supervisor closes it    the command or the attempt has ended; just before, it sends the exit
                                code in decimal

Supervisors keep running while the agent is upgraded, so this is a stored format: keys may be added.
"""

import contextlib
import json
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

_LONGEST_ADDRESS = 100
_REPLY_BYTES = 4096  # each reply is padded to this, so that a read takes nothing after it
_LONGEST_ERROR = 300
_REQUEST_SECONDS = 1.0
_REPLY_SECONDS = 10.0


class Command(TypedDict):
    """A command to run beside a container."""

    argv: list[str]
    container: str  # empty for the first
    tty: bool
    env: dict[str, str]  # in addition to the container's


class Request(TypedDict):
    """With neither `signal` nor `command`, it attaches to an interactive pod."""

    uid: str
    number: int
    signal: NotRequired[str]  # such as "USR1"
    to_group: NotRequired[bool]
    command: NotRequired[Command]
    size: NotRequired[tuple[int, int]]  # of a terminal, in rows and columns


class Declined(Exception):
    """A supervisor cannot do what was asked. The text is for the client."""

    def __init__(self, message: str, *, too_early: bool = False) -> None:
        super().__init__(message)
        self.too_early = too_early


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            listener.bind(address)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def ask(path: Path, request: Request) -> tuple[socket.socket, list[int]]:
    """Return the connection and the reply's descriptors. Blocks. Raises Declined and OSError."""
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(_REPLY_SECONDS)
        with _address(path) as address:
            connection.connect(address)
        connection.sendall(json.dumps(request).encode() + b"\n")
        data, descriptors, _, _ = socket.recv_fds(connection, _REPLY_BYTES, 3)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        while 0 < len(data) < _REPLY_BYTES and (more := connection.recv(_REPLY_BYTES - len(data))):
            data += more
        if len(data) < _REPLY_BYTES:
            raise ConnectionResetError
        if reply := json.loads(data):
            raise Declined(reply["error"], too_early=reply["too_early"])
        on_failure.pop_all()
    return connection, descriptors


def read_request(connection: socket.socket) -> Request:
    """Raises OSError or ValueError if the agent fails to send one at once."""
    connection.settimeout(_REQUEST_SECONDS)
    with connection.makefile("rb") as lines:
        request: Request = json.loads(lines.readline())
    connection.setblocking(False)
    return request


def grant(connection: socket.socket, descriptors: Sequence[int] = ()) -> None:
    with contextlib.suppress(OSError):  # the connection's end tells that the agent has gone
        socket.send_fds(connection, [b"{}".ljust(_REPLY_BYTES)], descriptors)


def decline(connection: socket.socket, why: Declined) -> None:
    reply = {"error": str(why)[:_LONGEST_ERROR], "too_early": why.too_early}
    with connection, contextlib.suppress(OSError):
        connection.send(json.dumps(reply).encode().ljust(_REPLY_BYTES))


@contextlib.contextmanager
def _address(path: Path) -> Iterator[str]:
    """A name for a socket that fits in a socket's address, which may take a link for a moment."""
    if len(bytes(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    link = Path("/tmp", f"podyard-{os.urandom(16).hex()}")
    link.symlink_to(path.parent)
    try:
        yield str(link / path.name)
    finally:
        link.unlink()
