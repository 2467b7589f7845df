"""Uids and generated names."""

from random import Random

SUFFIX_LENGTH = 6

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # no vowels, so a suffix spells no word


def new_uid(rng: Random, now: float) -> str:
    """A version 7 UUID: it starts with the time, so that an index on it grows at one end."""
    time = f"{int(now * 1000):012x}"
    bits = f"{rng.getrandbits(72):018x}"
    return f"{time[:8]}-{time[8:]}-7{bits[:3]}-8{bits[3:6]}-{bits[6:]}"


def generated_name(rng: Random, prefix: str) -> str:
    return prefix + "".join(rng.choices(_LETTERS, k=SUFFIX_LENGTH))
