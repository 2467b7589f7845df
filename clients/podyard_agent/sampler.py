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
_CPU_SHARE_WHEN_ASKED = 0.1
_LEAST_SECONDS = 0.2  # between two samples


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
        """Add a sample to each meter, as far as the budget for clients' questions allows."""
        asked_at = time.monotonic()
        async with self._sampling:
            pause = max(_LEAST_SECONDS, self._cost_seconds / _CPU_SHARE_WHEN_ASKED)
            wait = self._sampled_at + pause - time.monotonic()
            if self._sampled_at < asked_at and wait <= _LEAST_SECONDS:
                await asyncio.sleep(wait)
                watchers, self._sampled_at = self._running(), time.monotonic()
                samples = await self._threads.call(self._sample, watchers)
                for watcher, sample in zip(watchers, samples, strict=True):
                    watcher.meter.add(sample)

    def _running(self) -> list[AttemptWatcher]:
        return [each for each in self._watchers if not each.attempt.ended]

    def _sample(self, watchers: list[AttemptWatcher]) -> list[Sample]:
        start = time.thread_time()
        sessions = {(w.attempt.uid, w.attempt.number): w.read_sessions() for w in watchers}
        processes = ProcessTable().by_attempt(sessions).values()
        gpu_use = self._gpus.read() if any(each.spec.get("has_gpus") for each in watchers) else None
        samples = [
            take_sample(filter(watcher.may_own, found), gpu_use)
            for watcher, found in zip(watchers, processes, strict=True)
        ]
        self._cost_seconds = time.thread_time() - start
        return samples


def _age(watcher: AttemptWatcher) -> float:
    return now() - watcher.spec.get("started_at", 0)
