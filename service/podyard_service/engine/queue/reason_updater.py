"""Keeps the reasons of parked pods current, within a bound on the rows that this writes."""

from itertools import islice

from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.pod import Pod, Verdict
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.queue.fair_share import Wings

_ROWS = 1000  # for one change in the cluster, and for one interval
_INTERVAL = 1.0


class Retelling:
    """A node that joins changes the message of every parked pod, and each is a row to write.

    Those beyond the bound keep the reason from their own last try.
    """

    def __init__(self, wings: Wings, changes: Changes) -> None:
        self._wings = wings
        self._changes = changes
        self._news: dict[tuple[Shape, bool], tuple[Verdict, int]] = {}
        self._left = _ROWS
        self._renewal = 0.0

    def tell(self, pod: Pod, verdict: Verdict) -> None:
        pod.verdict = verdict
        pod.tries += 1
        if job := pod.shape.job:
            job.stir()
        self._changes.pods[pod] = None

    def note(self, pod: Pod, verdict: Verdict) -> None:
        """A parked pod was tried again. Its whole shape hears only of news that lasts."""
        key, old = (pod.shape, pod.nominated is not None), pod.verdict
        if verdict != old or key in self._news:
            lasting = verdict.rejected_by != old.rejected_by or _nodes(verdict) != _nodes(old)
            audience = max(_ROWS if lasting else 1, self._news.get(key, (verdict, 0))[1])
            self._news[key] = verdict, audience

    def supersede(self, pod: Pod) -> None:
        """Older news of its shape must not overwrite what a newly parked pod was told."""
        key = pod.shape, pod.nominated is not None
        if key in self._news:
            self._news[key] = pod.verdict, self._news[key][1]

    def due(self) -> float | None:
        return self._renewal if self._news else None

    def run(self, now: float) -> None:
        if not self._news:
            return
        if renewed := now >= self._renewal:
            self._left, self._renewal = _ROWS, now + _INTERVAL
        while self._news and self._left:
            key, (verdict, audience) = next(reversed(self._news.items()))
            members = islice(self._wings.parked(key[0]).members(*key), audience)
            stale = [pod for pod in members if pod.verdict != verdict]
            if len(stale) <= self._left:
                del self._news[key]
            for pod in stale[: self._left]:
                self.tell(pod, verdict)
                self._left -= 1
        if renewed:
            self._news.clear()


def _nodes(verdict: Verdict) -> str:
    return verdict.message.partition(" ")[0]
