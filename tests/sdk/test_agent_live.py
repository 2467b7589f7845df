"""Agents written on the base class, against the real server."""

import asyncio
import subprocess
import sys
from pathlib import Path

import podyard
from podyard.agent import Refusal
from podyard.v1.pod_pb2 import CAUSE_CANCELLED, CAUSE_REFUSED, CAUSE_SUCCEEDED

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_agent.py"


class Instant(podyard.Agent):
    async def start(self, attempt):
        if attempt.pod.metadata.name == "shy" and attempt.number == 1:
            raise Refusal("not yet", permanent=False)
        attempt.exited(0)

    async def stop(self, attempt, grace):
        attempt.exited(143)


def test_one_agent_serves_many_nodes_until_they_are_deleted(shared_site):
    access = {"server": shared_site.address, "token": shared_site.token}
    pool = {"pool": "many"}

    async def scenario():
        agent = Instant([podyard.node(f"n{n}", cpu=1, labels=pool) for n in range(20)], **access)
        run = asyncio.create_task(agent.run())
        async with podyard.AsyncClient(**access) as client:
            await agent.connected.wait()
            names = [*(f"p{n}" for n in range(60)), "shy"]
            await client.submit(podyard.pod(name, cpu=1, node_selector=pool) for name in names)
            pods = [await client.wait(name, timeout=60) for name in names]
            for n in range(20):
                await client.delete_node(f"n{n}")
        await run
        return pods

    *others, shy = asyncio.run(scenario())
    assert {(pod.status.phase, len(pod.status.attempts)) for pod in others} == {("Succeeded", 1)}
    assert [each.cause for each in shy.status.attempts] == [CAUSE_REFUSED, CAUSE_SUCCEEDED]


def test_the_example_agent_runs_stops_and_refuses_pods(shared_site):
    commands = {"fails": ["sh", "-c", "exit 3"], "sleeps": ["sleep", "60"], "empty": []}
    agent = subprocess.Popen([sys.executable, EXAMPLE], env=shared_site.env)
    try:
        with podyard.Client(shared_site.address, token=shared_site.token) as client:
            client.submit(
                podyard.pod(name, command=command, node_name="custom")
                for name, command in commands.items()
            )
            assert client.wait("fails", timeout=60).status.attempts[0].exit_code == 3
            assert "needs a command" in client.wait("empty", timeout=60).status.attempts[0].message
            client.wait("sleeps", until=lambda pod: pod.status.phase == "Running", timeout=60)
            client.cancel("sleeps")
            (attempt,) = client.wait("sleeps", timeout=60).status.attempts
            assert (attempt.cause, attempt.exit_code) == (CAUSE_CANCELLED, 143)
    finally:
        agent.terminate()
        agent.wait()


def test_an_agent_learns_of_nodes_that_were_deleted_while_it_was_away(shared_site):
    access = {"server": shared_site.address, "token": shared_site.token}

    async def scenario():
        async with podyard.AsyncClient(**access) as client:
            await client.register_nodes([podyard.node("kept"), podyard.node("gone")])
            position = (await client.list_nodes()).position
            await client.delete_node("gone")
            agent = Instant(["kept", "gone"], position=position, **access)
            run = asyncio.create_task(agent.run())
            await asyncio.wait_for(agent.connected.wait(), 30)
            assert (await client.get_node("kept")).status.agent_instance
            await client.delete_node("kept")
            await asyncio.wait_for(run, 30)

    asyncio.run(scenario())
