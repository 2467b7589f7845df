"""Gangs that require one level of topology and prefer others."""

from itertools import groupby

import pytest

from podyard_service.engine.errors import Invalid
from tests.support.builders import job, node, pod


def racks(**sizes):
    """Nodes of 2 CPUs. `ax=3` is three in rack x of block a. They come interleaved."""
    return [
        node(f"{rack}{i}", 2, labels={"block": rack[0], "rack": rack[1]})
        for i in range(max(sizes.values()))
        for rack in sizes
        if i < sizes[rack]
    ]


def gang(members, required="block", preferred=("rack",)):
    levels = {"topology_key": required, "preferred_topology_keys": preferred}
    return job("g", members, gang=levels)


def runs(world, letters):
    """The members' blocks (1), racks (2) or nodes (3) by rank, with equal neighbours as one."""
    members = range(world.job("g").size)
    assert world.tasks("g") == list(members)
    return [place for place, _ in groupby(world.where(f"g-{i}")[:letters] for i in members)]


@pytest.mark.parametrize(
    ("preferred", "problem"),
    [
        (["a b"], r"keys\[0\]: 'a b' is not a valid key"),
        ([""], r"keys\[0\]: '' is not a valid key"),
        (["rack", "rack"], r"keys\[1\]: 'rack' is given twice"),
        (["block"], r"keys\[0\]: 'block' is required already"),
        (list("abcde"), "the limit is 4"),
    ],
)
def test_admission_refuses_bad_levels(world, preferred, problem):
    with pytest.raises(Invalid, match=problem):
        world.start(gang(2, preferred=preferred))


def test_a_gang_takes_the_tightest_rack_that_holds_it(world):
    world.add(*racks(ax=2, ay=2, bx=5, by=3))
    world.start(gang(6))
    assert runs(world, 2) == ["by"]


def test_a_gang_spans_the_fewest_racks_of_one_block_with_neighbouring_ranks_together(world):
    world.add(*racks(ax=2, ay=2, az=2, bw=1, bx=3, by=3, bz=1))
    world.start(gang(12))
    assert sorted(runs(world, 2)) == ["bx", "by"]
    assert len(runs(world, 3)) == 6


def test_a_gang_crosses_blocks_that_it_only_prefers(world):
    world.add(*racks(ax=2, ay=1, bx=2, cx=1))
    world.start(gang(10, "", ["block", "rack"]))
    assert sorted(runs(world, 1)) == ["a", "b"]
    assert len(runs(world, 2)) == 3


def test_a_preference_never_makes_a_gang_wait(world):
    world.add(*racks(ax=1, ay=1), node("a-bare", 2, labels={"block": "a"}))
    world.start(gang(6))
    assert runs(world, 1) == ["a"]


def test_a_gang_waits_for_one_block_although_two_would_hold_it(world):
    world.add(*racks(ax=2, bx=2))
    world.submit(pod("other", 1, node_selector={"block": "a"}))
    world.start(gang(6))
    assert world.tasks("g") == []
