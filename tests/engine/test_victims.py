"""Which gangs and members a preemption or a reclaim takes, and when it is tried again."""

import pytest

from tests.engine.test_batch_decisions import run_until, task
from tests.support.builders import budget, job, node, outage, pod, queue


def add_nodes(world, count):
    world.add(*(node(f"n{i}", 1) for i in range(count)))


def elastic(name, template):
    return job(name, 3, template, gang={"min_members": 2})


def test_two_elastic_gangs_do_not_reclaim_from_each_other_for_ever(world):
    add_nodes(world, 3)
    world.apply(queue("a", 2), queue("b", 2))
    world.start(elastic("first", task(1, 1000, queue="a")))
    world.start(elastic("second", task(1, 1000, queue="b")))
    run_until(world, 10)
    assert (world.tasks("first"), world.evicts) == ([0, 1, 2], [])


@pytest.mark.parametrize(("kept", "left"), [(1, 0), (2, 3)])
def test_an_elastic_gang_is_reclaimed_whole_only_if_its_minimum_is_borrowed(world, kept, left):
    world.add(node("n", 4))
    world.apply(queue("a", 3), queue("b", kept))
    world.start(elastic("borrower", task(1, queue="b")))
    world.start(job("owed", 1, task(3, queue="a")))
    run_until(world, 10)
    assert (len(world.tasks("borrower")), bool(world.tasks("owed"))) == (left, not left)


def test_a_lone_pod_goes_before_a_member_that_an_elastic_gang_needs(world):
    add_nodes(world, 4)
    world.start(job("lone", 1, task(1)))
    world.advance(1)
    world.start(elastic("elastic", task(1)))
    world.start(job("high", 2, task(1, priority=9), gang={}))
    assert (world.tasks("lone"), len(world.tasks("elastic"))) == ([], 2)


def test_a_budget_that_covers_some_members_protects_their_whole_gang(world):
    add_nodes(world, 4)
    world.apply(budget("keep", {"app": "kept"}, min_available=1))
    world.start(job("free", 2, task(1), gang={}))
    world.advance(1)
    world.start(job("kept", 2, task(1, labels={"app": "kept"}), gang={}))
    world.start(job("high", 1, task(1, priority=9)))
    assert (world.tasks("free"), world.tasks("kept")) == ([], [0, 1])


def test_work_that_its_victims_grace_would_push_into_an_outage_preempts_after_that(world):
    add_nodes(world, 1)
    world.submit(pod("low", 1, termination_grace_period_seconds=20))
    world.patch("n0", add_outages=[outage(1060, 1100)])
    world.start(job("high", 1, task(1, 50, priority=9)))
    run_until(world, 99)
    assert world.exiting() == []
    run_until(world, 101)
    assert world.exiting() == ["low"]


def test_a_nominee_moves_at_once_when_an_outage_is_planned_on_its_node(world):
    add_nodes(world, 2)
    world.submit(*(pod(f"low{i}", 1, termination_grace_period_seconds=20) for i in range(2)))
    world.start(job("high", 1, task(1, 50, priority=9)))
    first = world["high-0"].nominated.name
    world.patch(first, add_outages=[outage(1060, 1100)])
    assert world["high-0"].nominated.name != first


@pytest.mark.parametrize("deadline", ["reservation", "outage"])
def test_a_victim_that_would_be_slow_to_leave_hides_no_quick_one(world, deadline):
    world.add(node("n", 4))
    world.apply(queue("a", 2), queue("b", 2))
    slow = pod(
        "slow", 2, queue="a", active_deadline_seconds=90, termination_grace_period_seconds=10
    )
    quick = pod("quick", 1, queue="a", active_deadline_seconds=100)
    quick.spec.termination_grace_period_seconds = 0
    world.submit(slow, quick)
    if deadline == "reservation":
        world.start(job("wide", 1, task(4, 50, queue="b")))
    else:
        world.patch("n", add_outages=[outage(1100, 1200)])
    # It ends in time only if it starts at once.
    world.start(job("owed", 1, task(2, 95, queue="b")))
    assert [each.uid for each in world.evicts] == [world["quick"].uid]
