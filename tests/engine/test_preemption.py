"""Victims, nominations and what follows. The recorded corpus covers the choice of victims."""

import pytest

from podyard.v1 import pod_pb2
from podyard_service.engine.errors import Invalid, WrongState
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_storage.store import Store
from tests.support.builders import (
    HOST,
    ZONE,
    apart,
    budget,
    node,
    pod,
    priority_class,
    running,
    spread,
    term,
    zoned,
)
from tests.support.world import World


def slow(name, cpu, priority=0, **spec):
    return pod(name, cpu, priority=priority, termination_grace_period_seconds=300, **spec)


def nominated(world, name):
    return world[name].nominated and world[name].nominated.name


@pytest.fixture
def waiting(world):
    """`high` has evicted `low`, which fills the only node and is still exiting."""
    world.add(node("n1", 4))
    world.submit(slow("low", 4))
    world.submit(pod("high", 4, priority=10))
    return world


def test_the_nomination_and_the_eviction_are_one_step(waiting):
    (evict,) = waiting.evicts
    assert sorted(waiting.written) == ["high", "low"]
    assert (evict.eviction.cause, evict.eviction.preemptor) == (
        pod_pb2.CAUSE_PREEMPTED,
        "default/high",
    )
    assert evict.eviction.deadline == waiting.now + 300
    assert (waiting.where("high"), nominated(waiting, "high")) == ("unschedulable", "n1")
    assert waiting["high"].victims == ("default/low",)


def test_the_preemptor_binds_after_the_exit_and_the_victim_keeps_its_place_in_line(waiting):
    waiting.submit(pod("later", 4))
    waiting.evicted("low")
    assert (waiting.where("high"), waiting.where("low")) == ("n1", "unschedulable")
    waiting.report("high")
    assert [name for name, _ in waiting.binds] == ["low", "high", "low"]
    assert [each.number for each in waiting["low"].attempts] == [1, 2]


def test_a_victim_with_requeue_never_fails(world):
    world.add(node("n", 1))
    world.submit(pod("low", 1, requeue="Never"))
    world.submit(pod("high", 1, priority=1))
    world.evicted()
    assert (world.where("low"), world["low"].status_reason.reason) == ("Failed", "Preempted")
    assert "default/high" in world["low"].status_reason.message


def test_a_nominee_does_not_preempt_again_while_its_victims_exit(waiting):
    waiting.add(node("n2", 4), settle=False)
    waiting.patch("n2", unschedulable=True)
    waiting.submit(pod("lowest", 4, priority=-5, tolerations=[{"operator": "Exists"}]))
    waiting.patch("n2", unschedulable=False)
    waiting.advance(100)
    assert waiting.exiting() == ["low"]


def test_a_nominee_takes_another_node_that_frees_first_and_those_it_held_back_wake(world):
    world.add(node("n1", 4), node("n2", 4))
    world.submit(slow("low", 2, node_name="n1"), pod("top", 4, priority=99, node_name="n2"))
    world.submit(pod("high", 4, priority=10))
    world.submit(pod("small", 2))
    assert world.where("small") == "unschedulable"
    world.report("top")
    assert (world.where("high"), world.where("small")) == ("n2", "n1")


def test_a_nomination_on_a_deleted_node_is_cleared(waiting):
    waiting.engine.delete_node("n1", True, waiting.now)
    waiting.step()
    assert nominated(waiting, "high") is None
    waiting.add(node("n2", 4))
    assert waiting.where("high") == "n2"


def test_nothing_is_evicted_for_a_pod_that_would_still_not_fit(world):
    world.add(node("n", 4))
    world.submit(pod("low", 1), pod("top", 3, priority=100))
    world.submit(pod("middle", 2, priority=50))
    assert (world.evicts, nominated(world, "middle")) == ([], None)
    world.report("top")
    assert (world.evicts, world.where("middle")) == ([], "n")


def test_an_exit_wakes_a_pod_that_can_preempt_only_now(world):
    world.add(node("n", 4))
    world.submit(pod("low", 2), pod("top", 2, priority=100))
    world.submit(pod("middle", 4, priority=50))
    world.report("top")
    assert world.exiting() == ["low"]


