"""The Agent base class against a server that each test scripts, over a real socket."""

import asyncio
from importlib import metadata

import grpc
import pytest

import podyard
from podyard.agent import Refusal
from podyard.v1 import agent_service_pb2 as pb
from podyard.v1.meta_pb2 import Position
from tests.sdk.scripted import Recorder, bind, evict, pod, scripted


@scripted
async def test_the_hello_says_who_the_agent_is_and_what_it_holds(script):
    position = Position(term="old", revision=9)
    agent = script.agent([podyard.node("a", cpu=1), "b"], instance_id="me", position=position)
    agent.adopt(pod("kept"), 3)
    peer = await script.run(agent)
    assert peer.hello == pb.Hello(
        sequence=peer.hello.sequence,
        instance_id="me",
        nodes=[podyard.node("a", cpu=1)],
        node_names=["b"],
        held=[pb.AttemptRef(uid="kept", attempt=3)],
        position=position,
        version=metadata.version("podyard"),
    )
    assert (await peer.report()).HasField("running")
    await peer.decide(binds=[pb.Bind(pod=pod("kept"), attempt=3)])
    await peer.settle()
    assert agent.started == []


@scripted
async def test_an_end_is_resent_and_starts_nothing_until_it_is_acknowledged(script):
    agent = script.agent()
    peer = await script.run(agent)
    await peer.decide(binds=[bind("p"), bind("p")])
    await peer.report()
    agent.started[0].exited(-9, message="a\0b\udc80" + "x" * 2000)
    agent.started[0].exited(0)
    await peer.report()

    peer = await script.again(peer)
    assert peer.held == ["p"]
    batch = await peer.receive("status")
    running, exited = batch.reports
    assert running.HasField("running")
    assert exited.exited == pb.Exited(exit_code=137, signalled=False)
    assert exited.message == "a b?" + "x" * 1020
    await peer.decide(binds=[bind("p")])
    await peer.settle()
    assert (len(agent.started), agent.forgotten) == (1, [])

    await peer.send(status_ack=pb.StatusAck(sequence=batch.sequence))
    await peer.settle()
    assert agent.forgotten == ["p"]
    assert (await script.again(peer)).held == []


@scripted
async def test_many_reports_travel_in_few_batches_within_the_limit(script):
    peer = await script.run(script.agent())
    await peer.decide(binds=[bind(f"p{n}") for n in range(10_001)])
    batches = []
    while sum(map(len, batches)) < 10_001:
        batches.append((await peer.receive("status")).reports)
    assert 1 < len(batches) < 20
    assert len({report.uid for batch in batches for report in batch}) == 10_001


@pytest.mark.parametrize(
    ("error", "permanent", "words"),
    [
        (Refusal("busy", permanent=False), False, "busy"),
        (Refusal("never", permanent=True), True, "never"),
        (KeyError("bug"), True, "KeyError('bug')"),
    ],
)
@scripted
async def test_a_start_that_raises_is_a_refusal(script, error, permanent, words):
    agent = script.agent()
    agent.start_error = error
    peer = await script.run(agent)
    await peer.decide(binds=[bind("p")])
    report = await peer.report()
    assert report.HasField("refused")
    assert report.refused.permanent is permanent
    assert words in report.message


@scripted
async def test_stop_waits_for_start_and_a_repeated_evict_only_shortens_the_grace(script):
    agent = script.agent()
    agent.may_start.clear()
    peer = await script.run(agent)
    await peer.decide(binds=[bind("p")])
    await peer.settle()
    await peer.decide(evicts=[evict("p", 1000, deadline=5000)])
    await peer.settle()
    assert agent.stops.empty()
    agent.may_start.set()
    attempt, grace = await agent.stops.get()
    assert 900 < grace <= 1000

    await peer.decide(evicts=[evict("p", 899, deadline=5000), evict("p", 2000, deadline=6000)])
    await peer.settle()
    assert agent.stops.empty()
    await peer.decide(evicts=[evict("p", 100, deadline=4100)])
    assert 0 < (await agent.stops.get())[1] <= 100
    attempt.exited(0)
    assert (await peer.report()).exited == pb.Exited(exit_code=0, signalled=True)


@scripted
async def test_a_stop_that_raises_is_tried_again(script):
    agent = script.agent()
    agent.stop_errors = [OSError("once")]
    attempt = agent.adopt(pod("p"), 1)
    peer = await script.run(agent)
    await peer.decide(evicts=[evict("p")])
    assert (await agent.stops.get())[0] is attempt


@pytest.mark.parametrize("binds", [[], [bind("p")]])
@scripted
async def test_an_attempt_evicted_before_its_start_exits_signalled_and_never_starts(script, binds):
    agent = script.agent()
    peer = await script.run(agent)
    await peer.decide(binds=binds, evicts=[evict("p")])
    assert (await peer.report()).exited.signalled
    await peer.decide(binds=[bind("p")])
    await peer.settle()
    assert agent.started == []
    assert agent.stops.empty()


