"""Parked pods return on the events that can help them. No test here runs the sweep by accident."""

from dataclasses import replace

import pytest

from podyard_service.config.profiles import default_profile
from podyard_service.engine.framework.interface import FixedFilter, Plugin
from podyard_service.engine.framework.ranking_cache import RankingCache
from tests.support.builders import ZONE, apart, near, node, pod, running, term, zoned
from tests.support.world import World


@pytest.fixture
def tries(monkeypatch):
    tried, original = [], RankingCache.of
    monkeypatch.setattr(RankingCache, "of", lambda self, s: tried.append(s) or original(self, s))
    return tried


@pytest.mark.parametrize("parked_first", [True, False])
def test_an_exit_is_not_missed_on_either_side_of_the_failed_try(world, parked_first):
    world.add(node("n", 4))
    world.submit(pod("a", cpu=4))
    world.submit(pod("b", cpu=2), settle=False)
    if parked_first:
        world.engine.schedule(world.now)
    world.report("a")
    assert world.where("b") == "n"


def test_impossible_pods_neither_delay_others_nor_retry_on_heartbeats(world, tries):
    nodes = [node(f"n{i}") for i in range(1000)]
    world.add(*nodes)
    world.submit(*(pod(f"p{i}", priority=100, node_selector={"no": "such"}) for i in range(5000)))
    tries.clear()
    world.add(*nodes)
    world.submit(pod("low", cpu=1))
    assert world["low"].node
    world.report("low", running)
    world.report("low")
    assert tries == [world["low"].shape]


def test_one_freed_slot_writes_one_waiting_pod(world, tries):
    world.add(node("n", 1))
    world.submit(*(pod(f"p{i}", cpu=1) for i in range(1000)))
    tries.clear()
    world.report("p0")
    assert (world.written, len(tries)) == (["p0", "p1"], 1)


def test_a_freed_slot_tries_no_shape_that_cannot_use_it(world, tries):
    world.add(node("n", 1))
    world.submit(pod("first", cpu=1))
    world.submit(*(pod(f"p{size}", cpu=f"{size}m") for size in range(1500, 600, -1)))
    tries.clear()
    world.report("first")
    assert (world.where("p1000"), len(tries)) == ("n", 1)


def test_a_woken_pod_keeps_its_rank_against_newcomers(world):
    world.add(node("n", 2))
    world.submit(pod("full", cpu=2))
    world.submit(pod("old", cpu=1), pod("old-low", cpu=1, priority=-1))
    world.report("full", settle=False)
    world.submit(pod("new", cpu=1), pod("new-high", cpu=1, priority=1))
    assert [name for name, _ in world.binds] == ["full", "new-high", "old"]


def test_the_next_of_a_shape_follows_even_if_its_woken_head_is_cancelled(world):
    world.submit(pod("a", cpu=1), pod("b", cpu=1))
    world.add(node("n", 1), settle=False)
    world.cancel("a")
    assert world.where("b") == "n"


@pytest.mark.parametrize(
    ("waiting", "patch"),
    [
        (pod("p", node_selector={"disk": "ssd"}), {"set_labels": {"disk": "ssd"}}),
        (pod("p", gpu=1), {"set_allocatable": {"nvidia.com/gpu": "1"}}),
    ],
)
def test_a_node_update_wakes_the_pods_it_can_help(world, waiting, patch):
    world.add(node("n"))
    world.submit(waiting)
    assert world.where("p") == "unschedulable"
    world.patch("n", **patch)
    assert world.where("p") == "n"


def test_reasons_follow_the_nodes_as_they_join(world):
    world.submit(pod("a", cpu=8), pod("b", cpu=8))
    assert world["b"].status_reason.message == "no nodes available to schedule pods"
    world.add(*(node(name) for name in "xyz"))
    assert world["b"].status_reason.message == "0/3 nodes are available: 3 Insufficient cpu."


def test_the_sweep_rescues_a_pod_whose_plugin_declared_too_little():
    class Forgetful(Plugin):
        name = "Forgetful"

        def filter(self, context):
            if not context.cluster.nodes["n"].labels:
                return FixedFilter("node(s) had no label", context.cluster.present)
            return None

    world = World(replace(default_profile(), filters=(Forgetful(),)))
    world.add(node("n"))
    world.submit(pod("p"))
    world.add(node("n", labels={"a": "b"}))
    assert world.where("p") == "unschedulable"
    world.engine.sweep()
    world.step()
    assert world.where("p") == "n"


def test_a_node_that_helps_nobody_rewrites_a_bounded_number_of_rows(world):
    world.submit(*(pod(f"p{i}", cpu=8, labels={"job": str(i % 1500)}) for i in range(3000)))
    world.add(node("n"))
    assert len(world.written) == 1000
    assert world.engine.queries.next_work(world.now) is None


def test_a_small_queue_ends_up_with_true_reasons_however_fast_nodes_join(world):
    world.submit(*(pod(f"p{i}", cpu=8) for i in range(600)))
    for name in "abcde":
        world.add(node(name))
    world.advance(1)
    reasons = {each.status_reason.message for each in world.engine.queries.pods()}
    assert reasons == {"0/5 nodes are available: 5 Insufficient cpu."}


