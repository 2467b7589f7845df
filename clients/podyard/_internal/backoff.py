"""Exponential backoff with jitter."""

import asyncio
import random


class Backoff:
    """Pauses that double up to a cap, jittered so that clients do not return all at once.

    Invariants:
    - A pause is drawn from the upper half of the present limit, and `at_most` only shortens it.
    """

    def __init__(self, first: float = 0.05, cap: float = 1.0) -> None:
        self._first = self._next = first
        self._cap = cap

    async def sleep(self, at_most: float | None = None) -> None:
        pause = random.uniform(self._next / 2, self._next)
        self._next = min(self._next * 2, self._cap)
        await asyncio.sleep(pause if at_most is None else min(pause, at_most))

    def reset(self) -> None:
        self._next = self._first
