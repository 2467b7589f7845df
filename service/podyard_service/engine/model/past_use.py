"""Past use: a queue's or an owner's use of resources, averaged over time with a half-life."""

import math
from typing import NamedTuple

from podyard_service.engine.model.charges import Charge
from podyard_service.engine.model.resources import Amounts

_NEGLIGIBLE = 1e-3  # a charge, times the half-life in seconds

Averages = dict[str, float]  # charges averaged over time, by resource


class User(NamedTuple):
    """A queue, or one owner in a queue. Unlike a `QueueUsage`, it outlasts changes to the tree."""

    queue: str
    owner: str | None


class EndedUse(NamedTuple):
    """The part of past use that comes from attempts that have ended, as it stood at a time."""

    at: float
    amounts: Averages


class PastUse:
    """The average of a user's charges over all time, in which a moment's weight halves with age.

    A charge that was held from `a` to `b` seconds ago adds `charge * (2^(-b/h) - 2^(-a/h))`, where
    `h` is the half-life. So a charge that has always been held adds itself, and past use can be
    compared with present use, and with past use under another half-life.

    Invariants:
    - `_ended` and `_running` add up to the past use at the time `_at`, which never goes back.
    - `_held` is the sum of the charges of the attempts that have begun and not ended.
    """

    def __init__(self, half_life: int, ended: EndedUse | None = None) -> None:
        self.half_life = half_life
        self._at = ended.at if ended else 0.0
        self._ended: Averages = dict(ended.amounts) if ended else {}
        self._running: Averages = {}  # what the attempts under way have added so far
        self._held: Amounts = {}

    def __bool__(self) -> bool:
        return bool(self._ended or self._held)

    @property
    def ended(self) -> EndedUse:
        """What must be stored. The rest follows from the bound pods."""
        return EndedUse(self._at, dict(self._ended))

    def at(self, now: float) -> Averages:
        """The past use at this time, if no attempt begins or ends until then."""
        gone = self._weight(now - self._at)
        total = {resource: amount * (1 - gone) for resource, amount in self._ended.items()}
        for resource, held in self._held.items():
            running = self._running[resource]
            total[resource] = total.get(resource, 0) + running + (held - running) * gone
        return total

    def advance(self, now: float) -> None:
        """Let time pass. Use that has decayed to next to nothing is forgotten."""
        if now <= self._at:
            return
        gone, least = self._weight(now - self._at), _NEGLIGIBLE / self.half_life
        self._at = now
        self._ended = {r: left for r, n in self._ended.items() if (left := n * (1 - gone)) > least}
        for resource, held in self._held.items():
            self._running[resource] += (held - self._running[resource]) * gone

    def begin(self, charge: Charge, bound_at: float) -> None:
        """Count an attempt from its bind, which may lie in the past."""
        self.advance(bound_at)
        weight = self._weight(self._at - bound_at)
        for resource, amount in charge.items():
            if amount:
                self._held[resource] = self._held.get(resource, 0) + amount
                self._running[resource] = self._running.get(resource, 0) + amount * weight

    def end(self, charge: Charge, bound_at: float, start: float, end: float, now: float) -> None:
        """Stop counting an attempt that was begun with this charge and this time of its bind.

        Of what it has added since then, only the part from `start` to `end` stays.
        """
        self.advance(now)
        weight = self._weight(self._at - bound_at)
        kept = self._weight(self._at - start) - self._weight(now - end)
        for resource, amount in charge.items():
            if amount:
                self._ended[resource] = self._ended.get(resource, 0) + amount * kept
                self._running[resource] -= amount * weight
                self._held[resource] -= amount
                if not self._held[resource]:
                    del self._held[resource], self._running[resource]

    def with_half_life(self, half_life: int, now: float) -> "PastUse":
        """The use of the ended attempts under another half-life. Begin the others anew.

        A busy minute must not turn into a busy week, so a longer half-life keeps the decayed
        resource-seconds. A shorter one keeps the average, which must not exceed what was held.
        """
        self.advance(now)
        scale = min(self.half_life / half_life, 1)
        amounts = {resource: amount * scale for resource, amount in self._ended.items()}
        return PastUse(half_life, EndedUse(self._at, amounts))

    def _weight(self, seconds: float) -> float:
        """The weight in the average of the last so many seconds, from 0 to 1."""
        return -math.expm1(-math.log(2) * max(seconds, 0) / self.half_life)
