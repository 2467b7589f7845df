"""The victim search's short cuts give what putting every pod back in turn gives."""

from random import Random

import numpy as np
import pytest

from podyard_service.engine.preemption import victim_search
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator
from podyard_service.engine.state import bound_pods as matrix
from podyard_service.engine.state.view import OneNode
from tests.support.builders import HOST, apart, budget, node, pod, running, term
from tests.support.world import World, parts_of


def crowded(rng):
    world = World()
    world.add(*(node(f"n{i}", 12, "12Gi", labels={HOST: f"n{i}"}) for i in range(24)))
    for index in range(500):
        size = {"cpu": f"{rng.randint(1, 12)}00m", "memory": f"{rng.randint(1, 12)}00Mi"}
        rank = {"priority": rng.choice([0, 1, 2, 3, 9]), "preemption_policy": "Never"}
        labels = {"app": rng.choice("abbbbbbbbbbbbbbc")}
        world.submit(pod(f"r{index}", labels=labels, **size, **rank), settle=False)
    world.step()
    for each in [each for each in world.engine.queries.pods() if each.node]:
        world.now += 1
        if rng.random() < 0.5:
            world.report(each.name, running, settle=False)
        if rng.random() < 0.08:
            world.cancel(each.name, grace=10_000, settle=False)
    return world


def one_by_one(plan, host, priority):
    """kube-scheduler's algorithm on one node. None if no eviction helps."""

    def fits(gone):
        return not plan.unfit(OneNode(host.row, [each.shape for each in gone]))[0]

    gone = [each for each in host.pods if each.shape.priority < priority]
    if not gone or not fits(gone):
        return None
    staying = [each for each in gone if not each.attempts[-1].eviction]
    staying.sort(key=lambda p: (-p.shape.priority, matrix.start_of(p), p.arrival))
    for each in staying:
        if fits(rest := [other for other in gone if other is not each]):
            gone = rest
    return [each for each in staying if each in gone]


def victims(world, plan):
    search = PreemptionEvaluator(world.parts.cluster, world.parts.budgets).search(plan, plan.shape)
    choices = map(search.candidate, search.candidate_rows())
    return {each.node: each.victims for each in choices}


def preemptors(world, rng):
    for index in range(4):
        size = {"cpu": 2 + 2 * index, "memory": f"{rng.randint(1, 2 + 2 * index)}Gi"}
        rules = {"affinity": apart(term(HOST, app="a"))} if index == 1 else {}
        world.submit(
            pod(f"p{index}", priority=2 if index == 0 else 5, **size, **rules), settle=False
        )
        yield world.rules(world[f"p{index}"].shape)


@pytest.mark.parametrize("leap_cells", [0, 10**9])
@pytest.mark.parametrize("few_rows", [0, 10**9])
def test_victims_are_those_of_the_plain_algorithm(monkeypatch, leap_cells, few_rows):
    monkeypatch.setattr(matrix, "_LEAP_CELLS", leap_cells)
    monkeypatch.setattr(victim_search, "_FEW_ROWS", few_rows)
    rng, counts = Random(few_rows + leap_cells), set()
    world = crowded(rng)
    for plan in preemptors(world, rng):
        hosts = world.engine.queries.nodes().values()
        plain = {host: one_by_one(plan, host, plan.shape.priority) for host in hosts}
        assert victims(world, plan) == {h: found for h, found in plain.items() if found is not None}
        counts.update(len(found) for found in plain.values() if found)
    assert min(counts) < 4 < 8 < max(counts)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_rule_out_no_node_that_is_among_the_cheapest(seed):
    world = crowded(rng := Random(seed))
    engine, ruled_out = world.engine, 0
    if seed % 2:
        world.apply(budget("b", {"app": "b"}, max_unavailable=45), settle=False)
    for index in range(40):
        size = {"cpu": f"{rng.randint(1000, 6000)}m", "memory": f"{rng.randint(1000, 6000)}Mi"}
        rules = {"affinity": apart(term(HOST, app="a"))} if index % 5 == 0 else {}
        world.submit(pod(f"p{index}", priority=rng.choice([2, 5]), **size, **rules), settle=False)
        plan = world.rules(world[f"p{index}"].shape)
        barred = np.array([rng.random() < 0.2 for _ in parts_of(engine).cluster.rows])
        search = parts_of(engine).preemption.search(plan, plan.shape)
        best = search.best(barred).tolist()
        ruled_out += search._bounded.sum()
        assert best == search.cheapest(search.candidate_rows(barred)).tolist()
        world.step()
    assert ruled_out > 100


def test_leaps_and_single_steps_agree_under_a_budget(monkeypatch):
    world = crowded(rng := Random(5))
    world.apply(budget("b", {"app": "b"}, max_unavailable=2), settle=False)
    for plan in preemptors(world, rng):
        monkeypatch.setattr(matrix, "_LEAP_CELLS", 0)
        stepwise = victims(world, plan)
        monkeypatch.setattr(matrix, "_LEAP_CELLS", 10**9)
        assert victims(world, plan) == stepwise


@pytest.mark.parametrize("seed", range(3))
def test_a_search_that_is_kept_between_like_preemptors_agrees_with_a_new_one(seed):
    world = crowded(rng := Random(seed))
    parts, nominations = world.parts, 0
    sizes = [(7, "1Gi"), (rng.randint(2, 4), "3Gi")]
    for index in range(40):
        world.submit(pod(f"p{index}", *rng.choice(sizes), priority=5), settle=False)
        shape = world[f"p{index}"].shape
        rules = parts.rankings.of(shape).rules
        kept = parts.preemption.search(rules, shape)
        fresh = PreemptionEvaluator(parts.cluster, parts.budgets).search(rules, shape)
        assert [*map(kept.candidate, kept.best())] == [*map(fresh.candidate, fresh.best())]
        for row in range(parts.cluster.size):
            ignored = parts.cluster.nominees.by_row.get(row, [])[:1]
            assert rules.fits(row, ignored) != rules.unfit(OneNode(row), ignored=ignored)[0]
        world.step()
        nominations += bool(world[f"p{index}"].nominated)
        if rng.random() < 0.3:
            world.evicted()
    assert nominations > 15
