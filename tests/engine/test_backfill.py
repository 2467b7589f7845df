from podyard.v1 import job_pb2
from tests.support.builders import job, node, pod, queue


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
    status.MergeFrom(world.whole(world.engine.queries.job_estimate, world.job(name)))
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
            assert "reserved for job default/big" in world["long5-0"].status_reason.message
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
    assert sum(bool(each.node) for each in world.engine.queries.pods()) == 4


def test_those_it_held_back_wake_when_the_job_is_cancelled_or_held(world):
    world.add(node("n", 2))
    world.start(timed("old", 1, 50), timed("big", 2, 50))
    world.submit(pod("p", 1))
    assert world.where("p") == "unschedulable"
    world.update_job("big", held=True, settle=False)
    world.step()
    assert world.where("p") == "n"


def starts_despite_a_stream(world, **spec):
    """When `big` starts, with a one-CPU job of 80 s arriving every five seconds."""
    while not world.job("big").bound and world.now < 1300:
        world.start(timed(f"s{world.now:.0f}", 1, 80, **spec))
        world.advance(5)
        for name in world.exiting():
            world.evicted(name)
    return world.now - 1000


def staircase(world, steps=8, **spec):
    world.start(*(timed(f"old{i}", 1, 10 * i, **spec) for i in range(1, steps + 1)))


def test_pods_that_are_overdue_still_hold_the_reservation_open(world):
    world.add(node("n", 8))
    world.attach("n")
    world.start(timed("old", 1, 80, count=2), timed("big", 8, 9), timed("small", 1, 500, count=20))
    world.advance(85)
    world.evicted("old-0")
    world.evicted("old-1")
    assert (world.tasks("big"), world.tasks("small")) == ([0], [])


def test_a_job_that_arrives_while_a_nominee_waits_gets_its_reservation(world):
    world.add(node("n", 8))
    world.attach("n")
    world.submit(pod("low", 8, priority=-5))
    world.submit(pod("high", 1, priority=5, active_deadline_seconds=30))
    world.start(timed("big", 8, 9), timed("small", 1, 80))
    world.evicted()
    assert starts_despite_a_stream(world) == 30


def test_a_job_gets_a_reservation_once_the_replica_in_its_way_has_gone(world):
    world.add(node("n", 8))
    world.start(job("service", keep_running=True))
    staircase(world, 7)
    world.start(timed("big", 8, 9))
    world.engine.cancel_job(world.job("service"), 0, world.now)
    assert starts_despite_a_stream(world) == 70


def test_room_under_a_limit_is_kept_too_and_backfilled(world):
    world.add(node("n", 16))
    world.apply(queue("q", limit=8))
    staircase(world, queue="q")
    world.start(timed("big", 8, 9, queue="q"), timed("short", 1, 20, queue="q"))
    assert starts_despite_a_stream(world, queue="q") == 80
    assert world["short-0"].attempts[0].bound_at == 1010


def test_a_reservation_beyond_a_guarantee_does_not_block_another_queues_guarantee(world):
    world.add(node("n", 8))
    world.apply(queue("a", 1), queue("b", 4))
    world.start(job("borrower", 8))
    world.start(job("big", 1, pod("", 8, queue="a")))
    world.start(job("owed", 4, pod("", 1, queue="b")))
    assert len(world.exiting()) == 4


def test_the_reservation_follows_a_new_priority_and_holds_against_nominees(world):
    world.add(node("n", 8))
    world.start(timed("old", 4, 100, priority=50), timed("first", 8, 9), timed("second", 8, 9))
    second = world.job("second")
    world.update_job(second.name, priority=10, settle=False)
    world.step()
    world.add(node("small", 2))
    world.submit(pod("low", 2, priority=-5))
    world.submit(pod("middle", 2, priority=5))
    world.advance(1)
    assert (outlook(world, "second")[2], world["middle"].nominated.name) == (["n"], "small")


def test_a_pod_stays_behind_the_reservation_when_its_queue_overtakes_the_holders(world):
    world.add(node("n", 8))
    world.apply(queue("a"), queue("b"))
    world.submit(pod("a1", 1, queue="a"), pod("b1", 2, queue="b"))
    world.start(job("big", 1, pod("", 8, queue="a")))
    world.submit(pod("p", 1, queue="b"))
    world.submit(pod("a2", 3, queue="a", priority=5))
    assert (world.where("a2"), world.where("p")) == ("n", "unschedulable")


def test_work_that_outranks_the_reservation_goes_elsewhere_if_it_can(world):
    world.add(node("large", 64), node("small", 1))
    world.start(timed("old", 2, 50), timed("big", 64, 50))
    world.submit(pod("high", 1, priority=9), pod("higher", 1, priority=10))
    assert (world.where("higher"), world.where("high")) == ("small", "large")


def test_a_reservation_holds_while_many_hopeless_jobs_are_looked_at_again(world):
    world.add(node("n", 8))
    world.start(timed("old", 4, 100))
    world.start(*(timed(f"hopeless{i}", 9, 100) for i in range(100)), timed("big", 8, 100))
    world.submit(pod("before", cpu=1))
    world.patch("n", set_labels={"any": "change"}, settle=False)
    world.submit(pod("after", cpu=2), settle=False)
    assert len(world.step().tries) < 5
    assert (world.where("before"), world.where("after")) == ("unschedulable", "unschedulable")


def test_a_pod_that_outranks_the_reservation_does_not_wait_with_its_like(world):
    world.add(node("n", 8))
    world.submit(pod("old", 4), pod("brief", 4), pod("early", 1, priority=-1))
    world.start(timed("big", 8, 100))
    world.report("brief")
    world.submit(pod("late", 1))
    world.update("early", priority=0)
    assert (world.where("early"), world.where("late")) == ("n", "unschedulable")


def test_a_new_pod_does_not_wait_with_its_like_for_a_reservation_that_should_move(
    world, monkeypatch
):
    monkeypatch.setattr("podyard_service.engine.queue.scheduling_queue._BACKLOG", 0)
    world.add(node("a", 8, labels={"is": "a"}), node("b", 8))
    world.start(timed("on-a", 4, 100, node_name="a"))
    world.start(timed("short", 4, 50, node_name="b"), timed("long", 4, 200, node_name="b"))
    world.start(timed("big", 8, 100))
    world.submit(pod("first", 1, node_selector={"is": "a"}))
    assert world.where("first") == "unschedulable"
    world.now += 2
    world.report("long-0")
    world.submit(pod("second", 1, node_selector={"is": "a"}))
    assert (world.where("first"), world.where("second")) == ("a", "a")


def test_a_node_that_leaves_frees_the_pods_that_a_reservation_held_back(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.queue.parked._RETRIED_SHAPES", 1)
    world.add(node("a", 8), node("b", 8))
    world.start(timed("old", 4, 100, node_name="a"))
    world.start(job("gang", 2, pod("", 8), gang={}))
    world.submit(pod("small", 1))
    assert world.where("small") == "unschedulable"
    world.engine.delete_node("b", False, world.now)
    world.step()
    assert world.where("small") == "a"


def test_nothing_slips_past_a_job_that_waits_behind_many_hopeless_ones(world):
    world.add(node("n", 8))
    world.start(timed("old", 4, 100))
    world.start(*(timed(f"hopeless{i}", 9, 100) for i in range(100)))
    world.patch("n", set_labels={"any": "change"})
    world.start(timed("big", 8, 100))
    world.submit(pod("endless", cpu=1))
    assert world["endless"].status_reason.rejected_by == ("Reservation",)
