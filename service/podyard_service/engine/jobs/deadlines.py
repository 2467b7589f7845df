"""The times at which whole jobs are due: their deadlines, and their earliest starts."""

from collections.abc import Callable, Iterator

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.job import Job


class JobDeadlines:
    """Has each job reconciled when its time comes, as `time_of` gives it.

    Invariants:
    - It holds only unfinished jobs that have such a time, which is stored and never changes. So it
      can be rebuilt from the stored jobs.
    """

    def __init__(self, time_of: Callable[[Job], float | None]) -> None:
        self._time_of = time_of
        self._heap: Heap[tuple[float, int], Job] = Heap()

    def add(self, job: Job) -> None:
        """Watch the job's time, if it has one."""
        if (time := self._time_of(job)) is not None:
            self._heap.add((time, job.arrival), job)

    def discard(self, job: Job) -> None:
        if (time := self._time_of(job)) is not None and (time, job.arrival) in self._heap:
            self._heap.remove((time, job.arrival))

    def earliest(self) -> float | None:
        job = self._heap.first()
        return self._time_of(job) if job else None

    def due(self, now: float) -> Iterator[Job]:
        """Forget and yield the jobs whose times have come."""
        while (job := self._heap.first()) and (self._time_of(job) or 0) <= now:
            self.discard(job)
            yield job
