"""Nodes whose leases run out. The lease is 30 s, so the margin after it is 7.5 s."""

import pytest

from podyard.v1 import pod_pb2
from podyard_storage.store import Store
from tests.support.builders import job, node, pod, running
from tests.support.world import World

UNREACHABLE = "node.kubernetes.io/unreachable"


def tolerating(name, seconds, **spec):
    toleration = {"key": UNREACHABLE, "effect": "NoExecute", "toleration_seconds": seconds}
    return pod(name, 1, tolerations=[toleration], **spec)


def fleet(world, size, make=lambda name: pod(name, 1)):
    """Nodes n0, n1 ... with agents, each running the pod of its number, and one spare node."""
    for index in range(size):
        world.add(node(f"n{index}", 1))
        world.attach(f"n{index}", f"agent{index}")
        world.submit(make(f"p{index}"))
        world.report(f"p{index}", running)
    world.add(node("spare", 64))
    return world


def moved(world):
    return [each.name for each in world.engine.queries.pods() if len(each.attempts) > 1]


def test_a_silent_node_is_tainted_and_loses_its_pods_when_their_toleration_ends(world):
    fleet(world, 1).silence("n0")
    taints = world.engine.queries.node("n0").taints
    assert {(each.key, each.effect) for each in taints} == {
        (UNREACHABLE, "NoSchedule"),
        (UNREACHABLE, "NoExecute"),
    }
    world.advance(299)
    assert world.where("p0") == "n0"
    world.advance(1)
    assert (world.where("p0"), world["p0"].attempts[0].cause) == ("spare", pod_pb2.CAUSE_NODE_LOST)
    assert not world.report("p0", attempt=1)


def test_a_node_that_returns_in_time_keeps_its_pods_and_sheds_its_taints(world):
    fleet(world, 1).silence("n0")
    world.advance(200)
    world.attach("n0", "agent0", held={(world["p0"].uid, 1)})
    world.advance(1000)
    status = world.engine.queries.node("n0").message.status
    assert (moved(world), world.engine.queries.node("n0").taints, status.conditions) == ([], (), [])


def test_a_pod_that_tolerates_it_for_good_stays(world):
    fleet(world, 1, lambda name: tolerating(name, None)).silence("n0")
    world.advance(10**6)
    assert world.where("p0") == "n0"


def test_no_toleration_is_shorter_than_the_margin(world):
    fleet(world, 1, lambda name: tolerating(name, 0, at_most_once=True)).silence("n0")
    world.advance(7)
    assert world.where("p0") == "n0"
    world.advance(0.5)
    assert world.where("p0") == "spare"


@pytest.mark.parametrize("cancelled_first", [True, False])
def test_an_eviction_that_no_agent_confirms_ends_once_the_node_is_silent(world, cancelled_first):
    fleet(world, 1)
    if cancelled_first:
        world.cancel("p0")
        world.advance(100)
    world.silence("n0")
    world.cancel("p0")
    world.advance(30)
    assert (world.where("p0"), world["p0"].status_reason.reason) == ("Failed", "Cancelled")


def test_evictions_pause_while_most_nodes_are_silent(world):
    fleet(world, 5, lambda name: tolerating(name, 0))
    for name in ("n0", "n1", "n2"):
        world.silence(name)
        world.advance(2)
    world.advance(5000)
    assert moved(world) == []
    world.attach("n0", "agent0", held={(world["p0"].uid, 1)})
    world.advance(31)
    assert moved(world) == []
    world.advance(7)
    assert moved(world) == ["p1", "p2"]


def test_nodes_that_died_long_ago_pause_nothing(world):
    fleet(world, 4)
    for name in ("n0", "n1", "n2"):
        world.silence(name)
        world.advance(1000)
    assert moved(world) == ["p0", "p1", "p2"]


def test_after_an_outage_a_silent_node_gets_a_whole_lease(tmp_path):
    world = fleet(World(store=Store.open(str(tmp_path / "podyard.db"))), 1)
    world.silence("n0")
    world.now += 5000
    world.restart()
    world.engine.restart_leases(world.now)
    world.advance(37)
    assert moved(world) == []
    world.advance(1)
    assert moved(world) == ["p0"]
    world.store.close()


def test_an_at_most_once_pod_outwaits_the_lease_of_a_node_that_is_deleted_by_force(world):
    fleet(world, 1, lambda name: pod(name, 1, at_most_once=True))
    world.engine.delete_node("n0", True, world.now)
    world.update("p0", priority=5)
    assert world.evicts[0].eviction.deadline == world.now
    world.advance(37)
    assert world.where("p0") == "backoff"
    world.advance(1)
    assert world.where("p0") == "spare"


def test_after_a_restore_an_attempt_that_the_agent_lacks_is_not_bound_again(world):
    world.add(node("n"))
    world.attach("n")
    world.submit(pod("p"))
    world.engine.attach_agent(["n"], "agent-1", (), world.now, ahead=True)
    world.step()
    assert [each.number for each in world["p"].attempts] == [1, 2]


def test_a_long_grace_period_does_not_keep_a_pod_on_a_silent_node(world):
    fleet(world, 1).cancel("p0", grace=86400)
    world.silence("n0")
    world.advance(300)
    assert world.where("p0") == "Failed"


def test_a_refused_agent_keeps_its_pods_only_while_it_goes_on_asking(world):
    fleet(world, 1, lambda name: tolerating(name, 0)).silence("n0")
    for _ in range(10):
        world.engine.refuse_agent(["n0"], "agent0", world.now)
        world.advance(10)
    assert moved(world) == []
    world.advance(60)
    assert moved(world) == ["p0"]


def test_an_at_most_once_replica_is_not_replaced_within_the_lease_either(world):
    world.add(node("a"))
    world.attach("a")
    world.start(job("r", 1, pod("", at_most_once=True, requeue="Never"), keep_running=True))
    world.add(node("b"))
    world.engine.delete_node("a", True, world.now)
    world.advance(37)
    assert len(world.binds) == 1
