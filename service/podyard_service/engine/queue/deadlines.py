"""At most one deadline for each pod, in order of time."""

import heapq
from collections.abc import Iterator

from podyard_service.engine.heap import ascending
from podyard_service.engine.model.pod import Pod


class Deadlines:
    def __init__(self) -> None:
        self._current: dict[int, tuple[float, Pod]] = {}  # by arrival
        self._heap: list[tuple[float, int]] = []  # may still hold deadlines that were replaced

    def __len__(self) -> int:
        return len(self._current)

    def set(self, pod: Pod, deadline: float) -> None:
        self._current[pod.arrival] = deadline, pod
        heapq.heappush(self._heap, (deadline, pod.arrival))
        if len(self._heap) > 2 * len(self._current) + 64:
            self._heap = sorted((time, arrival) for arrival, (time, _) in self._current.items())

    def clear(self, pod: Pod) -> None:
        self._current.pop(pod.arrival, None)

    def __iter__(self) -> Iterator[Pod]:
        return (pod for _, pod in self._current.values())

    def front(self, most: int) -> Iterator[Pod]:
        """By deadline, from at most so many entries. A pod may come twice."""
        for deadline, arrival in ascending(self._heap, most):
            if (current := self._current.get(arrival)) and current[0] == deadline:
                yield current[1]

    def earliest(self) -> float | None:
        while self._heap:
            deadline, arrival = self._heap[0]
            if (current := self._current.get(arrival)) and current[0] == deadline:
                return deadline
            heapq.heappop(self._heap)
        return None

    def due(self, now: float) -> Iterator[Pod]:
        """Clear and yield the pods whose deadlines have come."""
        while (deadline := self.earliest()) is not None and deadline <= now:
            yield self._current.pop(heapq.heappop(self._heap)[1])[1]
