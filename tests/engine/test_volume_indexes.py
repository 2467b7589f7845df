"""The vectorised rules about volumes, held to plain loops while the cluster keeps changing."""

from random import Random

import numpy as np
import pytest

from podyard.v1.volumes_pb2 import PersistentVolume
from podyard_service.engine.framework.interface import Context
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.bound_pods import BoundPodMatrix, WithoutPods
from podyard_service.engine.state.nominees import WithNominees
from podyard_service.engine.state.view import OneMore, OneNode, View
from podyard_service.engine.volumes.volume_pool import size_of
from podyard_service.plugins.node_name import NodeName
from podyard_service.plugins.volumes import MaxPDVolumeCount
from podyard_service.plugins.volumes.matching import match_claims
from tests.engine.storage_builders import (
    claim,
    storage_class,
    stored_claim,
    stored_volume,
    user,
    volume,
    within,
)
from tests.support.builders import HOST, ZONE, zoned
from tests.support.world import World

NODES = "abcd"
MODES = ["ReadWriteOnce"] * 4 + ["ReadWriteMany"]


def random_volume(rng, name):
    affinities = [None, within(HOST, rng.choice(NODES)), within(HOST, *rng.sample(NODES, 2))]
    affinities += [within(ZONE, rng.choice("xy"), operator=each) for each in ("In", "NotIn")]
    labels = rng.choice([{}, {"speed": "fast"}, {"speed": "slow"}]) | {"id": str(rng.random())}
    fields = {"mode": rng.choice(MODES), "labels": labels, "node_affinity": rng.choice(affinities)}
    return volume(name, rng.randint(1, 4), rng.choice(["local"] * 5 + ["other"]), **fields)


def random_claim(rng, name):
    operator = rng.choice(["In", "NotIn", "Exists", "DoesNotExist"])
    speed = {"key": "speed", "operator": operator, "values": ["fast"] * operator.endswith("In")}
    selector = rng.choice([None, {"match_expressions": [speed]}])
    return claim(name, rng.randint(1, 3), "local", rng.choice(MODES), selector=selector)


def plain_choice(volumes, claims, node):
    left, chosen = sorted(volumes, key=lambda v: (size_of(v), v.metadata.name)), []
    for each in sorted(claims, key=size_of):
        suiting = (
            v
            for v in left
            if (v.status.phase, v.spec.storage_class_name) == ("Available", "local")
            and size_of(v) >= size_of(each)
            and v.spec.access_modes == each.spec.access_modes
            and Selector.of(each.spec.selector).matches(v.metadata.labels)
            and all(
                Selector.stated(term.match_expressions).matches(node.labels)
                for term in v.spec.node_affinity.required.node_selector_terms
            )
        )
        chosen.append(next(suiting, None))
        left = [v for v in left if v is not chosen[-1]]
    return chosen


@pytest.mark.parametrize("seed", range(3))
def test_each_claim_gets_the_smallest_volume_that_is_left(seed):
    rng, world, found = Random(seed), World(), 0
    cluster = world.parts.cluster
    world.add(*(zoned(name, "x") for name in NODES))
    world.apply(storage_class())
    for _ in range(200):
        name = f"v{rng.randrange(12)}"
        if stored_volume(world, name) and rng.random() < 0.2:
            world.remove("PersistentVolume", name)
        else:
            world.apply(random_volume(rng, name))
        if rng.random() < 0.2:
            world.patch(rng.choice(NODES), set_labels={ZONE: rng.choice("xy")})
        world.apply(*(random_claim(rng, name) for name in "pqr"))
        claims = [stored_claim(world, name) for name in "pqr"]
        matches, volumes = match_claims(cluster, claims), cluster.objects.all(PersistentVolume)
        volumes = list(volumes)
        for node in cluster.nodes.values():
            chosen = [match.volume_at(node.row) for match in matches]
            assert chosen == plain_choice(volumes, claims, node)
            found += all(chosen)
    assert 50 < found < 750


@pytest.mark.parametrize(("seed", "claims"), [(0, 5), (1, 10), (2, 30), (3, 100)])
def test_attached_volumes_are_counted_exactly_in_every_view(seed, claims):
    rng, world = Random(seed), World(Profile((NodeName(),), (), preempts=False))
    cluster, plugin = world.parts.cluster, MaxPDVolumeCount("EBS", 100)
    residents = BoundPodMatrix(cluster)
    world.add(*(zoned(name, "x") for name in NODES))
    rows = np.array([node.row for node in cluster.nodes.values()])
    ids = {name: f"unbound {name}" for name in map(str, range(claims))}

    def disks(shapes):
        return {ids[name] for shape in shapes for _, name in shape.family.claims}

    def expect(view, shapes_at):
        new, room = pressure(view)
        attached = [disks(shapes_at(index)) for index in range(view.size)]
        assert room.tolist() == [100 - len(each) for each in attached]
        assert new.tolist() == [len(disks([own]) - each) for each in attached]

    def held(index):
        return [pod.shape for pod in residents.pods[rows[index]]]

    def kept(index):
        return [shape for slot, shape in enumerate(held(index)) if not less.removed[slot, index]]

    def coming(index):
        return [pod.shape for pod in cluster.nominees.by_row.get(rows[index], ())]

    for step in range(80):
        where = rng.choice([*NODES, "nowhere"])
        world.submit(user(f"p{step}", *rng.sample(list(ids), rng.randint(1, 2)), node_name=where))
        own, pod = world[f"p{step}"].shape, rng.choice(list(world.engine.queries.pods()))
        if pod.sub_queue:
            world.parts.lifecycle.nominate(pod, cluster.nodes[rng.choice(NODES)])
        for pod in list(world.engine.queries.pods()):
            if pod.node and rng.random() < 0.1:
                world.report(pod.name, settle=False)
        if not stored_claim(world, name := rng.choice(list(ids))) and rng.random() < 0.2:
            ids[name] = f"disk {rng.randrange(5)}"
            source = {"aws_elastic_block_store": {"volume_id": ids[name]}}
            world.apply(volume(name, **source), claim(name, volume_name=name), settle=False)

        pressure = plugin.pressure(Context(cluster, own, None))
        residents.refresh()
        slots = residents.ids[:, rows]
        gone = np.random.default_rng(step).random(slots.shape) < 0.5
        less = WithoutPods(rows, residents, slots, gone & (slots > 0))
        expect(View(rows), held)
        expect(OneMore(rows, own), lambda i, own=own: [*held(i), own])
        expect(OneNode(rows[0], held(0)[1:]), lambda i: held(0)[:1])
        expect(less, kept)
        if len(slots):
            less.toggle(0, less.removed[0].copy(), 1)
        expect(WithNominees(less, cluster.nominees, own), lambda i: kept(i) + coming(i))
