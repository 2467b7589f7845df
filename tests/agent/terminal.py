"""A `podyard` command on a real terminal, as a person at a keyboard has it."""

import contextlib
import fcntl
import os
import re
import select
import subprocess
import termios
import time

from tests.support.processes import PODYARD, eventually

CTRL_C = "\x03"


class Terminal:
    def __init__(self, yard, *args, size=(30, 100)):
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._master, size)
        self._at_first = termios.tcgetattr(self._slave)
        self._unread = ""
        self.process = yard.adopt(
            subprocess.Popen(
                [*PODYARD, *args],
                env=yard.env | {"TERM": "vt220"},
                cwd=yard.folder,
                stdin=self._slave,
                stdout=self._slave,
                stderr=self._slave,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        )

    def type(self, text):
        os.write(self._master, text.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._master, (rows, columns))

    def expect(self, pattern, timeout=60):
        """Read up to the first match, and return that."""
        deadline = time.monotonic() + timeout
        while not (match := re.search(pattern, self._unread)):
            ready, _, _ = select.select([self._master], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"no {pattern!r} in {self._unread!r}"
            self._unread += os.read(self._master, 2**16).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def ask(self, expression):
        """What a shell on the terminal makes of an expression."""
        self.type(f'echo "<""<{expression}>"">"\n')
        return self.expect(r"<<(.*?)>>")[1]

    def until_raw(self):
        while termios.tcgetattr(self._slave) == self._at_first:
            assert self.process.poll() is None, self.expect(r"(?s).+")[0]
            time.sleep(0.02)

    def exit_code(self):
        """The command's, which must have left the terminal as it found it."""
        code = self.process.wait(60)
        assert termios.tcgetattr(self._slave) == self._at_first
        self.hang_up()
        return code

    def hang_up(self):
        for descriptor in (self._master, self._slave):
            with contextlib.suppress(OSError):
                os.close(descriptor)
        self._master = self._slave = -1


def check_shell(terminal):
    """Have a shell show that it has a working terminal, and end it with code 7."""
    terminal.until_raw()
    # Podman sets the size only after the start.
    eventually(lambda: terminal.ask("$(stty size) $TERM") == "30 100 vt220")
    terminal.resize(50, 132)
    eventually(lambda: terminal.ask("$(stty size)") == "50 132")
    terminal.type("sh -c 'echo sleep''ing; exec sleep 600'\n")
    terminal.expect("sleeping")
    terminal.type(CTRL_C)
    terminal.expect(r"\^C")
    assert terminal.ask("$?") == "130"
    terminal.type("exit 7\n")
    assert terminal.exit_code() == 7
