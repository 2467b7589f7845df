"""The server's one bounded cache."""

from collections.abc import Callable
from typing import TypeVar

import cachetools

_K = TypeVar("_K")
_V = TypeVar("_V")
_Built = TypeVar("_Built")


class Cache(cachetools.LRUCache[_K, _V]):
    """A mapping that drops its least recently used entries when it is full.

    Users choose most keys, such as selectors and shapes, so a plain dict could grow without bound.
    """

    def __init__(self, maxsize: int = 512, getsizeof: Callable[[_V], int] | None = None) -> None:
        super().__init__(maxsize, getsizeof)

    def peek(self, key: _K) -> _V:
        """The value under `key`, which does not count as a use of it."""
        return cachetools.Cache.__getitem__(self, key)

    def get_or_build(self, key: _K, build: Callable[[], _Built]) -> _Built:
        """The value under `key`. If there is none, `build` makes it, and it is kept."""
        try:
            return self[key]  # type: ignore[return-value]
        except KeyError:
            pass
        value = build()
        self[key] = value  # type: ignore[assignment]
        return value
