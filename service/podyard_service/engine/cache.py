"""A bounded cache of things that are worked out from other state."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

_T = TypeVar("_T")
_LIMIT = 512


class Memo:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, build: Callable[[], _T]) -> _T:
        try:
            return cast(_T, self._values[key])
        except KeyError:
            pass
        if len(self._values) >= _LIMIT:
            self._values.clear()
        value = self._values[key] = build()
        return value

    def clear(self) -> None:
        self._values.clear()
