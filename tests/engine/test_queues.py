"""Queue objects: fair shares, limits, reclaim and rules."""

import pytest

from podyard_service.engine.errors import Invalid, WrongState
from podyard_service.engine.queue.reclaim_timer import ReclaimTimer
from tests.engine.test_batch_decisions import run_until
from tests.support.builders import job, node, pod, priority_class, queue


def array(name, cpu=1, count=1000, **spec):
    return job(name, count, pod("", cpu, queue=spec.pop("queue", name), **spec))


def counts(world, *names):
    return [len(world.tasks(name)) for name in names]


def settle(world, rounds=100):
    for _ in range(rounds):
        world.evicted()
        world.advance(1)


def test_queues_share_by_dominant_resource(world):
    world.apply(queue("a"), queue("b"))
    world.start(array("a", 1, memory="4Gi"), array("b", 3, memory="1Gi"))
    world.add(node("n", 9, "18Gi"))
    assert counts(world, "a", "b") == [3, 2]


def test_weights_count_among_siblings_from_the_top_down(world):
    world.apply(
        queue("x", weight=3), queue("y"), queue("a", parent="x", weight=2), queue("b", parent="x")
    )
    world.start(array("y"), array("a"), array("b"))
    world.add(node("n", 48))
    assert counts(world, "a", "b", "y") == [24, 12, 12]


def test_priority_ranks_and_preempts_only_within_a_queue(world):
    world.apply(queue("a"), queue("b"))
    world.add(node("n", 2))
    world.submit(pod("a-low", 1, queue="a"), pod("b-low", 1, queue="b", priority=-5))
    world.submit(pod("a1", 1, queue="a", priority=9), pod("a2", 1, queue="a", priority=9))
    assert world.exiting() == ["a-low"]


def test_a_limit_holds_for_the_whole_subtree_and_counts_exiting_pods(world):
    world.apply(queue("top", limit=3), queue("a", parent="top"), queue("b", parent="top"))
    world.add(node("n", 64))
    world.start(array("a", count=3))
    world.start(array("b"))
    assert (counts(world, "b"), world.job("b").status.reason) == ([0], "QueueLimit")
    world.cancel("a-0")
    assert counts(world, "b") == [0]
    world.evicted()
    assert counts(world, "a", "b") == [2, 1]
    world.apply(queue("top", limit=5))
    assert counts(world, "a", "b") == [2, 3]


def test_a_gang_that_would_pass_the_limit_does_not_start(world):
    world.apply(queue("a", limit=3))
    world.add(node("n", 64))
    world.start(job("g", 4, pod("", 1, queue="a"), gang={}))
    holdup = "queue a would pass its limit on cpu"
    assert world.explain("g-0").holdup == f"{holdup}, even if nothing else ran"
    assert world.binds == []
    world.submit(pod("first", 2, queue="a"), pod("second", 2, queue="a"))
    assert world.explain("second").holdup == holdup


def test_a_guarantee_is_taken_back_and_then_nothing_moves(world):
    world.apply(queue("a", 5), queue("b", 5))
    world.add(node("n", 11))
    for name in "ab":
        world.start(job(name, 5, pod("", 2, queue=name), gang={"min_members": 2}))
    settle(world)
    assert (len(world.evicts), counts(world, "a", "b")) == (2, [3, 2])


def test_a_reclaim_waits_for_the_minimum_run_time_and_ignores_priority(world):
    world.apply(queue("a", min_run_seconds=60), queue("b", 2))
    world.add(node("n", 4))
    world.start(array("a", priority=99))
    world.start(array("b"))
    settle(world, 59)
    assert world.evicts == []
    settle(world, 5)
    assert (len(world.evicts), counts(world, "a", "b")) == (2, [2, 2])
    assert "takes back its guarantee" in world.evicts[0].eviction.message


def test_a_later_request_does_not_put_off_a_wake_up_that_is_due_at_time_zero(world):
    world.apply(queue("a", 1))
    timer = ReclaimTimer(world.parts.cluster.queue_tree)
    timer.request()
    timer.request(at=300)
    assert timer.fire(0.0)


def test_a_queue_within_its_parents_guarantee_is_safe_from_outside(world):
    world.apply(queue("team", 4), queue("a", parent="team"), queue("b", 4))
    world.add(node("n", 6))
    world.start(array("a"))
    world.start(array("b"))
    settle(world, 10)
    assert counts(world, "a", "b") == [4, 2]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"queue": "nowhere"}, "queue"),
        ({"queue": "top"}, "queue"),
        ({"priority": 1}, "priority"),
        ({"priority_class_name": "high"}, "priority_class_name"),
        ({"tolerations": [{"operator": "Exists"}]}, "tolerations"),
        ({"active_deadline_seconds": 601}, "active_deadline_seconds"),
    ],
)
def test_a_queues_rules_and_its_parents_hold_at_admission(world, spec, field):
    rules = {
        "allowed_priority_classes": {"items": ["low"]},
        "allowed_tolerations": {"items": ["gpu"]},
    }
    world.apply(priority_class("low", 1), priority_class("high", 9))
    world.apply(
        queue("top", max_time_limit_seconds=600, **rules),
        queue("a", parent="top", default_time_limit_seconds=60),
    )
    with pytest.raises(Invalid, match=rf"spec\.{field}:"):
        world.submit(pod("bad", **{"queue": "a"} | spec))
    world.submit(pod("good", queue="a", priority_class_name="low", tolerations=[{"key": "gpu"}]))
    assert world["good"].shape.scheduling_class.time_limit == 60
    with pytest.raises(Invalid):
        world.update("good", priority=99)


def test_the_tree_stays_a_tree_and_keeps_queues_that_have_work(world):
    world.apply(queue("a"), queue("b", parent="a"))
    world.submit(pod("p", queue="b"))
    for wrong, error in (
        (queue("a", parent="b"), Invalid),
        (queue("c", parent="x"), Invalid),
        (queue("c", parent="b"), WrongState),
    ):
        with pytest.raises(error):
            world.apply(wrong)
    for name in "ab":
        with pytest.raises(WrongState):
            world.remove("Queue", name)
    world.cancel("p")
    world.remove("Queue", "b")
    world.submit(pod("q", queue="a"))
    world.add(node("n"))
    assert world.where("q") == "n"


def test_reclaims_that_priority_undoes_do_not_go_in_a_circle(world):
    world.add(node("n", 3))
    world.apply(queue("a", 2), queue("b", 2))
    for name, cpu, priority in ("a-high", 3, 5), ("b-high", 3, 5), ("b-low", 2, 0), ("a-low", 2, 0):
        spec = {"priority": priority, "termination_grace_period_seconds": 0}
        world.submit(pod(name, cpu, queue=name[0], **spec))
        run_until(world, world.now - 1000 + 3)
    run_until(world, 100)
    assert len(world.evicts) < 10
    assert world.where("a-high") == "n"
    assert "while pod default/b-high, which outranks it" in world["b-low"].status_reason.message
    world.cancel("b-high")
    run_until(world, 102)
    assert "n" in (world.where("a-low"), world.where("b-low"))
