"""Which request ids have been answered lately. The answers themselves are in the database."""

import zlib
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

WINDOW_SECONDS = 15 * 60

_EXPIRY_INTERVAL = 10
_SMALL_BYTES = 256
_COMPRESSED = b"\0"  # no message starts with this


class IdempotencyKey(NamedTuple):
    """What makes a request safe to retry. `api/idempotency.py` builds it."""

    key: str  # the caller and its request id
    fingerprint: str  # tells a retry from another request under the same id

    def matches(self, stored: str) -> bool:
        """Whether a receipt's fingerprint is this request's. Those of 0.1.0 lack the last part."""
        return self.fingerprint.startswith(stored)


def compress(answer: bytes) -> bytes:
    """A response as its receipt stores it: compressed, unless it is small.

    A submit's response names each pod, and outlasts the records of short ones.
    """
    return answer if len(answer) <= _SMALL_BYTES else _COMPRESSED + zlib.compress(answer, 1)


def decompress(stored: bytes) -> bytes:
    return zlib.decompress(stored[1:]) if stored.startswith(_COMPRESSED) else stored


class Receipts:
    """The keys of the stored receipts, so that a step can spot a retry without a read.

    Invariants:
    - A key stays for at least WINDOW_SECONDS.
    - `_order` has the keys of `_keys`, each with its time, and they expire from its front.
    """

    def __init__(self, stored: Iterable[tuple[str, float]] = ()) -> None:
        self._order = deque(stored)
        self._keys = {key for key, _ in self._order}
        self._next_expiry = 0.0

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def add(self, key: str, now: float) -> None:
        self._keys.add(key)
        self._order.append((key, now))

    def expire(self, now: float) -> float | None:
        """Now and then, forget old ids and return the time before which their rows can go."""
        if now < self._next_expiry:
            return None
        self._next_expiry = now + _EXPIRY_INTERVAL
        cutoff = now - WINDOW_SECONDS
        while self._order:
            key, created_at = self._order[0]
            if created_at >= cutoff:
                break
            self._order.popleft()
            self._keys.discard(key)
        return cutoff
