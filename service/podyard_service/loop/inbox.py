"""The calls that wait for the engine. Callers take turns."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, Generic, TypeAlias, TypeVar

from podyard_service.engine.core import Engine
from podyard_service.engine.slices import Sliced
from podyard_service.loop.pacing import Origin, Pacer
from podyard_service.loop.receipts import IdempotencyKey
from podyard_storage.records import Position

_T = TypeVar("_T")

_CALLS_SECONDS = 0.05  # after this, a step begins no further call, and sliced ones yield
_STEP_WEIGHT = 2500  # a step takes calls that bring up to this many objects, or one larger call


class Step:
    """What a call's function is given. One object serves all the steps of an engine.

    So a function that yields finds the later step's time and position here when it goes on.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.now = 0.0
        self.position = Position("", 0)  # the latest that is committed
        self._calls_start = self._calls_end = 0.0
        self._event_loop = asyncio.get_running_loop()

    def has_time(self) -> bool:
        """Whether a call may go on. If not, one that works in slices yields."""
        if self.engine.queries.change_weight() >= self.engine.settings.slice_weight:
            return False
        return time.perf_counter() < self._calls_end

    def begin_calls(self) -> None:
        self._calls_start = time.perf_counter()
        self._calls_end = self._calls_start + _CALLS_SECONDS

    def restart_time(self) -> None:
        """Give as much time again as has gone into getting back, so that work stays linear."""
        now = time.perf_counter()
        self._calls_end = now + max(now - self._calls_start, _CALLS_SECONDS)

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
    done: bool = False
    result: Any = None
    error: Exception | None = None
    _begun: tuple[Step, Sliced[_T]] | None = None

    def advance(self, step: Step) -> None:
        """Apply the function, or its next slice. With another engine it begins anew."""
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


class Inbox:
    """A line of calls for each caller. A step takes from the lines in turn.

    With a single line, a caller's one submit would wait for all of another's thousand.

    Invariants:
    - It is used only on the event loop's thread.
    - One caller's calls leave it in order of arrival.
    - No line is empty, and the lines are in the order of their next turns.
    """

    def __init__(self) -> None:
        self._lines: dict[Pacer, deque[Call[Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def has_others_than(self, callers: Collection[Pacer]) -> bool:
        return any(each not in callers for each in self._lines)

    def add(self, call: Call[Any]) -> None:
        self._lines.setdefault(call.origin.pacer, deque()).append(call)

    def take(self) -> list[Call[Any]]:
        """The calls for one step. A large call waits for a step of its own, and so delays none."""
        calls: list[Call[Any]] = []
        weight = 0
        while self._lines:
            for caller, line in list(self._lines.items()):
                weight += line[0].weight
                if calls and weight > _STEP_WEIGHT:
                    return calls
                calls.append(line.popleft())
                if not line:
                    del self._lines[caller]
        return calls

    def put_back(self, calls: Sequence[Call[Any]]) -> None:
        """Return calls that were taken to the front of their lines."""
        for call in reversed(calls):
            self._lines.setdefault(call.origin.pacer, deque()).appendleft(call)

    def end_turns(self, served: Iterable[Call[Any]]) -> None:
        """Put these calls' callers behind all others, also those who have come meanwhile."""
        for call in served:
            if line := self._lines.pop(call.origin.pacer, None):
                self._lines[call.origin.pacer] = line

    def drain(self) -> Iterator[Call[Any]]:
        lines, self._lines = self._lines, {}
        return (call for line in lines.values() for call in line)
