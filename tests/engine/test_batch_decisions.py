"""The right outcome of ordinary batch situations."""

from podyard.v1 import job_pb2
from tests.support.builders import job, near, node, pod, queue, term
from tests.support.world import World


def task(cpu, seconds=None, **spec):
    return pod("", cpu, active_deadline_seconds=seconds, termination_grace_period_seconds=0, **spec)


def gang(name, *templates):
    tasks = [{"count": 1, "template": template} for template in templates]
    return job_pb2.Job(metadata={"name": name}, spec={"tasks": tasks, "gang": {}})


def run_until(world, second):
    """Meet each of the engine's deadlines up to this second of the test."""
    until = 1000 + second
    while (due := world.engine.queries.next_work(world.now)) is not None and due <= until:
        world.now = max(world.now, due)
        world.step()
    world.now = until


def started(world, name):
    """The second of the test in which a job's first task was first bound, or None."""
    if f"{name}-0" not in dict(world.binds):
        return None
    return world[f"{name}-0"].attempts[0].bound_at - 1000


def test_a_guarantee_is_reclaimed_under_the_parents_limit(world):
    world.add(node("n", 16))
    world.apply(queue("dept", limit=8), queue("a", 4, parent="dept"), queue("b", 4, parent="dept"))
    world.start(job("borrower", 8, task(1, queue="a")))
    world.start(job("owed", 1, task(2, queue="b")))
    run_until(world, 5)
    assert (world.tasks("owed"), len(world.tasks("borrower"))) == ([0], 6)


def test_priority_preempts_to_get_under_a_limit(world):
    world.add(node("n", 16))
    world.apply(queue("q", limit=4))
    world.start(job("low", 4, task(1, queue="q")))
    world.start(job("high", 1, task(1, queue="q", priority=1000)))
    run_until(world, 5)
    assert (world.tasks("high"), len(world.tasks("low"))) == ([0], 3)


def limited(world):
    world.add(node("n", 16))
    world.apply(queue("q", limit=4))


def hopeless():
    return job("hopeless", 1, task(4, queue="q", node_selector={"no": "such"}))


def test_a_job_that_could_never_fit_holds_no_room_under_a_limit(world):
    limited(world)
    world.submit(pod("first", 2, queue="q"))
    world.start(hopeless())
    world.report("first")
    world.submit(pod("second", 1, queue="q"))
    run_until(world, 5)
    assert world.where("second") == "n"


def test_explaining_a_job_holds_no_room_under_a_limit():
    def place_of_the_second(asks):
        limited(world := World())
        world.start(hopeless())
        world.submit(pod("first", 2, queue="q"))
        if asks:
            queries = world.engine.queries
            queries.explain(queries.next_task(world.job("hopeless")), world.now)
        world.submit(pod("second", 1, queue="q"))
        return world.where("second")

    assert (place_of_the_second(asks=False), place_of_the_second(asks=True)) == ("n", "n")


def test_the_reservation_passes_to_the_next_job_in_line(world):
    world.add(node("n", 10))
    for name, arrival, cpu, limit in [
        ("first", 0, 10, 100),
        ("second", 1, 6, 100),
        ("third", 2, 10, 100),
        ("long", 110, 4, 5000),
    ]:
        run_until(world, arrival)
        world.start(job(name, 1, task(cpu, limit)))
    run_until(world, 6000)
    assert started(world, "third") == 200


def test_a_node_that_the_waiting_gang_can_do_without_is_backfilled(world):
    world.add(*(node(f"n{i}", 1) for i in range(4)))
    world.start(job("holder", 2, task(1, 1000), gang={}))
    run_until(world, 1)
    world.start(job("wide", 3, task(1, 100), gang={}))
    run_until(world, 2)
    world.start(job("long", 1, task(1, 2000)))
    run_until(world, 3000)
    assert (started(world, "long"), started(world, "wide")) == (2, 1000)


def stagger(world, count, **spec):
    """Start tasks of one CPU that end 10 s apart."""
    world.start(*(job(f"old{i}", 1, task(1, 10 * (i + 1), **spec)) for i in range(count)))


def test_each_pool_has_a_reservation(world):
    cpus = {"node_selector": {"pool": "cpu"}}
    world.add(node("g", 1, gpu=1), *(node(f"n{i}", 1, labels={"pool": "cpu"}) for i in range(3)))
    world.start(job("training", 2, task(1, 10_000, gpu=1)))
    stagger(world, 3, **cpus)
    world.start(job("wide", 3, task(1, 100, **cpus), gang={}))
    world.start(job("stream", 1000, task(1, 30, **cpus)))
    run_until(world, 200)
    assert started(world, "wide") == 30


def test_a_change_in_fair_shares_does_not_take_a_reservation_away(world):
    world.add(*(node(f"n{i}", 1) for i in range(4)))
    world.apply(queue("a"), queue("b"))
    world.start(job("service", 1, task(1, queue="a")))
    stagger(world, 3, queue="b")
    world.start(job("wide", 3, task(1, 100, queue="a"), gang={}))
    world.start(job("stream", 1000, task(1, 30, queue="b")))
    run_until(world, 200)
    assert started(world, "wide") == 30


def test_a_gang_of_unlike_members_starts_if_some_arrangement_fits(world):
    world.add(node("n0", 16, gpu=8), node("n1", 16, gpu=8))
    world.start(gang("mixed", *(task(1, gpu=gpus) for gpus in (4, 4, 3, 3, 2))))
    assert world.tasks("mixed") == [0, 1, 2, 3, 4]


def test_workers_start_in_the_rack_of_their_smaller_leader(world):
    world.add(*(node(f"n{i}", 8, labels={"rack": f"r{i // 2}"}) for i in range(4)))
    worker = task(4, affinity=near(term("rack", role="leader")))
    world.start(gang("led", task(1, labels={"role": "leader"}), worker, worker))
    assert world.tasks("led") == [0, 1, 2]


def test_a_gang_that_dies_frees_all_of_its_room(world):
    world.add(*(node(f"n{i}", 1) for i in range(3)))
    world.start(job("low", 2, task(1), gang={}))
    world.start(job("lone", 1, task(1)))
    world.start(job("high", 2, task(1, priority=10), gang={}))
    run_until(world, 5)
    evicted = [attempt.eviction for attempt in world["lone-0"].attempts]
    assert (world.tasks("high"), evicted) == ([0, 1], [None])
