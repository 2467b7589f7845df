"""Each rule about volumes, on cases that are worked out by hand."""

import numpy as np
import pytest

from podyard_service.engine.framework.interface import Context
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.state.view import View
from podyard_service.plugins import volumes
from podyard_service.plugins.node_name import NodeName
from tests.engine.storage_builders import (
    DRIVER,
    claim,
    csi_node,
    csi_pair,
    pair,
    storage_class,
    user,
    volume,
)
from tests.support.builders import ZONE, node, pod, zoned
from tests.support.world import World

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
DISKS = {
    "EBS": lambda id: {"aws_elastic_block_store": {"volume_id": id}},
    "GCEPD": lambda id, shared=False: {"gce_persistent_disk": {"pd_name": id, "read_only": shared}},
    "AzureDisk": lambda id: {"azure_disk": {"disk_name": id, "disk_uri": f"/{id}"}},
    "Cinder": lambda id: {"cinder": {"volume_id": id}},
}
ebs, gce = DISKS["EBS"], DISKS["GCEPD"]


def ruled_by(plugin, *nodes):
    """Pods of the profile "binpack" go where they name, whatever the rule says."""
    world = World(Profile((plugin,), (), preempts=False))
    world.profiles["binpack"] = Profile((NodeName(),), ())
    world.add(*nodes)
    return world


def place(world, where, *sources):
    name = f"resident{len(world.binds)}"
    world.submit(user(name, *sources, node_name=where, scheduler_name="binpack"))
    assert world.where(name) == where


def objections(world, *sources):
    """What is said against each node that would not take such a pod."""
    world.submit(user("probe", *sources), settle=False)
    verdicts = world.explain("probe").nodes
    world.delete("probe")
    return {v.name: o.detail or o.reasons[0] for v in verdicts for o in v.objections[:1]}


def rbd(*monitors, **fields):
    return {"rbd": {"monitors": monitors, "image": "i"} | fields}


def iscsi(portal, **fields):
    return {"iscsi": {"target_portal": portal, "iqn": "iqn.2025-01.com.example:d"} | fields}


def test_a_pod_without_volumes_gets_no_rule(world):
    world.add(node("a"))
    world.submit(pod("p"), pod("q", scheduler_name="classic", volumes=[{"name": "scratch"}]))
    for name in "pq":
        assert not {each.name for each in world.rules(world[name].shape).filters} & {
            *volumes.__all__,
            *(f"Max{kind}VolumeCount" for kind in DISKS),
        }


@pytest.mark.parametrize("plugin", [volumes.NoDiskConflict, volumes.VolumeRestrictions])
@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        (*[{"aws_elastic_block_store": {"volume_id": "d", "read_only": True}}] * 2, True),
        (ebs("d"), gce("d"), False),
        (gce("d", True), gce("d"), True),
        (gce("d", True), gce("d", True), False),
        (iscsi("one"), iscsi("two", lun=1), True),
        (iscsi("one", read_only=True), iscsi("one", read_only=True), False),
        (rbd("m1", "m2"), rbd("m2", "m3", pool="rbd"), True),
        (rbd("m1"), rbd("m2"), False),
        (rbd("m1"), rbd("m1", pool="fast"), False),
        (DISKS["Cinder"]("d"), DISKS["Cinder"]("d"), False),
    ],
)
def test_disks_that_cannot_be_shared(plugin, held, wanted, clash):
    world = ruled_by(plugin(), node("a"), node("b"))
    place(world, "a", held)
    found = objections(world, wanted)
    assert list(found) == ["a"] * clash
    assert all(each.endswith("is held by default/resident0") for each in found.values())


def test_a_claim_for_one_pod_passes_on_when_its_user_ends_or_is_preempted(world):
    world.add(node("a"), node("b"))
    world.apply(*pair("c", "ReadWriteOncePod"))
    world.submit(user("p", "c", node_name="a"), user("q", "c", node_name="b"))
    assert "claim c is held by default/p on node a" in str(world.explain("q"))
    world.report("p")
    assert world.where("q") == "b"
    world.submit(user("high", "c", priority=9))
    assert world.exiting() == ["q"]
    world.evicted()
    assert world.where("high") == "b"


@pytest.mark.parametrize(
    ("kind", "setting", "described", "limit"),
    [
        ("EBS", None, {}, 39),
        ("EBS", None, {"labels": {"beta.kubernetes.io/instance-type": "m5.large"}}, 25),
        ("EBS", None, {"labels": {"beta.kubernetes.io/instance-type": "xt3"}}, 25),
        ("EBS", None, {"labels": {"beta.kubernetes.io/instance-type": "xm5"}}, 39),
        ("EBS", 30, {"labels": {"beta.kubernetes.io/instance-type": "m5.large"}}, 30),
        ("EBS", 30, {"resources": {"attachable-volumes-aws-ebs": 3}}, 3),
        ("GCEPD", None, {"labels": {"beta.kubernetes.io/instance-type": "m5.large"}}, 16),
        ("GCEPD", -1, {"resources": {"attachable-volumes-aws-ebs": 3}}, 16),
        ("GCEPD", None, {"resources": {"attachable-volumes-gce-pd": 2}}, 2),
        ("AzureDisk", None, {}, 16),
        ("Cinder", None, {}, 256),
    ],
)
def test_classic_limits_and_their_precedence(kind, setting, described, limit):
    world, disk = (
        ruled_by(volumes.MaxPDVolumeCount(kind, setting), node("a", **described)),
        DISKS[kind],
    )
    place(world, "a", *(disk(f"d{i}") for i in range(limit - 1)))
    assert not objections(world, disk("d0"), disk("new"))
    detail = objections(world, disk("new"), disk("newer"))["a"]
    assert detail.startswith("needs 2 more")
    assert detail.endswith(f"{limit - 1} of {limit} attached")


