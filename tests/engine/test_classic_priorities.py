"""Each classic priority against values worked out from its formula."""

import json
from random import Random

import pytest

from podyard.v1.objects_pb2 import ReplicaSet, ReplicationController, Service, StatefulSet
from tests.config.documents import policy
from tests.support.builders import container, node, pod
from tests.support.world import World

MI = 2**20
PREFERRED = "preferred_during_scheduling_ignored_during_execution"
WEB = {"app": "web"}


def world_of(priority, *nodes, predicates=("HostName",), **fields):
    world = World(config=policy(predicates, [priority], **fields))
    world.add(*nodes)
    return world


def custom(**argument):
    return {"name": "Custom", "weight": 1, "argument": argument}


def fill(world, labels=WEB, namespace="", spec=None, **counts):
    for name, count in counts.items():
        first = sum(1 for _ in world.engine.queries.pods())
        fields = {"labels": labels, "namespace": namespace, "node_name": name} | (spec or {})
        world.submit(*(pod(f"r{first + i}", **fields) for i in range(count)))


def scores(world, subject=None):
    """By node name. The pod is left unplaced."""
    subject = subject or pod("p", labels=WEB)
    world.submit(subject, settle=False)
    nodes = world.explain(subject.metadata.name).nodes
    return [each.total for each in sorted(nodes, key=lambda n: n.name) if not each.objections]


def service(name="web", **selector):
    return Service(metadata={"name": name}, spec={"selector": selector or WEB})


@pytest.mark.parametrize(
    ("cpu", "memory", "least", "most", "balanced"),
    [
        (1, "1000Mi", 8, 1, 8),  # (7+9)//2, (2+1)//2, int(8.5)
        (None, None, 9, 0, 9),  # 100m and 200Mi: (9+9)//2, (0+0)//2, int(9.95)
        (0, 0, 10, 0, 10),
        (4, "5000Mi", 2, 7, 0),  # full: (0+5)//2, (10+5)//2
        (5, "5000Mi", 2, 2, 0),  # over: (0+5)//2, (0+5)//2
        ("3600m", "1000Mi", 5, 5, 1),  # 1-(0.9-0.1) is 0.19999999999999996
    ],
)
def test_the_resource_priorities(cpu, memory, least, most, balanced):
    names = "LeastRequestedPriority", "MostRequestedPriority", "BalancedResourceAllocation"
    found = [scores(world_of(n, node("a", 4, "10000Mi")), pod("p", cpu, memory)) for n in names]
    assert found == [[least], [most], [balanced]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LeastRequestedPriority", 2),
        ("MostRequestedPriority", 2),
        ("BalancedResourceAllocation", 0),
    ],
)
def test_a_resource_that_the_node_lacks_scores_0_and_still_counts(name, expected):
    assert scores(world_of(name, node("a", 4, None)), pod("p", 2, 0)) == [expected]


def test_residents_count_but_init_containers_and_overhead_do_not():
    world = world_of("LeastRequestedPriority", node("a", 1, "2000Mi"))
    extras = {"init_containers": [container("init", cpu=1)], "overhead": {"cpu": "1"}}
    fill(world, spec=extras, a=2)
    assert scores(world, pod("p", **extras)) == [7]


def test_the_capacity_ratio_rounds_utilisation_up():
    shape = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
    priority = custom(requestedToCapacityRatioArguments={"shape": shape})
    world = world_of(priority, node("a", 1, 1000), node("b", "100m", None))
    # 29.5% reads as 30. Over and absent both read as 100.
    assert scores(world, pod("p", "295m", 295)) == [3, 10]


@pytest.mark.parametrize(("gate", "expected"), [(True, [9, 0, 8]), (False, [2, 2, 2])])
def test_the_volume_variance_form(gate, expected):
    limits = {"a": 2, "b": 1, "c": 100}
    world = world_of(
        "BalancedResourceAllocation",
        *(node(n, 8, 8000, resources={"attachable-volumes-gce-pd": limits[n]}) for n in limits),
        predicates=["MaxGCEPDVolumeCount"],
        featureGates={"BalanceAttachedNodeVolumes": gate},
    )
    disk = [{"name": "v", "gce_persistent_disk": {"pd_name": "d"}}]
    # Fractions 7/8, 1/8 and then 1/2, 1 or 1/100: variances 0.094, none and 0.147.
    assert scores(world, pod("p", 7, 1000, volumes=disk)) == expected
    assert scores(world, pod("diskless", 7, 1000)) == [2, 2, 2]


