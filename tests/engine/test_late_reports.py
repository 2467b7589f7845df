"""An attempt's times are its node's, however late the server hears of them."""

import math

import pytest

from podyard.v1 import pod_pb2
from tests.support.builders import job, lost, node, pod, queue, running
from tests.support.world import World

BOUND = 1000  # when a new world binds its first pods


def with_agent(world):
    world.add(node("n", 8))
    world.attach("n")


def times(world, name):
    attempt = world[name].attempts[-1]
    return attempt.started_at - BOUND, attempt.ended_at - BOUND


def cpu_seconds(world):
    return sum(each["cpu"] for each in world.whole(world.engine.queries.usage, 0, 1).values())


@pytest.mark.parametrize(
    ("start_heard", "age", "expected"),
    [
        (True, 20, (1, 5)),
        (False, 20, (1, 5)),
        pytest.param(True, 4, (1, 5), id="the report waited for a frozen server"),
        pytest.param(False, 4, (17, 21), id="so did the report of its start"),
        pytest.param(True, None, (1, 5), id="no age"),
        pytest.param(True, 3600, (0, 4), id="older than its bind"),
    ],
)
def test_a_run_of_four_seconds_lasts_and_costs_four(world, start_heard, age, expected):
    with_agent(world)
    world.submit(pod("p", 2))
    world.advance(1)
    if start_heard:
        world.report("p", running, age_seconds=0)
    world.advance(20)
    world.report("p", age_seconds=age, run_seconds=4)
    assert times(world, "p") == expected
    assert world["p"].finished_at == BOUND + expected[1]
    assert cpu_seconds(world) == 8


def test_a_start_that_is_reported_late_is_dated_back(world):
    with_agent(world)
    world.submit(pod("p", 1))
    world.advance(16)
    world.report("p", running, age_seconds=15)
    assert world["p"].attempts[-1].started_at == BOUND + 1


@pytest.mark.parametrize("nonsense", [None, -1, math.nan, math.inf, -math.inf])
def test_a_report_without_usable_times_counts_when_it_is_heard(world, nonsense):
    with_agent(world)
    world.submit(pod("p", 1))
    world.advance(1)
    world.report("p", running, age_seconds=nonsense)
    world.advance(20)
    world.report("p", age_seconds=nonsense, run_seconds=nonsense)
    assert times(world, "p") == (1, 21)
    assert cpu_seconds(world) == 21


def test_no_report_stretches_an_attempt_beyond_its_bind_and_now(world):
    with_agent(world)
    world.submit(pod("p", 1))
    world.advance(10)
    world.report("p", age_seconds=1e300, run_seconds=1e300)
    assert times(world, "p") == (0, 10)


def test_a_lost_attempt_is_billed_for_its_run(world):
    with_agent(world)
    world.submit(pod("p", 1, requeue="Never"))
    world.advance(20)
    world.report("p", lost, age_seconds=20, run_seconds=4)
    assert (times(world, "p"), cpu_seconds(world)) == ((0, 4), 4)


def test_past_use_is_as_if_the_report_had_come_at_once(store):
    prompt, late = World(), World(store=store)
    for world in (prompt, late):
        with_agent(world)
        world.apply(queue("q", usage_half_life_seconds=60))
        world.submit(pod("p", 4, queue="q"), pod("stays", 1, queue="q"))
        world.advance(4)
    prompt.report("p")
    prompt.advance(16)
    late.advance(16)
    late.report("p", age_seconds=20, run_seconds=4)
    engines = prompt.engine, late.engine, late.reloaded()
    shares = [each.queries.queue_status("q", late.now).past_share for each in engines]
    by_hand = (4 * (2 ** (-16 / 60) - 2 ** (-20 / 60)) + 1 - 2 ** (-20 / 60)) / 8
    assert shares == pytest.approx([by_hand] * 3)


@pytest.mark.parametrize(
    ("report", "reason", "evicted"),
    [
        ({"run_seconds": 4}, "Completed", False),
        ({"run_seconds": 4, "code": 3}, "Error", False),
        ({"run_seconds": 9}, "Completed", True),
        ({"run_seconds": 8, "signalled": True}, "DeadlineExceeded", True),
        ({}, "Completed", True),
    ],
)
def test_a_pod_that_exited_within_its_limit_has_not_timed_out(store, report, reason, evicted):
    world = World(store=store)
    with_agent(world)
    world.submit(pod("p", 1, active_deadline_seconds=8))
    world.report("p", running)
    world.advance(20)
    assert world["p"].attempts[-1].eviction.cause == pod_pb2.CAUSE_TIMED_OUT
    world.report("p", **report)
    world.restart()
    assert world["p"].status_reason.reason == reason
    assert bool(world["p"].attempts[-1].eviction) == evicted


@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (1, "Failed")])
def test_a_gang_that_ended_within_its_limit_does_not_run_again(world, code, phase):
    with_agent(world)
    world.start(job("g", 2, pod("", 1, active_deadline_seconds=8), gang={}))
    world.advance(20)
    world.report("g-0", code=code, age_seconds=20, run_seconds=5)
    world.report("g-1", age_seconds=20, run_seconds=4)
    world.advance(1)
    assert (world.job("g").status.phase, len(world.binds)) == (phase, 2)


def test_a_job_finishes_when_its_last_task_did(world):
    with_agent(world)
    world.start(job("j", 2))
    world.advance(20)
    world.report("j-0", age_seconds=20, run_seconds=5)
    world.report("j-1", age_seconds=20, run_seconds=4)
    assert world.job("j").status.finish_time.seconds == BOUND + 5


def test_a_job_whose_last_task_is_deleted_finishes_then(world):
    with_agent(world)
    world.start(job("j", 2))
    world.report("j-0")
    world.advance(20)
    world.delete("j-1")
    world.evicted()
    assert world.job("j").status.finish_time.seconds == BOUND + 20


def test_an_outage_does_not_pass_for_a_replicas_steady_run(world):
    with_agent(world)
    world.start(job("r", 1, keep_running=True))
    world.report("r-0", code=1)
    world.advance(10)
    world.advance(3600)
    world.report("r-0", code=1, age_seconds=3600, run_seconds=1)
    assert world["r-0"].backoff_until == world.now + 20
