"""Reading the front of a heap."""

import heapq
from collections.abc import Iterator
from typing import Any, TypeVar

_T = TypeVar("_T", int, tuple[float, int])


def ascending(heap: list[_T], most: int) -> Iterator[_T]:
    """Its least entries. The heap stays as it is."""
    frontier: list[tuple[Any, int]] = [(heap[0], 0)] if heap else []
    for _ in range(min(len(heap), most)):
        entry, index = heapq.heappop(frontier)
        yield entry
        for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
            heapq.heappush(frontier, (heap[child], child))
