"""Who has the last word on a node: its registration, its agent or an operator's patch."""

import pytest

from podyard_service.engine.errors import Invalid
from tests.support.builders import node

GPU_ONLY = {"key": "gpu", "effect": "NoSchedule"}


def report(world, message):
    world.engine.register_nodes([message], world.now, by_agent=True)
    return world.engine.queries.node("n")


def test_an_agent_keeps_what_was_registered_and_it_does_not_state(world):
    world.add(node("n", 4, labels={"pool": "gpu", "os": "none"}, taints=[GPU_ONLY]))
    found = report(world, node("n", 8, labels={"os": "linux", "old": "x"}))
    report(world, node("n", 8, labels={"os": "linux"}))
    assert found.labels == {"pool": "gpu", "os": "linux"}
    assert (found.allocatable["cpu"], len(found.taints)) == (8000, 1)
    world.add(node("n", 2, memory=None))
    assert (found.labels, found.taints) == ({"os": "linux"}, ())
    assert found.allocatable == {"cpu": 2000, "memory": 16 * 2**30, "pods": 110}


def test_overrides_are_shown_and_can_be_reset(world):
    world.add(node("n", 4, labels={"a": "1"}))
    world.patch("n", set_allocatable={"cpu": "3"}, remove_labels=["a"], unschedulable=True)
    found = report(world, node("n", 1))
    assert found.message.status.overrides.set_allocatable == {"cpu": "3"}
    assert (found.allocatable["cpu"], found.labels, found.message.spec.unschedulable) == (
        3000,
        {},
        True,
    )
    world.patch("n", reset=True)
    assert (found.allocatable["cpu"], found.labels, found.message.spec.unschedulable) == (
        1000,
        {"a": "1"},
        False,
    )


def test_undoing_a_patch_hides_nothing_that_is_registered_later(world):
    world.add(node("n"))
    world.patch("n", set_taints=[GPU_ONLY], unschedulable=True)
    world.patch("n", remove_taints=[{"key": "gpu"}], unschedulable=False)
    world.add(node("n", taints=[GPU_ONLY], unschedulable=True))
    spec = world.engine.queries.node("n").message.spec
    assert (len(spec.taints), spec.unschedulable) == (1, True)


def test_patches_cannot_grow_a_node_without_bound(world):
    world.add(node("n"))
    with pytest.raises(Invalid, match="larger than"):
        for turn in range(20):
            world.patch("n", set_labels={f"k{turn}-{i}": "v" * 60 for i in range(1000)})
    assert len(world.engine.queries.node("n").labels) == 1000 * turn > 10_000
