"""The searches for placements and victims, against exhaustive search and at their limits."""

from collections import Counter
from itertools import combinations, product
from math import inf
from random import Random

import numpy as np
import pytest

from podyard.v1 import job_pb2
from podyard_service.engine.planner.waiting_work import next_work_of
from podyard_service.engine.state.work import Placed
from tests.engine.test_batch_decisions import run_until, task
from tests.support.builders import HOST, apart, budget, job, near, node, pod, queue, term
from tests.support.world import World


def gang(name, groups, **gang):
    tasks = [{"count": count, "template": template} for count, template in groups]
    return job_pb2.Job(metadata={"name": name}, spec={"tasks": tasks, "gang": gang})


@pytest.mark.parametrize("seed", range(4))
def test_a_gang_of_unlike_members_starts_exactly_if_some_arrangement_fits(seed):
    rng, outcomes = Random(seed), Counter()
    for _ in range(25):
        sizes = [rng.randint(4, 9) for _ in range(rng.randint(2, 4))]
        members = [rng.randint(2, 5) for _ in range(rng.randint(3, 6))]
        fits = any(
            all(
                sum(cpu for cpu, at in zip(members, places, strict=True) if at == index) <= size
                for index, size in enumerate(sizes)
            )
            for places in product(range(len(sizes)), repeat=len(members))
        )
        world = World()
        world.add(*(node(f"n{i}", size) for i, size in enumerate(sizes)))
        world.start(gang("g", [(1, task(cpu)) for cpu in members]))
        assert bool(world.tasks("g")) == fits, (sizes, members)
        outcomes[fits] += 1
    assert min(outcomes[True], outcomes[False]) > 2


@pytest.mark.parametrize("seed", range(4))
def test_a_reclaim_finds_victims_that_leave_every_guarantee_whole_if_there_are_any(seed):
    rng, owed_cases = Random(seed), 0
    for _ in range(15):
        residents = [(at, rng.randint(1, 3), rng.choice("bc")) for at in (0, 1) for _ in range(4)]
        used = Counter()
        for _, cpu, owner in residents:
            used[owner] += cpu
        kept = {owner: max(used[owner] - rng.randint(0, 3), 0) for owner in "bc"}
        wanted = rng.randint(2, 4)
        owed = any(
            sum(cpu for at, cpu, _ in gone if at == row) >= wanted
            and all(used[q] - sum(c for _, c, owner in gone if owner == q) >= kept[q] for q in "bc")
            for row in (0, 1)
            for size in range(1, 5)
            for gone in combinations(residents, size)
        )
        world = World()
        world.apply(queue("a", wanted), queue("b", kept["b"]), queue("c", kept["c"]))
        world.add(
            *(node(f"n{row}", sum(c for at, c, _ in residents if at == row)) for row in (0, 1))
        )
        for index, (at, cpu, owner) in enumerate(residents):
            world.start(job(f"r{index}", 1, task(cpu, queue=owner, node_name=f"n{at}")))
        world.start(job("owed", 1, task(wanted, queue="a")))
        assert world["owed-0"].nominated or not owed, (residents, kept, wanted)
        owed_cases += owed
    assert owed_cases > 2


def test_any_number_of_like_members_is_counted_and_not_searched(world):
    world.add(*(node(f"n{i}", 3, labels={HOST: f"n{i}", "rack": f"r{i // 5}"}) for i in range(200)))
    one_to_a_rack = task(1, labels={"of": "spread"}, affinity=apart(term("rack", of="spread")))
    world.start(job("wide", 201, task(2), gang={}), job("spread", 41, one_to_a_rack, gang={}))
    for name in ("wide", "spread"):
        assert world.job(name).status.message.endswith("pods at once")


def test_followers_find_the_one_rack_that_holds_them_with_their_leader(world):
    nodes = (node(f"n{i}", 4 if i < 396 else 5, labels={"rack": f"r{i // 4}"}) for i in range(400))
    world.add(*nodes)
    follower = task(4, affinity=near(term("rack", role="leader")))
    world.start(gang("g", [(1, task(1, labels={"role": "leader"})), (4, follower)]))
    assert {world[f"g-{i}"].node.labels["rack"] for i in range(5)} == {"r99"}


