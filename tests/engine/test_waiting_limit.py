"""What `--max-waiting-pods` counts when jobs are submitted."""

import pytest

from podyard_service.engine.errors import Exhausted
from tests.support.builders import job, node, pod
from tests.support.world import World


def assert_room_for(world, count):
    """Exactly this many more jobs are accepted."""
    with pytest.raises(Exhausted):
        world.start(*(job(f"more-{i}", held=True) for i in range(count + 1)))
    world.start(*(job(f"more-{i}", held=True) for i in range(count)))


@pytest.mark.parametrize("restart", [False, True])
def test_running_jobs_do_not_count(store, restart):
    world = World(store=store, max_waiting_pods=8)
    world.add(node("n", 12))
    for i in range(12):
        world.start(job(f"running-{i}"))
    world.submit(*(pod(f"p{i}", 1) for i in range(5)))
    if restart:
        world.restart()
    assert_room_for(world, 3)


@pytest.mark.parametrize("restart", [False, True])
def test_a_waiting_job_counts_once_with_or_without_a_pod(store, restart):
    world = World(store=store, max_waiting_pods=10)
    world.start(job("array", 100), job("held", held=True), job("later", after=[{"job": "held"}]))
    world.start(job("gang", 4, gang={}, held=True), job("none", 0, keep_running=True))
    if restart:
        world.restart()
    assert_room_for(world, 3)


def test_a_job_with_no_pod_stops_counting_when_it_starts_or_ends():
    world = World(max_waiting_pods=4)
    world.add(node("n"))
    world.start(job("gang", 3, gang={}, held=True), job("held", held=True))
    world.update_job("gang", held=False)
    world.engine.cancel_job(world.job("held"), None, world.now)
    world.step()
    assert_room_for(world, 4)
