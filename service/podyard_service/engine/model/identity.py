"""Uids and generated names."""

from random import Random

SUFFIX_LENGTH = 6

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # no vowels, so a suffix spells no word


def new_uid(rng: Random, now: float) -> str:
    return new_uids(rng, now, 1)[0]


def new_uids(rng: Random, now: float, count: int) -> list[str]:
    """Version 7 UUIDs, which start with the time.

    They count up from a random start, so that a batch's receipt and events compress well.
    """
    time = f"{int(now * 1000):012x}"
    bits = f"{rng.getrandbits(72):018x}"
    head = f"{time[:8]}-{time[8:]}-7{bits[:3]}-8{bits[3:6]}-"
    first = int(bits[6:], 16) // 2  # halved, so that counting up cannot overflow
    return [f"{head}{tail:012x}" for tail in range(first, first + count)]


def generated_name(rng: Random, prefix: str) -> str:
    """A name for `generate_name`: the prefix and a random suffix."""
    return prefix + "".join(rng.choices(_LETTERS, k=SUFFIX_LENGTH))
