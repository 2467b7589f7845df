"""Legacy Policy files."""

import pytest

from podyard_service.config import load_profiles
from tests.config.documents import filters, policy, profile, refusal, warnings_of, weights

PRESENCE = {"labelsPresence": {"labels": ["a"], "presence": True}}
AFFINITY = {"serviceAffinity": {"labels": ["a"]}}


def test_an_empty_policy_is_classic_and_plain_pods_follow_it():
    profiles = load_profiles(policy())
    assert profiles["classic"] is profiles["default-scheduler"]
    assert filters(policy()) == [each.name for each in profile(None, "classic").filters]
    assert filters(policy()) == [
        "CheckNodeCondition",
        "GeneralPredicates",
        "NoDiskConflict",
        "PodToleratesNodeTaints",
        "MaxEBSVolumeCount",
        "MaxGCEPDVolumeCount",
        "MaxCSIVolumeCountPred",
        "MaxAzureDiskVolumeCount",
        "CheckVolumeBinding",
        "NoVolumeZoneConflict",
        "CheckNodeMemoryPressure",
        "CheckNodePIDPressure",
        "CheckNodeDiskPressure",
        "MatchInterPodAffinity",
    ]
    assert weights(policy()) == {
        "BalancedResourceAllocation": 1,
        "ImageLocalityPriority": 1,
        "InterPodAffinityPriority": 1,
        "LeastRequestedPriority": 1,
        "NodeAffinityPriority": 1,
        "NodePreferAvoidPodsPriority": 10000,
        "SelectorSpreadPriority": 1,
        "TaintTolerationPriority": 1,
    }


def test_empty_lists_leave_the_mandatory_predicates_and_no_priority():
    assert filters(policy([], [])) == ["CheckNodeCondition", "PodToleratesNodeTaints"]
    assert weights(policy([], [])) == {}


def test_predicates_run_in_the_fixed_order_under_the_names_they_were_given():
    custom = [{"name": "Region", "argument": AFFINITY}, {"name": "Rack", "argument": PRESENCE}]
    stated = ["MatchInterPodAffinity", *custom, "PodSelectorMatches", "PodFitsPorts", "HostName"]
    assert filters(policy(stated)) == [
        "CheckNodeCondition",
        "HostName",
        "PodFitsPorts",
        "PodSelectorMatches",
        "PodToleratesNodeTaints",
        "Rack",
        "Region",
        "MatchInterPodAffinity",
    ]


def test_a_predicate_and_its_alias_run_once():
    assert len(filters(policy(["MatchNodeSelector", "PodMatchNodeSelector"]))) == 3


def test_an_order_is_ignored_with_a_warning():
    (line,) = warnings_of(policy([{"name": "HostName", "order": 2}]))
    assert "predicates[0].order" in line


def test_a_wrong_volume_limit_is_ignored_with_a_warning(monkeypatch):
    monkeypatch.setenv("KUBE_MAX_PD_VOLS", "many")
    assert "KUBE_MAX_PD_VOLS='many'" in warnings_of(None)[0]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (policy(["PodFitsResource"]), "did you mean PodFitsResources?"),
        (policy(["CheckServiceAffinity"]), "needs one, with serviceAffinity"),
        (policy([{"name": "A", "argument": PRESENCE | AFFINITY}]), "make it two entries"),
        (policy([{"name": "HostName", "argument": PRESENCE}]), "HostName takes none"),
        (policy([{"name": "A", "argument": {"labelPresence": {}}}]), "mean labelsPresence?"),
        (policy([{"name": "A", "argument": {"serviceAffinity": {}}}]), "at least one label"),
        (policy([{"argument": PRESENCE}]), "predicates[0].name: is missing"),
        (policy(None, ["LeastRequested"]), "did you mean LeastRequestedPriority?"),
        (policy(None, ["NodeLabelPriority"]), "needs one, with labelPreference"),
        (policy(None, ["EqualPriority"] * 2), "listed twice"),
        (policy(None, [{"name": "EqualPriority"}]), "weight: is missing"),
        (policy(None, [{"name": "EqualPriority", "weight": 0}]), "out of range"),
        (policy(hardPodAffinitySymmetricWeight=101), "use 0 to 100"),
        (policy(alwaysCheckAllPredicate=True), "did you mean alwaysCheckAllPredicates?"),
        (policy(featureGates={"BalanceAttachedVolumes": True}), "BalanceAttachedNodeVolumes?"),
    ],
)
def test_a_wrong_policy_is_refused(config, expected):
    assert expected in refusal(config)