def test_classic_counts_claims_by_their_volume_and_unknown_ones_for_every_kind():
    plugin = volumes.MaxPDVolumeCount("EBS", 4)
    world = ruled_by(plugin, node("a"), node("b"))
    world.apply(*pair("same", **ebs("d")), *pair("other", **gce("d")), claim("unbound", 9))
    place(world, "a", ebs("d"), "same", "other", "unbound", "missing")
    world.submit(user("p", "same", ebs("new")), user("q", "other"), settle=False)
    cluster = world.parts.cluster
    own, none = (plugin.pressure(Context(cluster, world[name].shape, None)) for name in "pq")
    new, room = own(View(np.array([cluster.nodes[name].row for name in "ab"])))
    assert (new.tolist(), room.tolist(), none) == ([1, 2], [4 - 3, 4], None)


def test_only_classic_disk_limits_mind_a_node_that_is_already_above_its_limit():
    for plugin, rejected in (
        (volumes.MaxPDVolumeCount("EBS", 1), ["a"]),
        (volumes.NodeVolumeLimits(), []),
    ):
        world = ruled_by(plugin, node("a"))
        world.apply(csi_node("a", 1, "ebs.csi.aws.com"))
        place(world, "a", ebs("d"), ebs("e"))
        assert list(objections(world, ebs("d"))) == rejected
        assert list(objections(world, ebs("f"))) == ["a"]


def test_classic_csi_limits_come_from_allocatable_first_and_skip_unbound_claims():
    stated = {f"attachable-volumes-csi-{DRIVER}": 2}
    nodes = node("a", resources=stated), node("b"), node("c")
    world = ruled_by(volumes.MaxCSIVolumeCountPred(), *nodes)
    world.apply(csi_node("a", 0), csi_node("b", 1), storage_class("new", DRIVER))
    world.apply(*csi_pair("x"), *csi_pair("y"), *csi_pair("z"), claim("unbound", of="new"))
    assert list(objections(world, "x", "y", "unbound")) == ["b"]
    assert sorted(objections(world, "x", "y", "z")) == ["a", "b"]


def test_a_provisioned_volume_counts_once_and_a_raised_limit_wakes(world):
    world.add(node("a"))
    world.apply(csi_node("a", 1), storage_class("new", DRIVER))
    world.apply(claim("c", of="new"), claim("d", of="new"))
    world.submit(user("p", "c"), user("q", "d"))
    csi = {"driver": DRIVER, "volume_handle": "h"}
    world.apply(volume("made", of="new", csi=csi, claim_ref={"name": "c"}))
    assert f"needs 1 more {DRIVER} volume(s), 1 of 1 attached" in str(world.explain("q"))
    world.apply(csi_node("a", 2))
    assert world.where("q") == "a"


def test_preemption_frees_a_shared_volume_only_with_all_its_users(world):
    world.add(node("a"))
    world.apply(csi_node("a", 2), *csi_pair("x"), *csi_pair("y"), *csi_pair("z"))
    world.submit(user("x1", "x"), user("x2", "x"), user("y", "y", priority=1), pod("plain"))
    world.submit(user("high", "z", priority=9))
    assert world.exiting() == ["x1", "x2"]


@pytest.mark.parametrize("plugin", [volumes.VolumeZone, volumes.NoVolumeZoneConflict])
def test_a_volume_confines_its_pods_to_its_zones(plugin):
    nodes = [node("old", labels={BETA_ZONE: "z"}), node("bare"), zoned("x", "x"), zoned("y", "y")]
    nodes.append(node("region", labels={"topology.kubernetes.io/region": "r"}))
    world = ruled_by(plugin(), *nodes)
    world.apply(*pair("c", labels={BETA_ZONE: "x__z"}), storage_class(), claim("later", of="local"))
    assert objections(world, "c", "later") == {
        "y": f"volume c needs {BETA_ZONE}=x or z (it has y)",
        "region": f"volume c needs {BETA_ZONE}=x or z (it has no such label)",
    }
    world.apply(*pair("d", labels={ZONE: "x"}), claim("unbound", 9))
    assert sorted(objections(world, "d")) == ["old", "region", "y"]
    assert len(objections(world, "unbound")) == len(nodes)


@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        (volumes.VolumeBinding, "didn't match PersistentVolume's node affinity"),
        (volumes.CheckVolumeBinding, "had volume node affinity conflict"),
    ],
)
def test_binding_names_each_claim_that_a_node_cannot_serve(plugin, reason):
    world = ruled_by(plugin(), zoned("a", "x"), zoned("b", "x"))
    world.apply(storage_class(), *pair("c", on="a"), claim("d", 5, "local"))
    world.apply(volume("small", 4, "local", on="a"), volume("large", 5, "local", on="b"))
    assert objections(world, "c", "d") == {
        "a": "claim d needs 5Gi ReadWriteOnce, but no such volume is left here "
        "and class local creates none",
        "b": "claim c has volume c, which needs kubernetes.io/hostname=a",
    }
    world.submit(user("p", "c", "d"))
    assert f"1 node(s) {reason}" in world["p"].status_reason.message
