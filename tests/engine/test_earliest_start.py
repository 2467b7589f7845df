"""Jobs with an earliest start. The clock starts at 1000."""

import pytest

from podyard_service.engine.errors import Invalid
from tests.support.builders import job, node, pod
from tests.support.world import World


def at(time, name="j", count=1, **spec):
    return job(name, count, earliest_start_time={"seconds": time}, **spec)


@pytest.mark.parametrize("spec", [{}, {"gang": {}}, {"keep_running": True}])
def test_a_job_has_no_pods_until_its_time_and_then_starts_by_itself(store, spec):
    world = World(store=store)
    world.add(node("n"))
    world.start(at(1200, count=2, **spec))
    world.restart()
    world.advance(199)
    status = world.job("j").status
    assert (status.phase, status.reason, status.waiting) == ("Pending", "BeginTime", 2)
    assert status.message == "job default/j may not start before 1970-01-01T00:20:00Z"
    assert not list(world.engine.queries.pods())
    assert world.engine.queries.next_work(world.now) == 1200
    world.advance(1)
    assert (world.tasks("j"), status.reason) == ([0, 1], "")


def test_a_time_that_passed_while_the_server_was_down_or_before_the_submission_is_no_bar(store):
    world = World(store=store)
    world.add(node("n"))
    world.start(at(1200), at(5, "past"))
    assert world.tasks("past") == [0]
    world.now = 5000
    world.restart()
    world.step()
    assert world.tasks("j") == [0]


def test_until_then_it_holds_no_room_and_is_no_demand(world):
    world.add(node("n", 4))
    world.start(at(1200, count=8, gang={}), job("other", 1, pod("", 4)))
    assert world.tasks("other") == [0]
    assert world.whole(world.engine.queries.demand) == []
    explanation = world.engine.queries.explain(
        world.engine.queries.next_task(world.job("j")), world.now
    )
    assert "may not start before" in explanation.holdup


def test_its_deadline_counts_from_when_it_is_free_to_start(world):
    world.start(at(1200, active_deadline_seconds=50))
    world.advance(100)
    assert world.job("j").deadline is None
    world.advance(100)
    assert world.job("j").deadline == 1250


def test_a_hold_and_an_earliest_start_must_both_be_over(world):
    world.add(node("n"))
    world.start(at(1200, "early", held=True), at(1200, "late", held=True))
    world.update_job("early", held=False)
    assert (world.job("early").status.reason, world.binds) == ("BeginTime", [])
    world.advance(200)
    assert (world.job("late").status.reason, world.binds) == ("Held", [("early-0", "n")])
    world.update_job("late", held=False)
    assert world.tasks("late") == [0]


def test_a_job_that_is_cancelled_before_its_time_never_starts(world):
    world.add(node("n"))
    world.start(at(1200))
    world.engine.cancel_job(world.job("j"), None, world.now)
    world.step()
    assert world.engine.queries.next_work(world.now) != 1200
    world.advance(200)
    assert (world.job("j").status.reason, world.binds) == ("Cancelled", [])


@pytest.mark.parametrize("time", [-1, 2**62])
def test_admission_refuses_a_time_out_of_range(world, time):
    with pytest.raises(Invalid, match="earliest_start_time: is not a time"):
        world.start(at(time))
