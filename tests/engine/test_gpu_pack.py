from random import Random

import pytest

from podyard_service.config import ConfigError, load_profiles
from podyard_service.engine.state import gpu_demand
from podyard_service.engine.state.view import View
from podyard_service.plugins.gpu_pack.plugin import _ScoreCache
from podyard_storage.store import Store
from tests.support.builders import job, node, pod
from tests.support.world import World, names

MODEL = "nvidia.com/gpu.product"


def packed(name, milli=0, cpu=1, models=(), profile="gpu-pack", **spec):
    message = pod(name, cpu, gpu=milli // 1000 or None, scheduler_name=profile, **spec)
    if milli % 1000 or models:
        message.spec.gpu.share_milli = milli % 1000
        message.spec.gpu.models.extend(models)
    return message


def teach(world, milli, tasks=1000, **fields):
    """A held job: it is submitted, and takes no room."""
    world.start(job(f"lesson-{milli}", tasks, packed("", milli, **fields), held=True))


def mix(world):
    return {(k.share, k.whole): k.weight for k in world.parts.cluster.gpu_demand.mix}


def configured(plugins, **profile):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": "mine", "plugins": plugins, **profile}],
    }


def shared_by_600_and_500(world):
    world.add(node("n", 64, gpu=2))
    world.submit(*(packed(f"p{m}", m, profile="binpack") for m in (600, 500)))


@pytest.mark.parametrize(("coming", "device"), [(400, 1), (500, 0)])
def test_a_share_leaves_the_gap_that_later_pods_can_use(world, coming, device):
    shared_by_600_and_500(world)
    teach(world, coming)
    world.submit(packed("a", 100))
    assert world["a"].attempts[-1].devices == (device,)


def test_a_large_set_of_gpus_is_kept_whole(world):
    world.add(*(node(f"eight-{i}", 64, gpu=8) for i in range(9)), node("two", 64, gpu=2))
    teach(world, 8000)
    world.submit(packed("a", 1000), packed("b", 300))
    assert [world.where("a"), world.where("b")] == ["two", "two"]


def test_a_pod_without_gpus_strands_none(world):
    world.add(*(node(f"tight-{i}", 16, gpu=2) for i in range(9)), node("roomy", 32, gpu=2))
    teach(world, 1000, cpu=8)
    world.submit(packed("a", cpu=12))
    assert world.where("a") == "roomy"


def test_with_nothing_learnt_a_pod_without_gpus_keeps_off_idle_ones(world):
    world.add(*(node(f"gpu-{i}", 64, gpu=2) for i in range(9)), node("plain"))
    world.submit(packed("a"))
    assert world.where("a") == "plain"


def test_a_model_in_demand_is_left_to_those_that_need_it(world):
    world.add(*(node(f"a100-{i}", gpu=1, labels={MODEL: "A100"}) for i in range(9)))
    world.add(node("t4", gpu=1, labels={MODEL: "T4"}))
    teach(world, 1000, models=["A100"])
    world.submit(packed("a", 1000))
    assert world.where("a") == "t4"


def test_a_share_opens_no_device_that_a_nominee_waits_for(world):
    world.add(node("n", 64, gpu=2))
    world.submit(packed("half", 500, priority=9), packed("victim", cpu=60))
    teach(world, 500)
    world.submit(packed("high", 1000, cpu=60, priority=5))
    assert world.exiting() == ["victim"]
    world.submit(packed("small", 100, cpu=None))
    assert world["small"].attempts[-1].devices == (0,)
    world.evicted()
    assert [world.where("small"), world.where("high")] == ["n", "n"]


def test_it_learns_from_its_own_gpu_pods_and_counts_a_job_by_its_tasks(world):
    world.submit(packed("other", 300, profile="binpack"), packed("plain"))
    assert mix(world) == {}
    world.submit(packed("a", 500))
    assert mix(world) == {(500, 0): 10_000}
    teach(world, 2000, tasks=3)
    assert mix(world) == {(0, 2): 7500, (500, 0): 2500}


