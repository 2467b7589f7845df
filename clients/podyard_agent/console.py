"""A command's standard streams, and the terminal or pipes that lead from them to a client."""

import os
import subprocess
import termios
from typing import NamedTuple

from podyard_agent.accounts import hand_over
from podyard_agent.launch_spec import Account


class Streams(NamedTuple):
    """The descriptors that a command is started with."""

    stdout: int
    stderr: int
    stdin: int = subprocess.DEVNULL
    is_terminal: bool = False


class Console:
    """A terminal, or three pipes. `inner` is for the command, and `outer` for its client.

    `outer` is the terminal's master, or else standard output, error and (until its end) input.
    """

    def __init__(self, is_terminal: bool, account: Account | None) -> None:
        """Raises OSError."""
        if is_terminal:
            master, terminal = os.openpty()
            self.inner = Streams(terminal, terminal, terminal, is_terminal=True)
            self.outer = [master]
        else:
            out, err, given = os.pipe(), os.pipe(), os.pipe()
            self.inner = Streams(out[1], err[1], given[0])
            self.outer = [out[0], err[0], given[1]]
        self._inner_descriptors = {self.inner.stdout, self.inner.stderr, self.inner.stdin}
        for descriptor in self._inner_descriptors:
            hand_over(descriptor, account)

    def resize(self, size: tuple[int, int]) -> None:
        """Give a terminal so many rows and columns."""
        if self.inner.is_terminal and self.outer:
            termios.tcsetwinsize(self.outer[0], size)

    def end_input(self) -> None:
        if len(self.outer) == 3:
            os.close(self.outer.pop())

    def hang_up(self) -> None:
        """Close the outer end. If no client has it, a terminal's session gets SIGHUP."""
        while self.outer:
            os.close(self.outer.pop())

    def close(self) -> None:
        self.hang_up()
        while self._inner_descriptors:
            os.close(self._inner_descriptors.pop())
