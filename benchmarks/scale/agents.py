"""5,000 agents on streams and connections of their own, while `basic` runs again and again."""

import asyncio
import time
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, plain_nodes, rigged, template

_SECONDS = 100  # more than three node leases


async def measure(setup: Setup) -> list[Figure]:
    nodes, pods = plain_nodes(setup.of(5000)), [template("basic")] * setup.of(10_000)
    async with rigged(setup, nodes, nodes_a_stream=1, subscribe=False) as rig:
        start = time.monotonic()
        await rig.subscribe()
        joined, rates = time.monotonic(), []
        lost: set[str] = set()
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(_note_lost_nodes(rig, lost))
            while not rates or time.monotonic() < joined + _SECONDS * setup.fraction:
                rates.append(await rig.place(pods))
                for agent in rig.fleet.agents:
                    agent.report_exit(list(agent.held.values()))
            watcher.cancel()
        return [
            Figure("all subscribe at once", joined - start, "s"),
            Figure("basic, while the last round's pods exit", median(rates), "pods/s"),
            Figure("nodes declared lost", len(lost), at_most=0),
            Figure("peak memory", rig.peak_memory_mib(), "MiB"),
        ]


async def _note_lost_nodes(rig: Rig, lost: set[str]) -> None:
    async with rig.client() as client:
        async for event in client.watch(kinds=["Node"]):
            if event.node.status.HasField("silent_since"):
                lost.add(event.node.metadata.name)
