"""Dense preemption: 5,000 full nodes with 30 residents each, of five priorities.

The preemptors have ten sizes, or each a size of its own, so that none can use another's search.
"""

import math
from random import Random

from benchmarks import manifests
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, rigged, template
from benchmarks.servers import RunError

_RESIDENTS = 30
_PREEMPTORS = 2000
_HIGH = 100


async def few_shapes(setup: Setup) -> list[Figure]:
    rng = Random(2)
    sizes = [(rng.randrange(1500, 6001, 500), 4000) for _ in range(setup.of(_PREEMPTORS))]
    return await _measure(setup, sizes)


async def many_shapes(setup: Setup) -> list[Figure]:
    rng, count = Random(2), setup.of(_PREEMPTORS)
    sizes = [(rng.randint(1001, 6000), rng.randint(1000, 8000)) for _ in range(count)]
    return await _measure(setup, sizes)


async def _measure(setup: Setup, sizes: list[tuple[int, int]]) -> list[Figure]:
    nodes = [manifests.node(n, 30, 256) for n in range(setup.of(5000))]
    low = [template(f"low-{n}", 1000, 500 + 100 * n, priority=n % 5) for n in range(_RESIDENTS)]
    preemptors = [template("high", *size, priority=_HIGH) for size in sizes]
    async with rigged(setup, nodes) as rig:
        rig.fleet.on_binds = lambda pods: pods[0].agent.report_running(pods)
        await rig.place([job for job in low for _ in nodes])
        await rig.settle()
        rate = await rig.place(preemptors)
        if any(victim.pod.status.priority == _HIGH for victim in rig.fleet.victims):
            raise RunError("a preemptor was evicted by its equal")
        if len(rig.fleet.victims) > sum(math.ceil(millicores / 1000) for millicores, _ in sizes):
            raise RunError("more pods were evicted than the preemptors need")
        return [
            Figure("preemptors bound", rate, "pods/s", at_least=200),
            Figure("victims for each", len(rig.fleet.victims) / len(preemptors)),
        ]
