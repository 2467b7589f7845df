"""NoExecute taints, conditions, cordons and drains."""

import pytest

from podyard.v1 import pod_pb2
from podyard_storage.store import Store
from tests.support.builders import budget, node, pod
from tests.support.world import World

BROKEN = {"key": "broken", "effect": "NoExecute"}


def tolerating(name, seconds=None):
    return pod(name, tolerations=[BROKEN | {"toleration_seconds": seconds}])


def condition(kind, status):
    return {"set_conditions": [{"type": kind, "status": status}]}


def test_a_pod_that_gains_the_cordons_toleration_binds(world):
    world.add(node("n", unschedulable=True))
    world.submit(pod("p"))
    assert (
        world["p"].status_reason.message == "0/1 nodes are available: 1 node(s) were unschedulable."
    )
    toleration = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}
    world.update("p", tolerations={"items": [toleration]})
    assert world.where("p") == "n"


def test_a_no_execute_taint_evicts_each_pod_when_its_toleration_ends(world):
    world.add(node("n"))
    world.submit(pod("plain"), tolerating("minute", 60), tolerating("for-good"))
    world.advance(500)
    world.patch("n", set_taints=[BROKEN])
    assert world.exiting() == ["plain"]
    assert world.evicts[0].eviction.cause == pod_pb2.CAUSE_TAINTED
    world.evicted()
    world.advance(59)
    assert world.exiting() == []
    world.advance(1)
    assert world.exiting() == ["minute"]


def test_removing_the_taint_in_time_spares_the_pod(world):
    world.add(node("n", taints=[BROKEN]))
    world.submit(tolerating("p", 60))
    world.patch("n", remove_taints=[{"key": "broken"}])
    world.advance(100)
    assert (world.evicts, world.engine.queries.next_work(world.now)) == ([], None)


def test_the_deadline_outlasts_restarts_and_registrations(tmp_path):
    world = World(store=Store.open(str(tmp_path / "podyard.db")))
    world.add(node("n"))
    world.submit(tolerating("p", 60))
    world.add(node("n", taints=[BROKEN]))
    due = world.now + 60
    world.advance(30)
    world.add(node("n", cpu=8, taints=[BROKEN]))
    world.restart()
    assert world.engine.queries.next_work(world.now) == due
    world.store.close()


def test_an_expelled_pod_does_not_return_to_be_expelled_again(world):
    world.add(node("n", taints=[BROKEN]))
    world.submit(tolerating("p", 0))
    world.advance(1)
    world.evicted()
    assert "would evict it again" in world["p"].status_reason.message
    world.patch("n", remove_taints=[BROKEN])
    assert world.where("p") == "n"


@pytest.mark.parametrize(
    ("kind", "bad", "good", "takes_sized_pods"),
    [
        ("Ready", "False", "True", False),
        ("Ready", "Unknown", "True", False),
        ("DiskPressure", "True", "False", False),
        ("PIDPressure", "True", "False", False),
        ("NetworkUnavailable", "True", "False", False),
        ("MemoryPressure", "True", "False", True),
    ],
)
def test_a_bad_condition_acts_as_its_taint(world, kind, bad, good, takes_sized_pods):
    world.add(node("n"))
    world.patch("n", **condition(kind, bad))
    world.submit(
        pod("best-effort"), pod("sized", 1), pod("any", tolerations=[{"operator": "Exists"}])
    )
    bound = [bool(each.node) for each in world.engine.queries.pods()]
    assert bound == [False, takes_sized_pods, True]
    world.patch("n", **condition(kind, good))
    assert all(each.node for each in world.engine.queries.pods())


def test_a_node_that_is_not_ready_loses_its_pods_after_five_minutes(world):
    world.add(node("n"))
    world.submit(pod("p"))
    world.patch("n", **condition("Ready", "False"))
    world.advance(299)
    world.patch("n", set_conditions=[{"type": "Ready", "status": "False", "message": "still"}])
    assert world.exiting() == []
    world.advance(1)
    assert world.exiting() == ["p"]


@pytest.mark.parametrize(
    "limit", [{"min_available": 2}, {"max_unavailable": 1}, {"min_available": "60%"}]
)
def test_a_drain_evicts_no_faster_than_the_budget_allows(world, limit):
    def once():
        response = world.whole(world.engine.drain_node, "a", None)
        world.step()
        return len(response.evicted), set(response.blocked.values()), response.remaining

    world.add(node("a"))
    world.apply(budget("web", {"app": "web"}, **limit))
    world.submit(pod("free"), *(pod(f"web{i}", labels={"app": "web"}) for i in range(3)))
    assert once() == (2, {"web"}, 4)
    assert once() == (0, {"web"}, 4)
    world.evicted()
    assert once() == (0, {"web"}, 2)
    world.add(node("b"))
    for remaining in (2, 1):
        assert once()[::2] == (1, remaining)
        world.evicted()
    assert {each.node.name for each in world.engine.queries.pods()} == {"b"}
    assert world["web0"].attempts[0].cause == pod_pb2.CAUSE_DRAINED


def test_a_drained_pod_that_tolerates_the_cordon_stays_away_until_it_is_lifted(world):
    world.add(node("a"))
    world.submit(pod("p", tolerations=[{"operator": "Exists"}]))
    world.whole(world.engine.drain_node, "a", None)
    world.evicted()
    assert world["p"].status_reason.message == "0/1 nodes are available: 1 node(s) had drained it."
    world.patch("a", unschedulable=False)
    assert world.where("p") == "a"


def test_a_pod_that_a_drain_has_ended_counts_against_its_budget_until_it_is_deleted(world):
    world.add(node("a"))
    world.apply(budget("web", {"app": "web"}, max_unavailable=1))
    world.submit(*(pod(f"p{i}", labels={"app": "web"}, requeue="Never") for i in range(3)))
    assert world.whole(world.engine.drain_node, "a", None).evicted == ["default/p2"]
    world.evicted()
    assert not world.whole(world.engine.drain_node, "a", None).evicted
    world.delete("p2")
    assert world.whole(world.engine.drain_node, "a", None).evicted == ["default/p1"]
