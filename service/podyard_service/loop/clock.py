"""The server's clock, which follows the system's but never jumps."""

import logging
import threading
import time

_SLEW = 0.01  # the most by which a second is stretched or shortened to close a gap
_LOGGED_JUMP_SECONDS = 1.0
_FOLLOWED_GAP_SECONDS = 30.0  # far more than a renewal of the lease and a poll take
# Unlike time.monotonic, these also count the time for which the machine was suspended.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_log = logging.getLogger(__name__)


class SteadyClock:
    """Gives the time that the engine is told, in seconds since 1970.

    The engine measures time limits, retries and usage by it. If it jumped with the system's clock,
    pods would be killed early and billed for hours that never passed. So it starts at the system's
    time, and closes any later gap by running slightly fast or slow, as an NTP daemon does.
    Any thread may read it.
    """

    def __init__(self) -> None:
        self.offset = 0.0  # how far the system's clock was ahead at the last reading
        self._uptime = time.clock_gettime(_UPTIME)
        self._time = time.time()
        self._lock = threading.Lock()

    def now(self) -> float:
        with self._lock:
            return self._advance()

    def _advance(self) -> float:
        uptime = time.clock_gettime(_UPTIME)
        elapsed = uptime - self._uptime
        gap = time.time() - (self._time + elapsed)
        if abs(jump := gap - self.offset) > _LOGGED_JUMP_SECONDS:
            _log.warning("the system's clock has jumped by %+.0f s; durations ignore that", jump)
        correction = max(-_SLEW * elapsed, min(gap, _SLEW * elapsed))
        self._uptime = uptime
        self._time += elapsed + correction
        self.offset = gap - correction
        return self._time

    def follow(self, leaders_time: float) -> None:
        """Take over the time that the leader had a moment ago, if it is far from this clock's.

        The stored deadlines are by the leader's clock, and must mean the same after a failover.
        """
        gap = leaders_time - self.now()
        if abs(gap) > _FOLLOWED_GAP_SECONDS:
            _log.warning("the leader's clock is %+.0f s from this server's, which follows it", gap)
            with self._lock:
                self._time += gap
                self.offset -= gap
