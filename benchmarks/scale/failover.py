"""Two servers on PostgreSQL: the time from a fault of the leader to the next Bind.

The agents and the client are the SDK's, with both servers' addresses, so their own ways of finding
the new leader count. Half of the agents begin at each server. The client submits a pod for each
agent right after the fault.
"""

import asyncio
import contextlib
import itertools
import random
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Literal

import podyard
from benchmarks import postgres, scratch
from benchmarks.manifests import Workload, name_of
from benchmarks.podyard_driver import NODES_PER_STREAM, Podyard
from benchmarks.scale.figure import Figure
from benchmarks.scale.fleet import Fleet
from benchmarks.scale.relay import Relay
from benchmarks.scale.rig import Rig, Setup, plain_nodes, template
from benchmarks.servers import RunError, Servers
from podyard.agent import Agent, Attempt

_Fault = Literal["kill -9", "SIGSTOP", "a cut from the database"]

_ROUNDS = 4
_PATIENCE_SECONDS = 600


async def killed(setup: Setup) -> list[Figure]:
    return await _measure(setup, "kill -9", aim=1)


async def frozen(setup: Setup) -> list[Figure]:
    return await _measure(setup, "SIGSTOP", aim=5)


async def cut_off(setup: Setup) -> list[Figure]:
    return await _measure(setup, "a cut from the database", aim=5)


async def million(setup: Setup) -> list[Figure]:
    """The cluster of the benchmark `million`: 50,000 nodes, and a million pods that wait."""
    jobs = [template(f"job-{n}", 4001 + n, 1000 + n) for n in range(setup.of(1000))]
    waiting = list(itertools.chain.from_iterable([job] * 1000 for job in jobs))
    with _postgres_server(setup) as server:
        async with _replicas(setup, server, "kill -9") as replicas:
            await replicas.fill(setup.of(50_000), bound=[], waiting=waiting)
            first, last = await replicas.fail_over(client_at_leader=True)
    return [
        Figure("kill -9 to the next Bind", first, "s"),
        Figure("to a Bind on every agent", last, "s"),
    ]


async def _measure(setup: Setup, fault: _Fault, aim: float) -> list[Figure]:
    rounds = []
    with _postgres_server(setup) as server:
        for number in range(max(2, setup.of(_ROUNDS))):
            async with _replicas(setup, server, fault) as replicas:
                bound = [template("basic")] * setup.of(5000)
                await replicas.fill(setup.of(1000), bound, waiting=[])
                rounds.append(await replicas.fail_over(client_at_leader=number % 2 == 0))
    firsts, lasts = zip(*rounds, strict=True)
    return [
        Figure(f"{fault} to the next Bind, median", median(firsts), "s", at_most=aim),
        Figure("the same, worst", max(firsts), "s", at_most=aim),
        Figure("to a Bind on every agent, worst", max(lasts), "s"),
    ]


class _Follower(Podyard):
    scheduler = "podyard-follower"


class _Agent(Agent):
    """An agent that runs nothing, and notes the time of each Bind."""

    def __init__(self, nodes: Sequence[str], server: list[str], token: str) -> None:
        super().__init__(nodes, server=server, token=token)
        self.first_node = nodes[0]
        self.binds: list[float] = []

    async def start(self, attempt: Attempt) -> None:
        self.binds.append(time.monotonic())

    async def stop(self, attempt: Attempt, grace: float) -> None:
        attempt.exited(143)


class _Replicas:
    """A leader and a follower that run, and their agents. `strike` causes the leader's fault."""

    def __init__(self, leader: Podyard, follower: Podyard, strike: Callable[[], None]) -> None:
        self._leader = leader
        self._addresses = [leader.address, follower.address]
        self._strike = strike
        self._rig = Rig(leader, Fleet({}, 1))
        self._agents: list[_Agent] = []
        self._running: list[asyncio.Task[None]] = []

    async def fill(self, node_count: int, bound: list[bytes], waiting: list[bytes]) -> None:
        """Add nodes, their agents and pods with these templates, and wait until all is quiet."""
        nodes = plain_nodes(node_count)
        await self._leader.add_cluster(Workload(nodes, []))
        for number, start in enumerate(range(0, node_count, NODES_PER_STREAM)):
            names = [name_of(node) for node in nodes[start : start + NODES_PER_STREAM]]
            agent = _Agent(names, self._servers(leader_first=number % 2 == 0), self._leader.token)
            self._agents.append(agent)
            self._running.append(asyncio.create_task(agent.run()))
        await self._until(lambda: all(agent.connected.is_set() for agent in self._agents))
        await self._rig.send(self._rig.requests(bound + waiting))
        await self._until(lambda: sum(len(agent.binds) for agent in self._agents) == len(bound))
        await self._rig.settle()

    async def fail_over(self, client_at_leader: bool) -> tuple[float, float]:
        """Return the seconds from the fault to the first agent's next Bind, and to the last's."""
        probes = [podyard.pod(node_name=agent.first_node) for agent in self._agents]
        async with podyard.AsyncClient(
            self._servers(client_at_leader), token=self._leader.token, timeout=_PATIENCE_SECONDS
        ) as client:
            await client.get_pod("p-0")  # it has a connection, as one that is in use has
            await asyncio.sleep(random.uniform(2, 3.5))  # to fall anywhere between two heartbeats
            for agent in self._agents:
                agent.binds.clear()
            struck = time.monotonic()
            self._strike()
            await client.submit(probes)
            await self._until(lambda: all(agent.binds for agent in self._agents))
        if any(len(agent.binds) != 1 for agent in self._agents):
            raise RunError("the failover started pods again")
        seconds = [agent.binds[0] - struck for agent in self._agents]
        return min(seconds), max(seconds)

    async def stop_agents(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _servers(self, leader_first: bool) -> list[str]:
        return self._addresses if leader_first else self._addresses[::-1]

    async def _until(self, done: Callable[[], bool]) -> None:
        """Wait for a condition, or raise what has ended an agent."""
        while not done():
            ended, _ = await asyncio.wait(self._running, timeout=0.05)
            for task in ended:
                task.result()


def _postgres_server(setup: Setup) -> contextlib.AbstractContextManager[str]:
    """The URL of the server that `--db` names, or else of a private one."""
    if setup.postgres:
        return contextlib.nullcontext(setup.postgres)
    return postgres.private_server(setup.folder)


@contextlib.asynccontextmanager
async def _replicas(setup: Setup, server: str, fault: _Fault) -> AsyncIterator[_Replicas]:
    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory("", "bench-", setup.folder))
        url = stack.enter_context(scratch.database(server))
        servers = Servers(Path(directory))
        leader, follower = Podyard(servers, url), _Follower(servers, url)

        def signal_leader() -> None:
            number = signal.SIGKILL if fault == "kill -9" else signal.SIGSTOP
            servers.running[leader.scheduler].send_signal(number)

        strike: Callable[[], None] = signal_leader
        if fault == "a cut from the database":
            relay = await stack.enter_async_context(Relay(url))
            leader.database_url, strike = relay.url, relay.fall_silent
        stack.callback(servers.kill)
        await leader.start_api()
        await follower.start_api()
        replicas = _Replicas(leader, follower, strike)
        stack.push_async_callback(replicas.stop_agents)
        yield replicas