def test_a_restart_learns_again_and_counts_no_task_twice(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")))
    world.add(node("n", 64, gpu=8))
    world.start(job("three", 3, packed("", 2000)))
    world.submit(*(packed(f"p{i}", 500) for i in range(2)))
    world.report("p0")
    assert mix(world) == {(0, 2): 6000, (500, 0): 4000}
    world.restart()
    assert mix(world) == {(0, 2): 6000, (500, 0): 4000}
    world.store.close()


def test_a_steady_mix_is_not_renewed_and_an_old_one_fades(world):
    cluster = world.parts.cluster
    world.submit(packed("old", 500), packed("new", 250))
    old, new = world["old"].shape, world["new"].shape
    cluster.gpu_demand.note(old.family, old.resources, 1_000_000)
    layout = cluster.rules_generation
    for _ in range(100):
        cluster.gpu_demand.note(old.family, old.resources, 1000)
    assert cluster.rules_generation == layout
    for _ in range(50):
        cluster.gpu_demand.note(new.family, new.resources, 1000)
    assert mix(world)[250, 0] > 7000


def test_what_is_learnt_is_bounded(world, monkeypatch):
    monkeypatch.setattr(gpu_demand, "MAX_TALLIES", 100)
    teach(world, 1000, tasks=50)
    world.submit(*(packed(f"p{milli}", milli) for milli in range(1, 400)), settle=False)
    learnt = world.parts.cluster.gpu_demand
    assert len(learnt._tallies) <= 100
    assert (len(learnt.mix), learnt.mix[0].whole) == (gpu_demand.MAX_CLASSES, 1)


def random_cluster(world, rng, nodes):
    for index in range(nodes):
        labels = {MODEL: rng.choice("AB")}
        gpus = rng.choice([0, 1, 2, 8])
        world.add(node(f"n{index}", rng.choice([16, 64]), gpu=gpus, labels=labels), settle=False)


def random_pod(rng, name, **fields):
    milli = rng.choice([0, 200, 300, 450, 700, 1000, 1000, 2000])
    models = ["A"] if milli and rng.random() < 0.2 else []
    return packed(name, milli, rng.choice([2, 8]), models, **fields), milli


@pytest.mark.parametrize("nodes", [6, 120])
def test_cached_rankings_stay_exact(world, nodes):
    rng, cluster = Random(nodes), world.parts.cluster
    random_cluster(world, rng, nodes)
    for step in range(120):
        message, _ = random_pod(rng, f"p{step}")
        for repeat in range(rng.choice([1, 1, 3])):
            message.metadata.name = f"p{step}-{repeat}"
            world.submit(message)
        if rng.random() < 0.4:
            world.report(
                rng.choice([each for each in world.engine.queries.pods() if each.node]).name
            )
        shape = rng.choice(list(world.engine.queries.pods())).template.shape
        ranking = world.parts.rankings.of(shape)
        assert names(cluster, ranking.best()) == world.best(shape)
        _, scorer = next(v for k, v in ranking.rules.scorers.items() if k.name == "GpuPacking")
        everywhere = View(None, cluster.size)
        fresh, _ = _ScoreCache(cluster).evaluate(everywhere, scorer._requests)
        assert scorer.score(everywhere).tolist() == fresh.tolist()
        assert 0 <= fresh.min() <= fresh.max() <= 100
    world.check()


def test_it_allocates_more_than_the_other_profiles():
    def allocated(profile):
        return sum(allocated_once(profile, ties) for ties in (1, 2, 3))

    def allocated_once(profile, ties):
        world, rng, total = World(seed=ties), Random(1), 0
        random_cluster(world, rng, 100)
        for index in range(450):
            message, milli = random_pod(rng, f"p{index}", profile=profile)
            world.submit(message)
            if world[f"p{index}"].node:
                total += milli
            else:
                world.cancel(f"p{index}")
        return total

    assert allocated("gpu-pack") > max(allocated("binpack"), allocated("default-scheduler"))


def test_extreme_amounts_are_scored(world):
    world.add(node("vast", 10**6, "4Pi", gpu=10**6), node("small", gpu=1))
    world.submit(packed("a", 2_000_000, cpu=None), packed("b", 1, cpu=None), packed("c", 10**15))
    assert [world.where("a"), world.where("b"), world["c"].node] == ["vast", "small", None]


def test_a_configuration_file_can_enable_the_plugin():
    plugins = {"score": {"enabled": [{"name": "GpuPacking", "weight": 5}]}}
    world = World(config=configured(plugins))
    shared_by_600_and_500(world)
    teach(world, 400, profile="mine")
    world.submit(packed("a", 100, profile="mine"))
    assert world["a"].attempts[-1].devices == (1,)
    assert ("GpuPacking", 5) in [(p.name, w) for p, w in world.profiles["mine"].scorers]


def test_the_plugin_is_off_by_default_and_takes_no_arguments():
    assert "GpuPacking" not in [p.name for p, _ in load_profiles(configured({}))["mine"].scorers]
    with pytest.raises(ConfigError, match="depth"):
        load_profiles(configured({}, pluginConfig=[{"name": "GpuPacking", "args": {"depth": 1}}]))
