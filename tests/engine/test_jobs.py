"""Arrays, retries, time limits, dependencies and replicas."""

import pytest

from podyard.v1 import pod_pb2
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import AlreadyExists, Invalid
from podyard_service.engine.settings import Retention
from podyard_storage.store import Store
from tests.support.builders import job, lost, node, pod, refused
from tests.support.world import World


def names(world):
    return [each.name for each in world.engine.queries.pods()]


def state(world, name):
    status = world.job(name).status
    return status.phase, status.waiting, status.bound, status.succeeded, status.failed


def end(world, name, command=Engine.cancel_job):
    command(world.engine, world.job(name), None, world.now)
    world.step()


def test_a_million_tasks_have_pods_only_as_they_are_needed(world):
    world.add(node("n", 2))
    world.start(job("a", 1_000_000))
    assert (names(world), state(world, "a")) == (
        ["a-0", "a-1", "a-2"],
        ("Running", 999_998, 2, 0, 0),
    )
    assert "Insufficient cpu" in world.job("a").status.message
    world.report("a-1")
    assert (world.tasks("a"), len(names(world))) == ([0, 2], 4)


def test_a_jobs_later_tasks_keep_its_place_in_line(world):
    world.add(node("n", 1))
    world.start(job("first", 3))
    world.submit(pod("later", 1))
    for index in range(3):
        world.report(f"first-{index}")
    assert [name for name, _ in world.binds] == ["first-0", "first-1", "first-2", "later"]
    assert (state(world, "first"), world.job("first").status.reason) == (
        ("Succeeded", 0, 0, 3, 0),
        "Completed",
    )


def test_parallelism_caps_the_tasks_under_way(world):
    world.add(node("n", 64))
    world.start(job("a", 10, parallelism=2))
    world.report("a-0", code=1)
    assert world.tasks("a") == [1, 2]
    world.update_job("a", parallelism=4, settle=False)
    world.step()
    assert world.tasks("a") == [1, 2, 3, 4]


def test_retries_back_off_and_neither_preemption_nor_a_lost_node_uses_them_up(world):
    world.add(node("n", 1))
    world.start(job("a", retries=2))
    for pause in (10, 20):
        world.submit(pod(f"high{pause}", 1, priority=1))
        world.evicted()
        world.report(f"high{pause}")
        world.report("a-0", lost, settle=False)
        world.step()
        world.report("a-0", code=1)
        assert world["a-0"].backoff_until == world.now + pause
        world.advance(pause)
    world.report("a-0", code=1)
    assert (state(world, "a"), world.job("a").status.reason) == (
        ("Failed", 0, 0, 0, 1),
        "TasksFailed",
    )


def test_a_time_limit_evicts_and_fails_even_if_the_pod_then_exits_with_zero(world):
    world.add(node("n"))
    world.start(job("a", template=pod("", active_deadline_seconds=60), retries=1))
    world.submit(pod("plain", active_deadline_seconds=60))
    world.advance(59)
    assert world.exiting() == []
    world.advance(1)
    assert {each.eviction.cause for each in world.evicts} == {pod_pb2.CAUSE_TIMED_OUT}
    world.report("plain", signalled=True)
    world.evicted()
    assert (world["plain"].status_reason.reason, world.where("plain"), world.where("a-0")) == (
        "DeadlineExceeded",
        "Failed",
        "backoff",
    )


def test_deleting_the_node_of_tasks_that_succeeded_reruns_nothing(world):
    world.add(node("n1", 2))
    world.start(job("a", 4))
    world.add(node("n2", 2))
    world.report("a-0"), world.report("a-1")
    world.engine.delete_node("n1", False, world.now)
    world.delete("a-0")
    assert (len(world.binds), state(world, "a")) == (4, ("Running", 0, 2, 2, 0))


@pytest.mark.parametrize(("code", "ran"), [(0, ["ok", "any"]), (1, ["bad", "any"])])
@pytest.mark.parametrize("finished_first", [True, False])
def test_dependencies(world, code, ran, finished_first):
    def after(name, condition, on="first"):
        return job(name, after=[{"job": on, "condition": condition}])

    world.add(node("n", 8))
    world.start(job("first"))
    if finished_first:
        world.report("first-0", code=code)
    world.start(
        after("last", "", "ok"),
        after("ok", "Succeeded"),
        after("bad", "Failed"),
        after("any", "Finished"),
    )
    if not finished_first:
        assert (names(world), world.job("ok").status.reason) == (["first-0"], "Dependencies")
        world.report("first-0", code=code)
    assert [name[:-2] for name, _ in world.binds[1:]] == ran
    assert world.job("last").status.reason == ("DependencyFailed" if code else "Dependencies")


