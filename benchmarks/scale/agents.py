"""5,000 agents on streams and connections of their own, while `basic` runs again and again."""

import asyncio
import time
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, plain_nodes, rigged, template
from podyard.v1.pod_pb2 import Pod

_SECONDS = 100  # more than three node leases
_BACKLOG = 100_000


async def measure(setup: Setup) -> list[Figure]:
    nodes, pods = plain_nodes(setup.of(5000)), [template("basic")] * setup.of(10_000)
    async with rigged(setup, nodes, nodes_a_stream=1, subscribe=False) as rig:
        rates: list[float] = []
        lost: set[str] = set()
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(_note_lost_nodes(rig, lost))
            backlog = await _backlog(rig, setup)
            start = time.monotonic()
            await rig.subscribe()
            joining = time.monotonic() - start
            await rig.fleet.until_binds(backlog)
            start = time.monotonic()
            while not rates or time.monotonic() < start + _SECONDS * setup.fraction:
                rates.append(await rig.place(pods))
                for agent in rig.fleet.agents:
                    rig.fleet.finish(list(agent.held.values()))
            watcher.cancel()
        return [
            Figure("all subscribe at once, beside a backlog", joining, "s"),
            Figure("basic, while the last round's pods exit", median(rates), "pods/s"),
            Figure("nodes declared lost", len(lost), at_most=0),
            Figure("peak memory", rig.peak_memory_mib(), "MiB"),
        ]


async def _backlog(rig: Rig, setup: Setup) -> int:
    """Keep the cycle busy for a while, with pods that no cache serves."""
    pod, pods = Pod.FromString(template("backlog")), []
    for size in range(setup.of(_BACKLOG)):
        requests = pod.spec.containers[0].resources.requests
        requests.update(cpu=f"{1 + size % 100}m", memory=f"{1 + size // 100}Mi")
        pods.append(pod.SerializeToString())
    await rig.send(rig.requests(pods, batch=10_000))
    return len(pods)


async def _note_lost_nodes(rig: Rig, lost: set[str]) -> None:
    async with rig.client() as client:
        async for event in client.watch(kinds=["Node"]):
            if event.node.status.HasField("silent_since"):
                lost.add(event.node.metadata.name)
