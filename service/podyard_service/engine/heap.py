"""The engine's one priority queue."""

import heapq
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

_K = TypeVar("_K", bound=int | tuple[Any, ...])
_V = TypeVar("_V")


class Heap(Generic[_K, _V]):
    """Items in order of their keys, least first, any of which can be removed. Keys are unique.

    Removing from the middle of a binary heap takes a search. So a removed item's key stays in the
    heap until it comes to the top, or until such stale keys outnumber the others.

    Invariants:
    - `_keys` is a binary heap that holds every key of `_items`, some perhaps more than once.
    - A key in `_keys` counts only while it is in `_items`.
    """

    __slots__ = ("_items", "_keys")

    def __init__(self) -> None:
        self._items: dict[_K, _V] = {}
        self._keys: list[_K] = []

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, key: _K) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[_V]:
        """The items, in the order in which they were added."""
        return iter(self._items.values())

    def add(self, key: _K, item: _V) -> None:
        self._items[key] = item
        heapq.heappush(self._keys, key)

    def remove(self, key: _K) -> None:
        del self._items[key]
        if len(self._keys) > 2 * len(self._items) + 64:
            self._keys = sorted(self._items)

    def first(self) -> _V | None:
        """The item with the least key."""
        keys = self._keys
        while keys:
            if (item := self._items.get(keys[0])) is not None:
                return item
            heapq.heappop(keys)
        return None

    def front(self, most: int) -> Iterator[_V]:
        """The items in order, as far as a look at `most` keys finds them. It changes nothing."""
        keys = self._keys
        frontier = [(keys[0], 0)] if keys else []  # the keys whose parents were seen, with indexes
        previous = None
        for _ in range(min(len(keys), most)):
            key, index = heapq.heappop(frontier)
            if key != previous and key in self._items:
                yield self._items[key]
            previous = key
            for child in range(2 * index + 1, min(2 * index + 3, len(keys))):
                heapq.heappush(frontier, (keys[child], child))
