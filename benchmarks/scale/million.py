"""50,000 nodes and a million waiting pods: memory, the rate of `basic`, and a restart."""

import itertools
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, plain_nodes, rigged, template
from benchmarks.servers import RunError
from podyard.v1.pod_pb2 import SCHEDULING_QUEUE_UNSCHEDULABLE

_JOBS = 1000
_PODS_A_JOB = 1000
_ROUNDS = 3


async def measure(setup: Setup) -> list[Figure]:
    small = await basic_rate_when_small(setup)
    async with rigged(setup, plain_nodes(setup.of(50_000))) as rig:
        jobs = [template(f"job-{n}", 4001 + n, 1000 + n) for n in range(setup.of(_JOBS))]
        waiting = itertools.chain.from_iterable([job] * _PODS_A_JOB for job in jobs)
        await rig.send(rig.requests(waiting))
        large = median([await basic_rate(rig, setup) for _ in range(_ROUNDS)])
        before = rig.peak_memory_mib()
        killed = await rig.crash_and_restart()
        await rig.place([template("probe")])
        restart = rig.fleet.last_bind - killed
        await rig.settle()
        peak = max(before, rig.peak_memory_mib())
        async with rig.client() as client:
            parked = client.list_pods(queues=[SCHEDULING_QUEUE_UNSCHEDULABLE])
            if (count := sum([1 async for _ in parked])) != len(jobs) * _PODS_A_JOB:
                raise RunError(f"after the restart {count:,} pods are parked")
        return [
            Figure("peak memory", peak, "MiB", at_most=1536),
            Figure("basic", large, "pods/s"),
            Figure("basic, against 5,000 idle nodes", 100 * large / small, "%", 50),
            Figure("kill -9 to the next Bind", restart, "s", at_most=30),
        ]


async def basic_rate(rig: Rig, setup: Setup) -> float:
    await rig.place([template("warm-up", 10, 10)])
    await rig.settle()
    return await rig.place([template("basic")] * setup.of(10_000))


async def basic_rate_when_small(setup: Setup) -> float:
    """The median rate on new servers with 5,000 idle nodes."""
    rates = []
    for _ in range(_ROUNDS):
        async with rigged(setup, plain_nodes(setup.of(5000))) as rig:
            rates.append(await basic_rate(rig, setup))
    return median(rates)
