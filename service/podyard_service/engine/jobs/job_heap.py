"""Jobs in order of rank, within each queue."""

import heapq
from collections.abc import Iterator

from podyard_service.engine.model.job import Job

_Rank = tuple[int, int]


class JobHeap:
    def __init__(self) -> None:
        self._ranks: dict[Job, _Rank] = {}
        self._heaps: dict[str, list[tuple[_Rank, Job]]] = {}  # may still hold jobs that left

    def add(self, job: Job) -> None:
        """Call this again when its rank has changed."""
        if self._ranks.get(job) != job.rank:
            self._ranks[job] = job.rank
            heap = self._heaps.setdefault(job.queue_name, [])
            heapq.heappush(heap, (job.rank, job))
            if len(heap) > 2 * len(self._ranks) + 64:
                heap[:] = sorted({each for each in heap if self._ranks.get(each[1]) == each[0]})

    def discard(self, job: Job) -> None:
        self._ranks.pop(job, None)

    def heads(self) -> Iterator[Job]:
        """The first of each queue."""
        for queue, heap in list(self._heaps.items()):
            while heap and self._ranks.get(heap[0][1]) != heap[0][0]:
                heapq.heappop(heap)
            if heap:
                yield heap[0][1]
            else:
                del self._heaps[queue]
