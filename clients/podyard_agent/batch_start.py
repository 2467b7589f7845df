"""Starts several commands as one account, with one fork in place of one each.

A child that changes its account needs a full fork, which costs more than a short task does. One
that does not can be made by vfork. So one fork changes to the account, and makes all the commands
in the cheap way. It stays their parent, since some programs have themselves killed when theirs
exits, and tells the supervisor of their exits.

The supervisor never takes on the account itself, since the account's pods could then signal it.
They can kill the fork, but the supervisor is a subreaper, and then inherits the commands.
"""

import contextlib
import json
import os
import resource
import select
import signal
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from podyard_agent.accounts import become
from podyard_agent.children import Exit, exited_children
from podyard_agent.console import Streams
from podyard_agent.launch_spec import Account
from podyard_agent.process_runner import ProcessRunner, StartError

Start = tuple[ProcessRunner, Streams]

_POLL_SECONDS = 0.1
_KILLED = 128 + signal.SIGKILL
_NO_USAGE = resource.struct_rusage((0.0, 0.0, *[0] * 14))


class Batch:
    """The supervisor's side of the fork, which writes a line of starts, and then lines of exits."""

    def __init__(self, account: Account, starts: Sequence[Start]) -> None:
        """Make the fork. Raises OSError, and then nothing has started."""
        self._starts = starts
        self._running: set[int] = set()
        self._unread = b""
        self._has_closed = False  # the pipe has come to its end
        self.pipe, writer = os.pipe()
        try:
            self.pid = os.fork()
            if not self.pid:
                _serve(account, starts, writer)
        except OSError:
            os.close(self.pipe)
            raise
        finally:
            os.close(writer)
        os.set_blocking(self.pipe, False)

    def wait_for_starts(self) -> list[int | StartError]:
        """Each command's pid or error, in order."""
        while b"\n" not in self._unread and not self._has_closed:
            if not select.select([self.pipe], [], [], _POLL_SECONDS)[0]:
                self.kill_if_stopped()
            self._read()
        if not (lines := self._lines(most=1)):
            # Any of them may have started, and so must not start again.
            return [StartError("it was killed as it started", _KILLED)] * len(self._starts)
        outcomes: list[int | StartError] = []
        for (runner, _), answer in zip(self._starts, lines[0], strict=True):
            number, error, runner.working_dir_note = answer
            outcomes.append(StartError(error, number) if error else number)
        self._running = {each for each in outcomes if isinstance(each, int)}
        return outcomes

    def exits(self) -> list[Exit]:
        """The exits that the fork has told of since the last call."""
        self._read()
        told = (each for line in self._lines() for each in line)
        found = [(pid, status, resource.struct_rusage(used)) for pid, status, used in told]
        self._running.difference_update(pid for pid, _, _ in found)
        return found

    def untold_exits(self, children: Callable[[], set[int]]) -> list[Exit]:
        """Once the fork is gone: those whose exits it was killed too soon to tell of."""
        untold = self._running and self._running - children()
        return [(pid, signal.SIGKILL, _NO_USAGE) for pid in untold]

    def kill_if_stopped(self) -> None:
        if os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
            os.kill(self.pid, signal.SIGKILL)

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.pipe, 2**16)
            self._unread += data
            self._has_closed = not data

    def _lines(self, most: int = -1) -> list[Any]:
        *lines, self._unread = self._unread.split(b"\n", most)
        return list(map(json.loads, lines))


def _serve(account: Account, starts: Sequence[Start], pipe: int) -> NoReturn:
    """Be the fork."""

    def tell(items: Sequence[object]) -> None:
        data = json.dumps(items).encode() + b"\n"
        while data:
            data = data[os.write(pipe, data) :]

    try:
        signal.set_wakeup_fd(-1)  # or the supervisor would take this process's signals for its own
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            become(account)
        except OSError as error:
            why = f"this node's agent may not run it as {account['name']}: {error.strerror}"
            tell([(126, why, "")] * len(starts))
            os._exit(0)
        tell([_spawn(*each) for each in starts])
        # Above all the FIFO `alive`, by which the agent knows that the supervisor has died.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        while True:
            tell([os.wait4(-1, 0), *exited_children()])  # which raises when no child is left
    finally:
        os._exit(0)


def _spawn(runner: ProcessRunner, streams: Streams) -> tuple[int, str, str]:
    """A command's pid, or else its exit code and its error, and then its note."""
    try:
        return runner.spawn(streams, None), "", runner.working_dir_note
    except StartError as error:
        return error.exit_code, str(error), runner.working_dir_note
