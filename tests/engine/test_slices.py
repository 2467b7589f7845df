"""Work of any size is done in small steps, and comes to the same end, also across restarts."""

import pytest

from podyard_service.admission.jobs import admit_jobs
from podyard_service.engine.errors import WrongState
from podyard_service.engine.model.pod import SubQueue
from podyard_service.engine.slices import Unhurried, whole
from podyard_storage.store import Store
from tests.support.builders import job, node, pod, queue
from tests.support.world import NoTime, World, submissions

SLICE = 10
MANY = 65


def task(**spec):
    return pod("", 1, **spec)


def an_array(world, **spec):
    world.start(job("j", MANY, task(), **spec), settle=False)


def a_gang(world):
    world.start(job("j", MANY, task(), gang={}), settle=False)


def a_gang_too_large(world):
    world.start(job("j", MANY, pod("", 2), gang={}), settle=False)


def dependants(world, condition):
    after = [{"job": "first", "condition": condition}]
    waiting = (job(f"j{i}", 1, task(), after=after) for i in range(MANY))
    world.start(job("first", 1, task()), *waiting, settle=False)


def at(world, seconds):
    return {"seconds": int(world.now) + seconds}


def let_pass(seconds):
    def act(world):
        world.now += seconds

    return act


# By name: what is there before, and what then has an effect on many pods or jobs.
CASES = {
    "a gang that cannot fit is submitted": (lambda w: None, a_gang_too_large),
    "a waiting gang is cancelled": (
        a_gang_too_large,
        lambda w: w.engine.cancel_job(w.job("j"), None, w.now),
    ),
    "a waiting gang is held": (
        a_gang_too_large,
        lambda w: w.update_job("j", None, False, held=True),
    ),
    "a waiting gang gets a priority": (a_gang_too_large, lambda w: w.update_job("j", 5, False)),
    "an array is cancelled": (an_array, lambda w: w.engine.cancel_job(w.job("j"), 77, w.now)),
    "an array is deleted": (an_array, lambda w: w.engine.delete_job(w.job("j"), 0, w.now)),
    "an array gets a priority": (an_array, lambda w: w.update_job("j", 5, False)),
    "an array reaches its deadline": (
        lambda w: an_array(w, active_deadline_seconds=50),
        let_pass(50),
    ),
    "replicas are scaled down": (
        lambda w: an_array(w, keep_running=True),
        lambda w: w.update_job("j", None, False, replicas=3),
    ),
    "a gang loses a member": (a_gang, lambda w: w.cancel("j-0", settle=False)),
    "time limits end": (
        lambda w: w.submit(*(pod(f"p{i}", 1, active_deadline_seconds=9) for i in range(MANY))),
        let_pass(9),
    ),
    "earliest starts come": (
        lambda w: w.start(*(job(f"j{i}", earliest_start_time=at(w, 9)) for i in range(MANY))),
        let_pass(9),
    ),
    "a dependency succeeds": (
        lambda w: dependants(w, "Succeeded"),
        lambda w: w.report("first-0", settle=False),
    ),
    "a dependency ends the wrong way": (
        lambda w: dependants(w, "Failed"),
        lambda w: w.report("first-0", settle=False),
    ),
}


def settle(world, restart=False):
    """Step until nothing is due. Returns the most pods or jobs that one step wrote."""
    most = 0
    for _ in range(200):
        changes = world.step()
        most = max(most, len(changes.pods), len(changes.jobs))
        due = world.engine.queries.next_work(world.now)
        if due is None or due > world.now:
            return most
        if restart:
            world.restart()
            restart = False
    pytest.fail("the work never ended")


def outcome(world):
    queries = world.engine.queries
    pods = {
        each.name: (
            each.state,
            each.shape.priority,
            each.status_reason.reason,
            [attempt.eviction and attempt.eviction[::2] for attempt in each.attempts],
        )
        for each in queries.pods()
    }
    jobs = {j.name: (j.status.phase, j.status.reason, j.bound) for j in queries.jobs().values()}
    return pods, jobs


def play(world, case, restart=False):
    prepare, act = CASES[case]
    world.add(node("n", MANY, pods=1000))
    prepare(world)
    settle(world)
    before, sizes, step = outcome(world), [], world.step

    def counted_step(*args, **options):
        changes = step(*args, **options)
        sizes.append(max(len(changes.pods), len(changes.jobs)))
        return changes

    world.step = counted_step
    act(world)
    settle(world, restart)
    world.check()
    assert outcome(world) != before
    return max(sizes), outcome(world)


