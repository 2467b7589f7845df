"""The jobs that have more pods to create or to change than one step allows."""

from podyard_service.engine.model.job import Job


class JobBacklog:
    """A line of such jobs for each owner. The lines take turns.

    With one line, a small gang would wait for all the pods of another owner's hundred large ones.
    Changes have a line apart from creation, so that a cancel need not wait for that either.

    Invariants:
    - No line is empty. A job stays in its line until it is found to have nothing left to do.
    """

    def __init__(self) -> None:
        self._lines: dict[tuple[str, bool], dict[Job, None]] = {}
        self._line_of: dict[Job, tuple[str, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def __contains__(self, job: Job) -> bool:
        return job in self._line_of

    def add(self, job: Job) -> None:
        key = job.templates[0].parsed.owner, bool(job.pods_to_review)
        if self._line_of.get(job) != key:
            self.discard(job)
            self._line_of[job] = key
            self._lines.setdefault(key, {})[job] = None

    def discard(self, job: Job) -> None:
        if key := self._line_of.pop(job, None):
            del self._lines[key][job]
            if not self._lines[key]:
                del self._lines[key]

    def next_turn(self) -> Job:
        """The first job of the line whose turn it is. That line goes behind the others."""
        key = next(iter(self._lines))
        line = self._lines[key] = self._lines.pop(key)
        return next(iter(line))
