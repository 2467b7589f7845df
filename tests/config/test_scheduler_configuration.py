"""How a profile's `plugins` merge with the defaults, and each plugin's `args`."""

import pytest

from podyard.v1.objects_pb2 import Service
from tests.config.documents import (
    HEAD,
    configuration,
    filters,
    named,
    profile,
    refusal,
    warnings_of,
    weights,
)
from tests.support.builders import GPU, node, pod
from tests.support.world import World

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RACKS = {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}


def fit(**strategy):
    return configuration(NodeResourcesFit={"scoringStrategy": strategy})


def ratio(*points):
    shape = [{"utilization": utilization, "score": score} for utilization, score in points]
    return fit(type="RequestedToCapacityRatio", requestedToCapacityRatio={"shape": shape})


def spread(*constraints, kind="List"):
    args = {"defaultingType": kind, "defaultConstraints": constraints}
    return configuration(PodTopologySpread=args)


def added(operator, key="key"):
    terms = [{"matchExpressions": [{key: "pool", "operator": operator}]}]
    return configuration(NodeAffinity={"addedAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})


def test_a_file_with_no_profile_gives_the_default_one():
    assert filters(HEAD) == filters(None)
    assert weights(HEAD) == weights(None)
    assert profile(HEAD).preempts


def test_a_weight_under_score_beats_one_under_multipoint_and_none_means_1():
    everywhere = [{"name": "ImageLocality", "weight": 4}, {"name": "NodeAffinity", "weight": 5}]
    scored = [{"name": "ImageLocality", "weight": 9}, {"name": "TaintToleration"}]
    config = configuration({"multiPoint": {"enabled": everywhere}, "score": {"enabled": scored}})
    changed = {"ImageLocality": 9, "NodeAffinity": 5, "TaintToleration": 1}
    assert weights(config) == weights(None) | changed
    assert filters(config) == filters(None)


def test_filters_run_as_overrides_then_inherited_then_the_rest():
    everywhere = {"disabled": named("*"), "enabled": named("NodeName", "NodeUnschedulable")}
    stated = {"enabled": named("TaintToleration", "NodeUnschedulable")}
    config = configuration({"multiPoint": everywhere, "filter": stated})
    assert filters(config) == ["NodeUnschedulable", "NodeName", "TaintToleration"]
    assert not weights(config) and not profile(config).preempts


def test_a_default_that_is_disabled_and_enabled_runs_last():
    moved = {"disabled": named("NodeName", "EBSLimits"), "enabled": named("NodeName")}
    assert filters(configuration({"multiPoint": moved}))[-1] == "NodeName"
    assert filters(configuration({"filter": moved}))[-1] == "NodeName"


def test_a_plugin_left_at_prefilter_still_refuses_a_missing_claim():
    volumes = [{"name": "v", "persistent_volume_claim": {"claim_name": "gone"}}]
    world = World(config=configuration({"filter": {"disabled": named("*")}}))
    world.add(node("a", 1))
    world.submit(pod("huge", 100), pod("stateful", volumes=volumes))
    assert world.where("huge") == "a"
    assert '"gone" not found' in world["stateful"].status_reason.message


def test_added_affinity_binds_every_pod():
    world = World(config=added("Exists"))
    world.add(node("a"))
    world.submit(pod("p"))
    assert "scheduler-enforced node affinity" in world["p"].status_reason.message
    world.patch("a", set_labels={"pool": "x"})
    assert world.where("p") == "a"


@pytest.mark.parametrize(
    "args", [{"ignoredResources": [GPU]}, {"ignoredResourceGroups": ["nvidia.com"]}]
)
def test_an_ignored_resource_need_not_fit(args):
    world = World(config=configuration(NodeResourcesFit=args))
    world.add(node("a"))
    world.submit(pod("gpu", gpu=1), pod("other", resources={"example.com/x": 1}))
    assert world.binds == [("gpu", "a")]


def test_default_constraints_apply_to_a_service_s_pods():
    world = World(config=spread(RACKS))
    world.add(node("a"))
    world.apply(Service(metadata={"name": "web"}, spec={"selector": {"app": "web"}}))
    world.submit(pod("member", labels={"app": "web"}), pod("loner"))
    assert world.binds == [("loner", "a")]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (HEAD | {"profile": []}, "did you mean profiles?"),
        (HEAD | {"profiles": [{}, {}]}, "profiles[0].schedulerName: is missing"),
        (HEAD | {"profiles": [{"schedulerName": "a"}] * 2}, "an earlier profile is named a"),
        (HEAD | {"profiles": [{"schedulerName": "A b"}]}, "not a valid name"),
        (HEAD | {"profiles": [{"pluginConfig": named("NodePorts") * 2}]}, "configured twice"),
        (HEAD | {"percentageOfNodesToScore": 101}, "use 0 to 100"),
        (configuration({"scores": {}}), "did you mean score?"),
        (configuration({"filter": {"disabled": named("NodePort")}}), "did you mean NodePorts?"),
        (configuration({"score": {"enabled": named("SelectorSpread")}}), "use PodTopologySpread"),
        (configuration({"score": {"enabled": named("NodePorts")}}), "NodePorts has no score"),
        (configuration({"filter": {"enabled": named("NodeName") * 2}}), "enabled twice"),
        (configuration({"preFilter": {"disabled": named("*")}}), "fails without its preFilter"),
        (configuration({"preScore": {"disabled": named("*")}}), "fails without its preScore"),
        (configuration(NodeResourceFit={}), "did you mean NodeResourcesFit?"),
        (configuration(NodePorts={"ports": []}), "args.ports: unknown field"),
        (configuration(NodeAffinity={"kind": "NodeResourcesFitArgs"}), "args.kind"),
        (configuration(InterPodAffinity={"hardPodAffinityWeight": 101}), "use 0 to 100"),
        (configuration(NodeResourcesFit={"ignoredResourceGroups": [GPU]}), "before the slash"),
        (configuration(VolumeBinding={"shape": [{}]}), "does not score by storage capacity"),
        (configuration(NodeResourcesBalancedAllocation={"resources": named("cpu") * 2}), "twice"),
        (fit(resources=named("cpu")), "type: is missing"),
        (fit(type="MostAllocate"), "did you mean MostAllocated?"),
        (fit(type="MostAllocated", resources=named("memroy")), "did you mean memory?"),
        (fit(type="MostAllocated", resources=[{"name": "cpu", "weight": 101}]), "use 0 to 100"),
        (ratio(), "needs at least one point"),
        (ratio((50, 1), (50, 2)), "shape[1].utilization: must be above"),
        (ratio((0, 11)), "use 0 to 10"),
        (spread(RACKS, kind=None), "needs defaultingType: List"),
        (spread(RACKS | {"maxSkew": 0}), "defaultConstraints[0].maxSkew: "),
        (spread(RACKS | {"labelSelector": {}}), "give the selector"),
        (spread(RACKS, RACKS), "defaultConstraints[1]: has the key and action"),
        (added("Near"), f"{REQUIRED}.nodeSelectorTerms[0].matchExpressions[0].operator: "),
        (added("Exists", key="kye"), "did you mean key?"),
    ],
)
def test_a_wrong_setting_is_refused(config, expected):
    assert expected in refusal(config)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (fit(type="MostAllocated", requestedToCapacityRatio={}), "the type is MostAllocated"),
        (configuration(NodeResourcesFit={"ignoredResources": ["cpu"]}), "only an extended"),
        (configuration({"filter": {"enabled": [{"name": "NodeName", "weight": 2}]}}), "weight"),
        (configuration({"preBind": {"disabled": named("*")}}), "claims are always bound"),
        (
            configuration({"multiPoint": {"disabled": named("NodeAffinity")}}, NodeAffinity={}),
            "NodeAffinity is not enabled",
        ),
        (spread(RACKS | {"matchLabelKeys": ["app"]}), "matchLabelKeys"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_named(config, expected):
    (line,) = warnings_of(config)
    assert expected in line
