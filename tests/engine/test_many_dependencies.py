"""A job with many dependencies is not stored at the end of each."""

import pytest

from tests.support.builders import job, node
from tests.support.world import World

COUNT = 102


@pytest.fixture
def world(store):
    world = World(store=store)
    world.add(node("n", 200, pods=200))
    after = [{"job": f"d{i}"} for i in range(COUNT)]
    world.start(*(job(f"d{i}") for i in range(COUNT)), job("last", after=after))
    return world


def stored(world):
    """How many dependencies the database lists."""
    return len(world.reloaded().queries.job("default", "last").status.waiting_for)


def test_ends_within_a_second_are_stored_once_and_read_at_once(world):
    revision = world.job("last").message.metadata.revision
    for index in range(5):
        world.report(f"d{index}-0")
    assert world.job("last").message.metadata.revision == revision
    shown = world.engine.queries.job_message(world.job("last")).status
    assert len(shown.waiting_for) == COUNT - 5
    assert shown.message.startswith("waits for job(s) d5, d6")
    assert world.engine.queries.next_work(world.now) == world.now + 1
    world.advance(1)
    assert (stored(world), world.job("last").status) == (COUNT - 5, shown)


def test_the_last_end_starts_the_job_at_once(world):
    for index in range(COUNT):
        world.report(f"d{index}-0")
    assert (world.where("last-0"), stored(world)) == ("n", 0)


def test_a_wrong_end_fails_the_job_at_once(world):
    world.report("d0-0")
    world.report("d1-0", code=1)
    status = world.job("last").status
    assert (status.phase, status.message) == ("Failed", "job d1 has failed")
    assert stored(world) == COUNT - 2


@pytest.mark.parametrize("deleted", [False, True])
def test_a_restart_loses_no_end(world, deleted):
    world.report("d0-0")
    if deleted:
        world.engine.delete_job(world.job("d0"), None, world.now)
        world.step()
    world.restart()
    world.step()
    assert stored(world) == COUNT - 1
    for index in range(1, COUNT):
        world.report(f"d{index}-0")
    assert world.where("last-0") == "n"
