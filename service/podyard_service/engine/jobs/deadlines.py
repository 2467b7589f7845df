"""The deadlines of whole jobs."""

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.job import Job


class JobDeadlines:
    """Has each job reconciled when its deadline comes.

    Invariants:
    - It holds only unfinished jobs whose `status.deadline` is set, which then never changes. So it
      can be rebuilt from the stored jobs.
    """

    def __init__(self) -> None:
        self._heap: Heap[tuple[float, int], Job] = Heap()

    def add(self, job: Job) -> None:
        """Watch the job's deadline, if it has one."""
        if (deadline := job.deadline) is not None:
            self._heap.add((deadline, job.arrival), job)

    def discard(self, job: Job) -> None:
        if (deadline := job.deadline) is not None and (deadline, job.arrival) in self._heap:
            self._heap.remove((deadline, job.arrival))

    def earliest(self) -> float | None:
        job = self._heap.first()
        return job.deadline if job else None

    def mark_due(self, now: float) -> None:
        """Mark the jobs whose deadlines have come as dirty, and forget them."""
        while (job := self._heap.first()) and job.is_overdue(now):
            self.discard(job)
            job.mark_dirty()
