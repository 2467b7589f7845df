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
from functools import partial

import uvloop

from benchmarks.idle_agent import Agent, Attempt
from podyard import AsyncClient, job, pod
from podyard.v1.pod_pb2 import Pod

NAME = "bystander"  # of its token, namespace, queue and node, and of that node's taint

_PAUSE_SECONDS = 0.05


async def _repeat(what: str, action: Callable[[], Awaitable[object]]) -> None:
    while True:
        start = time.monotonic()
        await action()
        print(what, start, time.monotonic() - start, flush=True)
        await asyncio.sleep(_PAUSE_SECONDS)


def _pod(name: str, cpu: str = "100m") -> Pod:
    """A pod for the bystander's own node, which has one CPU."""
    message = pod(name, command=["true"], namespace=NAME, queue=NAME, cpu=cpu)
    message.spec.node_name = NAME
    message.spec.tolerations.add(key=NAME, operator="Exists")
    return message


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
            await client.submit([_pod(f"p-{next(numbers)}")])
            agent.report_exit(await bound.get())

        async def start_job(name: str, cpu: str) -> None:
            message = job(name, template=_pod("", cpu))
            message.metadata.namespace = NAME
            await client.submit_jobs([message])

        await start_job("running", "100m")
        await bound.get()
        await start_job("waiting", "2")
        reads: dict[str, Callable[[], Awaitable[object]]] = {
            "GetPod": partial(client.get_pod, "running-0", namespace=NAME),
            "GetJob": partial(client.get_job, "running", namespace=NAME),
            "estimate": partial(client.get_job, "waiting", namespace=NAME),
        }
        for what, read in reads.items():
            group.create_task(_repeat(what, read))
        group.create_task(_repeat("bind", bind))


if __name__ == "__main__":
    gc.disable()
    uvloop.run(main(sys.argv[1]))