@scripted
async def test_a_position_is_saved_before_its_binds_and_a_welcome_always_replaces_it(script):
    agent = script.agent(position=Position(term="other", revision=500))
    peer = await script.run(agent, term="new", revision=3)
    await peer.decide(position=Position(term="new", revision=2))
    await peer.decide(binds=[bind("p")], position=Position(term="new", revision=4))
    await peer.report()
    assert agent.positions == [("new", 3, 0), ("new", 4, 0)]
    assert (await script.again(peer)).hello.position == Position(term="new", revision=4)


@scripted
async def test_the_agent_beats_and_drops_a_silent_stream(script):
    peer = await script.run(script.agent(), heartbeat=0.1)
    await peer.receive("heartbeat")
    assert (await script.accept()).hello.instance_id == peer.hello.instance_id


@pytest.mark.parametrize(
    "code", ["UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN", "RESOURCE_EXHAUSTED", None]
)
@scripted
async def test_the_agent_subscribes_again_after_a_passing_fault(script, code):
    agent = script.agent()
    peer = await script.again(await script.run(agent), code and grpc.StatusCode[code])
    chunk = await peer.settle()
    assert (chunk.id, chunk.error) == (7, "this node's agent keeps no logs")
    assert agent.connected.is_set()


@pytest.mark.parametrize("code", ["ALREADY_EXISTS", "ABORTED", "NOT_FOUND", "UNAUTHENTICATED"])
@scripted
async def test_a_final_error_is_raised_and_stops_no_attempt(script, code):
    agent = script.agent()
    agent.adopt(pod("p"), 1)
    peer = await script.run(agent)
    await peer.report()
    peer.end.set_result(grpc.StatusCode[code])
    with pytest.raises(podyard.PodyardError) as raised:
        await script.runs[0]
    assert raised.value.code.name == code
    assert agent.stops.empty()
    assert not agent.connected.is_set()


@scripted
async def test_a_log_hook_that_raises_answers_with_the_error(script):
    async def read_log(request):
        raise OSError("no disk")

    agent = script.agent()
    agent.read_log = read_log
    assert "no disk" in (await (await script.run(agent)).settle()).error


@scripted
async def test_run_returns_when_no_node_is_left_and_their_attempts_have_ended(script):
    agent = script.agent(["a", "b"])
    on_a, on_b = agent.adopt(pod("p", "a"), 1), agent.adopt(pod("q", "b"), 1)
    peer = await script.run(agent)
    await peer.decide(removed_nodes=["a"])
    assert (await agent.stops.get())[0] is on_a
    peer = await script.again(peer)
    assert peer.hello.node_names == ["b"]
    assert agent.stops.empty()
    await peer.decide(removed_nodes=["b"])
    assert (await agent.stops.get())[0] is on_b
    on_a.exited(143)
    assert (await asyncio.wait(script.runs, timeout=0.1))[1]
    on_b.exited(143)
    await script.runs[0]
    assert agent.forgotten == ["p", "q"]


@pytest.mark.parametrize("nodes", [[], ["a", podyard.node("a")]])
def test_an_agent_needs_distinct_nodes(nodes):
    with pytest.raises(ValueError, match="node"):
        Recorder(nodes, server="127.0.0.1:1")


@scripted
async def test_a_new_description_is_sent_at_once_and_in_later_hellos(script):
    agent = script.agent([podyard.node("a", cpu=1), "b", "c"])
    first = await script.run(agent)
    await first.decide(removed_nodes=["c"])
    await first.settle()
    agent.redescribe([podyard.node("a", cpu=2), podyard.node("c", cpu=2)])
    assert list((await first.receive("nodes")).nodes) == [podyard.node("a", cpu=2)]
    with pytest.raises(ValueError, match="'d' is not one of this agent's"):
        agent.redescribe(podyard.node("d"))

    second = await script.again(first)
    assert (list(second.hello.nodes), second.hello.node_names) == (
        [podyard.node("a", cpu=2)],
        ["b"],
    )
    assert second.hello.sequence > first.hello.sequence > 0


@scripted
async def test_a_report_that_is_sent_again_has_aged_and_keeps_its_run(script):
    agent = script.agent()
    peer = await script.run(agent)
    await peer.decide(binds=[bind("p")])
    await peer.report()
    agent.started[0].exited(0)
    first = await peer.report()
    _, second = (await (await script.again(peer)).receive("status")).reports
    assert 0 < first.run_seconds == second.run_seconds <= first.age_seconds < second.age_seconds


@scripted
async def test_an_adopted_attempt_has_only_the_times_that_its_agent_knows(script):
    agent = script.agent()
    agent.adopt(pod("timed"), 1, age=20).exited(0, run_seconds=4)
    agent.adopt(pod("untimed"), 1).exited(0)
    _, timed, _, untimed = (await (await script.run(agent)).receive("status")).reports
    assert timed.age_seconds >= 20
    assert timed.run_seconds == 4
    assert not untimed.HasField("age_seconds")
    assert not untimed.HasField("run_seconds")
