"""The agent's ends of an Exec: the descriptors of a command or a console, or a TCP connection."""

import asyncio
import contextlib
import os
import signal
import socket
import termios
from collections.abc import AsyncIterator, Callable

from podyard._internal.agent_hooks import ExecEnd
from podyard.v1.exec_pb2 import Closed, ExecInput, ExecOutput, WindowSize

_PIECE_BYTES = 2**16
# What is still read once a command has ended: more than its pipes can hold, but not all that a
# process which it has left behind goes on writing.
_LAST_PIECES = 32


def size_of(size: WindowSize) -> tuple[int, int]:
    return min(max(size.rows, 0), 65535), min(max(size.columns, 0), 65535)


class ConsoleEnd(ExecEnd):
    """The outer end of a `Console`, and the connection on which its supervisor tells of the end."""

    def __init__(
        self, connection: socket.socket, descriptors: list[int], on_close: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._connection = connection
        self._on_close = on_close
        self._is_terminal = len(descriptors) == 1
        self._outputs = descriptors[:2]
        self._input = descriptors[-1] if len(descriptors) != 2 else None
        self._open = set(descriptors)
        self._exit_code: asyncio.Future[int] = self._loop.create_future()
        connection.setblocking(False)
        for descriptor in descriptors:
            os.set_blocking(descriptor, False)
        self._loop.add_reader(connection.fileno(), self._hear_end)

    async def write(self, piece: ExecInput) -> None:
        if self._input is None:
            return
        if piece.HasField("window_size") and self._is_terminal:
            termios.tcsetwinsize(self._input, size_of(piece.window_size))
        elif piece.HasField("end") and not self._is_terminal:
            self._open.remove(self._input)
            os.close(self._input)
            self._input = None
            with contextlib.suppress(OSError):
                self._connection.send(b"\0")
        else:
            await self._write(self._input, memoryview(piece.data))

    async def outputs(self) -> AsyncIterator[ExecOutput]:
        unended = dict(zip(self._outputs, (False, True), strict=False))
        rounds_left = _LAST_PIECES
        while unended and rounds_left:
            has_ended, was_idle = self._exit_code.done(), True
            for descriptor, is_stderr in list(unended.items()):
                if data := _read(descriptor):
                    was_idle = False
                    yield ExecOutput(stderr=data) if is_stderr else ExecOutput(stdout=data)
                elif data is not None:
                    del unended[descriptor]
            if has_ended:
                rounds_left = 0 if was_idle else rounds_left - 1
            elif was_idle and unended:
                await self._until_ready(list(unended), to_write=False)
        yield ExecOutput(closed=Closed(exit_code=await asyncio.shield(self._exit_code)))

    def close(self) -> None:
        if self._connection.fileno() >= 0:
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()
            for descriptor in self._open:
                os.close(descriptor)
            self._on_close()

    async def _write(self, descriptor: int, data: memoryview) -> None:
        while data and not self._exit_code.done():
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                await self._until_ready([descriptor], to_write=True)
            except OSError:  # the command has closed its input
                return

    async def _until_ready(self, descriptors: list[int], to_write: bool) -> None:
        """Wait until one of the descriptors is ready, or the command has ended."""
        loop = self._loop
        ready: asyncio.Future[int] = loop.create_future()

        def wake() -> None:
            if not ready.done():
                ready.set_result(0)

        for descriptor in descriptors:
            (loop.add_writer if to_write else loop.add_reader)(descriptor, wake)
        try:
            await asyncio.wait([ready, self._exit_code], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for descriptor in descriptors:
                (loop.remove_writer if to_write else loop.remove_reader)(descriptor)

    def _hear_end(self) -> None:
        if (said := _read(self._connection.fileno())) is not None:
            self._loop.remove_reader(self._connection.fileno())
            # A supervisor that says nothing has died, and the command is killed.
            self._exit_code.set_result(int(said or 128 + signal.SIGKILL))


class PortEnd(ExecEnd):
    """A TCP connection to a pod."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        on_close: Callable[[], None],
    ) -> None:
        self._on_close = on_close
        self._reader = reader
        self._writer = writer

    async def write(self, piece: ExecInput) -> None:
        # After an error, the end of the output tells the client.
        with contextlib.suppress(OSError, RuntimeError):
            if piece.HasField("end"):
                self._writer.write_eof()
            elif piece.data:
                self._writer.write(piece.data)
                await self._writer.drain()

    async def outputs(self) -> AsyncIterator[ExecOutput]:
        with contextlib.suppress(OSError):
            while data := await self._reader.read(_PIECE_BYTES):
                yield ExecOutput(stdout=data)
        yield ExecOutput(closed=Closed())

    def close(self) -> None:
        self._writer.transport.abort()
        self._on_close()


def _read(descriptor: int) -> bytes | None:
    """What a descriptor holds: nothing at its end, and None if there is nothing yet."""
    try:
        return os.read(descriptor, _PIECE_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # the end of a terminal
        return b""
