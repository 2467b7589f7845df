"""The classic predicates: what they reject, what they say, and what wakes their pods."""

from random import Random

import pytest

from podyard.v1.objects_pb2 import Service
from podyard_service.engine.state.view import OneNode
from tests.config.documents import policy
from tests.support.builders import container, node, pod
from tests.support.world import World

WEB = {"app": "web"}
ANYTHING = [{"operator": "Exists"}]
REGION = {"name": "Region", "argument": {"serviceAffinity": {"labels": ["region", "rack"]}}}


def world_of(predicates=None, *nodes, **fields):
    world = World(config=policy(predicates, **fields))
    world.add(*nodes or [node("a")])
    return world


def objections(world, name="p"):
    """Of the nearest miss."""
    found = world.explain(name).nodes[0].objections
    return [(each.plugin, *each.reasons, each.detail) for each in found]


def feasible(world, name="p"):
    return sorted(each.name for each in world.explain(name).nodes if not each.objections)


@pytest.mark.parametrize(
    ("condition", "bad", "good", "plugin", "reason"),
    [
        ("Ready", "False", "True", "Condition", "were not ready"),
        ("Ready", "Unknown", "True", "Condition", "were not ready"),
        ("NetworkUnavailable", "Unknown", "False", "Condition", "had unavailable network"),
        ("MemoryPressure", "True", "Unknown", "MemoryPressure", "had memory pressure"),
        ("DiskPressure", "True", "Unknown", "DiskPressure", "had disk pressure"),
        ("PIDPressure", "True", "False", "PIDPressure", "had pid pressure"),
    ],
)
def test_a_condition_bars_a_node_whatever_the_pod_tolerates(condition, bad, good, plugin, reason):
    world = World()
    world.add(node("a"))
    world.patch("a", set_conditions=[{"type": condition, "status": bad}])
    world.submit(pod("p", tolerations=ANYTHING, scheduler_name="classic"))
    detail = f"{condition} is {bad}"
    assert objections(world) == [(f"CheckNode{plugin}", f"node(s) {reason}", detail)]
    world.patch("a", set_conditions=[{"type": condition, "status": good}])
    assert world.where("p") == "a"


def test_no_toleration_gets_past_a_cordon():
    world = world_of(["CheckNodeUnschedulable"])
    world.patch("a", unschedulable=True)
    world.submit(pod("p", tolerations=ANYTHING), pod("q"))
    assert [each[0] for each in objections(world)] == ["CheckNodeCondition"]
    assert [each[0] for each in objections(world, "q")][1:] == ["CheckNodeUnschedulable"]


def test_memory_pressure_bars_pods_whose_regular_containers_ask_for_nothing():
    world = world_of()
    world.patch("a", set_conditions=[{"type": "MemoryPressure", "status": "True"}])
    init = [container("init", cpu=1)]
    world.submit(pod("idle", init_containers=init), pod("busy", cpu=1, init_containers=init))
    assert world.binds == [("busy", "a")]


@pytest.mark.parametrize(
    ("predicates", "expected"), [([], ["c"]), (["PodToleratesNodeNoExecuteTaints"], ["a", "c"])]
)
def test_taints_are_checked_unless_the_policy_asks_for_the_weaker_check(predicates, expected):
    nodes = [node(name) for name in "abc"]
    for each, effect in zip(nodes, ["NoSchedule", "NoExecute", "PreferNoSchedule"], strict=True):
        each.spec.taints.add(key="k", effect=effect)
    world = world_of(predicates, *nodes)
    world.submit(pod("p"))
    assert feasible(world) == expected


def misfit(world):
    """It fails each part of GeneralPredicates on node a."""
    ports = [{"container_port": 80, "host_port": 80}]
    world.submit(pod("holder", containers=[container(ports=ports)]))
    main = [container(cpu=5, ports=ports)]
    world.submit(pod("p", containers=main, node_name="z", node_selector={"disk": "ssd"}))
    return world["p"].status_reason


def test_general_predicates_reports_all_its_parts():
    world = world_of()
    assert misfit(world).message == (
        "0/1 nodes are available: 1 Insufficient cpu, 1 node(s) didn't have free ports for the "
        "requested pod ports, 1 node(s) didn't match Pod's node affinity/selector, 1 node(s) "
        "didn't match the requested node name."
    )
    assert objections(world)[0][-1] == (
        "needs 5 CPU, 4 free; port 80/TCP is held by default/holder; "
        "needs disk=ssd (it has no such label)"
    )


@pytest.mark.parametrize("always", [False, True])
def test_separate_predicates_stop_at_the_first_unless_all_are_to_be_checked(always):
    order = ("PodFitsHost", "PodFitsHostPorts", "MatchNodeSelector", "PodFitsResources")
    world = world_of(order[::-1], alwaysCheckAllPredicates=always)
    assert misfit(world).rejected_by == (order if always else order[:1])


def test_general_predicates_preempt_only_where_it_helps_and_rank_misses():
    world = world_of(None, node("a", 1), node("b", 4, labels={"disk": "ssd"}), node("c", 64))
    world.submit(pod("x", 1, node_name="a"), pod("y", 4, node_name="b"))
    world.submit(pod("p", 1, node_selector={"disk": "ssd"}, priority=1), settle=False)
    answer = world.explain("p")
    assert (answer.nearest_miss, list(answer.victims)) == ("b", ["default/y"])


