"""Joins this process's standard streams to a command in a pod, or to an interactive pod."""

import asyncio
import contextlib
import errno
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator
from typing import NoReturn

from podyard import AsyncClient, AsyncExecStream, FailedPrecondition, NotFound, Unavailable
from podyard._internal.well_known import CLIENT_ABSENCE_SECONDS
from podyard.v1.pod_service_pb2 import PodRef
from podyard_cli.running.writing import write
from podyard_cli.terminal import note

_STDIN, _STDERR = 0, 2
_PIECE_BYTES = 2**16


def wants_terminal(asked: bool) -> bool:
    """Whether to heed -t. As with kubectl, it is dropped if standard input is no terminal."""
    if asked and not os.isatty(_STDIN):
        note("warning: standard input is no terminal, so the command gets none either")
        return False
    return asked


class LocalStreams:
    """Passes input and output between this process and one AsyncExecStream after another."""

    def __init__(self, has_input: bool, has_terminal: bool) -> None:
        self._has_input = has_input
        self.has_terminal = has_terminal
        self._input: asyncio.Queue[bytes] = asyncio.Queue(1)
        self._reader: threading.Thread | None = None

    def size(self) -> tuple[int, int] | None:
        """The terminal's rows and columns, if the command is to have one."""
        return termios.tcgetwinsize(_STDIN) if self.has_terminal else None

    async def run(self, stream: AsyncExecStream) -> int:
        """Return the stream's exit code. Raises OSError if this process's terminal has gone."""
        async with stream:
            with self._raw_terminal() as resized:
                sending = asyncio.create_task(self._send_input(stream))
                resizing = asyncio.create_task(_send_sizes(stream, resized))
                showing = asyncio.create_task(_show_output(stream))
                tasks = [sending, resizing, showing]
                try:
                    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    return (showing if showing in done else done.pop()).result()
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)

    async def _send_input(self, stream: AsyncExecStream) -> NoReturn:
        if self._has_input:
            if self._reader is None:
                # A thread, since no event loop can wait for a regular file.
                loop = asyncio.get_running_loop()
                self._reader = threading.Thread(target=self._read, args=(loop,), daemon=True)
                self._reader.start()
            while data := await self._input.get():
                await stream.write(data)
            if self.has_terminal:
                raise OSError(errno.EIO, "the terminal has gone")
        await stream.end_input()
        while True:
            await asyncio.Future()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        data = None
        while data != b"":
            try:
                data = os.read(_STDIN, _PIECE_BYTES)
            except BlockingIOError:
                select.select([_STDIN], [], [])
                continue
            except OSError:
                data = b""
            put = self._input.put(data)
            try:
                asyncio.run_coroutine_threadsafe(put, loop).result()
            except Exception:  # the command is over
                put.close()
                return

    @contextlib.contextmanager
    def _raw_terminal(self) -> Iterator[asyncio.Event]:
        """Leave every key, Ctrl-C included, to the pod. Yields an event that a resize sets."""
        resized = asyncio.Event()
        if not self.has_terminal:
            yield resized
            return
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGWINCH, resized.set)
        resized.set()  # it may have changed since the stream was opened
        saved = termios.tcgetattr(_STDIN)
        if self._has_input:
            tty.setraw(_STDIN, termios.TCSADRAIN)
        try:
            yield resized
        finally:
            loop.remove_signal_handler(signal.SIGWINCH)
            with contextlib.suppress(termios.error):
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, saved)


async def attach(client: AsyncClient, pod: PodRef, streams: LocalStreams) -> None:
    """Stay with an interactive pod to its end. Raises Unavailable if the way to it is cut.

    A terminal outlasts a short outage. Pipes do not, since bytes that were on their way are lost.
    """
    give_up_at = time.monotonic() + CLIENT_ABSENCE_SECONDS
    while True:
        try:
            stream = await client.attach(pod, terminal=streams.size())
        except FailedPrecondition:
            if await _runs_on(client, pod):
                raise
            return
        except NotFound:
            return
        except Unavailable:
            if time.monotonic() > give_up_at:
                raise
            await asyncio.sleep(0.5)
            continue
        try:
            await streams.run(stream)
            return
        except Unavailable as error:
            if not streams.has_terminal:
                raise
            note(f"podyard: {error}; reconnecting")
            give_up_at = time.monotonic() + CLIENT_ABSENCE_SECONDS


async def _runs_on(client: AsyncClient, pod: PodRef) -> bool:
    """Whether a pod still runs after a moment. Its node knows of its end before the server does."""
    with contextlib.suppress(TimeoutError):
        await client.wait(pod, until=lambda state: state.status.phase != "Running", timeout=3)
        return False
    return True


async def _show_output(stream: AsyncExecStream) -> int:
    async for output in stream:
        await write(output.stdout)
        await write(output.stderr, _STDERR)
    assert stream.exit_code is not None
    return stream.exit_code


async def _send_sizes(stream: AsyncExecStream, resized: asyncio.Event) -> NoReturn:
    while True:
        await resized.wait()
        resized.clear()
        with contextlib.suppress(termios.error):
            await stream.resize(*termios.tcgetwinsize(_STDIN))
