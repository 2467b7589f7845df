"""Small cases whose measures are worked out by hand."""

import pytest

from podyard_service.simulator import replay as replaying
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.measures import Jobs, Waits
from podyard_service.simulator.report import replay_report
from podyard_service.simulator.variants import Variant
from podyard_service.simulator.workload import ARRIVAL, RUN_TIME, Workload
from tests.support.builders import job, node, pod, queue

DEFAULT = Variant("default", "default-scheduler")


def timed(message, run=None, at=None):
    for key, value in ((RUN_TIME, run), (ARRIVAL, at)):
        if value is not None:
            message.metadata.annotations[key] = str(value)
    return message


def run(*messages, until=None, variant=DEFAULT):
    workload = Workload()
    for message in messages:
        workload.add("f", message, float)
    return replaying.replay(workload, variant, until=until)


def test_waits_and_utilisation():
    # a has 0-100, b has 100-150, and c has half of the node from 200 to 300.
    result = run(
        node("n", 2),
        timed(pod("c", 1), 100, at=200),
        timed(pod("a", 2), 100),
        timed(pod("b", 2), 50, at=10),
    )
    assert (result.duration_seconds, result.succeeded, result.fairness) == (300, 3, None)
    assert result.utilisation == {"cpu": pytest.approx(200 / 300), "memory": 0}
    assert result.wait_seconds == Waits(mean=30, p50=0, p95=90, max=90)
    cpu, waiting = result.curves.utilisation["cpu"], result.curves.waiting
    assert [cpu[at][1] for at in (0, 130, 239)] == pytest.approx([1, 0, 0.5])
    assert sum(count for _, count in waiting) / len(waiting) == pytest.approx(90 / 300)


@pytest.mark.parametrize("grace", [0, 20])
def test_an_eviction_takes_its_grace_period_and_loses_the_work(grace):
    result = run(
        node("n", 1),
        timed(pod("low", 1, termination_grace_period_seconds=grace), 100),
        timed(pod("high", 1, priority=1), 10, at=90),
    )
    assert (result.evictions_by_cause, result.lost_seconds) == ({"preempted": 1}, 90)
    assert (result.wait_seconds.max, result.duration_seconds) == (grace, 90 + grace + 10 + 100)
    assert (result.utilisation["cpu"], result.succeeded) == (1, 2)


def test_a_gang_is_evicted_and_run_again_whole():
    result = run(
        node("n", 2),
        timed(job("g", 2, gang={}), 100),
        timed(pod("high", 1, priority=1), 10, at=50),
    )
    assert (result.evictions, result.succeeded, result.duration_seconds) == (2, 3, 190)


def test_run_time_falls_back_on_the_time_limit_and_then_on_the_default():
    limited = run(node("n"), pod("a", active_deadline_seconds=70))
    assert (limited.duration_seconds, limited.succeeded, limited.default_run_times) == (70, 1, 0)
    unknown = run(node("n"), pod("a"))
    assert (unknown.duration_seconds, unknown.default_run_times) == (600, 1)


def test_a_task_that_overruns_is_retried_and_fails():
    template = timed(pod("", 1, active_deadline_seconds=60), 1000)
    result = run(node("n"), job("j", 1, template, retries=1))
    assert (result.failed, result.evictions, result.duration_seconds) == (1, 0, 90 + 10 + 90)


def test_a_job_arrives_no_earlier_than_what_it_depends_on():
    second = timed(job("second", 1, after=[{"job": "first"}]), 5)
    result = run(node("n", 2), second, timed(job("first", 4), 10, at=100))
    assert (result.duration_seconds, result.wait_seconds.mean) == (125, (10 + 10 + 20) / 5)


def test_measures_by_job_count_an_array_once_and_bound_short_runs():
    # The array has 0-200. The pod waits 150 s to run for 2, and the job 92 s to run for 46.
    result = run(
        node("n", 1),
        timed(job("array", 2), 100),
        timed(pod("short", 1), 2, at=50),
        timed(job("late"), 46, at=110),
        pod("huge", 99),
    )
    waits = Waits(mean=pytest.approx(242 / 3), p50=92, p95=150, max=150)
    assert result.jobs == Jobs(3, 3, waits, pytest.approx((1 + 15.2 + 3) / 3))
    assert result.job_starts == {"default/array": 0, "default/late": 202}


def test_a_job_that_has_not_ended_has_a_wait_and_no_slowdown():
    result = run(node("n", 1), timed(job("a"), 100), timed(job("b"), 100), until=50)
    assert result.jobs == Jobs(1, 0, Waits(0, 0, 0, 0), None)


def test_shares_of_a_gpu_count_as_fractions():
    result = run(node("n", gpu=2), timed(pod("a", gpu=1), 10), timed(share("b", 500), 20))
    assert result.utilisation["gpu"] == (1.5 * 10 + 0.5 * 10) / (2 * 20)


