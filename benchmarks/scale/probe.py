"""A light tenant, in a process of its own, that times its reads and binds.

It prints a line for each: what it did, when it began on the monotonic clock, and the seconds.
"""

import asyncio
import gc
import itertools
import os
import sys
import time
from collections.abc import Awaitable, Callable

import uvloop

from benchmarks.idle_agent import Agent, Attempt
from podyard import AsyncClient, job, pod

NAME = "bystander"  # of its token, namespace, queue and node, and of that node's taint

_PAUSE_SECONDS = 0.05


async def _repeat(what: str, action: Callable[[], Awaitable[object]]) -> None:
    while True:
        start = time.monotonic()
        await action()
        print(what, start, time.monotonic() - start, flush=True)
        await asyncio.sleep(_PAUSE_SECONDS)


async def main(address: str) -> None:
    bound: asyncio.Queue[list[Attempt]] = asyncio.Queue()
    agent, welcomed, numbers = Agent([NAME], bound.put_nowait), asyncio.Event(), itertools.count()
    async with (
        AsyncClient(address, token=os.environ["TOKEN"]) as client,
        asyncio.TaskGroup() as group,
    ):
        group.create_task(agent.subscribe(address, os.environ["AGENT_TOKEN"], welcomed.set))
        await welcomed.wait()

        async def bind() -> None:
            message = pod(
                f"p-{next(numbers)}", command=["true"], namespace=NAME, queue=NAME, cpu="100m"
            )
            message.spec.node_name = NAME
            message.spec.tolerations.add(key=NAME, operator="Exists")
            await client.submit([message])
            agent.report_exit(await bound.get())

        await bind()
        held = job("held", template=pod("", command=["true"], namespace=NAME, queue=NAME))
        held.metadata.namespace, held.spec.held = NAME, True
        await client.submit_jobs([held])
        group.create_task(_repeat("GetPod", lambda: client.get_pod("p-0", namespace=NAME)))
        group.create_task(_repeat("GetJob", lambda: client.get_job("held", namespace=NAME)))
        group.create_task(_repeat("bind", bind))


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main(sys.argv[1]))
