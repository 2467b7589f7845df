"""The order ShortFirst."""

from tests.engine.test_batch_decisions import run_until, started, task
from tests.support.builders import job, node, pod, queue
from tests.support.world import World

HOUR = 3600


def short_first():
    return queue("default", order="ShortFirst")


def test_short_work_passes_long_work_but_not_a_higher_priority(world):
    world.apply(short_first())
    world.submit(pod("endless", 1), pod("brief", 1, active_deadline_seconds=5))
    world.start(job("long", 1, task(1, HOUR)), job("short", 1, task(1, 60)))
    world.start(job("urgent", 1, task(1, 2 * HOUR, priority=1)))
    world.add(node("n", 1))
    run_until(world, 10 * HOUR)
    order = ["urgent-0", "brief", "short-0", "long-0", "endless"]
    assert [name for name, _ in world.binds] == order


def test_a_wide_job_gets_the_reservation_when_it_is_due(world):
    world.apply(short_first())
    world.add(node("n", 2))
    world.start(job("s", 1, task(1, 7)), job("wide", 1, task(2, 100)))
    for second in range(0, 1100, 4):
        run_until(world, second)
        if started(world, "wide") is None:
            world.start(job(f"s{second}", 1, task(1, 7)))
    assert 1000 - 70 <= started(world, "wide") <= 1000 + 7


def test_a_new_order_applies_to_waiting_work_and_outlasts_a_restart(store):
    world = World(store=store)
    world.start(job("long", 1, task(1, HOUR)), job("short", 1, task(1, 60)))
    world.apply(short_first())
    estimate = world.whole(world.engine.queries.job_estimate, world.job("short"))
    assert estimate.place_in_line == 1
    world.restart()
    world.add(node("n", 1))
    assert (world.tasks("short"), world.tasks("long")) == ([0], [])


def test_a_pod_that_was_nominated_while_the_order_changed_keeps_its_place(world):
    world.apply(queue("default", order="ShortFirst"))
    world.add(node("n"))
    world.submit(pod("low", 4))
    world.submit(pod("early", 4, priority=5))
    world.apply(queue("default", order="Arrival"))
    world.submit(pod("late", 4, priority=5))
    world.submit(pod("top", 4, priority=9))
    world.evicted()
    world.report("top")
    assert (world.where("early"), world["late"].node) == ("n", None)
