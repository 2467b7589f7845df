"""100,000 jobs of one task wait: what an event costs the server, against as many plain pods."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from random import Random

from benchmarks import manifests
from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, rigged, template
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.objects_pb2 import Queue, QueueSpec
from podyard.v1.pod_pb2 import Pod

_WAITING = 100_000
_SHAPES = 300
_NODES = 100
_CORES = 16
_QUEUES = 2000
_EXITS = 500
_LABEL_CHANGES = 20
_FEWEST_EVENTS = 5
_PAUSE_SECONDS = 0.02
_HOUR = 3600

_Events = Callable[[Setup, Rig], Awaitable[int]]  # causes some, and returns how many


async def on_full_nodes(setup: Setup) -> list[Figure]:
    return await _compare(setup, [], "an exit", _exits, at_most=3)


async def under_a_limit(setup: Setup) -> list[Figure]:
    """All are in one queue, whose limit is half of the cluster."""
    limit = {"cpu": str(setup.of(_NODES) * _CORES // 2)}
    queue = Queue(metadata=ObjectMeta(name="limited"), spec=QueueSpec(limit=limit))
    return await _compare(setup, [queue], "an exit", _exits, at_most=3)


async def in_many_queues(setup: Setup) -> list[Figure]:
    queues = [Queue(metadata=ObjectMeta(name=f"queue-{n}")) for n in range(setup.of(_QUEUES))]
    return await _compare(setup, queues, "an exit", _exits, at_most=3)


async def label_change(setup: Setup) -> list[Figure]:
    return await _compare(setup, [], "a label change", _label_changes)


async def _compare(
    setup: Setup, queues: Sequence[Queue], what: str, events: _Events, at_most: float | None = None
) -> list[Figure]:
    """The server's CPU time for one event with pods waiting, and then with jobs on a new server."""
    figures, costs = [], []
    for kind in ("pods", "jobs"):
        async with _backlog(setup, queues, as_jobs=kind == "jobs") as rig:
            cpu, binds = rig.cpu_seconds(), rig.fleet.binds
            count = await events(setup, rig)
            await rig.settle()
            costs.append(1000 * (rig.cpu_seconds() - cpu) / count)
            figures.append(Figure(f"{what} with {kind} waiting", costs[-1], "ms of CPU"))
            if events is _exits:
                figures.append(
                    Figure(f"Binds for each, of {kind}", (rig.fleet.binds - binds) / count)
                )
    ratio = costs[1] / costs[0] if costs[0] else float("nan")
    return [*figures, Figure("jobs against pods", ratio, "times", at_most=at_most)]


@contextlib.asynccontextmanager
async def _backlog(setup: Setup, queues: Sequence[Queue], as_jobs: bool) -> AsyncIterator[Rig]:
    """A server that has bound what it can of the work, and has come to rest."""
    nodes = [manifests.node(n, _CORES, 256) for n in range(setup.of(_NODES))]
    async with rigged(setup, nodes) as rig:
        rig.fleet.on_binds = lambda pods: pods[0].agent.report_running(pods)
        if queues:
            async with rig.client() as client:
                await client.apply_objects(queues)
        await rig.submit(_work(setup, queues, time_limits=as_jobs), as_jobs)
        await rig.settle()
        yield rig


def _work(setup: Setup, queues: Sequence[Queue], time_limits: bool) -> Iterator[bytes]:
    """Templates of 1 to 8 CPUs, dealt to the queues in turn. No time limit ends during a run."""
    rng = Random(1)
    shapes = []
    for _ in range(setup.of(_SHAPES)):
        pod = Pod.FromString(
            template("work", rng.choice((1, 2, 4, 8)) * 1000, rng.randint(64, 8192))
        )
        limit = rng.randint(1, 24) * _HOUR
        if time_limits:
            pod.spec.active_deadline_seconds = limit
        shapes.append(pod)
    for index in range(setup.of(_WAITING)):
        pod = rng.choice(shapes)
        if queues:
            pod.spec.queue = queues[index % len(queues)].metadata.name
        yield pod.SerializeToString()


async def _exits(setup: Setup, rig: Rig) -> int:
    """Running pods exit one at a time, in random order."""
    rng, count = Random(2), max(setup.of(_EXITS), _FEWEST_EVENTS)
    for _ in range(count):
        running = [pod for agent in rig.fleet.agents for pod in agent.held.values()]
        await rig.fleet.finish_and_wait(rng.choice(running))
        await asyncio.sleep(_PAUSE_SECONDS)
    return count


async def _label_changes(setup: Setup, rig: Rig) -> int:
    """One node gets new values of a label that no work selects."""
    count = max(setup.of(_LABEL_CHANGES), _FEWEST_EVENTS)
    name = manifests.name_of(manifests.node(0))
    async with rig.client() as client:
        for value in range(count):
            await client.update_node(name, set_labels={"revision": str(value)})
            await rig.settle()
    return count
