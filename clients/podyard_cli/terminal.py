"""Failures, notes, and making other people's text safe to show."""

import os
import re
import sys
import termios

# Control characters, line separators, the marks that reorder text, and undecodable bytes.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Failure(Exception):
    """An error that ends the command. Its text gives the cause and the remedy in one line."""

    def __init__(self, text: str, exit_code: int = 1) -> None:
        super().__init__(text)
        self.exit_code = exit_code


class UsageFailure(Failure):
    """A failure in the command line itself, with exit code 2."""

    def __init__(self, text: str) -> None:
        super().__init__(text, exit_code=2)


def printable(text: str) -> str:
    """One line in which whatever a terminal would act on is spelled out."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str, flush: bool = False) -> None:
    """Print one line of a command's result."""
    print(printable(text), flush=flush)


def note(text: str) -> None:
    """Print one line that is not part of the result."""
    is_raw = sys.stderr.isatty() and not termios.tcgetattr(sys.stderr)[1] & termios.OPOST
    print(printable(text), end="\r\n" if is_raw else "\n", file=sys.stderr, flush=True)


def discard_stdout() -> None:
    """Point a stdout that has failed at /dev/null, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
