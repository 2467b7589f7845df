import pytest

from podyard.v1 import pod_pb2
from tests.support.builders import ZONE, job, node, pod, refused, zoned


def gang(name, size, template=None, least=0, key="", **spec):
    return job(name, size, template, gang={"min_members": least, "topology_key": key}, **spec)


def zones(world, name):
    return {each.node.labels[ZONE] for each in world.job(name).live_pods if each.node}


def test_of_two_gangs_that_cannot_both_fit_one_binds_whole_and_the_other_follows(world):
    world.add(node("a", gpu=8), node("b", gpu=8))
    world.start(gang("one", 10, pod("", gpu=1)), gang("two", 10, pod("", gpu=1)))
    assert (len(world.tasks("one")), world.tasks("two")) == (10, [])
    assert "10 pods at once" in world.job("two").status.message
    for index in range(4):
        assert world.tasks("two") == []
        world.report(f"one-{index}")
    assert len(world.tasks("two")) == 10
    assert world.job("one").status.rendezvous.port != world.job("two").status.rendezvous.port


def test_a_gang_is_bound_in_one_step_however_short_the_cycle(world):
    world.add(node("n", 64))
    world.start(gang("g", 50), settle=False)
    world.step(tries=1)
    assert len(world.binds) == 50


def test_several_templates_go_largest_first(world):
    world.add(node("big", 8), node("small", 2))
    tasks = [{"count": 2, "template": pod("", 1)}, {"template": pod("", 8)}]
    world.start(gang("g", 0, tasks=tasks))
    assert [world.where(f"g-{i}") for i in range(3)] == ["small", "small", "big"]


def test_a_gang_takes_the_tightest_domain_that_holds_it_and_its_extras_stay_there(world):
    world.add(
        zoned("x1", "x", 2),
        zoned("y1", "y", 2),
        zoned("y2", "y", 1),
        zoned("z1", "z", 9),
        node("none", 3),
    )
    world.start(gang("g", 5, least=3, key=ZONE))
    assert (zones(world, "g"), world.tasks("g")) == ({"y"}, [0, 1, 2])
    world.add(zoned("y3", "y", 1))
    assert (zones(world, "g"), len(world.tasks("g"))) == ({"y"}, 4)


def test_a_gang_preempts_only_if_it_will_then_fit_whole(world):
    world.add(node("a", 2), node("b", 2))
    world.submit(*(pod(f"low{i}", 1) for i in range(3)), pod("top", 1, priority=99))
    world.start(gang("g", 4, pod("", 1, priority=5)))
    assert world.evicts == []
    world.report("top")
    assert world.exiting() == ["low0", "low1", "low2"]
    world.evicted("low0", "low1")
    assert (world.tasks("g"), len(world.binds)) == ([], 4)
    world.evicted("low2")
    assert (len(world.tasks("g")), len(world.evicts)) == (4, 3)


def test_a_gang_loses_all_its_nominations_with_one(world):
    world.add(node("a", 1), node("b", 1))
    world.submit(pod("low-a", 1, node_name="a"), pod("low-b", 1))
    world.start(gang("g", 2, pod("", 1, priority=5)))
    world.patch("a", unschedulable=True)
    assert not list(world.parts.cluster.nominees)


def test_an_elastic_gang_gives_up_one_member(world):
    world.add(node("n", 11))
    world.start(gang("g", 11, pod("", 1, priority=10), least=1))
    world.submit(pod("high", 1, priority=100))
    world.evicted()
    assert (len(world.evicts), world.where("high"), len(world.tasks("g"))) == (1, "n", 10)


def test_a_fixed_gang_is_evicted_whole_and_only_as_a_last_resort(world):
    world.add(node("a", 1), node("b", 1), node("c", 1))
    world.start(gang("g", 2))
    world.submit(pod("single", 1, priority=1))
    world.submit(pod("high1", 1, priority=9))
    assert world.exiting() == ["single"]
    world.submit(pod("high2", 1, priority=9))
    assert world.exiting() == ["g-0", "g-1", "single"]
    world.evicted()
    world.report("single"), world.report("high1")
    assert (world.tasks("g"), world.job("g").progress.failed_runs) == ([0, 1], 0)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_failure_stops_a_fixed_gang_which_retries_whole(world, retries):
    world.add(node("n", 8))
    world.start(gang("g", 4, retries=retries))
    world.report("g-0")
    world.report("g-1", code=1, settle=False)
    world.report("g-2", code=1)
    assert world.exiting() == ["g-3"]
    world.evicted()
    world.advance(9)
    assert world.tasks("g") == []
    world.advance(1)
    if retries:
        assert world["g-3"].attempts[0].cause == pod_pb2.CAUSE_GANG_STOPPED
        assert (world.tasks("g"), world.job("g").status.succeeded) == ([0, 1, 2, 3], 0)
    else:
        assert (world.job("g").status.phase, world.job("g").status.reason) == (
            "Failed",
            "TasksFailed",
        )


def test_a_gang_that_times_out_uses_one_retry(world):
    world.add(node("n", 8))
    world.start(gang("g", 3, pod("", 1, active_deadline_seconds=60), retries=1))
    for _ in range(2):
        assert len(world.tasks("g")) == 3
        world.advance(60)
        world.evicted()
        world.advance(10)
    assert (world.job("g").status.phase, len(world.binds)) == ("Failed", 6)


def test_a_last_member_that_finishes_just_before_its_eviction_completes_the_gang(world):
    world.add(node("n", 2))
    world.start(gang("g", 2))
    world.report("g-0")
    world.submit(pod("high", 2, priority=1))
    world.report("g-1")
    assert world.job("g").status.phase == "Succeeded"


def test_explain_says_what_the_gang_lacks(world):
    world.add(node("n", 2))
    world.start(gang("g", 3))
    explanation = world.explain("g-0")
    assert (explanation.feasible_nodes, explanation.holdup) == (
        1,
        "the gang needs room for 3 pods at once",
    )


def test_a_gang_avoids_a_node_that_refused_a_member(world):
    world.add(node("roomy", 64), node("other", 2))
    world.start(gang("g", 2))
    world.report("g-0", refused)
    world.evicted()
    world.advance(1)
    assert [world.where(f"g-{i}") for i in range(2)] == ["other", "other"]


def test_an_elastic_gang_starts_again_without_a_member_that_backs_off(world):
    world.add(node("n", 2))
    world.start(gang("g", 4, least=2, retries=1))
    world.report("g-0", code=1)
    world.evicted()
    assert world.tasks("g") == [1, 2]


def test_an_exit_tries_few_of_many_waiting_gangs(world):
    world.add(node("n", 8))
    world.start(*(gang(f"g{i}", 2, pod("", 4)) for i in range(50)))
    world.report("g0-0", settle=False)
    assert world.step().tries == []
    world.report("g0-1", settle=False)
    assert len(world.step().tries) == 2  # one starts, and the next gets the reservation
    assert world.tasks("g1") == [0, 1]
