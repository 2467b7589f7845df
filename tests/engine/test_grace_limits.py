"""A queue's maximum grace period, and how long a reclaim waits."""

from unittest.mock import Mock

import pytest

from podyard_service.engine.errors import Invalid
from podyard_service.engine.scheduling import reclaim_deadlines
from tests.support.builders import job, node, pod, queue
from tests.support.world import World

YEAR = 365 * 24 * 3600


def stubborn(name, cpu=4, grace=YEAR, queue="a", **spec):
    return pod(name, cpu, queue=queue, termination_grace_period_seconds=grace, **spec)


def time_left(world, name):
    """The seconds until a pod is killed, of which its agent must have been told."""
    eviction = world[name].attempts[-1].eviction
    assert [each.eviction for each in world.evicts if each.uid == world[name].uid][-1] == eviction
    return eviction.deadline - world.now


def test_a_longer_grace_period_is_refused_and_the_default_is_cut(world):
    world.apply(
        queue("top", max_grace_period_seconds=10),
        queue("a", parent="top", max_grace_period_seconds=99),
    )
    world.add(node("n"))
    with pytest.raises(Invalid, match="termination_grace_period_seconds: queue 'top' allows at"):
        world.submit(stubborn("p", grace=11))
    with pytest.raises(Invalid, match=r"tasks\[0\].template.spec.termination_grace"):
        world.start(job("j", 1, stubborn("", grace=11)))
    world.submit(stubborn("stated", 1, grace=10), pod("p", 1, queue="a"))
    world.cancel("p")
    assert time_left(world, "p") == 10


EVICTIONS = {
    "time limit": lambda world: world.advance(100),
    "preemption": lambda world: world.submit(pod("high", 4, queue="a", priority=9)),
    "reclaim": lambda world: world.submit(pod("owed", 4, queue="b")),
    "cancel": lambda world: world.cancel("p", YEAR),
    "drain": lambda world: world.whole(world.engine.drain_node, "n", YEAR),
    "taint": lambda world: world.add(node("n", taints=[{"key": "k", "effect": "NoExecute"}])),
    "node deleted": lambda world: world.engine.delete_node("n", True, world.now),
}


@pytest.mark.parametrize("eviction", EVICTIONS)
def test_the_maximum_holds_for_every_eviction_of_a_pod_that_was_admitted_before(world, eviction):
    world.apply(queue("a"), queue("b", 4))
    world.add(node("n"))
    world.submit(stubborn("p", active_deadline_seconds=100))
    world.apply(queue("a", max_grace_period_seconds=45))
    EVICTIONS[eviction](world)
    world.step()
    assert [each.eviction.deadline - world.now for each in world.evicts] == [45]


def test_a_new_maximum_shortens_evictions_under_way_and_lets_waiting_pods_be_updated(world):
    world.apply(queue("a"))
    world.add(node("n"))
    world.submit(stubborn("p"), stubborn("next"))
    world.cancel("p")
    world.apply(queue("a", max_grace_period_seconds=60))
    assert time_left(world, "p") == 60
    world.update("next", priority=1)
    world.apply(queue("a", max_grace_period_seconds=0))
    assert world.where("next") == "n"


def test_no_grace_period_takes_a_pod_past_the_end_that_was_forecast(world):
    world.add(node("n"))
    world.submit(pod("p", active_deadline_seconds=100))
    world.cancel("p", YEAR)
    world.advance(100)
    assert 100 + time_left(world, "p") == world["p"].shape.max_duration == 130
    world.advance(30)
    assert world["p"].status_reason.reason == "Cancelled"


@pytest.mark.parametrize(
    ("top", "own", "grace", "wait"),
    [
        (None, None, YEAR, 600),
        (None, None, 20, 20),
        (3600, None, YEAR, 3600),
        (3600, 5, YEAR, 5),
    ],
)
def test_a_reclaim_waits_ten_minutes_or_as_the_victims_queue_says(world, top, own, grace, wait):
    world.apply(
        queue("top", reclaim_grace_period_seconds=top),
        queue("a", parent="top", reclaim_grace_period_seconds=own),
        queue("b", 4, reclaim_grace_period_seconds=1),
    )
    world.add(node("n"))
    world.submit(stubborn("p", grace=grace))
    world.submit(pod("owed", 4, queue="b"))
    assert time_left(world, "p") == wait
    world.advance(wait)
    assert world.where("owed") == "n"


