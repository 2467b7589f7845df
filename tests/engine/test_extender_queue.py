"""The engine's side of extenders: questions out, answers in as commands."""

from dataclasses import replace

import pytest

from podyard_service.config.profiles import default_profile
from podyard_service.engine.model.extenders import Extender, ExtenderResult, ExtenderVictims
from tests.support.builders import GPU, node, pod
from tests.support.world import World


def advised(**verbs):
    extender = Extender("http://127.0.0.1:1", managed_resources=frozenset([GPU]), **verbs)
    return World(replace(default_profile(), extenders=(extender,)))


@pytest.fixture
def world():
    world = advised(filter_verb="filter")
    yield world
    world.check()


def answer(world, allow=(), **advice):
    request = world.extender_requests.pop()
    assert not world.extender_requests
    objections = {each.name: "no" for each in request.nodes if each.name not in allow}
    advice.setdefault("scores", dict.fromkeys(allow, 0))
    world.engine.answer_extenders(request, ExtenderResult(objections=objections, **advice))
    world.step()
    return request.pod.name


def victims(world, *names):
    return ExtenderVictims(frozenset(world[name].uid for name in names), 0)


def test_only_the_pods_that_need_the_extender_wait_for_it_and_they_ask_by_rank(world):
    world.add(node("n", gpu=3))
    world.submit(pod("a", gpu=1), pod("b", gpu=1), pod("plain", 1, priority=-1))
    world.submit(pod("urgent", gpu=1, priority=1))
    assert [name for name, _ in world.binds] == ["plain"]
    assert world.engine.queries.next_work(world.now) is None
    assert [answer(world, "n") for _ in range(3)] == ["a", "urgent", "b"]


def test_an_answer_is_held_against_the_present(world):
    world.add(node("a", 1, gpu=1))
    world.submit(pod("p", 1, gpu=1))
    world.submit(pod("thief", 1))
    world.add(node("b", 1, gpu=1))
    answer(world, "a")
    assert [each.name for each in world.extender_requests[0].nodes] == ["b"]
    answer(world, "b")
    assert world.where("p") == "b"


def test_scores_are_added_to_the_plugins(world):
    world.add(node("roomy", 64, gpu=1), node("tight", 1, gpu=1))
    world.submit(pod("p", 1, gpu=1))
    answer(world, ["roomy", "tight"], scores={"roomy": 0, "tight": 200})
    assert world.where("p") == "tight"


def test_a_rejected_pod_parks_alone_and_the_next_of_its_shape_is_asked_about(world):
    world.submit(pod("a", gpu=1), pod("b", gpu=1))
    world.add(node("n", gpu=1), node("cpu-only"))
    assert (answer(world), answer(world, "n")) == ("a", "b")
    assert (
        world["a"].status_reason.message
        == "0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 no."
    )
    world.report("b")
    assert answer(world, "n") == "a"


def test_one_freed_slot_asks_about_one_pod(world):
    world.add(node("n", gpu=1))
    world.submit(*(pod(f"p{i}", gpu=1) for i in range(100)))
    answer(world, "n")
    world.report("p0")
    answer(world, "n")
    assert (world.written, world.extender_requests) == (["p1"], [])


def test_an_error_backs_the_pod_off(world):
    world.add(node("n", gpu=1))
    world.submit(pod("p", gpu=1))
    answer(world, error="it is down")
    assert (world.where("p"), world["p"].status_reason.message) == ("backoff", "it is down")
    world.advance(1)
    answer(world, "n")
    assert world.where("p") == "n"


@pytest.mark.parametrize("change", ["cancel", "update"])
def test_an_answer_about_a_pod_that_has_changed_is_dropped(world, change):
    world.add(node("n", gpu=2))
    world.submit(pod("a", gpu=1), pod("b", gpu=1))
    world.cancel("a") if change == "cancel" else world.update("a", priority=-1)
    answer(world, "n")
    assert (world.binds, world.extender_requests[0].pod.name) == ([], "b")


def test_an_extender_that_denies_every_node_costs_one_eviction_at_most(world):
    world.add(node("a", 1, gpu=1), node("b", 1, gpu=1))
    world.submit(pod("low1", 1), pod("low2", 1))
    world.submit(pod("high", 1, gpu=1, priority=1))
    for _ in range(5):
        while world.extender_requests:
            answer(world)
        world.evicted()
        world.engine.sweep()
    assert len(world.evicts) == 1


def test_nobody_is_evicted_for_an_extender_that_is_down_or_on_a_node_that_it_denies(world):
    world.add(node("a", 1, gpu=1), node("b", 1, gpu=1))
    world.submit(pod("cheap", 1, node_name="a"), pod("dear", 1, priority=1))
    world.submit(pod("high", 1, gpu=1, priority=9))
    answer(world, error="it is down")
    world.advance(1)
    assert world.evicts == []
    answer(world, "b")
    assert world.exiting() == ["dear"]


@pytest.fixture
def crowded():
    world = advised(preempt_verb="preempt")
    world.add(node("a", 2, gpu=1), node("b", 2, gpu=1))
    world.submit(pod("cheap", 2, node_name="a"), pod("dear", 1, priority=1, node_name="b"))
    world.submit(pod("top", 1, priority=99, node_name="b"))
    world.submit(pod("p", 1, gpu=1, priority=9))
    return world


def test_the_preempt_hook_narrows_the_candidates(crowded):
    assert [each.node.name for each in crowded.extender_requests[0].candidates] == ["a", "b"]
    answer(crowded, victims={"b": victims(crowded, "dear")})
    assert crowded.exiting() == ["dear"]
    crowded.evicted()
    assert crowded.where("p") == "b"


@pytest.mark.parametrize("names", [(), ("top",), ("cheap",), ("dear", "top")])
def test_victims_that_are_too_few_or_too_high_are_not_evicted(crowded, names):
    answer(crowded, victims={"b": victims(crowded, *names)})
    assert (crowded.evicts, crowded.where("p")) == ([], "backoff")


def test_with_no_candidate_left_the_pod_parks(crowded):
    answer(crowded, victims={})
    assert (crowded.evicts, crowded.where("p"), crowded.extender_requests) == (
        [],
        "unschedulable",
        [],
    )
