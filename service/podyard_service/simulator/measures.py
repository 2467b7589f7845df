"""What a replay comes to. docs/simulate.md defines each measure."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from podyard_service.engine.model.job import Job
from podyard_service.simulator.amounts import fractions
from podyard_service.simulator.recorder import Recorder, Sample

Ending: TypeAlias = Literal["settled", "until", "stalled"]
Curve: TypeAlias = list[tuple[float, float]]

_SLICES = 240
_REASONS = 5
_SLOWDOWN_BOUND = 10.0  # seconds; a shorter run counts as this long


@dataclass(frozen=True)
class Waits:
    """A summary of the seconds that tasks or jobs waited for their first start."""

    mean: float
    p50: float
    p95: float
    max: float


@dataclass(frozen=True)
class Jobs:
    """The results by job. A plain pod counts as a job."""

    started: int
    ended: int  # of those that started
    wait_seconds: Waits | None
    bounded_slowdown: float | None  # the mean over those that ended


@dataclass(frozen=True)
class Tenant:
    """The results of one queue or namespace."""

    tasks: int
    wait_seconds: Waits | None
    evictions: int


@dataclass(frozen=True)
class Curves:
    """The points of the report's charts."""

    utilisation: dict[str, Curve]
    waiting: Curve
    waits: Curve  # seconds, and the part of the started tasks that waited no longer


@dataclass(frozen=True)
class Outcome:
    """The results of one replay. Its fields, but for the last two, are the JSON output's keys."""

    profile: str
    ending: Ending
    duration_seconds: float
    tasks: int
    succeeded: int
    failed: int
    never_started: int
    utilisation: dict[str, float]
    allocated: dict[str, float]  # at the end
    wait_seconds: Waits | None
    evictions: int
    evictions_by_cause: dict[str, int]
    lost_seconds: float
    fairness: float | None
    tenants_are: Literal["queues", "namespaces"]
    tenants: dict[str, Tenant]
    still_waiting: dict[str, int]  # by reason; the commonest few
    default_run_times: int  # pods and jobs
    jobs: Jobs
    curves: Curves
    job_starts: dict[str, float]  # seconds into the run, by "namespace/name"


def outcome_of(
    label: str, recorder: Recorder, start: float, end: float, ending: Ending, defaulted: int
) -> Outcome:
    samples = [each for each in recorder.samples if each.time <= end]
    spans = list(_spans(samples, end))
    evictions = [each for each in recorder.evictions if each.time <= end]
    evicted = Counter(each.tenant for each in evictions)
    waits = sorted(wait for each in recorder.waits.values() for wait in each)
    last = dict(zip(recorder.capacity, samples[-1].used, strict=True))
    mean: dict[str, float] = dict(last)
    if end > start:
        for column, resource in enumerate(recorder.capacity):
            total = math.fsum(sample.used[column] * length for sample, length in spans)
            mean[resource] = total / (end - start)
    contested = [(s.fairness, length) for s, length in spans if s.fairness is not None]
    contest = math.fsum(length for _, length in contested)
    reasons = sorted(recorder.reasons().items(), key=lambda each: (-each[1], each[0]))
    return Outcome(
        profile=label,
        ending=ending,
        duration_seconds=end - start,
        tasks=recorder.arrived,
        succeeded=len(recorder.succeeded),
        failed=len(recorder.failed),
        never_started=max(recorder.arrived - recorder.started, 0),
        utilisation=fractions(mean, recorder.capacity),
        allocated=fractions(last, recorder.capacity),
        wait_seconds=_summary(waits),
        evictions=len(evictions),
        evictions_by_cause=dict(sorted(Counter(each.cause for each in evictions).items())),
        lost_seconds=math.fsum(each.lost for each in evictions),
        fairness=math.fsum(f * length for f, length in contested) / contest if contest else None,
        tenants_are="queues" if recorder.by_queue else "namespaces",
        tenants={
            name: Tenant(tasks, _summary(sorted(recorder.waits[name])), evicted[name])
            for name, tasks in sorted(recorder.tasks.items())
        },
        still_waiting=dict(reasons[:_REASONS]),
        default_run_times=defaulted,
        jobs=_jobs(recorder),
        curves=_curves(recorder, spans, waits, start, end),
        job_starts={
            str(job): first.time - start
            for job, first in recorder.starts.items()
            if isinstance(job, Job)
        },
    )


def _jobs(recorder: Recorder) -> Jobs:
    slowdowns = []
    for job, start in recorder.starts.items():
        if job.finished_at is not None:
            run = job.finished_at - start.time
            slowdowns.append(max(1.0, (start.wait + run) / max(run, _SLOWDOWN_BOUND)))
    return Jobs(
        started=len(recorder.starts),
        ended=len(slowdowns),
        wait_seconds=_summary(sorted(start.wait for start in recorder.starts.values())),
        bounded_slowdown=math.fsum(slowdowns) / len(slowdowns) if slowdowns else None,
    )


def _spans(samples: Sequence[Sample], end: float) -> Iterator[tuple[Sample, float]]:
    """Each sample, with the seconds for which it holds."""
    ends = [*(each.time for each in samples[1:]), end]
    return ((each, until - each.time) for each, until in zip(samples, ends, strict=True))


def _summary(waits: Sequence[float]) -> Waits | None:
    if not waits:
        return None
    return Waits(math.fsum(waits) / len(waits), _rank(waits, 50), _rank(waits, 95), waits[-1])


def _rank(ordered: Sequence[float], percent: int) -> float:
    """A percentile of sorted values, by nearest rank."""
    return ordered[max(-(-len(ordered) * percent // 100) - 1, 0)]


def _curves(
    recorder: Recorder,
    spans: list[tuple[Sample, float]],
    waits: list[float],
    start: float,
    end: float,
) -> Curves:
    """The curves of a run. Over time, each point is the mean of one slice of the run."""
    width = (end - start) / _SLICES
    sums = [[0.0] * (len(recorder.capacity) + 1) for _ in range(_SLICES if width else 0)]
    if width:
        for sample, length in spans:
            left = (sample.time - start) / width
            right = (sample.time - start + length) / width
            for index in range(int(left), min(math.ceil(right), _SLICES)):
                part = min(right, index + 1) - max(left, index)
                for column, value in enumerate((*sample.used, sample.waiting)):
                    sums[index][column] += part * value
    utilisation: dict[str, Curve] = {name: [] for name in fractions({}, recorder.capacity)}
    waiting = []
    for index, (*used, count) in enumerate(sums):
        time = (index + 0.5) * width
        waiting.append((time, count))
        amounts = dict(zip(recorder.capacity, used, strict=True))
        for name, fraction in fractions(amounts, recorder.capacity).items():
            utilisation[name].append((time, fraction))
    ranks = [(_rank(waits, percent), percent / 100) for percent in range(101)] if waits else []
    return Curves(utilisation, waiting, ranks)