@pytest.mark.parametrize("gang", [None, {}])
@pytest.mark.parametrize("guarantee", [None, 4])
def test_a_terminating_pod_whose_room_is_owed_gets_ten_minutes_more(store, gang, guarantee):
    world = World(store=store)
    world.apply(queue("a", guarantee), queue("b", 4))
    world.add(node("n"))
    world.submit(stubborn("p", active_deadline_seconds=3))
    world.advance(3)
    world.advance(5000)
    assert time_left(world, "p") == YEAR - 5000
    world.start(job("owed", 2, pod("", 2, queue="b"), gang=gang))
    assert time_left(world, "p") == 600
    world.restart()
    world.advance(599)
    assert time_left(world, "p") == 1
    world.advance(1)
    assert world.tasks("owed") == [0, 1]
    assert world["p"].status_reason.reason == "DeadlineExceeded"
    world.check()


def test_a_terminating_pod_that_is_not_in_the_way_keeps_its_time(world):
    world.apply(queue("a"), queue("b", 4))
    world.add(node("n"))
    world.submit(stubborn("long", 2), stubborn("shorter", 2, grace=7200))
    world.cancel("long")
    world.cancel("shorter")
    world.submit(pod("owed", 2, queue="b"))
    world.advance(5)
    assert (time_left(world, "long"), time_left(world, "shorter")) == (YEAR - 5, 595)


def test_a_nominee_shortens_nothing_until_its_guarantee_covers_it(world):
    world.apply(queue("a"), queue("b", 1))
    world.add(node("n"))
    world.submit(stubborn("p", 2), stubborn("low", 2, queue="b"))
    world.cancel("p")
    world.submit(pod("high", 4, queue="b", priority=9))
    assert world["high"].nominated
    assert time_left(world, "p") == YEAR
    world.apply(queue("b", 4))
    assert (time_left(world, "p"), time_left(world, "low")) == (600, YEAR)


def test_an_exit_on_another_node_can_bring_a_nominee_within_its_guarantee(world):
    world.apply(queue("a"), queue("b", 4))
    world.add(node("n"))
    world.submit(stubborn("p", 2), stubborn("low", 2, queue="b"))
    world.add(node("small", 1))
    world.submit(pod("other", 1, queue="b"))
    world.cancel("p")
    world.submit(pod("high", 4, queue="b", priority=9))
    world.advance(5)
    assert time_left(world, "p") == YEAR - 5
    world.report("other")
    world.advance(1)
    assert time_left(world, "p") == 600


def test_a_reclaimed_gangs_other_members_do_not_keep_the_guarantee_waiting(world):
    world.apply(queue("a"), queue("b", 8))
    world.add(node("m"), node("n"))
    world.start(job("victim", 2, stubborn(""), gang={}))
    world.start(job("owed", 2, pod("", 4, queue="b"), gang={}))
    world.advance(600)
    assert world.tasks("owed") == [0, 1]


def test_nominees_whose_victims_go_in_time_are_not_each_looked_at_again(world, monkeypatch):
    world.apply(queue("a"), queue("b", 20))
    world.add(node("n", 20))
    world.submit(*(stubborn(f"p{i}", 1, grace=500) for i in range(20)))
    world.submit(*(pod(f"owed{i}", 1, queue="b") for i in range(20)))
    assert len(list(world.parts.cluster.nominees)) == 20
    deadline = Mock(wraps=reclaim_deadlines._deadline)
    monkeypatch.setattr(reclaim_deadlines, "_deadline", deadline)
    world.parts.reclaim_deadlines.enforce_all(world.now)
    assert deadline.call_count <= 20


def test_a_nominee_does_not_try_each_terminating_pod_that_is_not_in_its_way(world, monkeypatch):
    world.apply(queue("a"), queue("b", 64))
    world.add(node("n", 64))
    world.submit(*(stubborn(f"p{i}", 1) for i in range(64)))
    for index in range(64):
        world.cancel(f"p{index}", settle=False)
    deadlines = world.parts.reclaim_deadlines
    monkeypatch.setattr(deadlines, "_fits_without", fits := Mock(wraps=deadlines._fits_without))
    world.submit(pod("owed", 2, queue="b"))
    assert sum(time_left(world, f"p{i}") == 600 for i in range(64)) == 2
    assert fits.call_count < 16
    fits.reset_mock()
    deadlines.enforce_all(world.now)
    assert fits.call_count == 1
