"""Runs a workload on the engine, jumping from one event to the next."""

import heapq
import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from podyard.v1 import pod_pb2
from podyard.v1.agent_service_pb2 import Exited, Running, StatusReport
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.settings import EngineSettings, Retention
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.measures import Ending, Outcome, outcome_of
from podyard_service.simulator.recorder import Recorder, tasks_in
from podyard_service.simulator.variants import Variant
from podyard_service.simulator.workload import FOREVER, Workload
from podyard_service.simulator.workload_loader import WorkloadLoader

LONGEST_RUN = 100 * 365 * 86400.0

_SETTINGS = EngineSettings(finished_pods=Retention(math.inf, 100_000), slice_weight=2**62)
_MOST_IDLE_STEPS = 50_000
_LONGEST_BACKOFF = 64  # times the first
_DEFAULT_BACKOFF = 10


def replay(
    workload: Workload,
    variant: Variant,
    seed: int = 0,
    until: float | None = None,
    progress: Callable[[float], object] = lambda _: None,
) -> Outcome:
    """Run a workload under one profile, and measure it. Raises SimulationError."""
    return _Replay(workload, variant, seed).run(until, progress)


class _Exit(NamedTuple):
    """When an attempt will exit. Exits of one time come in the order of their pods' arrival."""

    time: float
    arrival: int
    attempt: int
    pod: Pod


class _Replay:
    """One run of a workload, which also plays the part of the agents.

    Replicas with time limits make events for ever, so running out of events cannot be the end. A
    run ends with its last progress: an arrival, a task's first start, or a result of a task that is
    no replica. There are finitely many of those. It looks for more for as long as any rule of the
    workload can put one off.

    Invariants:
    - The clock never goes back.
    - An exit of an attempt that has ended or been evicted stays in the heap, but is never reported.
    """

    def __init__(self, workload: Workload, variant: Variant, seed: int) -> None:
        self._label = variant.label
        self._workload = workload
        self._engine = engine = variant.engine(seed, _SETTINGS)
        self._loader = WorkloadLoader(engine, workload, variant.profile)
        self._arrivals = deque(self._loader.schedule_of_arrivals())
        self._recorder = Recorder(engine, workload, self._loader)
        self._exits: list[_Exit] = []  # a heap
        self._defaulted: set[Pod | Job] = set()  # work that got the default run time
        protected = max(each.spec.min_run_seconds for each in engine.queries.queues().values())
        self._pause = 60.0 + protected
        self._longest = 0.0  # of what a pod that has started may take to end and come back

    def run(self, until: float | None, progress: Callable[[float], object]) -> Outcome:
        recorder = self._recorder
        start = self._workload.start
        total = sum(map(tasks_in, (*self._arrivals, *self._loader.items.values())))
        now = start
        limit = start + (LONGEST_RUN if until is None else until)
        ending: Ending = "settled"
        idle = 0
        while True:
            idle = 0 if self._step(now) else idle + 1
            progress(
                (recorder.arrived + recorder.started + len(recorder.succeeded)) / (3 * total or 1)
            )
            following = self._next(now)
            quiet_limit = 2 * (self._pause + self._longest) if until is None else FOREVER
            if following == FOREVER or (
                not self._arrivals and now > recorder.last_progress_at + quiet_limit
            ):
                break
            if following > limit:
                ending = "until"
                break
            if idle > _MOST_IDLE_STEPS:
                ending = "stalled"
                break
            now = following
        fixed = ending == "until" or (until is not None and ending == "settled")
        end = limit if fixed else recorder.last_progress_at
        return outcome_of(self._label, recorder, start, end, ending, len(self._defaulted))

    def _step(self, now: float) -> bool:
        """Apply exits, then arrivals, and then schedule. Returns whether there was progress."""
        engine = self._engine
        recorder = self._recorder
        before = recorder.progress_count
        while self._exits and self._exits[0].time <= now:
            due = heapq.heappop(self._exits)
            if _runs(due.pod, due.attempt):
                report = StatusReport(uid=due.pod.uid, attempt=due.attempt, exited=Exited())
                engine.report_status(report, now)
        while self._arrivals and self._workload.start + self._arrivals[0].arrival <= now:
            item = self._arrivals.popleft()
            self._loader.submit(item, now)
            recorder.arrive(item, now)
        engine.schedule(now)
        changes = engine.take_changes()
        for pod in changes.pods:
            if pod.status_reason.reason is Reason.SCHEDULER_ERROR:
                raise SimulationError(f"{self._label}: pod {pod}: {pod.status_reason.message}")
        recorder.note(changes, now)
        for pod in changes.binds:
            self._start(pod, now)
        return recorder.progress_count != before

    def _start(self, pod: Pod, now: float) -> None:
        """Report a pod that was just bound as running, and plan its exit."""
        if not pod.node:
            return
        attempt = pod.attempts[-1]
        job = pod.shape.job
        report = StatusReport(uid=pod.uid, attempt=attempt.number, running=Running())
        self._engine.report_status(report, attempt.bound_at)
        end = max(self._end_of(pod, now), now)
        backoff = (job.spec.retry_backoff_seconds or _DEFAULT_BACKOFF) if job else 0
        stay = min(end - now, pod.shape.max_duration or FOREVER)
        delay = pod.template.parsed.grace + backoff * _LONGEST_BACKOFF
        self._longest = max(self._longest, delay + (stay if stay < FOREVER else 0))
        if end < FOREVER:
            heapq.heappush(self._exits, _Exit(end, pod.arrival, attempt.number, pod))

    def _end_of(self, pod: Pod, now: float) -> float:
        """When the pod's last attempt would end by itself."""
        item = self._loader.item_of(pod)
        job = pod.shape.job
        if job:
            ends = list(accumulate(group.count for group in job.spec.tasks))
            stated = item.run_times[min(bisect_right(ends, pod.index), len(ends) - 1)]
        else:
            stated = item.run_times[0]
        if stated is not None:
            return pod.attempts[-1].bound_at + stated
        if job and job.spec.keep_running:
            return FOREVER
        if isinstance(item.message, pod_pb2.Pod) and item.message.spec.restart_policy == "Always":
            return FOREVER
        if limit := pod.shape.scheduling_class.time_limit:
            return pod.attempts[-1].bound_at + limit
        self._defaulted.add(job or pod)
        return now + self._workload.default_run_time

    def _next(self, now: float) -> float:
        """The time of the next exit, arrival or deadline of the engine."""
        while self._exits and not _runs(self._exits[0].pod, self._exits[0].attempt):
            heapq.heappop(self._exits)
        work = self._engine.queries.next_work(now)
        return min(
            FOREVER if work is None else max(work, now),
            self._exits[0].time if self._exits else FOREVER,
            self._workload.start + self._arrivals[0].arrival if self._arrivals else FOREVER,
        )


def _runs(pod: Pod, number: int) -> bool:
    """Whether an attempt runs, and has not been told to stop.

    One that is told to stop takes its whole grace period, at which the engine ends it.
    """
    return bool(pod.node) and pod.attempts[-1].number == number and not pod.attempts[-1].eviction
