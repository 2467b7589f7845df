"""The lease under which at-most-once attempts run."""

import sys
import time
from collections import deque

# Both count the time in which the machine was suspended, and neither can be set.
_CLOCK = time.CLOCK_BOOTTIME if sys.platform == "linux" else getattr(time, "CLOCK_MONOTONIC", None)

# The rest of the lease is for the kill to take effect, and for clocks that run at different rates.
_USABLE_FRACTION = 0.95
# The share of its time that an attempt still has when it is asked to stop.
STOP_FRACTION = 0.1


def now() -> float:
    """Read the clock on which leases are measured, in seconds."""
    return time.monotonic() if _CLOCK is None else time.clock_gettime(_CLOCK)


class Lease:
    """The lease that the server grants over one stream. It is made before the Hello is sent.

    A lease counts from when a message left, not from when the answer came, so that no delay on the
    way can stretch it past the server's count.

    Invariants:
    - `_unanswered` holds the time at which each unanswered heartbeat was sent, oldest first.
    - `seconds` is 0 until the server's Welcome states it.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.renewals = 0
        self._renewed_at = now()
        self._unanswered: deque[float] = deque()

    @property
    def deadline(self) -> float:
        """When at-most-once attempts must be killed, on the clock of `now`."""
        return self._renewed_at + _USABLE_FRACTION * self.seconds

    def heartbeat_sent(self) -> None:
        self._unanswered.append(now())

    def heartbeat_answered(self) -> None:
        """Renew the lease from the time at which the oldest unanswered heartbeat was sent."""
        if self._unanswered:
            self._renewed_at = self._unanswered.popleft()
            self.renewals += 1
