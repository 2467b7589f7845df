"""Random histories under a Policy with every rule, held to a fresh evaluation after each step."""

from random import Random

import pytest

from podyard.v1.objects_pb2 import Service
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.plugins.classic.profile import DEFAULT_PREDICATES, DEFAULT_PRIORITIES
from tests.config.documents import policy
from tests.fuzz import random_objects as random
from tests.support.builders import ZONE
from tests.support.world import World

PREDICATES = [
    *DEFAULT_PREDICATES,
    {"name": "Together", "argument": {"serviceAffinity": {"labels": ["disk", ZONE]}}},
    {"name": "Zoned", "argument": {"labelsPresence": {"labels": [ZONE], "presence": True}}},
]
PRIORITIES = [
    *DEFAULT_PRIORITIES,
    "MostRequestedPriority",
    {"name": "Apart", "weight": 2, "argument": {"serviceAntiAffinity": {"label": ZONE}}},
]


@pytest.mark.parametrize("seed", range(8))
def test_caches_stay_exact_and_no_parked_pod_could_fit(seed):
    rng, gates = Random(seed), {"BalanceAttachedNodeVolumes": True}
    config = policy(PREDICATES, PRIORITIES, alwaysCheckAllPredicates=seed < 4, featureGates=gates)
    world = World(config=config, seed=seed)
    world.add(*(random.node(rng, name) for name in random.NODES))
    services = (Service(metadata={"name": a}, spec={"selector": {"app": a}}) for a in random.APPS)
    world.apply(*random.storage(), *services)
    for turn in range(80):
        bound = [str(each) for each in world.engine.queries.pods() if each.node]
        action = rng.random()
        if action < 0.15:
            world.patch(rng.choice(random.NODES), **random.patch(rng))
        elif action < 0.45 and bound:
            world.report(rng.choice(bound))
        else:
            world.submit(random.pod(rng, f"p{turn}"))
        world.advance(rng.choice([0, 1]))
        world.check()
        waiting = [each.shape for each in world.engine.queries.pods() if each.sub_queue]
        for shape in waiting[-4:] + [world[name].shape for name in bound[:2]]:
            cached = world.parts.rankings.of(shape).feasible_scores()
            fresh = Ranking(world.rules(shape)).feasible_scores()
            assert [each.tolist() for each in cached] == [each.tolist() for each in fresh]
    assert len(world.binds) > 5
