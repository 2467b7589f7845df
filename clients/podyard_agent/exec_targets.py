"""Lets a client into a running attempt: to run a command, attach, reach a port or send a signal."""

import asyncio
import contextlib
import logging
import os
import socket
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

import psutil

from podyard._internal.agent_hooks import CannotDo, ExecEnd
from podyard.v1.agent_service_pb2 import ExecOrder, SignalOrder
from podyard_agent.attempt_watcher import AttemptWatcher
from podyard_agent.exec_ends import ConsoleEnd, PortEnd, size_of
from podyard_agent.processes import ProcessTable
from podyard_agent.supervisor_socket import Command, Declined, Request, ask
from podyard_agent.thread_pool import ThreadPool

log = logging.getLogger("podyard.agent")

# A command in a container outlives the runtime's client, and is found by this variable.
_EXEC_ID = "PODYARD_EXEC_ID"
_START_SECONDS = 10.0  # for which a request waits for a container that is on its way up
_CONNECT_SECONDS = 5.0
# Each takes up to four of the agent's descriptors, of which it may have only 1,024.
_MOST_STREAMS = 160
_MOST_OF_AN_ATTEMPT = 48
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ExecTargets:
    """Reaches into attempts for clients. Its methods raise CannotDo.

    It has threads of its own and limits its streams, so that no client holds up starts and exits.
    """

    def __init__(self) -> None:
        self._threads = ThreadPool()
        self._streams: Counter[AttemptWatcher] = Counter()
        # The process that last had a port, which spares a search for each further connection.
        self._listeners: WeakKeyDictionary[AttemptWatcher, psutil.Process] = WeakKeyDictionary()

    async def close(self) -> None:
        await self._threads.close()

    async def enter(self, watcher: AttemptWatcher, order: ExecOrder) -> ExecEnd:
        target = order.target
        log.info("%s enters %s: %s", order.caller, watcher.attempt, target.WhichOneof("target"))
        if self._streams[watcher] >= _MOST_OF_AN_ATTEMPT or self._streams.total() >= _MOST_STREAMS:
            raise CannotDo(
                f"a pod takes {_MOST_OF_AN_ATTEMPT} connections at once, and a node {_MOST_STREAMS}"
            )
        with contextlib.ExitStack() as cleanup:
            self._streams[watcher] += 1
            cleanup.callback(self._count_end, watcher)
            if target.HasField("port"):
                reader, writer = await self._connect(watcher, target.port)
                return PortEnd(reader, writer, cleanup.pop_all().close)
            request = _request(watcher)
            request["size"] = size_of(target.window_size)
            if target.HasField("command"):
                stated = target.command
                env = {"TERM": stated.term} if stated.term else {}
                if watcher.has_image:
                    env[_EXEC_ID] = f"{watcher.attempt.uid}.{uuid.uuid4().hex}"
                    cleanup.callback(self._threads.start, _kill_marked, (env[_EXEC_ID],))
                request["command"] = Command(
                    argv=list(stated.argv), container=stated.container, tty=stated.tty, env=env
                )
            connection, descriptors = await self._ask(watcher, request)
            return ConsoleEnd(connection, descriptors, cleanup.pop_all().close)

    async def send_signal(self, watcher: AttemptWatcher, order: SignalOrder) -> None:
        request = _request(watcher)
        request["signal"], request["to_group"] = order.signal, order.to_group
        connection, _ = await self._ask(watcher, request)
        connection.close()

    async def kill_abandoned(self, adopted: Iterable[AttemptWatcher]) -> None:
        """Kill the commands that an earlier agent's clients have left in containers."""
        if marks := tuple(f"{each.attempt.uid}." for each in adopted if each.has_image):
            await self._threads.call(_kill_marked, marks)

    def _count_end(self, watcher: AttemptWatcher) -> None:
        self._streams -= Counter([watcher])

    async def _ask(
        self, watcher: AttemptWatcher, request: Request
    ) -> tuple[socket.socket, list[int]]:
        path = watcher.slot.supervisor.directory.socket
        deadline = time.monotonic() + _START_SECONDS
        while True:
            asking = asyncio.ensure_future(self._threads.call(ask, path, request))
            try:
                return await asyncio.shield(asking)
            except asyncio.CancelledError:
                asking.add_done_callback(_close_unused)
                raise
            except Declined as declined:
                if not declined.too_early or time.monotonic() > deadline:
                    raise CannotDo(str(declined)) from None
            except OSError as error:
                raise CannotDo(f"its supervisor does not answer: {error}") from None
            await asyncio.sleep(0.2)

    async def _connect(
        self, watcher: AttemptWatcher, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to a port of the attempt's. Pods share the network, so others' are refused."""
        likely = self._listeners.get(watcher)
        self._listeners[watcher], address = await self._threads.call(
            _find_listener, watcher, port, likely
        )
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
        except OSError as error:
            why = error.strerror or "no answer"
            raise CannotDo(f"cannot connect to port {port}: {why}") from None


def _request(watcher: AttemptWatcher) -> Request:
    if "work_dir" not in watcher.spec:
        raise CannotDo("an agent of 0.1.0 started it, whose pods cannot be entered or signalled")
    return Request(uid=watcher.attempt.uid, number=watcher.attempt.number)


def _close_unused(asking: asyncio.Future[tuple[socket.socket, list[int]]]) -> None:
    if not (asking.cancelled() or asking.exception()):
        connection, descriptors = asking.result()
        connection.close()
        for descriptor in descriptors:
            os.close(descriptor)


def _find_listener(
    watcher: AttemptWatcher, port: int, likely: psutil.Process | None
) -> tuple[psutil.Process, str]:
    """The attempt's process that listens on a port, and the address to reach it at. Blocks."""

    def candidates() -> Iterator[psutil.Process]:
        if likely and likely.is_running():
            yield likely
        key = watcher.attempt.uid, watcher.attempt.number
        yield from ProcessTable().by_attempt({key: watcher.read_sessions()})[key]

    for process in filter(watcher.may_own, candidates()):
        with contextlib.suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
                    return process, _LOOPBACK.get(each.laddr.ip, each.laddr.ip)
    raise CannotDo(f"none of its processes listens on port {port}")


def _kill_marked(marks: tuple[str, ...]) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(_EXEC_ID, "").startswith(marks):
                process.kill()