@pytest.mark.parametrize(
    ("presence", "detail", "cure"),
    [
        (True, "has no label y", {"set_labels": {"y": ""}}),
        (False, "has the label x", {"remove_labels": ["x"]}),
    ],
)
def test_label_presence(presence, detail, cure):
    argument = {"labelsPresence": {"labels": ["x", "y"], "presence": presence}}
    world = world_of([{"name": "Labels", "argument": argument}], node("a", labels={"x": ""}))
    world.submit(pod("p"))
    assert objections(world) == [("Labels", "node(s) didn't have the requested labels", detail)]
    world.patch("a", **cure)
    assert world.where("p") == "a"


@pytest.mark.parametrize(
    "source",
    [
        lambda id: {"aws_elastic_block_store": {"volume_id": id}},
        lambda id: {"gce_persistent_disk": {"pd_name": id}},
        lambda id: {"azure_disk": {"disk_name": id, "disk_uri": id}},
        lambda id: {"cinder": {"volume_id": id}},
    ],
    ids=["ebs", "gce", "azure", "cinder"],
)
def test_max_pd_volume_count_covers_every_kind_and_takes_the_environment_s_limit(
    source, monkeypatch
):
    monkeypatch.setenv("KUBE_MAX_PD_VOLS", "1")
    world = world_of(["MaxPDVolumeCount"])
    world.submit(*(pod(name, volumes=[{"name": "v"} | source(name)]) for name in "pq"))
    assert (world.where("p"), world["q"].status_reason.rejected_by) == ("a", ("MaxPDVolumeCount",))


def regions():
    labels = {"a": "x1", "b": "x1", "c": "x2", "d": "y1"}
    nodes = (node(name, labels={"region": r, "rack": k}) for name, (r, k) in labels.items())
    world = world_of([REGION, "HostName", "PodFitsResources"], *nodes, node("e"))
    return world, Service(metadata={"name": "web"}, spec={"selector": WEB})


def test_service_affinity_pins_from_the_selector_and_then_from_the_first_peer():
    world, service = regions()
    world.submit(pod("stranger", labels=WEB, namespace="other", node_name="d"))
    for name, where in (("first", "c"), ("second", "a")):
        world.submit(pod(name, labels=WEB | {"v": "1"}, node_name=where))
        world.advance(1)
    world.apply(service)
    world.submit(
        pod("p", labels=WEB),
        pod("selective", labels=WEB, node_selector={"rack": "1"}),
        pod("peerless", labels=WEB | {"v": "2"}),
        pod("serviceless", node_selector={"rack": "1"}),
        settle=False,
    )
    assert feasible(world) == ["c"]
    assert feasible(world, "selective") == ["a", "b"]
    assert feasible(world, "peerless") == list("abcde")
    assert feasible(world, "serviceless") == ["a", "b", "d"]
    world.report("first", settle=False)
    assert feasible(world) == ["a", "b"]


def test_a_label_that_the_first_peer_s_node_lacks_is_not_pinned():
    world, service = regions()
    world.apply(service)
    world.submit(pod("first", labels=WEB, node_name="e"), pod("p", labels=WEB))
    assert feasible(world) == list("abcde")


@pytest.mark.parametrize(
    "cure",
    [
        lambda world: world.report("first"),
        lambda world: world.remove("Service", "web", "default"),
        lambda world: world.patch("a", set_labels={"region": "y"}),
    ],
    ids=["exit", "service", "label"],
)
def test_service_affinity_wakes_its_pods(cure):
    world, service = regions()
    world.apply(service)
    world.submit(pod("first", labels=WEB, node_name="a"), pod("p", labels=WEB, node_name="d"))
    detail = "needs region=x (it has y)"
    found = {each.name: each.objections[0].detail for each in world.explain("p").nodes}
    assert found["d"] == detail
    cure(world)
    assert world.where("p") == "d"


@pytest.mark.parametrize("seed", range(20))
def test_service_affinity_answers_what_if_as_it_answers_afterwards(seed):
    rng, (world, service) = Random(seed), regions()
    for index in range(6):
        size = {"cpu": rng.choice(["1m", "2m"]), "labels": rng.choice([WEB, WEB, {}])}
        world.submit(pod(f"r{index}", node_name=rng.choice("aade"), **size))
        world.advance(1)
    world.apply(service)
    world.submit(pod("p", labels=WEB), settle=False)
    target, shape = world.engine.queries.nodes()["a"], world["p"].shape
    rules = world.rules(shape)
    victims = list(target.pods)[rng.choice([0, 0, 1]) :]
    foreseen = rules.unfit(OneNode(target.row, [each.shape for each in victims]))[0]
    for each in victims:
        world.report(each.name, settle=False)
    assert foreseen == rules.unfit(OneNode(target.row))[0] == ("a" not in feasible(world))


def test_no_pod_is_evicted_whose_exit_would_move_the_service_elsewhere():
    world, service = regions()
    world.submit(pod("first", 4, labels=WEB, node_name="c"))
    world.advance(1)
    world.submit(pod("second", 4, labels=WEB, node_name="d", priority=9))
    world.apply(service)
    world.submit(pod("p", 1, labels=WEB, priority=5))
    assert not world.evicts and not world["p"].nominated
    world.check()
