"""Keeps the reasons of parked pods current, within a bound on the rows that this writes."""

from itertools import islice

from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.model.status_reason import StatusReason
from podyard_service.engine.queue.fair_share import FairShareQueue

_ROWS = 1000  # for one change in the cluster, and for one interval
_INTERVAL = 1.0


class ReasonUpdater:
    """A node that joins changes the message of every parked pod, and each is a row to write.

    Those beyond the bound keep the reason from their own last try.
    """

    def __init__(self, tenants: FairShareQueue, changes: Changes) -> None:
        self._tenants = tenants
        self._changes = changes
        self._news: dict[tuple[Shape, bool], tuple[StatusReason, int]] = {}
        self._left = _ROWS
        self._renewal = 0.0

    def set_reason(self, pod: Pod, status_reason: StatusReason) -> None:
        pod.status_reason = status_reason
        pod.tries += 1
        if job := pod.shape.job:
            job.mark_dirty()
        self._changes.pods[pod] = None

    def note(self, pod: Pod, status_reason: StatusReason) -> None:
        """A parked pod was tried again. Its whole shape hears only of news that lasts."""
        key, old = (pod.shape, pod.nominated is not None), pod.status_reason
        if status_reason != old or key in self._news:
            lasting = status_reason.rejected_by != old.rejected_by or _nodes(
                status_reason
            ) != _nodes(old)
            audience = max(_ROWS if lasting else 1, self._news.get(key, (status_reason, 0))[1])
            self._news[key] = status_reason, audience

    def supersede(self, pod: Pod) -> None:
        """Older news of its shape must not overwrite what a newly parked pod was told."""
        key = pod.shape, pod.nominated is not None
        if key in self._news:
            self._news[key] = pod.status_reason, self._news[key][1]

    def due(self) -> float | None:
        return self._renewal if self._news else None

    def run(self, now: float) -> None:
        if not self._news:
            return
        if renewed := now >= self._renewal:
            self._left, self._renewal = _ROWS, now + _INTERVAL
        while self._news and self._left:
            key, (status_reason, audience) = next(reversed(self._news.items()))
            members = islice(self._tenants.parked(key[0]).members(*key), audience)
            stale = [pod for pod in members if pod.status_reason != status_reason]
            if len(stale) <= self._left:
                del self._news[key]
            for pod in stale[: self._left]:
                self.set_reason(pod, status_reason)
                self._left -= 1
        if renewed:
            self._news.clear()


def _nodes(status_reason: StatusReason) -> str:
    return status_reason.message.partition(" ")[0]
