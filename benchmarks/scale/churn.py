"""2,000 pods a second are submitted, bound, run for five seconds and finish, for five minutes."""

import asyncio
import time
from collections.abc import Awaitable
from random import Random

from benchmarks.idle_agent import Attempt
from benchmarks.measure import percentile
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Setup, plain_nodes, rigged, template

_RATE = 2000
_SECONDS = 300
_CALLS_A_SECOND = 20
_RUN_SECONDS = 5
_JOBS = 20
_FIFTHS = 5


async def measure(setup: Setup) -> list[Figure]:
    loop, rng = asyncio.get_running_loop(), Random(1)
    jobs = [template(f"job-{n}", 100 + 10 * n, 200 + 50 * n) for n in range(_JOBS)]
    batch = setup.of(_RATE // _CALLS_A_SECOND)
    calls = _FIFTHS * setup.of(_SECONDS * _CALLS_A_SECOND // _FIFTHS)
    lags: list[float] = []
    memory: list[float] = []
    database: list[float] = []

    def run_for_a_while(pods: list[Attempt]) -> None:
        since = time.monotonic() - start
        lags.extend(1000 * (since - int(p.name[2:]) // batch / _CALLS_A_SECOND) for p in pods)
        pods[0].agent.report_running(pods)
        loop.call_later(_RUN_SECONDS * setup.fraction, rig.fleet.finish, pods)

    async with rigged(setup, plain_nodes(setup.of(5000))) as rig, rig.connect() as send:
        rig.fleet.on_binds = run_for_a_while
        start, cpu = time.monotonic(), rig.cpu_seconds()
        # The calls keep to the clock, whether or not the earlier ones have been answered.
        async with asyncio.TaskGroup() as group:
            for call in range(calls):
                await asyncio.sleep(start + call / _CALLS_A_SECOND - time.monotonic())
                (request,) = rig.requests([rng.choice(jobs)] * batch)
                group.create_task(_awaited(send(request)))
                if (call + 1) % (calls // _FIFTHS) == 0:
                    memory.append(rig.memory_mib())
                    database.append(rig.database_mib())
                    rig.fleet.check()
        await rig.fleet.until_binds(calls * batch)
        seconds = max(rig.fleet.last_bind - start, calls / _CALLS_A_SECOND)
        return [
            Figure("sustained", calls * batch / seconds, "pods/s", at_least=0.999 * _RATE),
            Figure("submit to Bind, p99", percentile(lags, 99), "ms", at_most=1000),
            Figure("server CPU", 100 * (rig.cpu_seconds() - cpu) / seconds, "% of a core"),
            *_levelling("memory", memory),
            *_levelling("database", database),
        ]


async def _awaited(call: Awaitable[object]) -> None:
    await call


def _levelling(what: str, sizes: list[float]) -> list[Figure]:
    growth = 100 * (sizes[-1] / sizes[-2] - 1)
    return [
        Figure(f"{what} at the end", sizes[-1], "MiB"),
        Figure(f"{what}'s growth in the last fifth", growth, "%", at_most=2),
    ]
