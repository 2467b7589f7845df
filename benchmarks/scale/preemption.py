"""Dense preemption: 5,000 full nodes with 30 residents each, of several sizes and priorities."""

from random import Random

from benchmarks import workloads
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, rigged, template
from benchmarks.servers import RunError

_RESIDENTS = 30
_PREEMPTORS = 2000
_SHAPES = 10


async def measure(setup: Setup) -> list[Figure]:
    nodes, rng = [workloads.node(n, 30, 256) for n in range(setup.of(5000))], Random(1)
    low = [template(f"low-{n}", 1000, 500 + 100 * n, priority=n % 5) for n in range(_RESIDENTS)]
    high = [template(f"high-{n}", 1500 + 500 * n, 4000, priority=100) for n in range(_SHAPES)]
    preemptors = rng.choices(high, k=setup.of(_PREEMPTORS))
    async with rigged(setup, nodes) as rig:
        rig.fleet.on_binds = lambda agent, pods: agent.report_running(pods)
        await rig.place([job for job in low for _ in nodes])
        await rig.settle()
        rate = await rig.place(preemptors)
        if any(victim.size[0] != 1000 for victim in rig.fleet.evicted):
            raise RunError("a preemptor was evicted by its equal")
        return [
            Figure("preemptors bound", rate, "pods/s", at_least=200),
            Figure("victims for each", len(rig.fleet.evicted) / len(preemptors)),
        ]
