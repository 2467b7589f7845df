"""Answers that are shared for a moment, so that many open pages cost what one does."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from podyard_service.engine.cache import Cache
from podyard_service.engine.core import Engine
from podyard_service.loop.calls import Step
from podyard_service.loop.scheduler_loop import SchedulerLoop

_T = TypeVar("_T")

_KEEP_FACTOR = 50  # a read is kept for this many times as long as it held up the scheduler
_MAX_ANSWERS = 256


@dataclass
class _Answer:
    """The task that gives an answer, and when that expires: never, while the task runs."""

    task: asyncio.Task[Any]
    expires: float = math.inf


class ResponseCache:
    """The dashboard's recent answers, by key.

    Invariants:
    - Requests for a key share one task while it runs, and its answer until that expires.
    - A failure is given only to the requests that were waiting for it.
    """

    def __init__(self, scheduler: SchedulerLoop) -> None:
        self._scheduler = scheduler
        self._answers: Cache[Hashable, _Answer] = Cache(_MAX_ANSWERS)

    async def read(self, key: Hashable, read: Callable[[Engine], _T]) -> _T:
        """What `read` finds between two steps, or has found lately."""
        cost = 0.0

        def timed(step: Step) -> _T:
            nonlocal cost
            start = time.thread_time()
            found = read(step.engine)
            cost = time.thread_time() - start
            return found

        return await self.get(
            key, lambda: self._scheduler.read(timed), lambda: max(1, _KEEP_FACTOR * cost)
        )

    async def get(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, _T]],
        seconds: Callable[[], float] = lambda: 1,
    ) -> _T:
        """What `work` gives, or has given within `seconds`. It outlives a client that leaves."""
        answer = self._answers.use(key)
        if answer is None or answer.expires <= time.monotonic():
            answer = self._answers[key] = _Answer(asyncio.create_task(work()))
            answer.task.add_done_callback(lambda task: self._finish(key, answer, seconds))
        result: _T = await asyncio.shield(answer.task)
        return result

    def _finish(self, key: Hashable, answer: _Answer, seconds: Callable[[], float]) -> None:
        failed = answer.task.cancelled() or answer.task.exception()
        if not failed:
            answer.expires = time.monotonic() + seconds()
        elif self._answers.get(key) is answer:
            del self._answers[key]
