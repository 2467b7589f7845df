"""Lets a client into a running attempt: to run a command, attach, reach a port or send a signal."""

import asyncio
import contextlib
import logging
import os
import socket
import time
import uuid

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
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def enter(watcher: AttemptWatcher, order: ExecOrder, threads: ThreadPool) -> ExecEnd:
    """Reach an Exec's target. Raises CannotDo."""
    target, attempt = order.target, watcher.attempt
    log.info("%s enters %s: %s", order.caller, attempt, target.WhichOneof("target"))
    if target.HasField("port"):
        return await _connect(watcher, target.port, threads)
    request = Request(uid=attempt.uid, number=attempt.number, size=size_of(target.window_size))
    exec_id = ""
    if target.HasField("command"):
        stated = target.command
        env = {"TERM": stated.term} if stated.term else {}
        if watcher.has_image:
            exec_id = env[_EXEC_ID] = uuid.uuid4().hex
        request["command"] = Command(
            argv=list(stated.argv), container=stated.container, tty=stated.tty, env=env
        )

    def on_close() -> None:
        if exec_id:
            threads.start(_kill_marked, exec_id)

    return ConsoleEnd(*await _ask(watcher, request, threads), on_close)


async def send_signal(watcher: AttemptWatcher, order: SignalOrder, threads: ThreadPool) -> None:
    """Have an attempt's supervisor send a signal. Raises CannotDo."""
    attempt = watcher.attempt
    request = Request(
        uid=attempt.uid, number=attempt.number, signal=order.signal, to_group=order.to_group
    )
    connection, _ = await _ask(watcher, request, threads)
    connection.close()


async def _ask(
    watcher: AttemptWatcher, request: Request, threads: ThreadPool
) -> tuple[socket.socket, list[int]]:
    if "work_dir" not in watcher.spec:
        raise CannotDo("an agent of 0.1.0 started it, whose pods cannot be entered or signalled")
    path = watcher.slot.supervisor.directory.socket
    deadline = time.monotonic() + _START_SECONDS
    while True:
        asking = asyncio.ensure_future(threads.call(ask, path, request))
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


def _close_unused(asking: asyncio.Future[tuple[socket.socket, list[int]]]) -> None:
    if not (asking.cancelled() or asking.exception()):
        connection, descriptors = asking.result()
        connection.close()
        for descriptor in descriptors:
            os.close(descriptor)


async def _connect(watcher: AttemptWatcher, port: int, threads: ThreadPool) -> PortEnd:
    """Connect to a port of the attempt's. Pods share the node's network, so others' are refused."""
    address = await threads.call(_listening_address, watcher, port)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return PortEnd(*await asyncio.open_connection(address, port))
    except OSError as error:
        raise CannotDo(f"cannot connect to port {port}: {error.strerror or 'no answer'}") from None


def _listening_address(watcher: AttemptWatcher, port: int) -> str:
    key = watcher.attempt.uid, watcher.attempt.number
    for process in ProcessTable().by_attempt({key: watcher.read_sessions()})[key]:
        with contextlib.suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
                    return _LOOPBACK.get(each.laddr.ip, each.laddr.ip)
    raise CannotDo(f"none of its processes listens on port {port}")


def _kill_marked(exec_id: str) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(_EXEC_ID) == exec_id:
                process.kill()
