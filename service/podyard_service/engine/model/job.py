"""A job in the engine."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from podyard.v1 import job_pb2, pod_pb2
from podyard_service.engine.model.shape import SchedulingClass

if TYPE_CHECKING:
    from podyard_service.engine.model.pod import Pod
    from podyard_service.engine.model.template import Template

_DEFAULT_BACKOFF_SECONDS = 10
_DOUBLINGS = 6
_STEADY_SECONDS = 600  # a replica that ran this long starts its backoff anew


class Job:
    """Its message is its stored state, and is changed in place. The rest follows from its pods."""

    def __init__(
        self, message: job_pb2.Job, templates: Sequence[Template], stirred: dict[Job, None]
    ) -> None:
        self.message = message
        self.spec, self.status, self.progress = (
            message.spec,
            message.status,
            message.status.progress,
        )
        self.namespace, self.name = message.metadata.namespace, message.metadata.name
        self.arrival = message.status.arrival
        self.is_gang = message.spec.HasField("gang")
        self.pods: dict[Pod, None] = {}  # all its pods
        self.live_pods: dict[Pod, None] = {}  # the unfinished ones
        self.ready_pods: dict[Pod, None] = {}  # those that wait in line with no nomination
        self.dirty_pods: dict[Pod, None] = {}  # those that have changed since these were sorted
        self.bound = 0
        self.staying = 0  # how many of the bound have not been told to stop
        self.finished_at: float | None = None
        self.removed = False
        self._dirty_jobs = stirred
        self.load_spec(templates)

    def load_spec(self, templates: Sequence[Template]) -> None:
        """Take up its spec."""
        self.templates = templates
        self.queue_name = templates[0].parsed.queue_name
        self._ends = list(
            accumulate(g.count if g.HasField("count") else 1 for g in self.spec.tasks)
        )
        self.size = self._ends[-1]
        self.min_members = (self.spec.gang.min_members or self.size) if self.is_gang else 1

    def task(self, index: int) -> tuple[Template, SchedulingClass]:
        group = min(bisect_right(self._ends, index), len(self._ends) - 1)
        template, limit = self.templates[group], self.progress.time_limits[group]
        preempts = self.progress.preemption_policy != "Never"
        return template, template.parsed.scheduling_class(
            self.status.priority, preempts, limit, self
        )

    def uncreated(self, most: int) -> Iterator[tuple[int, int]]:
        """The next tasks to get a pod, in runs of one template: an index, and how many."""
        again, start = self.progress.again, self.progress.next_index
        repeats = min(len(again), most)
        if len(self.templates) > 1:
            yield from ((index, 1) for index in again[len(again) - repeats :])
        elif repeats:
            yield 0, repeats
        stop = start + most - repeats
        for end in self._ends:
            if (count := min(end, stop) - start) > 0:
                yield start, count
                start += count

    def mark_dirty(self, pod: Pod | None = None) -> None:
        """Something about it, or about one of its pods, has changed."""
        self._dirty_jobs[self] = None
        if pod:
            self.dirty_pods[pod] = None

    @property
    def rank(self) -> tuple[int, int]:
        return -self.status.priority, self.arrival

    @property
    def gang_started(self) -> bool:
        """For a gang: whether it has started, and its members may now join one by one."""
        return self.status.HasField("rendezvous") and not self.progress.restarting

    def retry_delay(self, pod: Pod, succeeded: bool, now: float) -> float | None:
        """A pod has ended by itself or timed out: when it runs again, if it does."""
        spec, progress = self.spec, self.progress
        if progress.ending or (succeeded and not spec.keep_running):
            return None
        if spec.keep_running and now - pod.attempts[-1].bound_at > _STEADY_SECONDS:
            pod.failures = 0
        if not self.is_gang or self.min_members < self.size:
            failures = pod.failures + 1
        elif progress.counted or (progress.restarting and not _timed_out(pod)):
            return 0  # it failed because its peers had gone
        else:
            progress.restarting = progress.counted = True
            failures = progress.failed_runs = progress.failed_runs + 1
        if failures > spec.retries and not spec.keep_running:
            return None
        pod.failures += 1
        stated = spec.HasField("retry_backoff_seconds")
        first = spec.retry_backoff_seconds if stated else _DEFAULT_BACKOFF_SECONDS
        return float(first << min(failures - 1, _DOUBLINGS))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def _timed_out(pod: Pod) -> bool:
    eviction = pod.attempts[-1].eviction
    return bool(eviction and eviction.cause == pod_pb2.CAUSE_TIMED_OUT)
