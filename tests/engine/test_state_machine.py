"""Random histories through the live engine, held after every step to one loaded afresh."""

import tempfile
from contextlib import ExitStack
from random import Random

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from podyard_service.engine.lifecycle.drain import drain
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.objects import copied
from podyard_service.engine.preemption.victim_search import cost_of
from podyard_service.engine.queries.dry_run import dry_run_pods
from podyard_service.engine.scheduling.cycle import SchedulingCycle
from podyard_service.engine.state.view import OneNode
from podyard_storage.store import Store
from tests.engine import random_objects as random
from tests.support.builders import running
from tests.support.world import World, submissions

SEEDS = st.integers(0, 2**32)


def outlook(engine, pod):
    """What the engine's caches say of a pod, by name."""
    ranking, at = engine.rankings.of(pod.shape), engine.cluster.node_at
    totals = {at(row).name: total for row, total in zip(*ranking.feasible_scores(), strict=True)}
    best = sorted(at(row).name for row in ranking.best())
    if totals:
        return totals, best
    search = engine.preemption.search(ranking.rules, pod.shape)
    cheapest = search.best().tolist() if search else []
    assert not search or cheapest == search.cheapest(search.candidate_rows()).tolist()
    choices = [search.candidate(row) for row in search.candidate_rows()] if search else []
    victims = {each.node.name: (list(map(str, each.victims)), cost_of(each)) for each in choices}
    return ranking.diagnosis().status_reason, victims


class History(RuleBasedStateMachine):
    world = None  # for the checks that are patched into the engine

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store = Store.open(f"{self.folder.name}/podyard.db")
        self.world = History.world = World(store=self.store)
        self.names = (f"p{i}" for i in range(10**6))
        self.steps = 0

    def teardown(self):
        self.store.close()
        self.folder.cleanup()

    def rng(self, seed):
        """Hypothesis likes to repeat a number, which should not repeat the step."""
        self.steps += 1
        return Random(f"{seed}/{self.steps}")

    def pods(self, wanted):
        return [str(pod) for pod in self.world.engine.pods if wanted(pod)]

    def batch(self, rng):
        first = random.pod(rng, "")
        pods = [copied(first) for _ in range(rng.choice([1, 1, 2, 4]))]
        pods += [random.pod(rng, "") for _ in range(rng.choice([0, 2]))]
        for pod in pods:
            pod.metadata.name = next(self.names)
        return pods

    @initialize(seed=SEEDS)
    def start(self, seed):
        rng = self.rng(seed)
        self.world.add(*(random.node(rng, name) for name in random.NODES[:4]))
        self.world.apply(*random.storage())
        for _ in range(3):
            self.world.submit(*self.batch(rng))

    @rule(seed=SEEDS)
    def submit(self, seed):
        rng = self.rng(seed)
        self.world.submit(*self.batch(rng), settle=rng.random() < 0.8)

    @rule(seed=SEEDS)
    def exit(self, seed):
        rng = self.rng(seed)
        for name in self.pods(lambda pod: pod.node and rng.random() < 0.25):
            if self.world[name].node:
                self.world.report(name, settle=rng.random() < 0.5)

    @rule(seed=SEEDS)
    def obey_some_evictions(self, seed):
        rng = self.rng(seed)
        names = self.pods(lambda p: p.node and p.attempts[-1].eviction and rng.random() < 0.6)
        if names:
            self.world.evicted(*names)

    @rule(seed=SEEDS)
    def change_a_pod(self, seed):
        rng, world = self.rng(seed), self.world
        for name in self.pods(lambda pod: pod.node and rng.random() < 0.3):
            world.report(name, running, settle=False)
        if waiting := self.pods(lambda pod: pod.sub_queue):
            changes = (
                {"priority": rng.choice([0, 7])},
                {"tolerations": {"items": random.tolerations(rng)}},
            )
            world.update(rng.choice(waiting), **rng.choice(changes))
        if (unfinished := self.pods(lambda pod: pod.sub_queue or pod.node)) and rng.random() < 0.5:
            rng.choice([world.cancel, world.delete])(rng.choice(unfinished))

    @rule(seed=SEEDS)
    def change_a_node(self, seed):
        rng, world = self.rng(seed), self.world
        name, chance = rng.choice(random.NODES), rng.random()
        if name not in world.engine.cluster.nodes or chance < 0.15:
            world.add(random.node(rng, name))
        elif chance < 0.25:
            world.engine.nodes.delete(name, True, world.now)
        elif chance < 0.3:
            drain(world.engine, name, None, world.now)
        else:
            world.patch(name, **random.patch(rng))
        world.step()

    @rule(seed=SEEDS)
    def apply(self, seed):
        self.world.apply(random.other(self.rng(seed)))

    @rule(seconds=st.sampled_from([1, 25, 400]))
    def wait(self, seconds):
        self.world.advance(seconds)

    @rule(seed=SEEDS)
    def ask_or_restart(self, seed):
        rng, world = self.rng(seed), self.world
        dry_run_pods(world.engine, submissions(self.batch(rng)), world.now)
        for name in self.pods(lambda pod: pod.nominated or rng.random() < 0.1):
            world.explain(name)
        world.step(settle=False)
        assert not world.written
        if rng.random() < 0.3:
            world.restart()
        world.step()

    @rule()
    def with_no_new_input_evictions_stop(self):
        world = self.world
        for _ in range(300):
            world.step()
            if exiting := self.pods(lambda pod: pod.node and pod.attempts[-1].eviction):
                world.evicted(
                    min(exiting, key=lambda name: world[name].attempts[-1].eviction.deadline)
                )
                world.now += 1
            elif (due := world.engine.next_work(world.now)) is None:
                assert not self.pods(lambda pod: pod.nominated)
                return
            else:
                world.now = due
        pytest.fail("evictions go on")

    @invariant()
    def caches_give_what_a_fresh_engine_gives(self):
        world = self.world
        world.step(settle=False)
        world.check()
        fresh = world.reloaded()
        for pod in {
            pod.shape: pod for pod in world.engine.pods if pod.sub_queue or pod.node
        }.values():
            twin = fresh.pods.by_uid[pod.uid]
            assert (twin.nominated and twin.nominated.name) == (
                pod.nominated and pod.nominated.name
            )
            assert outlook(world.engine, pod) == outlook(fresh, twin)


