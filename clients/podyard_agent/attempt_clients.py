"""The clients inside one attempt: those whose commands run there, and the one on its console."""

import contextlib
import math
import resource
import socket
import time
from collections.abc import Callable
from functools import partial

from podyard_agent.console import Console
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.poller import Poller
from podyard_agent.process_runner import ExecRunner, ProcessRunner, StartError
from podyard_agent.supervisor_socket import Command, Declined, grant

MOST_COMMANDS = 16


class AttemptClients:
    """Serves the connections that the agent makes for an attempt's clients, in its supervisor.

    Invariants:
    - A command runs no longer than its connection lasts, or the attempt.
    - The console outlasts its connections, so that a client can return.
    """

    def __init__(self, spec: LaunchSpec, poller: Poller, wake: Callable[[], None]) -> None:
        """`wake` is called when a client comes to the console, or leaves it."""
        self.console: Console | None = None  # an interactive pod's, from its first client on
        # When an interactive pod has lacked a client for too long, on the monotonic clock.
        self.abandoned_at = time.monotonic() + spec.get("absence_seconds", math.inf)
        self._spec = spec
        self._poller = poller
        self._wake = wake
        self._attached: socket.socket | None = None
        self._commands: dict[ExecRunner, socket.socket | None] = {}

    def pids(self) -> list[int]:
        return [pid for runner in self._commands for pid in runner.pids()]

    def attach(self, connection: socket.socket, size: tuple[int, int]) -> None:
        """Give the console to this client, in place of any other. Raises Declined and OSError."""
        if "console" not in self._spec:
            raise Declined("it is not interactive")
        is_terminal = self._spec["console"] == "terminal"
        self.console = self.console or Console(is_terminal, self._spec["account"])
        if not self.console.outer:
            raise Declined("it is ending")
        self._detach(exit_code=0)
        self.console.resize(size)
        self._attached = connection
        self.abandoned_at = math.inf
        self._poller.watch(connection.fileno(), self._hear_attached)
        grant(connection, self.console.outer)

    def run(
        self,
        connection: socket.socket,
        container: ProcessRunner,
        command: Command,
        size: tuple[int, int],
    ) -> None:
        """Start a command beside a container. Raises Declined and OSError."""
        if len(self._commands) >= MOST_COMMANDS:
            raise Declined(f"{MOST_COMMANDS} commands run in it already, which is the most")
        runner = container.exec_runner(command)
        with contextlib.closing(Console(command["tty"], self._spec["account"])) as console:
            console.resize(size)
            try:
                runner.start(console.inner)
            except StartError as error:
                runner.release()
                raise Declined(str(error)) from None
            grant(connection, console.outer)
        self._commands[runner] = connection
        self._poller.watch(connection.fileno(), partial(self._hear_command, runner, connection))

    def handle_child_exit(self, pid: int, status: int, used: resource.struct_rusage) -> None:
        runner = next(each for each in self._commands if pid in each.pids())
        runner.handle_child_exit(pid, status, used)
        self._end_command(runner)

    def hang_up_if_absent(self) -> None:
        """For an attempt that is stopping. A shell on a terminal ignores SIGTERM, not SIGHUP."""
        if self.console and self.console.inner.is_terminal and not self._attached:
            self.console.hang_up()

    def close(self, exit_code: int) -> None:
        """Kill the commands, and tell all clients that the attempt has ended."""
        for runner in list(self._commands):
            self._end_command(runner)
        if self.console:
            self.console.close()
        self._detach(exit_code)

    def _hear_attached(self) -> None:
        assert self._attached and self.console
        if (data := _receive(self._attached)) == b"":
            self._detach(exit_code=0)
        elif data:
            self.console.end_input()

    def _hear_command(self, runner: ExecRunner, connection: socket.socket) -> None:
        if _receive(connection) == b"":
            runner.kill()
            self._commands[runner] = None
            self._dismiss(connection, 0)

    def _detach(self, exit_code: int) -> None:
        if self._attached:
            self._dismiss(self._attached, exit_code)
            self._attached = None
            self.abandoned_at = time.monotonic() + self._spec["absence_seconds"]
        self._wake()

    def _end_command(self, runner: ExecRunner) -> None:
        runner.release()
        if connection := self._commands.pop(runner):
            self._dismiss(connection, runner.exit_code or 0)

    def _dismiss(self, connection: socket.socket, exit_code: int) -> None:
        self._poller.unwatch(connection.fileno())
        _receive(connection)  # closing with unread bytes would reset the connection
        with connection, contextlib.suppress(OSError):
            connection.send(b"%d" % exit_code)


def _receive(connection: socket.socket) -> bytes | None:
    """What the agent has sent: nothing at the connection's end, and None if there is no news."""
    try:
        return connection.recv(64)
    except BlockingIOError:
        return None
    except OSError:
        return b""
