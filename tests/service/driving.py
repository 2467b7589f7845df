"""A scheduler loop in this process, with no gRPC around it."""

import asyncio
from random import Random

from podyard_service.admission.pods import PodAdmission
from podyard_service.config import load_profiles
from podyard_service.engine.core import Engine
from podyard_service.loop.scheduler_loop import SchedulerLoop
from tests.support.builders import pod


def drive(store, scenario):
    async def main():
        health = asyncio.Queue()
        scheduler = SchedulerLoop(store, lambda: Engine(load_profiles(), Random()), health.put)
        await scheduler.start()
        assert await health.get()
        working = asyncio.create_task(scheduler.run())
        try:
            await asyncio.wait_for(scenario(scheduler, health), 30)
        finally:
            scheduler.stop()
            await working

    asyncio.run(main())


async def submit(scheduler, name, **fields):
    submissions = list(PodAdmission().admit([pod(name, **fields)], "tester"))
    await scheduler.call(lambda step: step.engine.submit_pods(submissions, step.now))
