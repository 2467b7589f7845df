from collections import Counter
from dataclasses import replace

import pytest

from podyard.v1 import pod_pb2
from podyard_service.config.profiles import default_profile
from podyard_service.engine.errors import AlreadyExists, Invalid
from podyard_service.engine.framework.interface import Plugin
from podyard_service.engine.model.resources import take_resources
from tests.support.builders import container, node, pod
from tests.support.world import World


def scores(world, message):
    world.submit(message, settle=False)
    cluster = world.parts.cluster
    rules = world.rules(list(world.engine.queries.pods())[-1].shape)
    return {
        plugin.name: {
            name: scorer.score(rules.everywhere)[each.row] for name, each in cluster.nodes.items()
        }
        for plugin, (_, scorer) in rules.scorers.items()
    }


def test_scores_follow_the_formulas(world):
    world.add(node("a", 4, "8Gi"), node("b", 8, "4Gi"), node("no-memory", 4, None))
    found = scores(world, pod("p", cpu=1))
    # A container with no memory request counts as 200Mi: 97% of 8Gi is left, and 95% of 4Gi.
    assert found["NodeResourcesFit"] == {"a": (75 + 97) // 2, "b": (87 + 95) // 2, "no-memory": 75}
    assert found["NodeResourcesBalancedAllocation"] == {"a": 87, "b": 93, "no-memory": 100}


def test_balance_is_not_scored_for_a_pod_that_requests_nothing(world):
    world.add(node("a"))
    assert "NodeResourcesBalancedAllocation" not in scores(world, pod("p"))


def test_requests_are_the_peak_of_start_up_and_running_plus_overhead():
    sidecar = container("side", cpu=1, memory="1Gi", restart_policy="Always")
    spec = pod_pb2.PodSpec(
        init_containers=[container("early", cpu=3), sidecar, container("late", cpu="2500m")],
        containers=[container(cpu=1), {"name": "b", "resources": {"limits": {"memory": "2Gi"}}}],
        overhead={"cpu": "100m"},
    )
    assert take_resources(spec).requests == {"cpu": 3600, "memory": 3 * 2**30, "pods": 1}


def test_a_node_reports_every_shortage_but_only_its_first_failing_plugin(world):
    ssd = {"disk": "ssd"}
    world.add(node("a", 1, "1Gi", labels=ssd), node("b", 8, pods=0, labels=ssd), node("c", 1))
    world.submit(pod("p", cpu=2, memory="2Gi", node_selector=ssd))
    assert world["p"].status_reason.message == (
        "0/3 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, 1 Too many pods, "
        "1 node(s) didn't match Pod's node affinity/selector."
    )
    assert world["p"].status_reason.rejected_by == ("NodeAffinity", "NodeResourcesFit")


def test_extended_resources_are_counted(world):
    world.add(node("cpu-only"), node("gpus", gpu=2))
    world.submit(*(pod(name, gpu=1) for name in "abc"))
    assert [world.where(name) for name in "abc"] == ["gpus", "gpus", "unschedulable"]


def test_a_pinned_pod_is_still_filtered(world):
    world.add(node("small", 1), node("large", 64))
    world.submit(*(pod(name, cpu=1, node_name="small") for name in "ab"))
    assert (world.where("a"), world.where("b")) == ("small", "unschedulable")


def test_only_requested_resources_are_checked_on_an_overcommitted_node(world):
    world.add(node("a", 4))
    world.submit(pod("big", cpu=4))
    world.add(node("a", 2))
    world.submit(pod("memory-only", memory="1Gi"))
    assert world.where("memory-only") == "a"


def test_pods_go_by_priority_then_arrival(world):
    priorities = {"a": 0, "b": 5, "c": -(2**31), "d": 5, "e": 10**9}
    world.submit(*(pod(name, priority=value) for name, value in priorities.items()), settle=False)
    world.add(node("n"))
    assert [name for name, _ in world.binds] == ["e", "b", "d", "a", "c"]


def test_ties_are_broken_evenly_and_the_seed_decides():
    def first_choice(seed):
        world = World(seed=seed)
        world.add(*(node(name) for name in "abcd"))
        world.submit(pod("p", cpu=1))
        return world.where("p")

    choices = [first_choice(seed) for seed in range(200)]
    assert min(Counter(choices)[name] for name in "abcd") > 30
    assert choices[:20] == [first_choice(seed) for seed in range(20)]


def test_a_batch_with_a_name_in_use_adds_nothing(world):
    world.submit(pod("a"))
    with pytest.raises(AlreadyExists, match=r"pods\[1\]"):
        world.submit(pod("b", cpu=1), pod("a"))
    world.step()
    assert ([each.name for each in world.engine.queries.pods()], world.written) == (["a"], [])


def test_pods_that_differ_only_in_what_they_run_share_a_shape(world):
    world.submit(*(pod(n, containers=[container(cpu=1, command=[n])]) for n in "ab"), pod("c", 2))
    assert world["a"].shape is world["b"].shape is not world["c"].shape


def test_huge_requests_are_refused_or_wait_and_no_total_wraps(world):
    world.add(node("a", gpu=8), node("vast", 2**40, 2**53, gpu=2**53))
    halves = [container(name, gpu=2**53) for name in "ab"]
    for huge in pod("m", memory="50E"), pod("g", gpu=2**63 - 1), pod("s", containers=halves):
        with pytest.raises(Invalid, match=r"2\^53"):
            world.submit(huge)
    world.submit(*(pod(name, memory=2**53, gpu=2**53) for name in "xy"), pod("normal", 1, gpu=1))
    assert [world.where(n) for n in ("x", "y", "normal")] == ["vast", "unschedulable", "a"]


def test_a_plugin_that_raises_sends_only_its_own_pod_to_backoff():
    class Faulty(Plugin):
        name = "Faulty"
        broken = True

        def filter(self, context):
            if self.broken and context.shape.family.labels:
                raise ZeroDivisionError("oops")

    faulty = Faulty()
    world = World(replace(default_profile(), filters=(faulty,)))
    world.add(node("n"))
    world.submit(pod("bad", labels={"a": "b"}), pod("good"))
    assert (world.where("bad"), world.where("good")) == ("backoff", "n")
    assert "oops" in world["bad"].status_reason.message
    faulty.broken = False
    world.advance(1)
    assert world.where("bad") == "n"