def test_a_higher_pod_takes_the_place_with_no_further_eviction(waiting):
    waiting.submit(pod("higher", 4, priority=20))
    assert (nominated(waiting, "higher"), nominated(waiting, "high")) == ("n1", None)
    assert len(waiting.evicts) == 1
    waiting.evicted("low")
    assert waiting.where("higher") == "n1"


def test_an_equal_cannot_take_the_place(waiting):
    waiting.submit(pod("equal", 4, priority=10))
    waiting.evicted("low")
    assert (waiting.where("high"), waiting.where("equal")) == ("n1", "unschedulable")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda world: world.cancel("high"),
        lambda world: world.update("high", priority=-1),
        lambda world: world.patch("n", set_labels={"disk": "hdd"}),
        lambda world: world.submit(pod("top", 1, priority=99)),
    ],
)
def test_pods_held_back_wake_when_a_nomination_ends_or_cannot_be_met(world, spoil):
    world.add(node("n", 4, labels={"disk": "ssd"}))
    world.submit(slow("low", 2))
    world.submit(pod("high", 4, priority=10, node_selector={"disk": "ssd"}))
    world.submit(pod("small", 1))
    assert world.where("small") == "unschedulable"
    spoil(world)
    assert (nominated(world, "high"), world.where("small")) == (None, "n")


def test_evictions_in_flight_have_spent_the_budget(world):
    world.add(*(node(name, 1) for name in "abc"))
    world.apply(budget("web", {"app": "web"}, min_available=1))
    world.submit(*(slow(f"web{i}", 1, labels={"app": "web"}) for i in range(2)), slow("dear", 1, 5))
    world.submit(pod("first", 1, priority=10), pod("second", 1, priority=10))
    assert [name[:3] for name in world.exiting()] == ["dea", "web"]


def test_the_younger_of_two_equals_is_the_victim(world):
    world.add(node("a", 1), node("b", 1))
    world.submit(pod("bound-first", 1), pod("started-first", 1))
    world.report("started-first", running)
    world.advance(5)
    world.report("bound-first", running)
    world.submit(pod("high", 1, priority=1))
    assert world.exiting() == ["bound-first"]


def test_victims_of_a_zone_wide_rule_do_not_take_turns_to_return(world):
    world.add(zoned("a", "z"), zoned("b", "z"))
    world.submit(slow("v1", 1, labels={"app": "x"}), settle=False)
    world.patch("b", unschedulable=True)
    world.submit(slow("v2", 1, labels={"app": "x"}))
    world.patch("b", unschedulable=False)
    world.submit(pod("high", 1, priority=9, affinity=apart(term(ZONE, app="x"))))
    world.evicted("v1")
    world.advance(5)
    assert (world.where("v1"), nominated(world, "high")) == ("unschedulable", "a")
    world.evicted("v2")
    assert (world.where("high"), len(world.evicts)) == ("a", 2)


@pytest.fixture
def shunning(world):
    """`high` is nominated for "a", and shuns both its victims. One of them has exited."""
    world.add(zoned("a", "x"))
    world.submit(slow("v1", 1, labels={"app": "v"}), slow("v2", 1, labels={"app": "v"}))
    world.submit(pod("high", 1, priority=9, affinity=apart(term(HOST, app="v"))))
    world.evicted("v1")
    return world


def test_a_victim_does_not_return_to_the_node_whose_nominee_shuns_it(shunning):
    assert shunning.where("v1") == "unschedulable"
    shunning.evicted("v2")
    assert (shunning.where("high"), len(shunning.evicts)) == ("a", 2)


def test_such_a_victim_wakes_when_the_nomination_ends(shunning):
    shunning.cancel("high")
    assert shunning.where("v1") == "a"