@pytest.fixture
def decisions(monkeypatch):
    """Checks each bind and each preemption as it is made, against plans that hold no cache."""
    bind, preempt, made = PodLifecycle.bind, SchedulingCycle._preempt, []

    def checked_bind(self, pod, node, now, device):
        world = History.world
        fenced = world.engine.decider.exclusions(pod, now, renew=False) or pod.shape.job
        assert pod.nominated is node or fenced or node.name in world.best(pod.shape)
        bind(self, pod, node, now, device)
        for resource in pod.shape.requests:  # exiting pods are still among the node's
            held = sum(each.shape.requests.get(resource, 0) for each in node.pods)
            assert held <= node.allocatable[resource]
        made.append("bind")

    def fits_without(pod, node, gone):
        cluster = History.world.engine.cluster
        with ExitStack() as undo:
            for each in gone:
                cluster.remove_pod(each, node)
                undo.callback(cluster.add_pod, each, node)
            return not History.world.rules(pod.shape).unfit(OneNode(node.row))[0]

    def checked_preempt(self, pod, choice, now):
        node, victims, priority = choice.node, choice.victims, pod.shape.priority
        assert pod.shape.preempts
        assert all(each.shape.priority < priority and each.node is node for each in victims)
        exiting = [p for p in node.pods if p.attempts[-1].eviction and p.shape.priority < priority]
        assert fits_without(pod, node, [*victims, *exiting])
        preempt(self, pod, choice, now)
        made.append("preemption")

    monkeypatch.setattr(PodLifecycle, "bind", checked_bind)
    monkeypatch.setattr(SchedulingCycle, "_preempt", checked_preempt)
    return made


def test_random_histories_keep_every_invariant(decisions, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.queue.parked._RETRIED_SHAPES", 1)
    budget = settings(max_examples=30, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(History, settings=budget)
    assert decisions.count("bind") > 150
    assert decisions.count("preemption") > 15
