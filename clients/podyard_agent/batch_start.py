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
from podyard_agent.console import Streams
from podyard_agent.launch_spec import Account
from podyard_agent.process_runner import ProcessRunner, StartError

Exit = tuple[int, int, resource.struct_rusage]  # as from wait4
Start = tuple[ProcessRunner, Streams]

_POLL_SECONDS = 0.1
_KILLED = 128 + signal.SIGKILL
_NO_USAGE = resource.struct_rusage((0.0, 0.0, *[0] * 14))


class Batch:
    """The supervisor's side of the fork, which writes a line for each start and then each exit."""

    def __init__(self, account: Account, starts: Sequence[Start]) -> None:
        """Make the fork. Raises OSError, and then nothing has started."""
        self._starts = starts
        self._running: set[int] = set()
        self._unread = b""
        self.has_closed = False  # the pipe has come to its end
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
        """Each command's pid or error, in order. Any beyond the list's end were not tried."""
        while self._unread.count(b"\n") < len(self._starts) and not self.has_closed:
            if not select.select([self.pipe], [], [], _POLL_SECONDS)[0]:
                self.kill_if_stopped()
            self._read()
        outcomes: list[int | StartError] = []
        for (runner, _), answer in zip(self._starts, self._lines(len(self._starts)), strict=False):
            number, error, runner.working_dir_note = answer
            outcomes.append(StartError(error, number) if error else number)
        self._running = {each for each in outcomes if isinstance(each, int)}
        # After an early end the next may have started, and so must not start again.
        return [*outcomes, StartError("it was killed as it started", _KILLED)][: len(self._starts)]

    def exits(self) -> list[Exit]:
        """The exits that the fork has told of since the last call."""
        self._read()
        found = [(pid, status, resource.struct_rusage(used)) for pid, status, used in self._lines()]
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
            self.has_closed = not data

    def _lines(self, most: int = -1) -> list[Any]:
        *lines, self._unread = self._unread.split(b"\n", most)
        return list(map(json.loads, lines))


def _serve(account: Account, starts: Sequence[Start], pipe: int) -> NoReturn:
    """Be the fork."""

    def tell(*values: object) -> None:
        os.write(pipe, json.dumps(values).encode() + b"\n")

    try:
        signal.set_wakeup_fd(-1)  # or the supervisor would take this process's signals for its own
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            become(account)
        except OSError as error:
            for _ in starts:
                tell(126, f"this node's agent may not run it as {account['name']}: {error}", "")
            os._exit(0)
        for runner, streams in starts:
            try:
                tell(runner.spawn(streams, None), "", runner.working_dir_note)
            except StartError as error:
                tell(error.exit_code, str(error), runner.working_dir_note)
        # Above all the FIFO `alive`, by which the agent knows that the supervisor has died.
        os.closerange(0, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        while True:
            tell(*os.wait4(-1, 0))  # which raises when no child is left
    finally:
        os._exit(0)
