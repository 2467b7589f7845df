"""Which jobs wait for which."""

from collections.abc import Collection, Container, Iterable

from podyard.v1 import job_pb2
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Phase

_FEW = 100  # a job with no more dependencies is stored at the end of each
_LAG_SECONDS = 1.0

_Name = tuple[str, str]  # a job's namespace and name


class Dependencies:
    """Follows the jobs' dependencies, and keeps each job's `status.waiting_for`.

    A job's row and event list all its dependencies, so storing it at the end of each would cost
    the square of their number. A job with many is instead stored within a second, once for all
    that have ended by then. A restart loses nothing: the finished jobs tell what was not stored.

    Invariants:
    - `_conditions` has, for each unfinished job, `status.waiting_for` less `ended_dependencies`.
    - A job with `ended_dependencies` is dirty or in `_due`, which is in order of time.
    - A finished job is not removed while a stored job still lists it: see `before_removal`.
    """

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._conditions: dict[Job, dict[str, list[str]]] = {}  # by the name that it waits for
        self._dependants: dict[_Name, dict[Job, None]] = {}  # by the job that they wait for
        self._due: dict[Job, float] = {}  # when each has to be stored
        self._lagging: dict[_Name, list[Job]] = {}  # those that may still list a finished job

    def add(self, job: Job) -> None:
        """Follow the dependencies that a new or a stored job waits for."""
        for each in job.status.waiting_for:
            conditions = self._conditions.setdefault(job, {}).setdefault(each.job, [])
            conditions.append(each.condition or Phase.SUCCEEDED)
            self._dependants.setdefault((job.namespace, each.job), {})[job] = None

    def discard(self, job: Job) -> None:
        """Forget what a finished job waited for."""
        for name in self._conditions.pop(job, ()):
            self._unlink(job, name)

    def awaited_by(self, job: Job) -> Collection[str]:
        """The names of the jobs that this one waits for."""
        return tuple(self._conditions.get(job, ()))

    def awaits(self, job: Job, other: Job) -> bool:
        return other.name in self._conditions.get(job, ())

    def dependants_of(self, job: Job) -> Iterable[Job]:
        return tuple(self._dependants.get((job.namespace, job.name), ()))

    def resolve(self, job: Job, finished: Job, now: float) -> bool:
        """Let a job stop waiting for one that has finished. False if that ended the wrong way."""
        awaited = self._conditions[job]
        result = None if finished.status.skipped else finished.status.phase
        met = all(wanted in ("Finished", result) for wanted in awaited.pop(finished.name))
        self._unlink(job, finished.name)
        job.ended_dependencies.add(finished.name)
        if met and awaited and len(job.spec.after) > _FEW:
            self._due.setdefault(job, now + _LAG_SECONDS)
            self._lagging.setdefault((finished.namespace, finished.name), []).append(job)
        else:
            job.mark_dirty()
        return met

    def update_status(self, job: Job) -> None:
        """Take the dependencies that have ended out of the job's status, and have it stored."""
        if job.ended_dependencies:
            drop_dependencies(job.status, job.ended_dependencies)
            job.ended_dependencies.clear()
            self._due.pop(job, None)
            self._changes.mark(job)

    def before_removal(self, finished: Job) -> None:
        """Store the jobs that still list this one, since a restart could not tell how it ended."""
        for job in self._lagging.pop((finished.namespace, finished.name), ()):
            if finished.name in job.ended_dependencies:
                self.update_status(job)

    def earliest(self) -> float | None:
        """When `mark_due` next has something to do."""
        return next(iter(self._due.values()), None)

    def mark_due(self, now: float) -> None:
        """Mark the jobs that have to be stored by now as dirty."""
        for job, due in self._due.items():
            if due > now:
                break
            job.mark_dirty()

    def _unlink(self, job: Job, name: str) -> None:
        dependants = self._dependants[job.namespace, name]
        del dependants[job]
        if not dependants:
            del self._dependants[job.namespace, name]


def drop_dependencies(status: job_pb2.JobStatus, names: Container[str]) -> None:
    """Take the jobs with these names out of `waiting_for`."""
    waiting = status.waiting_for
    for index in reversed([index for index, each in enumerate(waiting) if each.job in names]):
        del waiting[index]