def test_node_affinity_reads_only_expressions():
    def wish(weight, **term):
        return {"weight": weight, "preference": term}

    named = [{"key": "metadata.name", "operator": "In", "values": ["c"]}]
    wishes = [
        wish(2, match_expressions=[{"key": "x", "operator": "Exists"}], match_fields=named),
        wish(1, match_expressions=[{"key": "y", "operator": "Exists"}]),
        wish(100, match_fields=named),
        wish(100),
    ]
    nodes = node("a", labels={"x": "", "y": ""}), node("b", labels={"x": ""}), node("c")
    subject = pod("p", affinity={"node_affinity": {PREFERRED: wishes}})
    assert scores(world_of("NodeAffinityPriority", *nodes), subject) == [10, 6, 0]


def test_taint_toleration():
    nodes = [node(name) for name in "abc"]
    for each, keys in zip(nodes, ["t", "x", "xyz"], strict=True):
        for key in keys:
            each.spec.taints.add(key=key, effect="PreferNoSchedule")
    subject = pod("p", tolerations=[{"key": "t", "operator": "Exists"}])
    assert scores(world_of("TaintTolerationPriority", *nodes), subject) == [10, 7, 0]


@pytest.mark.parametrize(
    ("kind", "expected"), [("pod_affinity", [3, 10]), ("pod_anti_affinity", [6, 0])]
)
def test_the_range_of_inter_pod_affinity_includes_0(kind, expected):
    world = world_of("InterPodAffinityPriority", *(node(n, labels={"h": n}) for n in "ab"))
    fill(world, a=1, b=3)
    term = {"topology_key": "h", "label_selector": {"match_labels": WEB}}
    affinity = {kind: {PREFERRED: [{"weight": 5, "pod_affinity_term": term}]}}
    assert scores(world, pod("p", affinity=affinity)) == expected


@pytest.mark.parametrize(("weight", "expected"), [(0, [1, 10]), (40, [10, 2])])
def test_the_symmetric_weight_of_required_affinity(weight, expected):
    nodes = (node(n, labels={"h": n}) for n in "ab")
    world = world_of("InterPodAffinityPriority", *nodes, hardPodAffinitySymmetricWeight=weight)
    term = {"topology_key": "h", "label_selector": {"match_labels": WEB}}
    required = {"required_during_scheduling_ignored_during_execution": [term]}
    preferred = {PREFERRED: [{"weight": 10, "pod_affinity_term": term}]}
    fill(world, {}, spec={"affinity": {"pod_affinity": required}}, a=1)
    fill(world, {}, spec={"affinity": {"pod_affinity": preferred}}, b=1)
    assert scores(world) == expected


def test_image_locality_has_one_ceiling_and_skips_init_containers():
    nodes = [node(name) for name in "abcd"]
    for each, name, size in zip(nodes, "xxyi", [1000, 1000, 8000, 8000], strict=True):
        each.status.images.add(names=[f"{name}:latest"], size_bytes=size * MI)
    main = [container(name, image=name) for name in "xy"]
    subject = pod("p", containers=main, init_containers=[container("i", image="i")])
    # 10*(500-23)//977, and 2,000 MiB clamped.
    assert scores(world_of("ImageLocalityPriority", *nodes), subject) == [4, 4, 10, 0]


@pytest.mark.parametrize(
    ("kind", "controller", "avoided"),
    [
        ("ReplicaSet", True, 0),
        ("ReplicationController", True, 0),
        ("StatefulSet", True, 10),
        ("ReplicaSet", False, 10),
    ],
)
def test_prefer_avoid_pods(kind, controller, avoided):
    def naming(uid):
        entry = {"podSignature": {"podController": {"kind": kind, "uid": uid}}, "reason": "x"}
        return json.dumps({"preferAvoidPods": [{}, entry]})

    texts = [naming("u"), naming("other"), "{", "[]", '{"preferAvoidPods": [3]}', "[" * 5000]
    nodes = [node(f"n{i}") for i in range(len(texts))]
    for each, text in zip(nodes, texts, strict=True):
        each.metadata.annotations["scheduler.alpha.kubernetes.io/preferAvoidPods"] = text
    subject = pod("p")
    subject.metadata.owner_references.add(
        api_version="v1", kind=kind, name="o", uid="u", controller=controller
    )
    assert scores(world_of("NodePreferAvoidPodsPriority", *nodes), subject) == [avoided] + [10] * 5


