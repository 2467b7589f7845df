"""Pods in order of rank."""

import heapq
from collections.abc import Iterator

from podyard_service.engine.heap import ascending
from podyard_service.engine.model.pod import Pod


class PodHeap:
    """A pod's rank must not change while it is in a line."""

    __slots__ = ("_pods", "_ranks")

    def __init__(self) -> None:
        self._pods: dict[int, Pod] = {}
        self._ranks: list[int] = []  # a heap, which may still hold the ranks of pods that left

    def __len__(self) -> int:
        return len(self._pods)

    def __contains__(self, pod: Pod) -> bool:
        return pod.rank in self._pods

    def __iter__(self) -> Iterator[Pod]:
        """In the order in which they joined."""
        return iter(self._pods.values())

    def add(self, pod: Pod) -> None:
        rank = pod.rank
        self._pods[rank] = pod
        heapq.heappush(self._ranks, rank)

    def remove(self, pod: Pod) -> None:
        del self._pods[pod.rank]
        if len(self._ranks) > 2 * len(self._pods) + 64:
            self._ranks = sorted(self._pods)

    def front(self, most: int) -> Iterator[Pod]:
        """By rank, from at most so many entries. A pod that left and came back may come twice."""
        return filter(None, map(self._pods.get, ascending(self._ranks, most)))

    def head(self) -> Pod | None:
        ranks = self._ranks
        while ranks:
            if pod := self._pods.get(ranks[0]):
                return pod
            heapq.heappop(ranks)
        return None
