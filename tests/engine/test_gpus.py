from podyard_storage.store import Store
from tests.support.builders import node, pod
from tests.support.world import World


def share(name, milli, models=(), **spec):
    message = pod(name, **spec)
    message.spec.gpu.share_milli = milli
    message.spec.gpu.models.extend(models)
    return message


def devices(world, *names):
    return [world[name].node and world[name].attempts[-1].devices for name in names]


def test_shares_pack_the_fullest_device_and_a_shared_device_is_not_whole(world):
    world.add(node("n", gpu=4))
    world.submit(
        share("a", 600), share("b", 500), share("c", 400), pod("three", gpu=3), pod("two", gpu=2)
    )
    assert devices(world, "a", "b", "c", "three", "two") == [(0,), (1,), (0,), None, (2, 3)]
    world.submit(share("d", 600))
    assert (
        world.explain("d").nodes[0].objections[0].detail
        == "needs 0.6 of a GPU, at most 0.5 free on one"
    )
    world.report("b")
    assert devices(world, "d") == [(1,)]


def test_a_model_is_required(world):
    world.add(node("t4", gpu=1, labels={"nvidia.com/gpu.product": "T4"}), node("unknown", gpu=8))
    world.submit(share("a", 500, ["T4", "V100"]), share("b", 0, ["V100"], gpu=1))
    assert (world.where("a"), world["b"].status_reason.message) == (
        "t4",
        "0/2 nodes are available: 2 node(s) didn't have the GPU model.",
    )


def test_preemption_empties_one_device_and_holds_it_across_a_restart(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")))
    world.add(node("n", gpu=2))
    world.submit(
        *(share(name, 500, priority=p) for name, p in (("a", 1), ("b", 0), ("c", 0), ("d", 0)))
    )
    world.submit(share("high", 900, priority=9))
    world.restart()
    assert world.exiting() == ["c", "d"]
    world.evicted("c")
    world.evicted("d")
    assert devices(world, "high", "c") == [(1,), None]
    world.check()
    world.store.close()