def zoned(name, zone, region=""):
    prefix = "failure-domain.beta.kubernetes.io"
    return node(name, labels={f"{prefix}/zone": zone, f"{prefix}/region": region})


@pytest.mark.parametrize(
    "owner",
    [
        ReplicationController(metadata={"name": "o"}, spec={"selector": {"v": "2"}}),
        ReplicaSet(metadata={"name": "o"}, spec={"selector": {"match_labels": {"v": "2"}}}),
        StatefulSet(metadata={"name": "o"}, spec={"selector": {"match_labels": {"v": "2"}}}),
    ],
    ids=lambda owner: type(owner).__name__,
)
@pytest.mark.parametrize(
    ("name", "expected"),
    [("SelectorSpreadPriority", [0, 6, 10]), ("ServiceSpreadingPriority", [4, 0, 10])],
)
def test_selector_spread_counts_live_pods_that_match_every_selector(owner, name, expected):
    world, both = world_of(name, *map(node, "abc")), WEB | {"v": "2"}
    world.apply(service(), service("unrelated", app="db"), owner)
    fill(world, both, c=1)
    world.attach("c")
    world.cancel("r0")
    assert world["r0"].node
    fill(world, both, "other", c=2)
    fill(world, both, a=3, b=1)
    fill(world, b=4)
    assert scores(world, pod("p", labels=both)) == expected


def test_selector_spread_without_a_selector_gives_10():
    world = world_of("SelectorSpreadPriority", node("a"), zoned("b", "x"))
    fill(world, a=1)
    assert scores(world) == [10, 10]


def test_selector_spread_keeps_the_order_of_operations():
    """Against the formula in plain doubles, on counts for which 1/3 in place of 1-z differs."""
    rng, z, traps = Random(3), 2.0 / 3.0, 0
    places = {"a": ("x", ""), "b": ("x", ""), "c": ("x", "r"), "d": ("", "r"), "e": ("", "")}
    for _ in range(40):
        counts = {name: rng.randint(1, 10) for name in places}
        world = world_of("SelectorSpreadPriority", *(zoned(n, *at) for n, at in places.items()))
        world.apply(service())
        fill(world, **counts)
        sums = {n: sum(counts[m] for m in places if places[m] == places[n]) for n in "abcd"}
        f, g = (
            {n: 10 * ((max(each.values()) - each[n]) / max(each.values())) for n in each}
            for each in (counts, sums)
        )
        expected = [int(f[n] * (1 - z) + z * g[n]) for n in g]
        traps += expected != [int(f[n] * (1 / 3) + z * g[n]) for n in g]
        assert scores(world) == [*expected, int(f["e"])]
    assert traps


def test_zone_sums_cover_only_feasible_nodes():
    world = world_of("SelectorSpreadPriority", zoned("a", "x"), zoned("b", "x"), zoned("c", "y"))
    world.apply(service())
    fill(world, b=9, c=1)
    world.patch("b", unschedulable=True)
    assert scores(world) == [10, 0]


@pytest.mark.parametrize(("presence", "expected"), [(True, [10, 0]), (False, [0, 10])])
def test_label_preference(presence, expected):
    priority = custom(labelPreference={"label": "ssd", "presence": presence})
    assert scores(world_of(priority, node("a", labels={"ssd": ""}), node("b"))) == expected


def test_service_anti_affinity_counts_the_first_service_on_all_scored_nodes():
    racks = {"a": "x", "b": "x", "c": "y", "e": "y"}
    nodes = *(node(name, labels={"rack": rack}) for name, rack in racks.items()), node("d")
    world = world_of(custom(serviceAntiAffinity={"label": "rack"}), *nodes)
    world.apply(service("z", v="2"), service())
    fill(world, a=3, c=1, d=3, e=5)
    world.patch("e", unschedulable=True)
    # T is 7: int(10*4/7) and int(10*6/7).
    assert scores(world, pod("p", labels=WEB | {"v": "2"})) == [5, 5, 8, 0]
    assert scores(world, pod("none-placed", labels={"v": "2"})) == [10, 10, 10, 0]
    assert scores(world, pod("no-service")) == [10, 10, 10, 0]


def test_weights_multiply():
    assert scores(world_of({"name": "EqualPriority", "weight": 7}, node("a"))) == [7]
