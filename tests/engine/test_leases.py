"""Node leases, on an injected clock."""

from types import SimpleNamespace

import pytest

from podyard_service.loop import node_leases as module
from tests.support.builders import node, pod


@pytest.fixture
def clock(world, monkeypatch):
    def now():
        return world.now

    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=now, time=now))


def seconds_until_lost(world, returns_a_second, overlap=0):
    """After a start with 1,000 nodes, of which n0 never comes back."""
    names = [f"n{i}" for i in range(1000)]
    world.add(*map(node, names))
    world.engine.attach_agent(names, "agent", (), world.now)
    leases = module.NodeLeases(30)
    leases.begin(world.engine, world.now, overlap)
    for second in range(1, 200):
        world.now += 1
        for _ in range(min(returns_a_second, len(names) - 1)):
            leases.served(names.pop())
        if leases.review(outage=False):
            for name in leases.take_expired():
                world.engine.mark_unreachable(name, world.now)
        if world.engine.queries.node("n0").silent_since is not None:
            return second, sum(
                n.silent_since is not None for n in world.engine.queries.nodes().values()
            )
    pytest.fail("the lease never ran out")


@pytest.mark.parametrize(
    ("returns_a_second", "outcome"),
    [(1, (30, 970)), (100, (30, 1)), (20, (54, 1)), (10, (90, 100))],
    ids=["a trickle", "all back in time", "a long rush", "a rush without end"],
)
def test_a_lease_outlasts_a_rush_of_returning_agents(world, clock, returns_a_second, outcome):
    assert seconds_until_lost(world, returns_a_second) == outcome


def test_leases_start_once_an_earlier_leader_can_extend_them_no_more(world, clock):
    assert seconds_until_lost(world, 100, overlap=3) == (33, 1)


def test_neither_a_stall_nor_a_forced_delete_cuts_that_wait_short(world, clock):
    world.add(node("n"))
    world.attach("n")
    world.submit(pod("p", at_most_once=True))
    leases = module.NodeLeases(30)
    leases.begin(world.engine, world.now, overlap=3)
    leases.review(outage=True)
    world.engine.restart_leases(world.now)
    assert leases.seconds_left("n") == 33
    world.engine.delete_node("n", True, world.now)
    assert world["p"].backoff_until == world.now + 3 + 30 * 1.25
