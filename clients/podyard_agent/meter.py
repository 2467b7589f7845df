"""Measures what attempts use, by looking at their processes at intervals.

A supervisor learns the CPU time and the largest process of a plain command from its exit. Samples
add what that misses: several processes at once, containers, GPUs, and the use at this moment.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psutil

from podyard.v1.pod_pb2 import AttemptUsage, Measurement
from podyard_agent.deadline import now
from podyard_agent.gpu_use import GpuUse
from podyard_agent.record import Usage


class Sample(NamedTuple):
    """What an attempt's processes hold at one moment, and the CPU time that they have used."""

    cpu_seconds: Mapping[psutil.Process, float]  # with that of the children each has waited for
    parents: Mapping[psutil.Process, int]
    memory_bytes: int
    gpus: float | None
    gpu_memory_bytes: int


def take_sample(processes: Iterable[psutil.Process], gpu_use: GpuUse | None) -> Sample:
    """Blocks."""
    cpu_seconds, parents, memory = {}, {}, 0
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            times, parent, resident = process.cpu_times(), process.ppid(), process.memory_info().rss
            cpu_seconds[process] = sum(times[:4])
            parents[process] = parent
            memory += resident
    pids = [process.pid for process in parents]
    if gpu_use is None:
        return Sample(cpu_seconds, parents, memory, None, 0)
    busy = sum(gpu_use.busy[pid] for pid in pids)
    return Sample(cpu_seconds, parents, memory, busy, sum(gpu_use.memory_bytes[p] for p in pids))


class Meter:
    """Adds up one attempt's samples."""

    def __init__(self, uid: str, started_at: float) -> None:
        self._latest = Measurement(uid=uid)
        self._total = AttemptUsage()
        self._sample: Sample | None = None  # the latest, from the first that had a process on
        self._sampled_at = started_at
        self._ended_cpu_seconds = 0.0

    @property
    def latest(self) -> Measurement | None:
        return self._latest if self._sample else None

    def add(self, sample: Sample) -> None:
        if not (sample.parents or self._sample):
            return
        seconds = max(now() - self._sampled_at, 1e-3)
        if earlier := self._sample:
            # A process that has ended is in its parent's time, if that is one of the attempt's.
            pids = {process.pid for process in earlier.parents}
            self._ended_cpu_seconds += sum(
                used
                for process, used in earlier.cpu_seconds.items()
                if process not in sample.parents and earlier.parents[process] not in pids
            )
        total, latest = self._total, self._latest
        cpu = max(total.cpu_seconds, self._ended_cpu_seconds + sum(sample.cpu_seconds.values()))
        latest.cpus = (cpu - total.cpu_seconds) / seconds
        latest.memory_bytes = sample.memory_bytes
        latest.gpu_memory_bytes = sample.gpu_memory_bytes
        total.cpu_seconds = cpu
        total.peak_memory_bytes = max(total.peak_memory_bytes, sample.memory_bytes)
        total.peak_gpu_memory_bytes = max(total.peak_gpu_memory_bytes, sample.gpu_memory_bytes)
        if sample.gpus is not None:
            latest.gpus = sample.gpus
            total.gpu_seconds += sample.gpus * seconds if earlier else 0
        self._sample = sample
        self._sampled_at += seconds

    def usage(self, at_exit: Usage | None) -> AttemptUsage | None:
        """The larger of what the samples and the exits show, or None if nothing was measured."""
        if at_exit is None:
            return self._total if self._sample else None
        total = self._total
        total.cpu_seconds = max(total.cpu_seconds, at_exit["cpu_seconds"])
        total.peak_memory_bytes = max(total.peak_memory_bytes, at_exit["peak_memory_bytes"])
        return total
