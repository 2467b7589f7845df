"""Uids and generated names."""

from random import Random

SUFFIX_LENGTH = 6

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # no vowels, so a suffix spells no word


def new_uid(rng: Random, now: float) -> str:
    head, tail = _start(rng, now)
    return f"{head}{tail:012x}"


def new_uids(rng: Random, now: float, count: int) -> list[str]:
    """Version 7 UUIDs, which start with the time.

    They count up from a random start, so that a batch's receipt and events compress well.
    """
    head, first = _start(rng, now)
    return [f"{head}{tail:012x}" for tail in range(first, first + count)]


class UidSeries:
    """Gives uids one at a time, as cheaply as `new_uids` gives many: it counts up within a step."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._now: float | None = None
        self._head, self._tail = "", 0

    def next(self, now: float) -> str:
        if now != self._now:
            self._now = now
            self._head, self._tail = _start(self._rng, now)
        self._tail += 1
        return f"{self._head}{self._tail:012x}"


def _start(rng: Random, now: float) -> tuple[str, int]:
    """The first four groups of a UUID, and a number for the last."""
    bits = rng.getrandbits(72)
    digits = f"{int(now * 1000) << 24 | bits >> 48:018x}"
    head = f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-8{digits[15:]}-"
    return head, bits % 2**48 // 2  # halved, so that counting up cannot overflow


def generated_name(rng: Random, prefix: str) -> str:
    """A name for `generate_name`: the prefix and a random suffix."""
    return prefix + "".join(rng.choices(_LETTERS, k=SUFFIX_LENGTH))