@pytest.mark.parametrize("arrives", [True, False])
def test_a_pod_on_another_node_wakes_only_the_shapes_that_heed_it(world, tries, arrives):
    world.add(zoned("a", "z"), zoned("b", "z"))
    if not arrives:
        world.submit(pod("db", labels={"app": "db"}, node_name="a"))
    affinity = (near if arrives else apart)(term(ZONE, app="db"))
    world.submit(pod("p", node_name="b", affinity=affinity))
    tries.clear()
    world.submit(pod("unrelated", labels={"app": "other"}))
    world.report("unrelated")
    assert world["p"].shape not in tries
    if arrives:
        world.submit(pod("db", labels={"app": "db"}, node_name="a"))
    else:
        world.report("db")
    assert world.where("p") == "b"


@pytest.mark.parametrize("priority", [0, 5])
def test_a_freed_slot_tries_no_shape_that_its_node_is_closed_to(world, tries, priority):
    world.add(*(node(f"n{i}", 2, labels={"pool": f"p{i}"}) for i in range(20)))
    world.submit(*(pod(f"r{i}", cpu=1, node_name=f"n{i}", priority=9) for i in range(20)))
    world.submit(*(pod(f"s{i}", cpu="500m", node_name=f"n{i}") for i in range(20)))
    pools = [{"pool": f"p{i}"} for i in range(20)]
    world.submit(
        *(pod(f"w{i}", cpu="1200m", node_selector=pools[i], priority=priority) for i in range(20))
    )
    tries.clear()
    world.report("r17")
    assert (world.where("w17"), tries) == ("n17", [world["w17"].shape])


def test_shapes_are_still_woken_when_the_closed_sets_outgrow_their_table(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.queue.ruled_out_nodes._MOST_BYTES", 10)
    world.add(*(node(f"n{i}", 1, labels={"pool": f"p{i}"}) for i in range(20)))
    world.submit(*(pod(f"r{i}", cpu=1, node_name=f"n{i}") for i in range(20)))
    world.submit(*(pod(f"w{i}", cpu=1, node_selector={"pool": f"p{i}"}) for i in range(20)))
    for i in range(20):
        world.report(f"r{i}")
        assert world.where(f"w{i}") == f"n{i}"


def test_a_pod_joins_its_parked_like_without_a_try(world, tries):
    world.add(node("n", 1))
    world.submit(*(pod(f"p{i}", cpu=2 + i % 3) for i in range(30)))
    assert len(tries) == 3
    assert {
        (p.sub_queue, p.tries, p.status_reason.message) for p in world.engine.queries.pods()
    } == {("unschedulable", 1, "0/1 nodes are available: 1 Insufficient cpu.")}


def test_a_new_pod_gets_a_reason_of_its_own_if_the_cluster_has_changed(world):
    world.add(node("n", 1, memory="1Gi"))
    world.submit(pod("early", cpu=2, memory="600Mi"))
    world.submit(pod("resident", memory="600Mi"))
    world.submit(pod("late", cpu=2, memory="600Mi"))
    assert "Insufficient memory" in world["late"].status_reason.message


@pytest.fixture
def few_retold(monkeypatch):
    monkeypatch.setattr("podyard_service.engine.queue.parked._RETRIED_SHAPES", 2)


def test_a_new_node_tries_only_the_first_shapes_and_those_that_it_has_room_for(
    world, tries, few_retold
):
    world.add(node("small", 1))
    world.submit(*(pod(f"p{size}", cpu=size) for size in range(40, 1, -1)))
    tries.clear()
    world.add(node("n", 7))
    assert (world.where("p7"), len(tries)) == ("n", 3)


def test_a_shape_that_was_not_tried_on_a_new_node_still_hears_of_its_exits(world, few_retold):
    world.add(node("other", 1))
    wanted = {"pool": "new"}
    world.submit(
        *(pod(f"p{i}", cpu=4, labels={"n": f"{i}"}, node_selector=wanted) for i in range(6))
    )
    world.add(node("n", 4, labels=wanted))
    for i in range(6):
        assert world.where(f"p{i}") == "n"
        world.report(f"p{i}")


def test_a_row_that_was_closed_is_open_under_its_next_node(world, few_retold):
    world.add(node("old", 9))
    wanted = {"pool": "new"}
    world.submit(*(pod(f"p{size}", cpu=size, node_selector=wanted) for size in range(9, 0, -1)))
    world.engine.delete_node("old", False, world.now)
    world.add(node("new", 1, labels=wanted))
    assert world.where("p1") == "new"


def test_a_sweep_reaches_every_shape_a_few_at_a_time(world, tries):
    world.submit(*(pod(f"p{size}", cpu=size) for size in range(1, 101)))
    tries.clear()
    counts, more = [], True
    while more:
        more = world.engine.sweep()
        world.step()
        counts.append(len(tries) - sum(counts))
    assert (len(set(tries)), sum(counts), max(counts)) == (100, 100, 32)
