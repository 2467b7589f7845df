"""The life of claims and volumes in a live engine."""

import pytest

from podyard._internal.kinds import wrapped
from podyard.v1 import object_service_pb2 as rpc
from podyard_service import explain_offline
from podyard_service.admission.objects import admitted_objects
from podyard_service.engine.errors import Invalid, WrongState
from podyard_service.engine.model.objects import copied
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.volumes.storage import SELECTED_NODE
from podyard_storage.store import Store
from tests.engine.storage_builders import (
    DRIVER,
    claim,
    pair,
    storage_class,
    stored_claim,
    stored_volume,
    user,
    volume,
    within,
)
from tests.support.builders import HOST, ZONE, zoned
from tests.support.world import World, submissions

UNCHANGED = rpc.APPLY_OUTCOME_UNCHANGED
CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


@pytest.fixture
def world(tmp_path):
    store = Store.open(str(tmp_path / "podyard.db"))
    world = World(store=store)
    world.add(zoned("a", "x"), zoned("b", "y"))
    yield world
    world.check()
    store.close()


def bound_to(world, name):
    found = stored_claim(world, name)
    assert found.status.phase == ("Bound" if found.spec.volume_name else "Pending")
    return found.spec.volume_name


def test_a_volume_is_taken_in_the_commit_that_binds_the_pod(world):
    world.apply(storage_class(), volume("v", of="local", on="b"))
    world.apply(claim("one", of="local"), claim("two", of="local"))
    assert stored_volume(world, "v").status.phase == "Available"
    world.submit(user("p", "one"), user("q", "two"))
    world.restart()
    world.step()
    assert (world.where("p"), bound_to(world, "one"), bound_to(world, "two")) == ("b", "v", "")
    assert stored_volume(world, "v").spec.claim_ref.uid == stored_claim(world, "one").metadata.uid
    assert "2 node(s) didn't find available persistent volumes" in world["q"].status_reason.message
    world.apply(volume("w", of="local", on="a"))
    assert world.where("q") == "a"


def test_dry_runs_see_their_own_choices_and_leave_nothing(world):
    world.apply(storage_class(), volume("v", of="local", on="b"))
    world.apply(claim("one", of="local"), claim("two", of="local"))
    answers = world.whole(
        world.engine.queries.dry_run, submissions([user("p", "one"), user("q", "two")])
    )
    assert [placement.node_name for _, placement in answers] == ["b", ""]
    world.engine.apply_objects(
        list(admitted_objects(list(map(wrapped, pair("x"))))), 0, dry_run=True
    )
    assert not world.engine.take_changes().objects
    world.submit(user("q", "two"))
    assert (bound_to(world, "one"), bound_to(world, "two")) == ("", "v")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("asked", "offered", "binds"),
    [
        (claim("c"), volume("v"), True),
        (claim("c", of="fast"), volume("v", of="fast"), True),
        (claim("c", of="fast"), volume("v"), False),
        (claim("c", 2), volume("v"), False),
        (claim("c", mode="ReadWriteMany"), volume("v"), False),
        (claim("c", volume_mode="Block"), volume("v"), False),
        (claim("c", selector={"match_labels": {"k": "v"}}), volume("v"), False),
        (claim("c", selector={"match_labels": {"k": "v"}}), volume("v", labels={"k": "v"}), True),
        (claim("c", of="local"), volume("v", of="local"), False),
        (claim("c", of="local", volume_name="v"), volume("v", of="local"), True),
        (claim("c", volume_name="v"), volume("v", of="local"), True),
        (claim("c", 2, volume_name="v"), volume("v"), False),
        (claim("c", of="local"), volume("v", of="local", claim_ref={"name": "c"}), True),
        (claim("c"), volume("v", claim_ref={"name": "c", "uid": "foreign"}, phase="Bound"), True),
        (claim("c"), volume("v", claim_ref={"name": "c"}, phase="Released"), False),
        (claim("c", volume_name="v"), volume("v", claim_ref={"name": "other"}), False),
    ],
)
def test_a_claim_that_waits_for_no_pod_binds_as_soon_as_it_can(world, asked, offered, binds, order):
    world.apply(storage_class())
    for each in (asked, offered)[::order]:
        world.apply(each)
    assert stored_claim(world, "c").status.phase == ("Bound" if binds else "Pending")
    assert (stored_volume(world, "v").status.phase == "Bound") == binds
    world.restart()
    assert world.apply(asked, offered) == [UNCHANGED] * 2