def test_a_nominee_binds_at_once_if_its_victims_matter_only_to_spreading(world):
    world.add(zoned("a", "x", 8), zoned("b", "y", 0))
    world.submit(slow("low", 1, labels={"app": "r"}))
    constraints = [spread(ZONE, app="r")]
    world.submit(
        pod("high", 1, priority=9, labels={"app": "r"}, topology_spread_constraints=constraints)
    )
    assert (world.where("high"), world.exiting()) == ("a", ["low"])


def test_a_new_neighbour_that_shuns_a_nominee_clears_its_nomination(world):
    world.add(zoned("a", "x", 4), zoned("b", "x", 1))
    world.submit(slow("low", 4))
    world.submit(pod("high", 4, priority=9, labels={"app": "h"}))
    world.submit(pod("neighbour", 1, priority=9, affinity=apart(term(ZONE, app="h"))))
    assert (world.where("neighbour"), nominated(world, "high")) == ("b", None)


def test_one_exit_does_not_try_every_nominee(world, monkeypatch):
    world.add(*(node(f"n{i}", 1) for i in range(200)))
    world.submit(*(slow(f"low{i}", 1) for i in range(200)))
    world.submit(*(pod(f"high{i}", 1, priority=1) for i in range(200)))
    last = next(iter(world["high199"].nominated.pods))
    tried, original = [], RankingCache.of
    monkeypatch.setattr(RankingCache, "of", lambda self, s: tried.append(s) or original(self, s))
    world.evicted(last.name)
    assert world["high199"].node
    assert len(tried) <= 4


def test_nominations_and_resolved_classes_survive_a_restart(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")))
    world.add(node("n", 4))
    world.apply(priority_class("polite", 50, preemption_policy="Never"))
    world.submit(slow("low", 2))
    world.submit(pod("high", 4, priority=10), pod("polite", 4, priority_class_name="polite"))
    world.submit(pod("small", 1))
    world.remove("PriorityClass", "polite")
    world.restart()
    world.step()
    assert (world.written, world.exiting(), nominated(world, "high")) == ([], ["low"], "n")
    assert (world["polite"].shape.priority, world["polite"].shape.preempts) == (50, False)
    assert world["high"].victims == ("default/low",)
    world.store.close()


def test_classes_are_resolved_at_admission(world):
    world.submit(pod("before"))
    world.apply(priority_class("usual", 7, global_default=True), priority_class("idle", -(2**31)))
    world.submit(pod("plain"), pod("named", priority_class_name="idle"), pod("own", priority=3))
    world.apply(priority_class("usual", 8, global_default=True))
    priorities = [each.shape.priority for each in world.engine.queries.pods()]
    assert priorities == [0, 7, -(2**31), 3]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"priority_class_name": "unknown"}, "priority_class_name"),
        ({"priority_class_name": "polite", "priority": 1}, "priority"),
        (
            {"priority_class_name": "polite", "preemption_policy": "PreemptLowerPriority"},
            "preemption",
        ),
        ({"scheduler_name": "volcano"}, "scheduler_name"),
    ],
)
def test_a_pod_at_odds_with_the_classes_or_profiles_refuses_its_batch(world, spec, field):
    world.apply(priority_class("polite", 5, preemption_policy="Never"))
    with pytest.raises(Invalid, match=rf"pods\[1\]\.spec\.{field}"):
        world.submit(pod("good"), pod("bad", **spec))
    assert not list(world.engine.queries.pods())


def test_there_is_one_default_class_and_it_can_be_handed_over(world):
    world.apply(priority_class("a", 1, global_default=True))
    with pytest.raises(Invalid, match="a and b"):
        world.apply(priority_class("b", 2, global_default=True))
    world.apply(priority_class("b", 2, global_default=True), priority_class("a", 1))
    world.submit(pod("p"))
    assert world["p"].shape.priority == 2


def test_a_waiting_pods_priority_can_be_raised_but_not_a_bound_ones(world):
    world.add(node("n", 1))
    world.apply(priority_class("urgent", 9))
    world.submit(pod("first", 1), pod("second", 1, priority=0))
    with pytest.raises(WrongState, match="bound"):
        world.update("first", priority=99)
    world.update("second", priority_class_name="urgent")
    assert world.exiting() == ["first"]
