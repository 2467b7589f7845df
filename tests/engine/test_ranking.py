"""The cached ranking against every node evaluated afresh."""

from random import Random

import pytest

from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from tests.support.builders import node, pod
from tests.support.world import World, names


@pytest.mark.parametrize("seed", range(8))
def test_every_bind_goes_to_a_node_that_a_fresh_evaluation_ranks_first(seed, monkeypatch):
    rng, world, bind = Random(seed), World(seed=seed), PodLifecycle.bind

    def checked(self, chosen, target, now, device):
        assert target.name in world.best(chosen.shape)
        bind(self, chosen, target, now, device)

    monkeypatch.setattr(PodLifecycle, "bind", checked)
    sizes = [(2, "2Gi"), (4, "64Gi"), (16, "8Gi"), (8, None)]
    shapes = [("100m", "500Mi"), (1, None), ("10m", "1Gi"), (None, None), ("1m", "1Mi")]
    world.add(*(node(f"n{i}", *rng.choice(sizes), pods=rng.choice([5, 30])) for i in range(30)))
    for turn in range(40):
        shape = rng.choice(shapes)
        world.submit(*(pod(f"p{turn}-{i}", *shape) for i in range(rng.choice([1, 2, 40]))))
        bound = [each for each in world.engine.queries.pods() if each.node]
        for each in rng.sample(bound, min(len(bound), rng.choice([0, 1, 3, 20]))):
            world.report(each.name, settle=rng.random() < 0.5)
        if rng.random() < 0.1:
            world.add(node(f"n{rng.randrange(40)}", *rng.choice(sizes)))
        for each in {each.shape for each in world.engine.queries.pods()}:
            cached = world.parts.rankings.of(each).best()
            assert names(world.parts.cluster, cached) == world.best(each)
        world.check()
    assert len(world.binds) > 200
