from podyard.v1 import job_pb2
from podyard_service.engine.outlook import fill_outlook
from tests.support.builders import job, node, pod


def timed(name, cpu, seconds, count=1, grace=0, **spec):
    template = pod(
        "", cpu, active_deadline_seconds=seconds, termination_grace_period_seconds=grace, **spec
    )
    return job(name, count, template)


def tick(world):
    world.advance(1)
    world.step()  # an agentless eviction ends in the step after it


def outlook(world, name):
    status = job_pb2.JobStatus()
    fill_outlook(world.engine, world.job(name), status, world.now)
    start = status.estimated_start_time.seconds or None
    return status.place_in_line, start and start - 1000, list(status.reserved_nodes)


def test_a_big_job_starts_on_time_and_a_short_one_is_backfilled(world):
    world.add(node("n", 8))
    world.start(*(timed(f"old{i}", 1, 10 * i) for i in range(1, 9)))
    world.start(timed("big", 8, 100))
    for second in range(1, 81):
        tick(world)
        if second % 5 == 0:
            world.start(timed(f"long{second}", 1, 80))
        if second == 10:
            world.start(timed("short", 1, 20))
            assert (outlook(world, "big"), outlook(world, "long5")[0]) == ((1, 80, ["n"]), 2)
            assert "reserved for job default/big" in world["long5-0"].verdict.message
    assert [name for name, _ in world.binds[8:]] == ["short-0", "big-0"]
    assert world["big-0"].attempts[0].bound_at == 1080


def test_the_grace_period_counts_and_other_resources_and_spare_room_are_free(world):
    world.add(node("n", 8, gpu=4))
    world.start(timed("old", 1, 100, gpu=2))
    world.start(timed("big", 4, 100, gpu=4))
    world.start(timed("graceful", 1, 90, grace=30, gpu=1), timed("cpu-only", 1, 999, count=9))
    world.submit(pod("plain", gpu=1), pod("high", gpu=1, priority=1, active_deadline_seconds=9))
    assert [len(world.tasks(name)) for name in ("graceful", "cpu-only")] == [0, 4]
    assert (world.where("plain"), world.where("high")) == ("unschedulable", "n")
    assert world.explain("plain").nodes[0].objections[0].plugin == "Reservation"


def test_a_job_that_could_never_fit_reserves_nothing_and_neither_does_a_plain_pod(world):
    world.add(node("n", 8))
    world.start(job("service", 1, pod("", 2), keep_running=True))
    world.submit(pod("old", 1), pod("plain", 6))
    world.start(timed("huge", 7, 10), timed("elsewhere", 1, 10, node_selector={"no": "such"}))
    world.submit(pod("small", 1))
    assert world.where("small") == "n"


def test_with_no_time_limits_a_gang_still_gets_its_turn(world):
    world.add(node("a", 2), node("b", 2), node("c", 2))
    world.submit(*(pod(f"p{i}", 1) for i in range(6)))
    world.advance(1)
    world.start(job("g", 2, pod("", 2), gang={}))
    for index in range(6):
        world.advance(5)
        world.submit(pod(f"p{index + 6}", 1))
        world.report(f"p{index}")
    assert world.tasks("g") == [0, 1]
    assert sum(bool(each.node) for each in world.engine.pods) == 4


def test_those_it_held_back_wake_when_the_job_is_cancelled_or_held(world):
    world.add(node("n", 2))
    world.start(timed("old", 1, 50), timed("big", 2, 50))
    world.submit(pod("p", 1))
    assert world.where("p") == "unschedulable"
    world.engine.jobs.hold(world.job("big"), True)
    world.step()
    assert world.where("p") == "n"
