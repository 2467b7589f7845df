import pytest

from benchmarks import workloads
from benchmarks.manifests import HOSTNAME, PREFERRED, REQUIRED, ZONE, Wave, Workload, name_of
from benchmarks.verify import violations


def round_robin(workload, nodes):
    return {name_of(pod): f"node-{at % nodes:05d}" for at, pod in enumerate(workload.pods)}


@pytest.mark.parametrize(
    ("name", "pods", "faults"),
    [
        ("basic", 41, {"is overcommitted"}),
        ("anti-affinity", 2, {"breaks its anti-affinity"}),
        ("spread", 6, {"breaks its topology spread"}),
    ],
)
def test_pods_pass_when_spread_and_fail_on_one_node(name, pods, faults):
    workload = workloads.build(name, nodes=3, pods=pods)
    assert violations(workload, round_robin(workload, 3)) == []
    assert {v.split(" ", 1)[1] for v in violations(workload, round_robin(workload, 1))} == faults


@pytest.mark.parametrize(("count", "mib"), [(111, 1), (2, 20_000)], ids=["slots", "memory"])
def test_slots_and_memory_count_as_capacity(count, mib):
    pods = [workloads.pod(f"p{number}", "app", 1, mib) for number in range(count)]
    workload = Workload([workloads.node(0)], pods)
    assert violations(workload, round_robin(workload, 1)) == ["node-00000 is overcommitted"]


def test_a_missing_pod_and_an_unknown_node_are_violations():
    found = violations(workloads.build("basic", nodes=1, pods=2), {"basic-000000": "elsewhere"})
    assert found == ["1 pods not bound", "elsewhere is not a node"]


def cluster():
    """Nodes 0 and 1 in zone a, 2 and 3 in zone b. Node 3 alone is tainted."""
    nodes = [workloads.node(index, zone=zone) for index, zone in enumerate("aabb")]
    nodes[0]["metadata"]["labels"] |= {"disk": "ssd", "generation": "10"}
    nodes[1]["metadata"]["labels"] |= {"disk": "hdd", "generation": "4"}
    nodes[2]["spec"] = {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]}
    nodes[3]["spec"] = {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}
    return nodes


def check(*steps):
    """A step is a wave, as a list of (app, spec, node's index), or the name of a pod that exits."""
    waves, watched = [], {}
    for step in steps:
        if isinstance(step, str):
            waves[-1].exits.append(step)
            continue
        waves.append(Wave([], []))
        for app, spec, index in step:
            name = f"p{len(watched)}"
            waves[-1].pods.append(workloads.pod(name, app, 1000, **spec))
            watched[name] = f"node-{index:05d}"
    workload = Workload(cluster(), [pod for wave in waves for pod in wave.pods], waves=waves)
    live = {name: node for name, node in watched.items() if name not in steps}
    return violations(workload, live, watched)


