"""What the Agent base class does for at-most-once attempts, against a scripted server."""

import asyncio

from podyard.v1 import agent_service_pb2 as pb
from podyard.v1.pod_pb2 import CAUSE_SUPERSEDED
from tests.sdk.scripted import Recorder, bind, evict, scripted


def once(uid):
    order = bind(uid)
    order.pod.spec.at_most_once = True
    return order


class Guarded(Recorder):
    def __init__(self, script):
        super().__init__("a", server=script.address, token="secret")
        self.extensions = asyncio.Queue()

    async def extend(self, attempt):
        self.extensions.put_nowait(attempt.time_left)


@scripted
async def test_it_is_stopped_as_the_lease_ends_and_counts_as_lost(script):
    agent = script.agent()
    peer = await script.run(agent, lease=2)
    await peer.decide(binds=[once("j"), bind("ordinary")])
    attempt, grace = await agent.stops.get()
    assert attempt.uid == "j"
    assert grace <= 0.2
    attempt.exited(0)
    while not (last := (await peer.receive("status")).reports[-1]).HasField("lost"):
        assert last.HasField("running")
    assert agent.stops.empty()


@scripted
async def test_a_bind_that_comes_after_the_lease_starts_nothing(script):
    agent = script.agent()
    peer = await script.run(agent, lease=0.05)
    await asyncio.sleep(0.1)
    await peer.decide(binds=[once("j")])
    report = await peer.report()
    assert (report.WhichOneof("state"), report.refused.permanent) == ("refused", False)
    assert not agent.started


@scripted
async def test_a_lease_counts_from_the_heartbeat_and_not_from_its_answer(script):
    agent = Guarded(script)
    peer = await script.run(agent, lease=100)
    await peer.decide(binds=[once("j")])
    first = await agent.extensions.get()
    await peer.receive("heartbeat")
    await asyncio.sleep(0.5)
    await peer.send(heartbeat=pb.Heartbeat())
    assert first <= 95
    assert await agent.extensions.get() <= 94.5


@scripted
async def test_a_new_stream_does_not_extend_what_was_superseded(script):
    agent = Guarded(script)
    peer = await script.run(agent, lease=100)
    await peer.decide(binds=[once("j")])
    await agent.extensions.get()
    peer = await script.again(peer, lease=1000)
    order = evict("j", grace=30)
    order.eviction.cause = CAUSE_SUPERSEDED
    await peer.decide(evicts=[order])
    await peer.send(heartbeat=pb.Heartbeat())
    await peer.settle()
    attempt, grace = await agent.stops.get()
    assert grace == 0
    assert attempt.time_left < 100
    assert agent.extensions.empty()


@scripted
async def test_an_agent_that_ends_stops_what_no_one_else_would(script):
    agent = script.agent()
    peer = await script.run(agent, lease=100)
    await peer.decide(binds=[once("j"), bind("ordinary")])
    await peer.settle()
    script.runs[0].cancel()
    await asyncio.wait(script.runs)
    attempt, grace = agent.stops.get_nowait()
    assert (attempt.uid, grace, agent.stops.empty()) == ("j", 0, True)
