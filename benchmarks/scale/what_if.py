"""A what-if for 1,000 nodes, beside 5,000 full ones and 100,000 waiting pods."""

import itertools
import time
from random import Random

import podyard
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, plain_nodes, rigged, template
from benchmarks.servers import RunError
from podyard.v1.pod_pb2 import SCHEDULING_QUEUE_ACTIVE

_ASKED = 3


async def one_shape(setup: Setup) -> list[Figure]:
    return await _measure(setup, [template("waiting", 1000)])


async def many_shapes(setup: Setup) -> list[Figure]:
    """Five hundred sizes, each with its own labels, take turns in the line."""
    rng = Random(1)
    sizes = ((rng.randint(501, 1500), rng.randint(64, 2048)) for _ in range(500))
    return await _measure(setup, [template(f"job-{n}", *size) for n, size in enumerate(sizes)])


async def _measure(setup: Setup, shapes: list[bytes]) -> list[Figure]:
    nodes = plain_nodes(setup.of(5000))
    offer = podyard.node("new", cpu=32, memory="128Gi"), setup.of(1000)
    async with rigged(setup, nodes) as rig, rig.client() as client:
        await rig.place([template("resident", 1000)] * (4 * len(nodes)))
        await rig.send(rig.requests(itertools.islice(itertools.cycle(shapes), setup.of(100_000))))
        await rig.settle()
        # On a busy machine a server can seem to rest, with pods left that it has yet to park.
        while await anext(client.list_pods(queues=[SCHEDULING_QUEUE_ACTIVE]), None):
            await rig.settle()
        waits, cpu = [], rig.cpu_seconds()
        for _ in range(_ASKED):
            start = time.monotonic()
            answer = await client.what_if([offer])
            waits.append(time.monotonic() - start)
            if answer.templates[0].nodes != offer[1]:
                raise RunError(f"the answer uses {answer.templates[0].nodes} of {offer[1]} nodes")
        return [
            Figure("pods that would start", answer.pods),
            Figure(f"slowest of {_ASKED} answers", max(waits), "s", at_most=2),
            Figure("server's CPU time for each", (rig.cpu_seconds() - cpu) / _ASKED, "s"),
        ]
