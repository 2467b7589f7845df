from podyard_service.engine.heap import Heap
from tests.support.builders import ZONE, job, node, pod, queue, refused, zoned


def wanted(world):
    """CPUs of each pod, and how many pods."""
    return [
        (each.shape.requests["cpu"] // 1000, each.count) for each in world.engine.queries.demand()
    ]


def test_pods_that_are_alike_make_one_entry_in_order_of_rank(world):
    world.add(node("n", 1))
    world.submit(pod("fits", 1), pod("a", 2))
    world.advance(10)
    world.submit(pod("b", 2), pod("urgent", 3, priority=5))
    world.submit(pod("untried", 9), settle=False)
    assert wanted(world) == [(3, 1), (2, 2)]
    urgent, plain = world.engine.queries.demand()
    assert (urgent.since, plain.since) == (1010, 1000)
    assert plain.status_reason.rejected_by == ("NodeResourcesFit",)
    world.add(node("big", 16))
    assert wanted(world) == []


def test_a_nominee_is_left_out_and_its_victim_waits_from_its_exit(world):
    world.add(node("n", 2))
    world.submit(pod("low", 2))
    world.submit(pod("one", 2, priority=5), pod("two", 2, priority=5))
    assert (world.exiting(), wanted(world)) == (["low"], [(2, 1)])
    world.advance(7)
    world.evicted()
    assert [each.since for each in world.engine.queries.demand()] == [1000, 1007]


def test_a_pod_in_backoff_is_left_out(world):
    world.add(node("n", 1))
    world.submit(pod("p", 1))
    world.report("p", refused)
    assert (world.where("p"), wanted(world)) == ("backoff", [])


def test_an_array_counts_its_tasks_without_pods_within_its_parallelism(world):
    world.add(node("n", 3))
    world.start(job("capped", 1000, parallelism=10))
    assert wanted(world) == [(1, 7)]
    groups = [{"count": 5, "template": pod("", 2)}, {"count": 900_000, "template": pod("", 4)}]
    world.start(job("mixed", tasks=groups), job("short", tasks=groups, parallelism=7))
    assert wanted(world) == [(1, 7), (2, 5), (4, 900_000), (2, 5), (4, 2)]


def test_held_and_dependent_jobs_are_left_out(world):
    world.start(job("first", 3), job("then", 5, after=[{"job": "first"}]), job("h", 7, held=True))
    assert wanted(world) == [(1, 3)]
    world.update_job("first", held=True, settle=False)
    assert wanted(world) == []
    world.update_job("h", held=False, settle=False)
    world.step()
    assert wanted(world) == [(1, 7)]


def test_shapes_share_the_room_under_their_queues_limits(world):
    world.apply(queue("lab", limit=12), queue("a", parent="lab"), queue("b", parent="lab"))
    world.add(node("n", 1))
    world.submit(*(pod(f"a{i}", 2, queue="a") for i in range(3)))
    world.start(job("whole", 4, pod("", 2, queue="b"), gang={}))
    world.submit(*(pod(f"b{i}", 3, queue="b") for i in range(9)), pod("over", 13, queue="b"))
    assert wanted(world) == [(2, 3), (3, 2)]
    world.submit(pod("runs", 1, queue="a", priority=1))
    assert (world.where("runs"), wanted(world)) == ("n", [(2, 3), (3, 1)])


def test_a_gang_says_how_many_must_fit_at_once(world):
    groups = [{"count": 1, "template": pod("", 2)}, {"count": 5, "template": pod("", 1)}]
    world.start(job("g", tasks=groups, gang={"min_members": 3, "topology_key": ZONE}))
    world.start(job("fixed", 4, pod("", 9), gang={}))
    found = world.engine.queries.demand()
    assert [(each.count, each.at_once) for each in found] == [(1, 1), (5, 2), (4, 4)]
    world.add(zoned("n", "x", 4))
    extra = world.engine.queries.demand()[0]
    assert (extra.count, extra.at_once, extra.domain) == (3, 0, "x")


def test_it_visits_no_heap_of_pods(world, monkeypatch):
    world.submit(*(pod(f"p{i}", 1 + i % 2) for i in range(100)))
    world.start(job("g", 50, gang={}))
    monkeypatch.delattr(Heap, "__iter__")
    monkeypatch.delattr("podyard_service.engine.queries.demand.min_members_of")
    assert wanted(world) == [(1, 50), (2, 50), (1, 50)]