@pytest.mark.parametrize(
    ("jobs", "error", "text"),
    [
        ([job("a", after=[{"job": "b"}]), job("b", after=[{"job": "a"}])], Invalid, "cycle"),
        ([job("a", after=[{"job": "a"}])], Invalid, "cycle"),
        ([job("a", after=[{"job": "nobody"}])], Invalid, r"after\[0\]"),
        ([job("a", 1_000_001)], Invalid, "count"),
        ([job("a", 3, gang={"min_members": 4})], Invalid, "min_members"),
        ([job("a", tasks=[{"template": pod("", priority=1)}, {}])], Invalid, r"tasks\[1\]"),
        ([job("a"), job("old")], AlreadyExists, "old"),
    ],
)
def test_a_wrong_job_refuses_its_batch(world, jobs, error, text):
    world.start(job("old"))
    with pytest.raises(error, match=text):
        world.start(job("good"), *jobs)
    assert [name for _, name in world.engine.queries.jobs()] == ["old"]


def test_hold_stops_new_tasks_and_a_priority_reaches_all(world):
    world.add(node("n", 1))
    world.start(job("a", 3), job("b", 3))
    world.update_job("a", held=True, settle=False)
    world.report("a-0")
    assert (world.tasks("b"), world["a-1"].status_reason.reason) == ([0], "Held")
    world.update_job("a", priority=5, settle=False)
    world.update_job("a", held=False, settle=False)
    world.step()
    assert world.exiting() == ["b-0"]


def test_a_task_whose_name_is_taken_gets_a_suffix(world):
    world.submit(pod("a-0"))
    world.start(job("a"))
    assert names(world)[1].startswith("a-0-")


def test_cancelling_ends_the_job_once_its_pods_have_stopped_and_deleting_removes_them(world):
    world.add(node("n", 2))
    world.start(job("a", 100, retries=5))
    world.report("a-0")
    end(world, "a")
    assert (state(world, "a"), world.exiting()) == (("Running", 0, 2, 1, 0), ["a-1", "a-2"])
    world.report("a-1", code=1)
    world.evicted()
    assert (state(world, "a")[0], world.job("a").status.reason) == ("Failed", "Cancelled")
    end(world, "a", Engine.delete_job)
    assert (names(world), world.engine.queries.jobs()) == ([], {})


def test_replicas_are_kept_running_and_can_be_scaled(world):
    world.add(node("n", 8))
    world.start(job("web", 3, keep_running=True))
    world.report("web-0")
    world.delete("web-1")
    world.evicted()
    world.advance(10)
    assert world.tasks("web") == [0, 1, 2]
    for replicas in (1, 4, 0, 2):
        world.update_job("web", replicas=replicas, settle=False)
        world.step()
        if replicas != 1:
            world.evicted()
        assert world.tasks("web") == list(range(replicas))
    assert state(world, "web") == ("Running", 0, 2, 0, 0)


def test_a_job_and_its_usage_outlast_restarts_and_the_retention_of_its_pods(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")), finished_pods=Retention(5, 9))
    world.add(node("n", 2))
    world.start(job("a", 3, pod("", 2, active_deadline_seconds=100), retries=1))
    for index in range(3):
        world.restart()
        world.advance(10)
        world.report(f"a-{index}")
    assert (names(world), state(world, "a")) == (["a-2"], ("Succeeded", 0, 0, 3, 0))
    world.advance(5)
    world.restart()
    assert (names(world), world.engine.queries.jobs()) == ([], {})
    usage = world.whole(world.engine.queries.usage, 0, 9)
    assert usage == {("tester", "default"): {"cpu": 60, "pods": 30}}
    world.store.close()


def test_a_replica_that_is_refused_for_good_backs_off(world):
    world.add(node("n"))
    world.start(job("web", keep_running=True))
    world.report("web-0", refused, permanent=True)
    assert (names(world), world.where("web-0")) == (["web-0"], "backoff")
