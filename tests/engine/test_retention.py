import gc

import pytest

from podyard_service.engine.errors import Exhausted
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.settings import Retention
from podyard_storage.store import Store
from tests.support.builders import job, node, pod
from tests.support.world import World


def kept(world):
    return [each.name for each in world.engine.queries.pods()]


def test_finished_pods_go_by_the_time_they_finished_also_after_a_restart(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")), finished_pods=Retention(100, 9))
    world.add(node("n", 2))
    world.submit(pod("long", 1), pod("short", 1), pod("waits", 9), pod("cancelled", 9))
    for end in (
        lambda: world.report("short"),
        lambda: world.cancel("cancelled"),
        lambda: world.report("long"),
    ):
        world.advance(10)
        end()
    world.restart()
    world.advance(90)
    assert kept(world) == ["long", "waits"]
    assert world.engine.queries.next_work(world.now) == world.now + 10
    assert [row.name for row in world.store.load_pods()] == kept(world)
    world.store.close()


def test_too_many_finished_pods_go_in_small_steps():
    world = World(finished_pods=Retention(10**9, 10), slice_weight=1000)
    world.submit(*(pod(f"p{i}") for i in range(2500)))
    for name in kept(world):
        world.cancel(name, settle=False)
    sizes = []
    while world.engine.queries.next_work(world.now) <= world.now:
        world.step()
        sizes.append(len(world.written))
    assert (sizes, kept(world)[0]) == ([1000, 1000, 490], "p2490")


def test_there_is_a_limit_on_waiting_pods():
    world = World(max_waiting_pods=2)
    world.submit(pod("a"))
    with pytest.raises(Exhausted):
        world.submit(pod("b"), pod("c"))
    world.add(node("n"))
    world.submit(pod("b"), pod("c"))
    assert kept(world) == ["a", "b", "c"]


def test_there_is_a_limit_on_kinds_of_resource_and_unused_ones_do_not_count(world):
    def offering(name, count):
        return node(name, resources={f"example.com/{name}{i}": 1 for i in range(count)})

    world.add(offering("a", 400))
    with pytest.raises(Exhausted):
        world.add(offering("b", 400))
    world.add(node("a"))
    world.add(offering("b", 400))
    world.submit(pod("p", resources={"example.com/b7": 1}))
    assert world.where("p") == "b"


def test_what_is_removed_is_freed_without_the_collector():
    world = World(finished_pods=Retention(10, 10))
    world.add(node("n", 8))
    gc.collect()
    gc.disable()
    try:
        for i in range(5):
            world.start(job(f"array{i}", 3), job(f"gang{i}", 2, gang={}))
            world.submit(pod(f"runs{i}", cpu=1), pod(f"waits{i}", cpu=100))
            world.cancel(f"waits{i}")
            for name in [each.name for each in world.engine.queries.pods() if each.node]:
                world.report(name)
            world.advance(20)
        assert not list(world.engine.queries.pods())
        assert not any(isinstance(each, (Pod, Job)) and each.removed for each in gc.get_objects())
    finally:
        gc.enable()
