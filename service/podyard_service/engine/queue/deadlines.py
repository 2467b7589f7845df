"""Pods in order of a time at which something is to happen to them."""

from collections.abc import Iterator

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod

_Key = tuple[float, int]  # the deadline, and the pod's arrival to break ties


class Deadlines:
    """At most one deadline for each pod.

    Invariants:
    - `_keys` and `_heap` hold the same pods, under the same keys.
    """

    def __init__(self) -> None:
        self._keys: dict[Pod, _Key] = {}
        self._heap: Heap[_Key, Pod] = Heap()

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._keys)

    def set(self, pod: Pod, deadline: float) -> None:
        """Give the pod this deadline, in place of any that it has."""
        self.clear(pod)
        key = self._keys[pod] = deadline, pod.arrival
        self._heap.add(key, pod)

    def clear(self, pod: Pod) -> None:
        """Remove the pod's deadline, if it has one."""
        if key := self._keys.pop(pod, None):
            self._heap.remove(key)

    def front(self, most: int) -> Iterator[Pod]:
        """The pods by deadline, as `Heap.front` gives them."""
        return self._heap.front(most)

    def earliest(self) -> float | None:
        pod = self._heap.first()
        if pod is None:
            return None
        deadline, _ = self._keys[pod]
        return deadline

    def due(self, now: float) -> Iterator[Pod]:
        """Clear and yield the pods whose deadlines have come."""
        while (pod := self._heap.first()) and self._keys[pod][0] <= now:
            self.clear(pod)
            yield pod