def term(app, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def rule(kind, app, key):
    return {"affinity": {kind: {REQUIRED: [term(app, key)]}}}


def spread(key, otherwise="DoNotSchedule"):
    constraint = term("a", key) | {"maxSkew": 1, "whenUnsatisfiable": otherwise}
    return {"topologySpreadConstraints": [constraint]}


def requires(*terms):
    """Each term is a list of (key, operator, values...)."""
    listed = [
        {"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, *v in each]}
        for each in terms
    ]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


def tolerating(**toleration):
    return {"tolerations": [toleration]}


@pytest.mark.parametrize(
    ("broken", "spec", "allowed"),
    [
        ("nodeSelector", {"nodeSelector": {ZONE: "a", "disk": "hdd"}}, {1}),
        ("node affinity", requires([("disk", "In", "ssd", "nvme")]), {0}),
        ("node affinity", requires([("disk", "NotIn", "ssd")]), {1, 2}),
        ("node affinity", requires([("disk", "Exists")]), {0, 1}),
        ("node affinity", requires([("disk", "DoesNotExist")]), {2}),
        ("node affinity", requires([("generation", "Gt", "4")]), {0}),
        ("node affinity", requires([("generation", "Lt", "10")]), {1}),
        ("node affinity", requires([(ZONE, "In", "a"), ("disk", "In", "hdd")]), {1}),
        ("node affinity", requires([(ZONE, "In", "b")], [("disk", "In", "hdd")]), {1, 2}),
    ],
)
def test_a_pod_may_use_only_the_nodes_that_it_selects(broken, spec, allowed):
    for index in range(3):
        expected = [] if index in allowed else [f"p0 breaks its {broken}"]
        assert check([("a", spec, index)]) == expected


@pytest.mark.parametrize(
    ("spec", "tolerated"),
    [
        ({}, False),
        (tolerating(key="team", operator="Exists"), True),
        (tolerating(key="other", operator="Exists"), False),
        (tolerating(key="team", value="x", effect="NoSchedule"), True),
        (tolerating(key="team", value="y", effect="NoSchedule"), False),
        (tolerating(key="team", value="x", effect="NoExecute"), False),
    ],
)
def test_a_hard_taint_needs_its_toleration(spec, tolerated):
    assert check([("a", spec, 3)]) == ([] if tolerated else ["p0 breaks its tolerations"])


def test_affinity_needs_a_live_match_in_the_domain():
    near = rule("podAffinity", "db", ZONE)
    assert check([("db", {}, 0)], [("a", near, 1)], "p0", []) == []
    assert check([("db", {}, 0)], [("a", near, 2)]) == ["p1 breaks its affinity"]
    assert check([("db", {}, 0)], "p0", [("a", near, 1)]) == ["p1 breaks its affinity"]


def test_only_the_first_of_pods_that_seek_each_other_may_open_a_domain():
    near = rule("podAffinity", "a", ZONE)
    assert check([("a", near, 0), ("a", near, 1)], "p0", "p1", [("a", near, 2)]) == []
    assert check([("a", near, 0)], [("a", near, 2)]) == ["p1 breaks its affinity"]
    assert "p1 breaks its affinity" in check([("a", near, 0), ("a", near, 2)])


@pytest.mark.parametrize(("key", "close", "far"), [(HOSTNAME, 0, 1), (ZONE, 1, 2)])
def test_anti_affinity_binds_both_ways_until_one_pod_exits(key, close, far):
    shy = ("a", rule("podAntiAffinity", "b", key), 0)
    assert check([shy], [("b", {}, far)]) == []
    assert check([shy], "p0", [("b", {}, close)]) == []
    assert check([shy], [("b", {}, close)], "p0", []) == ["p0 breaks its anti-affinity"]
    assert check([("b", {}, close)], [shy]) == ["p1 breaks its anti-affinity"]


def test_an_exit_may_skew_a_spread_but_a_placement_may_not():
    a, b = ("a", spread(ZONE), 0), ("a", spread(ZONE), 2)
    assert check([a, b, a], "p1", []) == []
    assert check([a, b, a], "p1", [b]) == []
    assert check([a, b], "p1", [a]) == ["p2 breaks its topology spread"]
    assert check([a, b, b], [a], [a], [a]) == ["p5 breaks its topology spread"]


def test_a_spread_counts_the_domains_that_the_pod_selects():
    spec = spread(HOSTNAME) | {"nodeSelector": {ZONE: "a"}}
    assert check([("a", spec, 0), ("a", spec, 1)], [("a", spec, 0)]) == []
    assert check([("a", spec, 0)], [("a", spec, 0)]) == ["p1 breaks its topology spread"]


def test_preferences_may_go_unmet():
    wish = {PREFERRED: [{"weight": 1, "podAffinityTerm": term("a", ZONE)}]}
    spec = spread(ZONE, "ScheduleAnyway") | {"affinity": {"podAntiAffinity": wish}}
    assert check([("a", spec, 0)] * 3) == []


def test_a_node_that_was_overcommitted_counts_though_an_exit_relieved_it():
    filler = ("a", {}, 0)
    assert check([filler] * 4, "p0", [filler]) == []
    assert check([filler] * 5, "p0", []) == ["node-00000 is overcommitted"]


def test_a_finished_pod_must_have_left_and_another_must_not():
    pods = [workloads.pod(name, "a") for name in ("ends", "stays")]
    workload = Workload(cluster(), pods, waves=[Wave(pods, ["ends"])])
    both = dict.fromkeys(("ends", "stays"), "node-00000")
    assert violations(workload, both, both) == ["1 finished pods still hold a node"]
    assert violations(workload, {}, both) == ["1 pods not bound"]
