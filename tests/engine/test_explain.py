"""Explanations and dry runs."""

import pytest

from tests.support.builders import (
    HOST,
    ZONE,
    apart,
    container,
    near,
    node,
    pod,
    spread,
    term,
    zoned,
)
from tests.support.world import submissions

PORT = [container(ports=[{"container_port": 80, "host_port": 80}])]


@pytest.mark.parametrize(
    ("spec", "plugin", "detail"),
    [
        ({"cpu": 4}, "NodeResourcesFit", "needs 4 CPU, 2.5 free"),
        ({"memory": "20Gi", "gpu": 1}, "NodeResourcesFit", "needs 20Gi memory, 16Gi free"),
        ({"containers": PORT}, "NodePorts", "port 80/TCP is held by default/web"),
        ({"node_selector": {ZONE: "y"}}, "NodeAffinity", f"needs {ZONE}=y (it has x)"),
        (
            {"affinity": apart(term(HOST, app="web"))},
            "InterPodAffinity",
            "a has 1 pod(s) with app=web",
        ),
        ({"affinity": near(term(ZONE, app="db"))}, "InterPodAffinity", "x has no pod with app=db"),
        ({"labels": {"app": "noisy"}}, "InterPodAffinity", "whose anti-affinity selects this one"),
        (
            {"labels": {"app": "web"}, "topology_spread_constraints": [spread(ZONE, app="web")]},
            "PodTopologySpread",
            "x would have 2 matching pod(s) against the emptiest's 0; maxSkew is 1",
        ),
    ],
)
def test_a_rejection_comes_with_its_numbers(world, spec, plugin, detail):
    world.add(
        zoned("a", "x"),
        zoned("b", "z", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}]),
    )
    web = container(cpu="1500m", ports=PORT[0].ports)
    world.submit(
        pod("web", labels={"app": "web"}, containers=[web], affinity=apart(term(ZONE, app="noisy")))
    )
    world.submit(pod("p", **spec))
    explanation = world.explain("p")
    a, b = explanation.nodes
    assert (explanation.nearest_miss, explanation.message) == (
        "a",
        world["p"].status_reason.message,
    )
    assert [each.plugin for each in a.objections] == [plugin]
    assert detail in a.objections[0].detail
    assert b.objections[0].detail == "does not tolerate k=v:NoSchedule"


def test_the_nearest_miss_lacks_the_least(world):
    world.add(
        node("far", 1), node("close", 7), node("cordoned", 64, unschedulable=True), node("mid", 4)
    )
    world.submit(pod("p", 8))
    assert [each.name for each in world.explain("p").nodes] == ["close", "mid", "far", "cordoned"]


def test_a_selected_node_that_is_tainted_is_nearer_than_one_that_is_not_selected(world):
    taints = [{"key": "k", "effect": "NoSchedule"}]
    world.add(zoned("other", "y"), zoned("tainted", "x", taints=taints))
    world.submit(pod("p", node_selector={ZONE: "x"}))
    assert world.explain("p").nearest_miss == "tainted"


def test_a_bound_pod_is_not_in_its_own_way(world):
    world.add(node("small", 4), node("large", 8))
    world.submit(pod("p", 4, "8Gi"))
    large, small = world.explain("p").nodes
    assert (large.name, large.scores["NodeResourcesFit"], small.scores["NodeResourcesFit"]) == (
        "large",
        50,
        25,
    )
    assert large.total == sum(large.scores.values()) == 450


def test_would_be_victims_are_named_and_left_alone(world):
    world.add(node("n", 2))
    world.submit(pod("a", 1), pod("b", 1, priority=1))
    world.submit(pod("p", 1, priority=5), settle=False)
    explanation = world.explain("p")
    assert (explanation.nominated_node_name, explanation.victims) == ("n", ["default/a"])
    assert world.exiting() == []


def test_a_dry_run_counts_its_own_earlier_pods_and_leaves_no_trace(world):
    world.add(node("n", 3))
    world.submit(pod("old", 1), pod("young", 1))
    batch = [pod("last", 1), *(pod(name, 1, priority=5) for name in ("a", "b", "c"))]
    outcomes = dict(world.whole(world.engine.queries.dry_run, submissions(batch)))
    assert outcomes["a"].node_name == "n"
    assert (outcomes["b"].victims, outcomes["c"].victims) == (["default/young"], ["default/old"])
    assert outcomes["last"].message == "0/1 nodes are available: 1 Insufficient cpu."
    world.submit(pod("real", 1))
    assert (world.written, world.where("real"), world.evicts) == (["real"], "n", [])


def test_a_dry_run_preempts_beside_its_own_pods_that_are_alike(world):
    world.add(node("n", 4))
    world.submit(pod("low", 1, priority=-1))
    batch = submissions([pod("a", 1), pod("b", 1), pod("c", 2)])
    assert dict(world.whole(world.engine.queries.dry_run, batch))["c"].victims == ["default/low"]
