"""Jobs in order of rank, within each queue."""

from collections import defaultdict
from collections.abc import Iterator

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.job import Job

_Rank = tuple[int, int]


class JobHeap:
    """A set of jobs that gives the first of each queue.

    Invariants:
    - Each job is in its queue's heap, under the rank that it had when it was last added.
    """

    def __init__(self) -> None:
        self._ranks: dict[Job, _Rank] = {}
        self._heaps: dict[str, Heap[_Rank, Job]] = defaultdict(Heap)  # by queue

    def add(self, job: Job) -> None:
        """Add a job, or move it if its rank has changed."""
        if self._ranks.get(job) != job.rank:
            self.discard(job)
            self._ranks[job] = job.rank
            self._heaps[job.queue_name].add(job.rank, job)

    def discard(self, job: Job) -> None:
        if rank := self._ranks.pop(job, None):
            self._heaps[job.queue_name].remove(rank)

    def heads(self) -> Iterator[Job]:
        """The first job of each queue."""
        for name, heap in list(self._heaps.items()):
            if job := heap.first():
                yield job
            else:
                del self._heaps[name]