def share(name, milli):
    message = pod(name)
    message.spec.gpu.share_milli = milli
    return message


def array(name, count, seconds, at=None):
    return timed(job(name, count, pod("", 1, queue=name)), seconds, at)


def test_a_queues_default_requests_make_pods_take_turns():
    pods = (timed(pod(name, queue=name[0]), 100) for name in ("a1", "a2", "b1"))
    result = run(node("n", 2), queue("a", default_requests={"cpu": "2"}), queue("b"), *pods)
    assert [result.tenants[name].wait_seconds.mean for name in "ab"] == [50, 0]


def test_fairness_is_averaged_over_the_time_of_contest():
    # From 50 to 100 the shares are 1 and 0, and from 100 to 200 they are even, with both waiting.
    result = run(node("n", 2), queue("a"), queue("b"), array("a", 4, 100), array("b", 2, 100, 50))
    assert result.fairness == pytest.approx((50 * 0.5 + 100 * 1) / 150)
    assert [each.wait_seconds.mean for each in result.tenants.values()] == [75, 100]


def test_shares_by_weight_are_fair_and_so_is_wanting_little():
    queues = queue("x", weight=3), queue("a", parent="x"), queue("b"), queue("c")
    work = array("a", 60, 10), array("b", 20, 10), array("c", 1, 100)
    assert run(node("n", 9), *queues, *work).fairness == pytest.approx(1)


def test_a_reclaim_waits_for_the_minimum_run_time():
    queues = queue("a", min_run_seconds=5000), queue("b", 1)
    result = run(node("n", 1), *queues, array("a", 1, "forever"), array("b", 1, 10, at=1))
    assert (result.evictions_by_cause, result.duration_seconds) == ({"reclaimed": 1}, 5040)


@pytest.mark.parametrize("limit", [None, 60])
def test_a_run_ends_despite_replicas_and_pods_that_never_fit(limit):
    replicas = job("web", 2, pod("", 1, active_deadline_seconds=limit), keep_running=True)
    result = run(node("n", 4), replicas, pod("huge", 99), timed(pod("a", 1), 5000))
    assert (result.ending, result.duration_seconds) == ("settled", 5000)
    assert (result.tasks, result.succeeded, result.never_started) == (4, 1, 1)
    assert "Insufficient cpu" in next(iter(result.still_waiting))


def test_a_run_ends_although_a_replica_preempts_a_pod_again_and_again():
    replica = timed(job("web", 1, pod("", 1, priority=1), keep_running=True), 10)
    result = run(node("n", 1), replica, timed(pod("a", 1), 5000))
    assert (result.ending, result.succeeded) == ("settled", 0)


def test_a_run_ends_although_no_time_passes(monkeypatch):
    monkeypatch.setattr(replaying, "_MOST_IDLE_STEPS", 50)
    replica = timed(job("web", keep_running=True, retry_backoff_seconds=0), 0)
    assert run(node("n"), replica).ending == "stalled"


@pytest.mark.parametrize(("until", "ending", "cpu"), [(50, "until", 1), (400, "settled", 0.25)])
def test_until_fixes_the_period(until, ending, cpu):
    result = run(node("n", 1), timed(pod("a", 1), 100), until=until)
    assert (result.duration_seconds, result.utilisation["cpu"]) == (until, cpu)
    assert result.ending == ending


def test_the_profile_under_test_places_every_pod():
    work = [timed(pod(name, 1, "1Gi", scheduler_name="other"), 100) for name in "ab"]
    messages = node("m", 2), node("n", 2), *work, timed(pod("wide", 2), 10, at=1)
    assert run(*messages).wait_seconds.max == 99
    assert run(*messages, variant=Variant("b", "binpack")).wait_seconds.max == 0


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([pod("a", queue="q")], "f: Pod a: spec.queue: no Queue is named 'q'"),
        ([pod("a"), pod("a")], "f: Pod a: .* already exists"),
        ([job("a"), job("b", after=[{"job": "x"}])], "f: Job b: .* no job is named 'x'"),
        ([job("a", after=[{"job": "a"}])], "form a cycle"),
        ([queue("q", parent="p"), pod("a")], "parent of queue 'q'"),
        ([timed(pod("a"), "soon")], "f: Pod a: podyard/run-time"),
    ],
)
def test_bad_work_is_named(messages, expected):
    with pytest.raises(SimulationError, match=expected):
        run(node("n"), *messages)


@pytest.mark.parametrize("seconds", [0, 10])
def test_the_report_shows_names_as_text(seconds):
    named = Variant("<b>R&D</b>", "binpack")
    page = replay_report([run(node("n"), timed(pod("a"), seconds), variant=named)], "-f <b>")
    assert "<b>" not in page
    assert "&lt;b&gt;R&amp;D&lt;/b&gt;" in page
