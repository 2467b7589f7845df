"""A million pods parked on a full cluster: how soon an exit is followed by a Bind, and reads."""

import asyncio
import itertools
import time
from collections.abc import Callable
from random import Random

from benchmarks.measure import percentile
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, plain_nodes, rigged, template

_POOLS = 10
_EXITS = 200
_PAUSE_SECONDS = 0.02


async def one_shape(setup: Setup) -> list[Figure]:
    return await _measure(setup, [template("waiting", 1000)])


async def many_shapes(setup: Setup) -> list[Figure]:
    """Each has its own size and labels, and is confined to one of ten pools of nodes."""
    rng = Random(1)
    shapes = [
        template(
            f"job-{n}",
            rng.randint(501, 1000),
            rng.randint(64, 4096),
            nodeSelector={"pool": f"pool-{n % _POOLS}"},
        )
        for n in range(setup.of(20_000))
    ]
    rng.shuffle(shapes)
    return await _measure(setup, shapes)


async def _measure(setup: Setup, shapes: list[bytes]) -> list[Figure]:
    nodes, parked = plain_nodes(setup.of(5000)), setup.of(1_000_000)
    for index, node in enumerate(nodes):
        node["metadata"]["labels"]["pool"] = f"pool-{index % _POOLS}"
    async with rigged(setup, nodes) as rig:
        await rig.place([template("resident", 1000)] * (4 * len(nodes)))
        start = time.monotonic()
        await rig.send(rig.requests(itertools.islice(itertools.cycle(shapes), parked)))
        await rig.settle()
        intake = parked / (time.monotonic() - start)
        async with asyncio.TaskGroup() as group:
            exits = group.create_task(_exits(rig, min(_EXITS, len(nodes))))
            reads = await _read(rig, parked, exits.done)
        waits = exits.result()
        return [
            Figure("submitted and parked", intake, "pods/s"),
            Figure("exit to Bind, p50", percentile(waits, 50), "ms"),
            Figure("exit to Bind, slowest", max(waits), "ms", at_most=50),
            Figure("Get meanwhile, p99", percentile(reads, 99), "ms", at_most=100),
            Figure("peak memory", rig.peak_memory_mib(), "MiB"),
        ]


async def _exits(rig: Rig, count: int) -> list[float]:
    """Each on another node, where it makes room for exactly one parked pod."""
    fleet, waits = rig.fleet, []
    residents = {pod.node: pod for agent in fleet.agents for pod in agent.held.values()}
    for node in Random(2).sample(sorted(residents), count):
        start, total = time.monotonic(), fleet.binds + 1
        fleet.finish([residents[node]])
        await fleet.until_binds(total)
        waits.append(1000 * (fleet.last_bind - start))
        await asyncio.sleep(_PAUSE_SECONDS)
    return waits


async def _read(rig: Rig, pods: int, done: Callable[[], bool]) -> list[float]:
    rng, waits = Random(3), []
    async with rig.client() as client:
        while not done():
            start = time.monotonic()
            await client.get_pod(f"p-{rng.randrange(pods)}")
            waits.append(1000 * (time.monotonic() - start))
            await asyncio.sleep(_PAUSE_SECONDS / 10)
    return waits
