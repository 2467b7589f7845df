"""Retries that go elsewhere, and arrays that leave a broken node."""

from collections import Counter
from random import Random

import pytest

from podyard_service.engine.lifecycle.failing_nodes import excluded_nodes
from podyard_storage.store import Store
from tests.support.builders import job, node, pod
from tests.support.world import World


def bound(world, on=None):
    return [p.name for p in world.job("a").live_pods if p.node and on in (None, p.node.name)]


def fail_all_on(world, name):
    while tasks := bound(world, name):
        world.report(tasks[0], code=127)


def play(world, fails):
    """Run job "a" to its end, in order of the binds. `fails` tells which attempts fail."""
    while tasks := bound(world):
        world.report(tasks[0], code=int(fails(world[tasks[0]])))
    return world.job("a").status


def exclude_bad(world):
    world.add(node("bad", 1), node("good", 1))
    world.start(job("a", 20))
    fail_all_on(world, "bad")
    assert (world.job("a").status.failed, world.where("a-4")) == (3, "unschedulable")


@pytest.mark.parametrize("kind", [{}, {"gang": {}}, {"keep_running": True}])
def test_a_retry_prefers_a_node_that_has_not_failed_it(world, kind):
    world.add(node("n1", 64), node("n2", 8), node("n3", 2))
    world.start(job("a", retries=3, retry_backoff_seconds=200, **kind))
    for _ in range(3):
        world.report("a-0", code=127)
        world.advance(1000)
    nodes = [name for _, name in world.binds]
    assert (len(nodes), sorted(nodes[:3])) == (4, ["n1", "n2", "n3"])


def test_a_broken_node_stops_getting_the_array_and_a_restart_remembers(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")))
    exclude_bad(world)
    world.restart()
    world.step()
    assert "FailingNode" in world["a-4"].status_reason.rejected_by
    assert "1 node(s) kept failing the job's tasks" in world.explain("a-4").message
    world.submit(pod("other", 1))
    assert world.where("other") == "bad"
    world.report("other")
    status = play(world, lambda task: task.node.name == "bad")
    assert (status.succeeded, status.failed) == (17, 3)


def test_an_array_that_runs_one_task_at_a_time_leaves_a_broken_node(world):
    world.add(node("bad", 64), node("good", 1))
    world.start(job("a", 20, parallelism=1))
    status = play(world, lambda task: task.node.name == "bad")
    assert (status.succeeded, status.failed) == (17, 3)


@pytest.mark.parametrize("how", ["cordon", "shrink", "delete", "release"])
def test_an_exclusion_ends_with_the_last_other_node_or_on_release(world, how):
    exclude_bad(world)
    if how == "cordon":
        world.patch("good", unschedulable=True)
    elif how == "shrink":
        world.patch("good", set_allocatable={"cpu": "500m"})
    elif how == "delete":
        world.engine.delete_node("good", True, world.now)
        world.step()
    else:
        world.update_job("a", held=True)
        world.update_job("a", held=False)
    assert bound(world, "bad")


def test_an_array_whose_tasks_fail_everywhere_ends(world):
    world.add(*(node(f"n{i}", 2) for i in range(4)))
    world.start(job("a", 60))
    status = play(world, lambda task: True)
    assert (status.phase, status.failed_indexes) == ("Failed", "0-59")


def test_tasks_that_fail_by_themselves_cost_the_array_no_node(world):
    rng = Random(0)
    world.add(*(node(f"n{i}", 2) for i in range(4)))
    world.start(job("a", 300))
    play(world, lambda task: 20 <= task.index < 60 or rng.random() < 0.4)
    assert excluded_nodes(world.job("a")) == []
    assert len(Counter(name for _, name in world.binds[-20:])) == 4
