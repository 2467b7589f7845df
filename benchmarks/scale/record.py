"""130,000 nodes with 2,000,000 bound pods: the largest sizes published for Kubernetes and Nomad."""

import itertools
import time
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.million import basic_rate, basic_rate_when_small
from benchmarks.scale.rig import Setup, plain_nodes, rigged, template

_APPS = 1000
_PODS_AN_APP = 2000
_ROUNDS = 3


async def measure(setup: Setup) -> list[Figure]:
    small = await basic_rate_when_small(setup)
    async with rigged(setup, plain_nodes(setup.of(130_000))) as rig:
        apps = [template(f"app-{n}", 50 + n % 100, 100 + n) for n in range(setup.of(_APPS))]
        residents = itertools.chain.from_iterable([app] * _PODS_AN_APP for app in apps)
        start = time.monotonic()
        await rig.send(rig.requests(residents))
        await rig.fleet.until_binds(len(apps) * _PODS_AN_APP)
        filling = rig.fleet.binds / (rig.fleet.last_bind - start)
        large = median([await basic_rate(rig, setup) for _ in range(_ROUNDS)])
        return [
            Figure("filling it", filling, "pods/s"),
            Figure("peak memory", rig.peak_memory_mib(), "MiB", at_most=4096),
            Figure("basic", large, "pods/s"),
            Figure("basic, against 5,000 idle nodes", 100 * large / small, "%", at_least=33.4),
        ]
