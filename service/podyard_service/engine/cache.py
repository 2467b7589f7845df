"""The server's one bounded cache."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")
_Built = TypeVar("_Built")


class Cache(OrderedDict[_K, _V]):
    """A mapping that drops its least recently used entries when it is full.

    Users choose most keys, such as selectors and shapes, so a plain dict could grow without bound.
    Only storing, `use` and `get_or_build` count as a use. A library's cache, with its lookups in
    Python, slows the `diverse` benchmark.
    """

    def __init__(self, maxsize: int = 512) -> None:
        super().__init__()
        self._maxsize = maxsize

    def __setitem__(self, key: _K, value: _V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self._maxsize:
            self.popitem(last=False)

    def use(self, key: _K) -> _V | None:
        """The value under `key`, or None."""
        if key not in self:
            return None
        self.move_to_end(key)
        return self[key]

    def get_or_build(self, key: _K, build: Callable[[], _Built]) -> _Built:
        """The value under `key`. If there is none, `build` makes it, and it is kept."""
        if key in self:
            self.move_to_end(key)
            return self[key]  # type: ignore[return-value]
        value = build()
        self[key] = value  # type: ignore[assignment]
        return value
