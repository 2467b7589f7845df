"""The calls that wait for the engine. Callers take turns."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from podyard_service.loop.calls import Call
from podyard_service.loop.pacing import Pacer

_STEP_WEIGHT = 2500  # a step takes calls that bring up to this many objects, or one larger call


class Inbox:
    """A line of calls for each caller. A step takes from the lines in turn.

    With a single line, a caller's one submit would wait for all of another's thousand.

    Invariants:
    - It is used only on the event loop's thread.
    - One caller's calls are begun in order of arrival.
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

    def resume(self, call: Call[Any]) -> None:
        """Queue the next slice of a call."""
        call.had_last_turn = True
        self.add(call)

    def take(self) -> list[Call[Any]]:
        """The calls for one step. One that has just had a slice comes last.

        Otherwise each call of another caller would wait for a slice of its own.
        """
        return sorted(self._take_in_turn(), key=lambda call: call.had_last_turn)

    def _take_in_turn(self) -> list[Call[Any]]:
        """A large call waits for a step of its own, and so delays none."""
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
        """Return calls that were taken but not begun. Their callers keep their turns."""
        if not calls:
            return
        lines: dict[Pacer, deque[Call[Any]]] = {}
        for call in calls:
            call.had_last_turn = False
            lines.setdefault(call.origin.pacer, deque()).append(call)
        for caller, line in self._lines.items():
            if returned := lines.get(caller):
                line.extendleft(reversed(returned))
            lines[caller] = line
        self._lines = lines

    def end_turns(self, served: Iterable[Call[Any]]) -> None:
        """Put these calls' callers behind all others, also those who have come meanwhile."""
        for call in served:
            if line := self._lines.pop(call.origin.pacer, None):
                self._lines[call.origin.pacer] = line

    def drain(self) -> Iterator[Call[Any]]:
        lines, self._lines = self._lines, {}
        return (call for line in lines.values() for call in line)
