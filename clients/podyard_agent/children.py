"""A supervisor's child processes, which on Linux include the orphans of its attempts."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

Exit = tuple[int, int, resource.struct_rusage]  # as from wait4

_PR_SET_CHILD_SUBREAPER = 36


def become_subreaper() -> bool:
    """Become the parent of this process's orphaned descendants. Return whether that has worked.

    In a container, process 1 may never reap them, and their groups would never be empty.
    """
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(
        _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0
    )


def exited_children() -> Iterator[Exit]:
    """Reap the children that have exited, without waiting."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            yield child


def list_children() -> set[int]:
    """The pids of the children of this process, which must have one thread. Linux only."""
    own = os.getpid()
    try:
        with open(f"/proc/self/task/{own}/children", "rb", buffering=0) as file:
            return set(map(int, file.read().split()))
    except FileNotFoundError:  # a kernel may be built without that file
        return {int(pid) for pid in os.listdir("/proc") if _parent_of(pid) == own}


def kill_children() -> bool:
    """Kill this process's children, adopted ones too. Return False if it could signal none."""
    found = False
    for pid in list_children() if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            found = True
    return found


def _parent_of(pid: str) -> int | None:
    if pid.isdecimal():
        with contextlib.suppress(OSError, IndexError):
            return int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1])
    return None
