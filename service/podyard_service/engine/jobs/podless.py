"""The count of waiting work that has no pod yet."""

from podyard.v1 import job_pb2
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
            self._pods_by_job[job] = count = first_pods(job.is_gang, job.size)
            self.pods += count


def first_pods_of(spec: job_pb2.JobSpec) -> int:
    """`first_pods` for a job that is being submitted. Only replicas may have no task."""
    is_gang = spec.HasField("gang")
    if not is_gang and not spec.keep_running:
        return 1
    return first_pods(is_gang, sum(group.count for group in spec.tasks))


def first_pods(is_gang: bool, tasks: int) -> int:
    """How many waiting pods a job starts with: all of a gang's, and one of any other job's."""
    return tasks if is_gang else min(tasks, 1)
