"""The count of waiting work that has no pod yet."""

from podyard_service.engine.model.job import Job


class PodlessJobs:
    """Counts the pods that jobs with no live pod, such as held ones, will add when they are let go.

    The limit on waiting pods would miss such jobs, since nothing of them is in a sub-queue.

    Invariants:
    - `pods` is the sum of `_pods_by_job`, and is right for each job as of its last `recount`.
    """

    def __init__(self) -> None:
        self.pods = 0
        self._pods_by_job: dict[Job, int] = {}

    def recount(self, job: Job) -> None:
        """Bring one job's part of the count up to date."""
        self.pods -= self._pods_by_job.pop(job, 0)
        if not job.live_pods and job.finished_at is None:
            self._pods_by_job[job] = count = job.summary.first_pods
            self.pods += count
