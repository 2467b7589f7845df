"""A call that a servicer leaves for the engine, and the step that applies it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, Generic, TypeAlias, TypeVar

from podyard_service.engine.core import Engine
from podyard_service.engine.slices import Sliced
from podyard_service.loop.pacing import Origin
from podyard_service.loop.receipts import IdempotencyKey
from podyard_storage.records import Position

_T = TypeVar("_T")

_CALLS_SECONDS = 0.05  # after this, a step begins no further call, and sliced ones yield


class Step:
    """What a call's function is given. One object serves all the steps of an engine.

    So a function that yields finds the later step's time and position here when it goes on.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.now = 0.0
        self.position = Position("", 0)  # the latest that is committed
        self._call_start = self._calls_end = 0.0
        self._event_loop = asyncio.get_running_loop()

    def has_time(self) -> bool:
        """Whether a call may go on. If not, one that works in slices yields."""
        if self.engine.queries.change_weight() >= self.engine.settings.slice_weight:
            return False
        return time.perf_counter() < self._calls_end

    def begin_calls(self) -> None:
        self._calls_end = time.perf_counter() + _CALLS_SECONDS

    def begin_call(self) -> None:
        self._call_start = time.perf_counter()

    def extend_after_replay(self) -> None:
        """Give the call as much time again as it has used, so that replays at most double it."""
        now = time.perf_counter()
        self._calls_end = now + max(now - self._call_start, _CALLS_SECONDS)

    def on_event_loop(self, function: Callable[[], _T]) -> _T:
        """Call a function on the event loop's thread, to which streams and leases belong."""

        async def call() -> _T:
            return function()

        return asyncio.run_coroutine_threadsafe(call(), self._event_loop).result()


# It runs on the engine's thread. If it is a generator, it goes on in the next step after a yield.
Apply: TypeAlias = Callable[[Step], Sliced[_T]] | Callable[[Step], _T]


@dataclass(slots=True)
class Call(Generic[_T]):
    """An entry of an inbox: a function for a step to apply, and the future of its result."""

    apply: Apply[_T]
    future: asyncio.Future[_T]
    origin: Origin
    weight: int = 1  # its cost, counted in submitted pods
    key: IdempotencyKey | None = None
    had_last_turn: bool = False  # it is sliced, and no step has passed it over since its last slice
    done: bool = False
    result: Any = None
    error: Exception | None = None
    _begun: tuple[Step, Sliced[_T]] | None = None

    def advance(self, step: Step) -> None:
        """Apply the function, or its next slice. With another engine it begins anew."""
        step.begin_call()
        if not self._begun or self._begun[0] is not step:
            self.result = self.apply(step)
            if not isinstance(self.result, GeneratorType):
                self.done = True
                return
            self._begun = step, self.result
        try:
            next(self._begun[1])
        except StopIteration as end:
            self.result = end.value
            self.done = True

    def answer(self, error: Exception | None) -> None:
        """Resolve the future with the error, or else the result, unless it is done or cancelled."""
        if self.future.done():
            return
        if error:
            self.future.set_exception(error)
        else:
            self.future.set_result(self.result)
