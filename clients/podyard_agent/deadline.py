"""The means by which a supervisor has an at-most-once attempt dead by the end of its lease.

The supervisor stops the attempt itself. On Linux the kernel backs it up: a timer kills a supervisor
that is frozen or stuck on a disk, and a supervisor's death kills its process groups.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import struct
import sys
import time
from collections.abc import Callable
from functools import cache

# Both count the time in which the machine was suspended, and all processes read them alike.
_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC

# Shares of the time that was left at the latest renewal. The deadline is a twentieth of the lease
# before its end, so the kernel's kill still falls inside it.
_STOP_FRACTION = 0.1
_TIMER_FRACTION = 0.025

_SIGEV_SIGNAL = 0
_TIMER_ABSTIME = 1


def now() -> float:
    """Read the clock on which leases are measured, in seconds."""
    return time.clock_gettime(_CLOCK)


class LeaseDeadline:
    """When to stop and when to kill an at-most-once attempt, on the clock of `now`.

    Invariants:
    - `stop_at` is no later than `kill_at`.
    - Until `cancel`, the kernel's timer, where there is one, is set to kill this process no earlier
      than `kill_at`.
    """

    def __init__(self, moment: float) -> None:
        self._set_timer = _kernel_timer()
        self.move_to(moment)

    def move_to(self, moment: float) -> None:
        """Set `kill_at` to `moment`, and `stop_at` and the kernel's timer to match."""
        left = max(0.0, moment - now())
        self.kill_at = moment
        self.stop_at = moment - _STOP_FRACTION * left
        self._set_timer(moment + _TIMER_FRACTION * left)

    def cancel(self) -> None:
        """Disarm the kernel's timer. Nothing runs any more, so writing the result may take long."""
        self._set_timer(0)


class KillPipe:
    """A pipe that has the kernel kill a process group as soon as either end is closed.

    The supervisor holds both ends, so its death kills the group. It works on Linux only.
    """

    def __init__(self) -> None:
        self._ends = os.pipe() if sys.platform == "linux" else ()

    def arm(self) -> None:
        """Aim the pipe at the calling process's group.

        Call this in the group's leader before its exec, so that the command never runs unguarded.
        """
        if sys.platform == "linux":
            for end in self._ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid())
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        """Close the pipe, which kills whatever is left of the group."""
        ends = self._ends
        self._ends = ()
        for end in ends:
            os.close(end)


@cache
def _kernel_timer() -> Callable[[float], object]:
    """Return a function that sets when the kernel kills this process, with 0 for never."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            libc = ctypes.CDLL(None)
            if not hasattr(libc, "timer_create"):
                libc = ctypes.CDLL("librt.so.1")
            timer = ctypes.c_void_p()
            event = struct.pack("Pii", 0, signal.SIGKILL, _SIGEV_SIGNAL).ljust(64, b"\0")
            if libc.timer_create(_CLOCK, event, ctypes.byref(timer)) == 0:

                def set_timer(moment: float) -> None:
                    seconds, nanoseconds = divmod(int(moment * 1e9), 10**9)
                    when = struct.pack("4l", 0, 0, seconds, nanoseconds)
                    libc.timer_settime(timer, _TIMER_ABSTIME, when, None)

                return set_timer
    return lambda moment: None
