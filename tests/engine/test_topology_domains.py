from itertools import combinations, groupby
from random import Random

import numpy as np
import pytest

from podyard_service.engine.model.node import Node
from podyard_service.engine.model.node_sources import NodeSources
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.topology import domains, in_rank_order
from tests.support.builders import node
from tests.support.world import names


def cluster_of(places):
    """Each node is named for its block, its rack and its own number. "_" is a missing label."""
    cluster = Cluster()
    for name in places:
        labels = {k: v for k, v in zip(("block", "rack"), name, strict=False) if v != "_"}
        cluster.add_node(Node(node(name, labels=labels), NodeSources()))
    return cluster


def tried(required, preferred, *kinds, avoid=()):
    """Each kind is the room on each node, and how many members are wanted."""
    cluster = cluster_of(kinds[0][0])
    room = [
        (np.array([most[each.name] if each else 0 for each in cluster.rows], float), wanted)
        for most, wanted in kinds
    ]
    rows = [cluster.nodes[name].row for name in avoid]
    found = domains(cluster, required, preferred, room, rows)
    return [" ".join(names(cluster, nodes.nonzero()[0])) for nodes in found]


def test_without_keys_all_nodes_are_tried_if_they_are_enough():
    room = {"Aa": 1, "__": 2}
    assert tried("", [], (room, 3)) == ["Aa __"]
    assert tried("", [], (room, 4)) == []


def test_an_empty_cluster_has_no_domain():
    assert tried("", [], ({}, 1)) == tried("block", ["rack"], ({}, 1)) == []


def test_required_domains_come_tightest_first_and_those_to_avoid_last():
    room = {"Aa": 5, "Ba": 1, "Bb": 2, "Ca": 2, "Da": 4, "_a": 9}
    assert tried("block", [], (room, 3)) == ["Ba Bb", "Da", "Aa"]
    assert tried("block", [], (room, 3), avoid=["Ba"]) == ["Da", "Aa", "Ba Bb"]


def test_one_rack_comes_before_several_and_the_whole_block_last():
    room = {"Aa": 3, "Ab": 3, "Ac": 1, "Ba": 6, "Bb": 4}
    assert tried("block", ["rack"], (room, 4)) == ["Bb", "Ba", "Aa Ac", "Aa Ab Ac", "Ba Bb"]


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    room = {"Aa": 2, "Ba": 2, "Bb": 2}
    assert tried("", ["block", "rack"], (room, 4)) == ["Ba Bb", "Aa Ba Bb"]


def test_a_node_without_a_preferred_label_is_used_last():
    room = {"A_": 9, "Aa": 1, "Ab": 1}
    assert tried("block", ["rack"], (room, 2)) == ["Aa Ab", "A_ Aa Ab"]
    assert tried("block", ["rack"], (room, 3)) == ["A_ Aa Ab"]


def test_two_racks_come_before_one_with_a_node_to_avoid():
    room = {"Aa": 2, "Ab": 1, "Ac": 1}
    assert tried("", ["rack"], (room, 2), avoid=["Aa"]) == ["Ab Ac", "Aa", "Aa Ab Ac"]


def test_kinds_that_may_compete_get_another_rack_before_the_whole_block():
    room = {"Aa": 4, "Ab": 1, "Ac": 2}
    assert tried("block", ["rack"], (room, 1), (room, 4)) == ["Aa", "Aa Ab", "Aa Ab Ac"]


def random_room(rng):
    places = {f"{rng.choice('AAB_')}{rng.choice('abcde_')}{i}" for i in range(rng.randint(1, 14))}
    return {name: rng.randrange(4) for name in sorted(places)}


@pytest.mark.parametrize(("required", "preferred"), [("block", ["rack"]), ("", ["block", "rack"])])
def test_the_first_set_has_the_fewest_racks_that_any_block_allows(required, preferred):
    spans = set()
    for seed in range(300):
        rng = Random(seed)
        room, wanted = random_room(rng), rng.randint(1, 9)
        racks = sorted({name[:2] for name in room if "_" not in name})
        enough = [
            count
            for count in range(1, 6)
            for some in combinations(racks, count)
            if len({rack[0] for rack in some}) == 1
            and sum(most for name, most in room.items() if name[:2] in some) >= wanted
        ]
        first = next(iter(tried(required, preferred, (room, wanted))), "").split()
        if enough:
            assert len({name[:2] for name in first}) == min(enough), seed
            spans.add(min(enough))
    assert spans >= {1, 2, 3, 4}


@pytest.mark.parametrize("required", ["block", ""])
def test_every_set_is_enough_and_no_required_domain_is_left_out(required):
    for seed in range(300):
        rng = Random(seed)
        places = random_room(rng)
        kinds = [
            ({name: rng.randrange(4) for name in places}, rng.randint(1, 6))
            for _ in range(rng.randint(1, 3))
        ]
        avoid = rng.sample(sorted(places), rng.randrange(2))
        preferred = ["rack"] if required else ["block", "rack"]
        found = [each.split() for each in tried(required, preferred, *kinds, avoid=avoid)]
        wholes = [[n for n in places if n[0] == b] for b in "AB"] if required else [list(places)]
        for nodes in (*found, *wholes):
            enough = all(sum(most[name] for name in nodes) >= wanted for most, wanted in kinds)
            assert found.count(nodes) == enough, seed
            assert any({*nodes} <= {*whole} for whole in wholes), seed


def test_neighbouring_ranks_share_a_node_then_a_rack_then_a_block():
    members = ["Ba1", "Ab1", "A_1", "Aa2", "Ba1", "Aa1", "Ab1", "Aa2"]
    cluster = cluster_of(dict.fromkeys(members))
    order = in_rank_order(cluster, ["block", "rack"], [cluster.nodes[n].row for n in members])
    assert sorted(order) == list(range(8))
    runs = [name for name, _ in groupby(members[index] for index in order)]
    assert runs == ["Aa1", "Aa2", "Ab1", "A_1", "Ba1"]