def test_named_volumes_go_first_and_other_claims_take_the_smallest(world):
    sizes = volume("s", 1), volume("m", 2), volume("l", 3)
    world.apply(claim("any"), claim("picky", volume_name="s"), *sizes)
    assert (bound_to(world, "any"), bound_to(world, "picky")) == ("m", "s")


def test_a_pod_waits_until_its_claim_exists_and_is_bound(world):
    world.submit(user("p", "c"))
    assert 'persistentvolumeclaim "c" not found' in world["p"].status_reason.message
    world.apply(claim("c"))
    assert "unbound immediate" in world.explain("p").message
    world.apply(volume("v", on="a"))
    assert world.where("p") == "a"


def test_the_newest_default_class_goes_to_claims_that_state_none(world):
    world.apply(claim("early"), claim("classless", of=""))
    world.apply(storage_class("a", default=True))
    world.advance(1)
    world.apply(storage_class("b", default=True), claim("late"))
    names = "early", "classless", "late"
    assert [stored_claim(world, n).spec.storage_class_name for n in names] == ["a", "", "b"]
    assert world.apply(claim("early"), claim("late")) == [UNCHANGED] * 2


def test_applying_the_manifests_again_keeps_what_a_bind_chose(world):
    objects = [storage_class(default=True), storage_class("new", DRIVER)]
    objects += [volume("v", of="local", on="b"), claim("c"), claim("d", of="new")]
    world.apply(*objects)
    world.submit(user("p", "c", "d"))
    assert world.apply(*objects) == [UNCHANGED] * 5
    assert world.apply(stored_volume(world, "v"), stored_claim(world, "c")) == [UNCHANGED] * 2
    assert bound_to(world, "c") == "v"
    assert stored_claim(world, "d").metadata.annotations[SELECTED_NODE] == "b"


@pytest.mark.parametrize(
    ("changed", "field"),
    [
        (claim("c", 2, volume_name="w"), "volume_name"),
        (claim("c", 2, of="fast"), "storage_class_name"),
        (claim("c", 2, mode="ReadWriteMany"), "access_modes"),
        (claim("c", 2, volume_mode="Block"), "volume_mode"),
        (claim("c", 2, selector={"match_labels": {"k": "v"}}), "selector"),
        (claim("c", 1), "resources"),
        (volume("v", 5, on="b"), "node_affinity"),
        (volume("v", 5, node_affinity=within(HOST, "a")), "local"),
        (volume("v", 5, on="a", claim_ref={"name": "other"}), "claim_ref"),
    ],
)
def test_a_change_to_a_binding_is_refused_with_its_whole_batch(world, changed, field):
    world.apply(volume("v", 5, on="a"), claim("c", 2))
    with pytest.raises(Invalid, match=rf"objects\[1\]\.\w+\.spec\.{field}.*is bound to"):
        world.apply(volume("w"), changed)
    assert not stored_volume(world, "w")
    assert world.apply(claim("c", 3, volume_mode="Filesystem")) == [rpc.APPLY_OUTCOME_UPDATED]
    assert bound_to(world, "c") == "v"


def test_what_is_in_use_cannot_be_deleted(world):
    world.apply(*pair("c"))
    world.submit(user("runs", "c"), user("waits", "c", cpu=99))
    with pytest.raises(WrongState, match="is bound to claim default/c"):
        world.remove(VOLUME, "c")
    with pytest.raises(WrongState, match="used by 2 unfinished"):
        world.remove(CLAIM, "c", "default")
    world.report("runs")
    with pytest.raises(WrongState, match="used by 1 unfinished"):
        world.remove(CLAIM, "c", "default")
    world.cancel("waits")
    world.remove(CLAIM, "c", "default")
    world.remove(VOLUME, "c")
    assert not stored_volume(world, "c")


