"""What each step spent its time on, so that an operator can see who or what made one long."""

import logging
import time
from collections import defaultdict, deque
from typing import NamedTuple

from podyard_service.loop.pacing import Origin

_LOGGED_SECONDS = 1.0
_WINDOW_SECONDS = 300
_LOGGED_PARTS = 4

_log = logging.getLogger(__name__)


class Stopwatch:
    """The parts of one step: calls by RPC and caller, timers, scheduling, events and commit."""

    def __init__(self) -> None:
        # Seconds, by cause and caller.
        self.parts: dict[tuple[str, str], float] = defaultdict(float)
        self.start = self._last = time.perf_counter()

    def lap(self, cause: str, caller: str = "") -> None:
        """Put the time since the last lap down to this cause."""
        before, self._last = self._last, time.perf_counter()
        self.parts[cause, caller] += self._last - before

    def lap_of_call(self, origin: Origin) -> None:
        self.lap(origin.rpc, origin.caller)

    @property
    def seconds(self) -> float:
        return self._last - self.start


class TimedStep(NamedTuple):
    """A step's length, and the cause of its longest part."""

    seconds: float
    cause: str
    ended: float  # on the monotonic clock


class LongestStep:
    """Logs each long step, and remembers the longest of the last five minutes.

    Invariants:
    - Each step in `_steps` is shorter and later than the one before it.
    """

    def __init__(self) -> None:
        self._steps: deque[TimedStep] = deque()

    def add(self, stopwatch: Stopwatch) -> None:
        seconds = stopwatch.seconds
        parts = sorted(stopwatch.parts.items(), key=lambda part: -part[1])[:_LOGGED_PARTS]
        if not parts:
            return
        (cause, _), _ = parts[0]
        while self._steps and self._steps[-1].seconds <= seconds:
            self._steps.pop()
        self._steps.append(TimedStep(seconds, cause, time.monotonic()))
        if seconds >= _LOGGED_SECONDS:
            text = ", ".join(
                f"{part:.2f} s {what}{f' by {who}' if who else ''}" for (what, who), part in parts
            )
            _log.warning("a step took %.2f s: %s", seconds, text)

    def latest(self) -> TimedStep | None:
        while self._steps and self._steps[0].ended < time.monotonic() - _WINDOW_SECONDS:
            self._steps.popleft()
        return self._steps[0] if self._steps else None
