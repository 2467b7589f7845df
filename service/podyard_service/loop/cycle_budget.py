"""For how long one step may try pods."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

from podyard_service.engine.core import Engine
from podyard_service.loop.calls import Call
from podyard_service.loop.inbox import Inbox
from podyard_service.loop.pacing import TURN_SECONDS, yield_to_event_loop

_LEAST_SECONDS = 0.02
_SECONDS_PER_OBJECT = 150e-6  # a pod that binds in the step that admits it is written once
_BACKLOG_SECONDS = 0.1  # for a step that no call waits for
_LOGGED_TRY_SECONDS = 0.5

_log = logging.getLogger(__name__)


class CycleBudget:
    """Times the tries of one step, and says when the step must commit.

    A commit costs an fsync and a message to each stream, so a backlog gets long steps, as do the
    calls that have brought many pods. Other callers end such a step early.
    """

    def __init__(
        self,
        engine: Engine,
        begun: Sequence[Call[Any]],
        commands: Inbox,
        reads: Inbox,
        event_loop: asyncio.AbstractEventLoop,
    ) -> None:
        """`begun` are the step's own calls, and the inboxes hold those that wait for its end."""
        self.try_seconds: list[float] = []
        self._queries = engine.queries
        self._slice_weight = engine.settings.slice_weight
        self._most_weight = 0
        self._timers_seconds = 0.0
        self._begun = begun
        self._commands = commands
        self._reads = reads
        self._event_loop = event_loop
        self._start = self._last_try = self._next_pause = time.perf_counter()

    def begin(self) -> None:
        """Start the tries. They get as long as the step's timers took, up to a backlog's time.

        A change to many pods, such as a large array's new priority, keeps the timers busy for many
        steps. If each had one try, a job that those changes wake would get it every time, and no
        pod behind that job would be tried until they end.
        """
        now = time.perf_counter()
        self._timers_seconds, self._start = now - self._start, now
        self._most_weight = self._queries.change_weight() + 2 * self._slice_weight
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._last_try = time.perf_counter()
        self._next_pause = self._last_try + TURN_SECONDS

    def proceed(self) -> bool:
        """Whether another try may follow. The engine's thread calls this after each."""
        now = time.perf_counter()
        self.try_seconds.append(now - self._last_try)
        self._last_try = now
        if now < self._next_pause:
            return True
        if (seconds := self.try_seconds[-1]) >= _LOGGED_TRY_SECONDS:
            _log.warning("one try of %s took %.2f s", self._queries.work_in_try(), seconds)
        if self._queries.change_weight() > self._most_weight:
            return False
        go_on = asyncio.run_coroutine_threadsafe(self._pause(), self._event_loop).result()
        self._begin_turn()
        return go_on

    async def _pause(self) -> bool:
        """If time is left, give the event loop a turn and return True. It owns the inboxes."""
        if time.perf_counter() >= self._start + self._seconds():
            return False
        await yield_to_event_loop(TURN_SECONDS)
        return True

    def _seconds(self) -> float:
        weight = sum(call.weight for call in self._begun)
        least = max(_LEAST_SECONDS, min(self._timers_seconds, _BACKLOG_SECONDS))
        seconds = least + weight * _SECONDS_PER_OBJECT
        if self._reads or self._commands.has_others_than({c.origin.pacer for c in self._begun}):
            return min(seconds, _BACKLOG_SECONDS)
        return seconds if weight or self._commands else _BACKLOG_SECONDS