@pytest.mark.parametrize("way", ["stated", "edited", "recreated"])
def test_a_released_volume_serves_again_only_when_told_to(world, way):
    world.apply(volume("v"), claim("c"))
    world.remove(CLAIM, "c", "default")
    assert world.apply(volume("v"), claim("c"))[0] == UNCHANGED
    assert (stored_volume(world, "v").status.phase, bound_to(world, "c")) == ("Released", "")
    if way == "stated":
        world.apply(volume("v", phase="Available"))
    elif way == "edited":
        (edited := copied(stored_volume(world, "v"))).spec.ClearField("claim_ref")
        world.apply(edited)
    else:
        world.remove(VOLUME, "v")
        world.apply(volume("v"))
    assert bound_to(world, "c") == "v"


def test_a_provisioner_learns_the_node_and_its_volume_binds(world):
    zones = [{"match_label_expressions": [{"key": ZONE, "values": ["y"]}]}]
    world.apply(storage_class("new", DRIVER, allowed_topologies=zones), claim("c", of="new"))
    world.submit(user("p", "c"))
    assert stored_claim(world, "c").metadata.annotations[SELECTED_NODE] == "b"
    world.apply(volume("made", of="new", on="b", claim_ref={"name": "c"}))
    assert bound_to(world, "c") == "made"


def test_a_claim_is_pinned_until_its_node_leaves_or_the_pin_is_emptied(world):
    world.apply(storage_class("new", DRIVER), claim("c", of="new"))
    world.submit(user("p", "c", cpu=4), user("q", "c", cpu=4))
    first = world.where("p")
    assert f"is pinned to node {first}" in str(world.explain("q"))
    world.engine.delete_node(first, True, world.now)
    world.step()
    (other,) = {"a", "b"} - {first}
    assert stored_claim(world, "c").metadata.annotations[SELECTED_NODE] == other
    world.apply(claim("c", of="new", annotations={SELECTED_NODE: ""}))
    assert not stored_claim(world, "c").metadata.annotations


def test_a_bind_wakes_a_pod_that_shares_the_claim(world):
    fast = {"match_labels": {"speed": "fast"}}
    world.apply(storage_class(), claim("any", of="local"), claim("fast", 2, "local", selector=fast))
    world.apply(volume("v", 2, "local", on="a", labels={"speed": "fast"}), volume("w", 3, "local"))
    world.submit(user("both", "any", "fast"))
    assert world["both"].sub_queue  # the smaller claim takes the only fast volume
    world.submit(user("one", "any", node_name="b"))
    assert world.where("both") == "a"


def test_a_bind_does_not_try_other_waiting_pods_again(world, monkeypatch):
    tries, decide = [], Decider.place
    monkeypatch.setattr(Decider, "place", lambda *args: tries.append(args[1]) or decide(*args))
    world.apply(storage_class(), *(volume(f"v{i}", of="local", on="a") for i in range(20)))
    world.apply(*(claim(f"c{i}", 9 if i < 20 else 1, "local") for i in range(40)))
    world.submit(*(user(f"p{i}", f"c{i}") for i in range(40)))
    assert (len(world.binds), len(tries)) == (20, 40)


@pytest.mark.parametrize(
    ("stated", "status", "feasible"),
    [({}, {}, ["b"]), ({"volumeName": "v"}, {}, ["b"]), ({}, {"phase": "Pending"}, [])],
)
def test_offline_a_claim_without_a_status_fares_as_if_applied(stated, status, feasible):
    def manifest(kind, name, **fields):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields

    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    affinity = {"required": {"nodeSelectorTerms": [term]}}
    objects = [manifest("Node", n, status={"capacity": {"cpu": 1, "pods": 9}}) for n in "ab"]
    objects += [
        manifest(VOLUME, "v", spec=modes | {"capacity": size, "nodeAffinity": affinity}),
        manifest(
            CLAIM, "c", spec=modes | stated | {"resources": {"requests": size}}, status=status
        ),
    ]
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    pod = manifest("Pod", "p", spec={"containers": [{"name": "main"}], "volumes": volumes})
    assert explain_offline(objects, pod).feasible == feasible