@pytest.mark.parametrize("restart", [False, True], ids=["", "with a restart"])
@pytest.mark.parametrize("case", CASES)
def test_no_step_is_large(case, restart, tmp_path):
    largest, expected = play(World(), case)
    assert largest >= MANY - 3
    store = Store.open(str(tmp_path / "podyard.db"))
    try:
        largest, found = play(World(store=store, slice_weight=SLICE), case, restart)
    finally:
        store.close()
    assert found == expected
    assert restart or largest <= 3 * SLICE  # a new engine looks at every job in its first step


def test_a_gang_is_bound_whole_although_its_pods_come_in_slices():
    world = World(slice_weight=SLICE)
    world.add(node("n", MANY, pods=1000))
    a_gang(world)
    world.step()
    assert (len(world.job("j").pods), world.job("j").status.reason) == (SLICE, "JobUpdating")
    while not world.binds:
        world.step()
    assert len(world.binds) == MANY


def test_large_templates_count_for_more():
    world = World(slice_weight=100)
    large = [pod(f"p{i}", active_deadline_seconds=9) for i in range(20)]
    for each in large:
        each.metadata.annotations["note"] = each.metadata.name * 50_000
    world.add(node("n"))
    world.submit(*large)
    world.now += 9
    assert settle(world) == 3


def test_a_small_gang_does_not_wait_for_another_owners_large_ones():
    world = World(slice_weight=SLICE)
    world.add(node("n", 2))
    world.engine.submit_jobs(
        admit_jobs([job(f"big{i}", MANY, task(), gang={}) for i in range(9)], "ann")
        + admit_jobs([job("small", 2, task(), gang={})], "bob"),
        world.now,
    )
    for _ in range(3):
        world.step()
    assert world.job("small").bound == 2


@pytest.mark.parametrize("share_tries", [False, True])
def test_a_queue_gets_tries_although_another_never_runs_out_of_them(world, share_tries):
    world.add(node("n", 2))
    world.apply(queue("a"), queue("b"))
    world.submit(pod("running", 1, queue="b"))
    world.submit(*(pod(f"a{i}", 3 + i, queue="a") for i in range(50)), settle=False)
    world.submit(pod("passing", 1, queue="b"), settle=False)
    for _ in range(2):
        world.engine.schedule(world.now, lambda: False, share_tries=share_tries)
    assert (world["passing"].sub_queue is SubQueue.ACTIVE) is not share_tries


def test_a_dry_run_in_slices_gives_what_one_in_a_piece_gives(world):
    world.add(*(node(f"n{i}", 4, gpu=1) for i in range(5)))
    world.submit(*(pod(f"low{i}", 2) for i in range(6)))
    batch = submissions(
        [pod(f"p{i}", 1 + i % 3, gpu=i % 2 or None, priority=i % 4) for i in range(20)]
    )
    expected = whole(world.engine.queries.dry_run(batch, Unhurried(world.now)))
    assert any(placement.victims for _, placement in expected)
    assert world.whole(world.engine.queries.dry_run, batch) == expected


def test_between_the_slices_of_a_dry_run_the_cluster_is_as_it_was_and_may_change(world):
    world.add(node("a", 1), node("b", 1))
    batch = submissions([pod("first", 1, node_name="a"), pod("second", 1), pod("third", 1)])
    run = world.engine.queries.dry_run(batch, NoTime(world.now))
    next(run)
    world.submit(pod("real", 1, node_name="a"))
    assert world.where("real") == "a"
    world.engine.delete_node("a", True, world.now)
    assert [placement.node_name for _, placement in whole(run)] == ["a", "b", ""]
    world.step()
    world.check()


def test_usage_is_as_of_its_first_slice(world):
    world.add(node("n", 2000, pods=2000))
    world.submit(*(pod(f"p{i}", 1) for i in range(1500)))
    world.now += 10
    reading = world.engine.queries.usage(0, 9, NoTime(world.now))
    next(reading)
    world.now += 10
    world.report("p1499")
    assert whole(reading)["tester", "default"]["cpu"] == 15_000


def test_a_drain_stops_when_its_node_is_uncordoned(world):
    world.add(node("n", 2))
    world.submit(pod("a", 1), pod("b", 1))
    draining = world.engine.drain_node("n", None, NoTime(world.now))
    next(draining)
    next(draining)
    world.patch("n", unschedulable=False)
    with pytest.raises(WrongState, match="uncordoned"):
        next(draining)
    assert sum(bool(world[name].attempts[0].eviction) for name in "ab") == 1
