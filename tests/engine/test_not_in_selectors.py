"""Pods that each have a "NotIn" selector of their own: what they cost, and where they go."""

from random import Random

import pytest

from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.state.counts import Selected
from podyard_service.engine.state.pod_counts import CountParts, PodCounts
from podyard_service.plugins.pod_terms import SelectedByTerms, TermOwners
from tests.support.builders import HOST, ZONE, apart, near, pod, zoned
from tests.support.world import World


def selecting(*requirements, **fields):
    """A term or a spread constraint over hosts. A requirement is a key, an operator and values."""
    stated = [{"key": k, "operator": op, "values": values} for k, op, *values in requirements]
    return {"topology_key": HOST, "label_selector": {"match_expressions": stated}} | fields


def preferring(kind, term):
    wishes = [{"weight": 7, "pod_affinity_term": term}]
    return {kind: {"preferred_during_scheduling_ignored_during_execution": wishes}}


def spreading(term, action):
    term = {field: term[field] for field in ("topology_key", "label_selector")}
    return [term | {"max_skew": 2, "when_unsatisfiable": action}]


USES = {
    "required anti-affinity": lambda term: {"affinity": apart(term)},
    "required affinity": lambda term: {"affinity": near(term)},
    "preferred anti-affinity": lambda term: {"affinity": preferring("pod_anti_affinity", term)},
    "preferred affinity": lambda term: {"affinity": preferring("pod_affinity", term)},
    "hard spread": lambda term: {"topology_spread_constraints": spreading(term, "DoNotSchedule")},
    "soft spread": lambda term: {"topology_spread_constraints": spreading(term, "ScheduleAnyway")},
}
TERMS = {
    "mismatchLabelKeys": lambda id: selecting(("id", "Exists"), mismatch_label_keys=["id"]),
    "NotIn": lambda id: selecting(("id", "NotIn", id)),
    "beside a shared In": lambda id: selecting(("app", "In", "web"), ("id", "NotIn", id)),
    "beside a shared NotIn": lambda id: selecting(("tier", "NotIn", "0"), ("id", "NotIn", id)),
    "tenants of several pods": lambda id: selecting(("tenant", "NotIn", str(int(id) // 10))),
    "beside its own In": lambda id: selecting(("id", "In", id), ("tier", "NotIn", "0")),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", TERMS)
def test_the_weighs_grow_as_the_pods_do(kind, use, monkeypatch):
    weighs = []
    for count in (Selected, SelectedByTerms, TermOwners):

        def counted(self, family, weigh=count.weigh):
            weighs.append(family)
            return weigh(self, family)

        monkeypatch.setattr(count, "weigh", counted)

    def member(i):
        labels = {"app": "web", "id": str(i), "tier": str(i % 2), "tenant": str(i // 10)}
        return pod(f"p{i}", labels=labels, **USES[use](TERMS[kind](str(i))))

    def cost(pods):
        world = World()
        world.add(*(zoned(f"n{i}", "z", pods=1000) for i in range(pods + 1)))
        world.submit(pod("seed", labels={"app": "web", "id": "seed"}))
        weighs.clear()
        world.submit(*map(member, range(pods)))
        assert len(world.binds) > pods / 2
        return len(weighs)

    assert cost(160) < 6.5 * cost(40)  # 4 would be linear, and 16 quadratic


def history(seed):
    """The binds and evictions of a random history, and what Explain says of those that wait."""
    rng, world = Random(seed), World(seed=seed)
    world.add(*(zoned(f"n{i}", f"z{i % 4}", cpu=6) for i in range(12)))
    values = {"tier": "aab", "tenant": "abcdef", "id": [str(i) for i in range(40)]}
    for i in range(120):
        labels = {key: rng.choice(values[key]) for key in values if rng.random() < 0.9}
        keys = rng.choices(list(values), k=rng.choice([1, 1, 2, 3]))
        requirements = [(key, "NotIn", *rng.sample(values[key], rng.randint(1, 2))) for key in keys]
        requirements += rng.choice([[], [("tier", "In", "a")], [("tenant", "Exists")]])
        term = selecting(*requirements, topology_key=rng.choice([HOST, HOST, ZONE]))
        term["mismatch_label_keys"] = rng.choice([[], [], ["tenant"]])
        spec = rng.choice([*USES.values(), lambda term: {}])(term)
        world.submit(pod(f"p{i}", 1, labels=labels, priority=rng.choice([0, 0, 0, 5]), **spec))
        bound = [each for each in world.engine.queries.pods() if each.node]
        if bound and rng.random() < 0.4:
            world.report(rng.choice(bound).name)
    waiting = [each.name for each in world.engine.queries.pods() if each.sub_queue]
    return world.binds, world.exiting(), [world.explain(name) for name in waiting]


@pytest.mark.parametrize("seed", range(6))
def test_the_decisions_are_those_of_one_column_for_each_whole_selector(seed, monkeypatch):
    shared = history(seed)
    assert len(shared[0]) > 50
    monkeypatch.setattr(AffinityTerm, "base", lambda term: term)
    monkeypatch.setattr(PodCounts, "parts", lambda self, count: CountParts(self.column(count), []))
    assert history(seed) == shared
