"""Starts several commands as one account, with one fork in place of one each.

A child that changes its account needs a full fork, which costs more than a short task does. One
that does not can be made by vfork. So one fork changes to the account, makes all the commands in
the cheap way, and exits. The supervisor is a subreaper, so they then become its children.

The supervisor never takes on the account itself, since the account's pods could then signal it.
They can signal the fork, but thereby harm only commands that they could kill anyway.
"""

import json
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from podyard_agent.accounts import become
from podyard_agent.console import Streams
from podyard_agent.files import read_available
from podyard_agent.launch_spec import Account
from podyard_agent.process_runner import ProcessRunner, StartError

_LONGEST_TEXT = 300  # so that all answers fit in a pipe
_KILLED = 128 + signal.SIGKILL


def start_batch(
    account: Account, starts: Sequence[tuple[ProcessRunner, Streams]]
) -> list[int | StartError]:
    """Spawn these runners' commands in order, and give each one's pid or error. Raises OSError.

    If the list is shorter, the rest were not tried.
    """
    answers, writer = os.pipe()
    try:
        if not (fork := os.fork()):
            _spawn_all(account, starts, writer)
        _, status = os.waitpid(fork, os.WUNTRACED)
        if os.WIFSTOPPED(status):
            os.kill(fork, signal.SIGKILL)
            os.waitpid(fork, 0)
        os.set_blocking(answers, False)
        lines = read_available(answers).splitlines()
    finally:
        os.close(answers)
        os.close(writer)
    outcomes: list[int | StartError] = []
    for (runner, _), line in zip(starts, lines, strict=False):
        number, error, runner.working_dir_note = json.loads(line)
        outcomes.append(StartError(error, number) if error else number)
    if os.WIFSIGNALED(status) or os.WIFSTOPPED(status):
        # The next may have started, and so must not start again. It is killed as an orphan.
        outcomes.append(StartError("it was killed as it started", _KILLED))
    return outcomes[: len(starts)]


def _spawn_all(
    account: Account, starts: Sequence[tuple[ProcessRunner, Streams]], answers: int
) -> NoReturn:
    """In the fork: answer for each start with its pid or exit code, its error, and its note."""
    try:
        signal.set_wakeup_fd(-1)  # or the supervisor would take this process's signals for its own
        try:
            become(account)
        except OSError:
            os._exit(1)  # each start then finds the error by itself
        for runner, streams in starts:
            try:
                number, why = runner.spawn(streams, None), ""
            except StartError as error:
                number, why = error.exit_code, str(error)
            answer = number, why[:_LONGEST_TEXT], runner.working_dir_note[:_LONGEST_TEXT]
            os.write(answers, json.dumps(answer).encode() + b"\n")
        os._exit(0)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)