def test_a_search_that_gives_up_says_so(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.planner.search._DEAD_ENDS", 1)
    world.add(node("n0", 16, gpu=8), node("n1", 17, gpu=8), node("n2", 18, gpu=8))
    world.start(
        gang("g", [(1, task(1 + i % 2, gpu=gpus)) for i, gpus in enumerate([5, 5, 5, 4, 4])])
    )
    assert world.job("g").status.message.endswith("the search for a placement gave up")


def test_a_gang_that_preempts_spares_a_pod_whose_budget_is_spent(world):
    world.add(*(node(f"n{i}", 1) for i in range(3)))
    world.apply(budget("keep", {"app": "kept"}, min_available=1))
    world.submit(pod("kept", 1, labels={"app": "kept"}, priority=-9), pod("a", 1), pod("b", 1))
    world.start(job("high", 2, task(1, priority=5), gang={}))
    assert world.exiting() == ["a", "b"]


def racks(world, count, size, cpu):
    names = [(f"n{i}", f"r{i // size}") for i in range(count)]
    world.add(*(node(name, cpu, labels={HOST: name, "rack": rack}) for name, rack in names))


def test_two_kinds_of_member_that_must_share_every_node_start(world):
    world.add(*(node(f"n{i}", 10, gpu=2) for i in range(200)))
    world.start(gang("g", [(200, task(1, gpu=1)), (200, task(9)), (1, task(None, gpu=1))]))
    assert len(world.tasks("g")) == 401


def test_a_plain_pod_preempts_a_gang_whose_members_on_other_nodes_are_in_its_way(world):
    racks(world, 2, 2, cpu=1)
    world.start(job("low", 2, task(1, labels={"app": "db"}), gang={}))
    world.submit(pod("high", 1, priority=5, affinity=apart(term("rack", app="db"))))
    run_until(world, 5)
    assert world["high"].node


@pytest.mark.parametrize("sizes", [(2, 20), (20, 2)])
def test_the_smaller_of_two_gangs_is_evicted(world, sizes):
    racks(world, 22, 1, cpu=1)
    for size in sizes:
        world.start(job(f"of{size}", size, task(1), gang={}))
        world.advance(1)
    world.submit(pod("high", 1, priority=5))
    assert (world.tasks("of2"), len(world.tasks("of20"))) == ([], 20)


def test_one_gang_is_evicted_where_one_of_each_would_do_too(world):
    racks(world, 25, 1, cpu=1)
    world.start(*(job(f"low{i}", 5, task(1), gang={}) for i in range(5)))
    world.start(job("high", 5, task(1, priority=5), gang={}))
    assert sorted(len(world.tasks(f"low{i}")) for i in range(5)) == [0, 5, 5, 5, 5]


def test_a_gang_that_preempts_counts_as_one_preemption(world):
    racks(world, 3, 1, cpu=1)
    world.submit(*(pod(f"low{i}", 1) for i in range(3)))
    world.start(job("high", 3, task(1, priority=5), gang={}), settle=False)
    assert world.step().preemptions == [3]


def test_a_room_stays_true_when_the_pod_counts_are_reset_between_its_uses(world):
    racks(world, 4, 2, cpu=1)
    shy = task(1, labels={"of": "shy"}, affinity=apart(term("rack", of="shy")))
    world.start(job("shy", 3, shy, gang={}))
    work = next_work_of(world.job("shy"), world.parts.planner_context)
    room = world.parts.planner_context.room([work])
    world.parts.cluster.pod_counts._has_discarded = True
    world.parts.cluster.trim_caches()
    with room:
        room.push(Placed(work.shape, np.array([0]), inf, work.shape))
        assert room.openings(work.shape).feasible[:4].tolist() == [False, False, True, True]


def test_a_nominated_gang_is_not_tried_for_each_of_its_victims_exits(world):
    racks(world, 20, 1, cpu=1)
    world.submit(*(pod(f"low{i}", 1) for i in range(20)))
    world.start(job("high", 20, task(1, priority=5), gang={}))
    tries = []
    for name in world.exiting():
        world.report(name, settle=False)
        tries += world.step().tries
    assert (len(world.tasks("high")), len(tries)) == (20, 1)


def test_a_jobs_task_is_not_evicted_for_a_pod_that_another_nominee_will_keep_out(world):
    racks(world, 2, 2, cpu=1)
    world.start(job("low", 2, pod("", 1)))
    for name in ("first", "second"):
        shy = {"labels": {"app": "db"}, "affinity": apart(term("rack", app="db"))}
        world.submit(pod(name, 1, priority=5, **shy))
    assert len(world.exiting()) == 1
