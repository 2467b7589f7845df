"""Takes the samples from which each running attempt's meter adds up its use."""

import asyncio
import logging
import time
from collections.abc import Collection

from podyard_agent.attempt_watcher import AttemptWatcher
from podyard_agent.deadline import now
from podyard_agent.gpu_use import GpuReader
from podyard_agent.meter import Sample, take_sample
from podyard_agent.processes import ProcessTable
from podyard_agent.thread_pool import ThreadPool

log = logging.getLogger("podyard.agent")

_PERIOD_SECONDS = 1.0
_CPU_SHARE = 0.02  # of one core; with many processes, the period grows to keep to this


class Sampler:
    """Samples all running attempts together, since finding their processes is most of the cost."""

    def __init__(self, watchers: Collection[AttemptWatcher], threads: ThreadPool) -> None:
        """`watchers` is a live view of the agent's."""
        self._watchers = watchers
        self._threads = threads
        self._gpus = GpuReader()
        self._sampling = asyncio.Lock()
        self._sampled_at = 0.0
        self._cost_seconds = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(max(_PERIOD_SECONDS, self._cost_seconds / _CPU_SHARE))
            try:
                # The exits of short plain commands tell enough.
                if any(each.has_image or _age(each) > _PERIOD_SECONDS for each in self._running()):
                    await self.refresh()
            except Exception:
                log.exception("cannot measure the pods; trying again")

    async def refresh(self) -> None:
        """Add a sample to each meter, unless that was done a moment ago."""
        async with self._sampling:
            watchers = self._running()
            is_recent = time.monotonic() < self._sampled_at + _PERIOD_SECONDS / 2
            if not is_recent or not all(each.meter.latest.memory_bytes for each in watchers):
                samples = await self._threads.call(self._sample, watchers)
                self._sampled_at = time.monotonic()
                for watcher, sample in zip(watchers, samples, strict=True):
                    if sample.parents:
                        watcher.meter.add(sample)

    def _running(self) -> list[AttemptWatcher]:
        return [each for each in self._watchers if not each.attempt.ended]

    def _sample(self, watchers: list[AttemptWatcher]) -> list[Sample]:
        start = time.thread_time()
        sessions = {(w.attempt.uid, w.attempt.number): w.read_sessions() for w in watchers}
        processes = ProcessTable().by_attempt(sessions).values()
        gpu_use = self._gpus.read() if any(each.spec.get("has_gpus") for each in watchers) else None
        samples = [take_sample(each, gpu_use) for each in processes]
        self._cost_seconds = time.thread_time() - start
        return samples


def _age(watcher: AttemptWatcher) -> float:
    return now() - watcher.spec.get("started_at", 0)
