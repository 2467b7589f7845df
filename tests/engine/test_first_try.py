"""Pods that each have their own size, placed from the distinct nodes, against whole rankings."""

from random import Random

import numpy as np
import pytest

from podyard_service.engine.framework.first_try import FirstTry
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.state import distinct_nodes
from podyard_service.engine.state.view import View
from podyard_service.plugins.usage import Usage
from tests.support.builders import HOST, apart, job, node, pod, term
from tests.support.world import World

SIZES = [(4, "16Gi"), (8, "16Gi"), (16, "64Gi"), (8, None)]
ON_SSD = {"match_expressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
PREFERS_SSD = {
    "preferred_during_scheduling_ignored_during_execution": [{"weight": 5, "preference": ON_SSD}]
}
SPECS = [
    *[{}] * 4,
    {"node_selector": {"disk": "ssd"}},
    {"scheduler_name": "binpack"},
    {"scheduler_name": "classic"},
    {"affinity": {"node_affinity": PREFERS_SSD}},
    {"priority": 5},
    {"gpu": 1},
    {"resources": {"example.com/none": 1}},
]


def some_node(rng, index):
    labels = {HOST: f"n{index}", "disk": rng.choice(["ssd", "hdd"])}
    taints = [{"key": "a", "effect": "NoSchedule"}] * (rng.random() < 0.1)
    fields = {"gpu": rng.choice([None, None, 2]), "pods": rng.choice([3, 110]), "taints": taints}
    return node(f"n{index}", *rng.choice(SIZES), labels=labels, **fields)


def some_pod(rng, name, **spec):
    cpu = rng.choice([None, *[f"{rng.randint(1, 3000)}m"] * 7])
    memory = rng.choice([None, *[f"{rng.randint(1, 6000)}Mi"] * 7])
    return pod(name, cpu, memory, labels={"app": "a"}, **spec)


def history(seed):
    """The binds of a random history, in which the cluster fills up."""
    rng, world = Random(seed), World(seed=seed)
    world.add(*(some_node(rng, index) for index in range(80)))
    for turn in range(24):
        spec = rng.choice(SPECS)
        world.submit(*(some_pod(rng, f"p{turn}-{i}", **spec) for i in range(20)))
        world.start(job(f"j{turn}", 2, some_pod(rng, "")))
        bound = [each for each in world.engine.queries.pods() if each.node]
        for each in rng.sample(bound, min(len(bound), rng.choice([0, 1, 5]))):
            world.report(each.name, settle=False)
        world.evicted()
        if rng.random() < 0.15:
            world.add(some_node(rng, rng.randrange(100)))
    return world.binds


@pytest.fixture
def answers(monkeypatch):
    """For each call of `FirstTry.best`, whether it found the nodes."""
    found, best = [], FirstTry.best

    def noted(self, shape, distinct):
        rows = best(self, shape, distinct)
        found.append(rows is not None)
        return rows

    monkeypatch.setattr(FirstTry, "best", noted)
    return found


@pytest.mark.parametrize("seed", range(4))
def test_the_binds_are_those_of_whole_rankings(seed, answers, monkeypatch):
    monkeypatch.setattr(distinct_nodes, "_MOST_COLUMNS", 64 if seed else 16)  # too few for GPUs
    quick = history(seed)
    assert sum(answers) > 100
    monkeypatch.setattr(RankingCache, "bind_if_new", lambda self, shape, rng: None)
    assert history(seed) == quick


def test_a_term_that_is_bound_later_keeps_new_sizes_away(world, answers):
    world.add(*(node(f"n{i}", labels={"rack": f"r{i % 2}"}) for i in range(300)))
    world.submit(*(pod(f"early{i}", f"{i + 1}m", labels={"app": "a"}) for i in range(200)))
    assert all(answers[-50:])
    for index in range(200):
        world.report(f"early{index}", settle=False)
    world.submit(pod("shy", affinity=apart(term("rack", app="a")), node_name="n0"))
    world.submit(*(pod(f"late{i}", f"{i + 500}m", labels={"app": "a"}) for i in range(100)))
    assert {world[f"late{i}"].node.labels["rack"] for i in range(100)} == {"r1"}


def test_new_sizes_wait_on_a_cluster_with_no_node(world, answers):
    world.submit(*(pod(f"p{i}", memory=f"{i + 1}Mi") for i in range(10)))
    world.submit(*(pod(f"q{i}", priority=i) for i in range(10)))
    assert answers and not any(answers) and not world.binds


def test_nodes_that_are_alike_are_scored_once(world, monkeypatch):
    world.add(*(node(f"n{i}") for i in range(2000)))
    world.submit(*(pod(f"early{i}", f"{i + 1}m") for i in range(200)))
    scored, wanted = [], Usage.wanted

    def noted(self, view, shape):
        scored.append(view.size)
        return wanted(self, view, shape)

    monkeypatch.setattr(Usage, "wanted", noted)
    world.submit(*(pod(f"late{i}", f"{i + 500}m") for i in range(20)))
    assert 200 < max(scored) < 300


@pytest.mark.parametrize("most", [10**4, 2**44, 2**52])
def test_percentages_are_those_of_integer_division(world, most):
    rng = Random(most)
    sizes = [most, most - 1, *(rng.randint(most // 2, most) for _ in range(20))]
    sizes += [size // 100 * 100 for size in sizes]
    world.add(*(node(f"n{i}", memory=size) for i, size in enumerate(sizes)))
    usage = Usage.of(world.parts.cluster, Requested("memory"))
    for row, size in enumerate(sizes):
        amounts = [size * percent // 100 + step for percent in range(1, 100) for step in (-1, 0, 1)]
        view = View(np.full(len(amounts), row))
        found = usage._percent(np.array(amounts, float), view)
        assert found.tolist() == [amount * 100 // size for amount in amounts]
