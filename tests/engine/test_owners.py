"""The owners in a queue: their accounts, their limits and their turns."""

import pytest

from podyard_service.engine.errors import Invalid
from tests.support.builders import job, node, pod, queue
from tests.support.owners import start_as, submit_as
from tests.support.world import World


def run_array(world, owner, settle=True, **spec):
    """Start an array that is named after its owner."""
    start_as(world, owner, job(owner, 1000, pod("", 1, queue="a", **spec)), settle=settle)


def counts(world, *names):
    return [len(world.tasks(name)) for name in names]


def cpus(world, name="a"):
    owners = world.engine.queries.queue_owners(name, world.now)
    return [(each.name, each.used["cpu"]) for each in owners]


def account(world, name):
    return world.parts.cluster.queue_tree.account_of(world[name].shape)


def test_settings_come_from_the_nearest_queue_and_the_least_owner_limit_holds(world):
    on = {"usage_half_life_seconds": 60, "share_among_owners": True, "order": "ShortFirst"}
    off = {"usage_half_life_seconds": 0, "share_among_owners": False, "order": "Arrival"}
    world.apply(
        queue("top", owner_limit={"cpu": "4", "pods": "9"}, **on),
        queue("a", parent="top"),
        queue("b", parent="top", owner_limit={"cpu": "8", "pods": "2"}, **off),
    )
    found = {
        name: (each.half_life, each.shares_among_owners, each.short_first, each.owner_limit)
        for name, each in world.engine.queries.queues().items()
    }
    assert found["a"] == (60, True, True, {"cpu": 4000, "pods": 9})
    assert found["b"] == (0, False, False, {"cpu": 4000, "pods": 2})
    assert found["default"] == (0, False, False, {})


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"order": "shortest"}, "order.*'shortest' is not one of Arrival, ShortFirst"),
        ({"owner_limit": {"cpus": "1"}}, "owner_limit.*'cpus' is not a resource"),
        ({"owner_limit": {"cpu": "-1"}}, r"owner_limit\[cpu\]"),
        (
            {"owner_limit": {"cpu": "1"}, "default_requests": {"cpu": "2"}},
            r"default_requests\[cpu\].*more than the owner limit",
        ),
    ],
)
def test_bad_settings_are_refused(world, spec, problem):
    with pytest.raises(Invalid, match=problem):
        world.apply(queue("a", **spec))


def test_pods_that_differ_only_in_owner_share_a_ranking(world):
    world.add(node("n"))
    submit_as(world, "ann", pod("p", 1))
    submit_as(world, "bob", pod("q", 1))
    one, other = world["p"].shape, world["q"].shape
    assert (one.owner, other.owner) == ("ann", "bob")
    assert one.ranking_shape
    assert one.ranking_shape is other.ranking_shape


def test_owners_are_counted_when_a_busy_queue_starts_to_tell_them_apart(store):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(queue("a"))
    submit_as(world, "ann", pod("p", 1, queue="a"), pod("q", 1, queue="a"))
    submit_as(world, "bob", pod("r", 4, queue="a"), pod("elsewhere", 1))
    world.cancel("q")
    assert (cpus(world), str(account(world, "p"))) == ([], "queue a")
    world.apply(queue("a", owner_limit={"cpu": "6"}))
    for change in (lambda: world.apply(queue("b")), world.restart, world.step):
        assert cpus(world) == [("bob", "4"), ("ann", "2")]
        assert account(world, "p").terminating["cpu"] == 1000
        change()
    world.evicted()
    world.report("r")
    assert (cpus(world), str(account(world, "p"))) == ([("ann", "1")], "owner ann in queue a")


def test_a_nominee_is_counted_for_its_owner(world):
    world.add(node("n", 2))
    world.apply(queue("a"))
    submit_as(world, "ann", pod("low", 2, queue="a"))
    submit_as(world, "bob", pod("high", 1, queue="a", priority=1))
    world.apply(queue("a", share_among_owners=True))
    assert cpus(world) == [("ann", "2"), ("bob", "1")]
    world.evicted()
    assert cpus(world) == [("bob", "1")]


@pytest.mark.parametrize(("shares", "key"), [(True, 0.25), (False, 0)])
def test_an_owner_has_a_key_only_if_the_queue_shares_among_owners(world, shares, key):
    world.add(node("n", 8))
    world.apply(queue("a", weight=5, share_among_owners=shares, owner_limit={"cpu": "8"}))
    submit_as(world, "ann", pod("p", 2, queue="a"))
    world.parts.cluster.queue_tree.refresh()
    assert account(world, "p").key == key


def test_each_owner_stops_at_the_owner_limit(world):
    world.add(node("n", 16))
    world.apply(queue("a", limit=7, owner_limit={"cpu": "3"}))
    for owner in ("ann", "bob", "cat"):
        run_array(world, owner)
    assert counts(world, "ann", "bob", "cat") == [3, 3, 1]


def test_demand_stops_at_the_owner_limit(world):
    world.apply(queue("a", owner_limit={"cpu": "3"}))
    for owner in ("ann", "bob"):
        run_array(world, owner)
    assert [each.count for each in world.whole(world.engine.queries.demand)] == [3, 3]


def test_a_pod_at_its_owners_limit_says_so_and_starts_when_one_ends(world):
    world.add(node("n", 8))
    world.apply(queue("a", owner_limit={"pods": "1"}))
    submit_as(world, "ann", pod("p", 1, queue="a"), pod("q", 1, queue="a"))
    assert "owner ann in queue a" in world["q"].status_reason.message
    world.report("p")
    assert world.where("q") == "n"


@pytest.mark.parametrize(("shares", "tasks"), [(True, [3, 3, 3]), (False, [9, 0, 0])])
def test_owners_take_turns(world, shares, tasks):
    world.apply(queue("a", share_among_owners=shares))
    for owner in ("ann", "bob", "cat"):
        run_array(world, owner)
    world.add(node("n", 9))
    assert counts(world, "ann", "bob", "cat") == tasks


def test_an_owner_with_more_past_use_yields(world):
    world.add(node("n", 16))
    world.apply(queue("a", share_among_owners=True, usage_half_life_seconds=60))
    submit_as(world, "ann", pod("p", 16, queue="a"))
    world.advance(60)
    world.report("p")
    run_array(world, "ann", settle=False)
    run_array(world, "bob")
    assert counts(world, "ann", "bob") == [4, 12]


def test_priority_preempts_between_owners_whatever_their_shares(world):
    world.add(node("n", 4))
    world.apply(queue("a", share_among_owners=True))
    submit_as(world, "ann", pod("small", 1, queue="a"))
    submit_as(world, "bob", pod("large", 3, queue="a", priority=1))
    submit_as(world, "bob", pod("more", 1, queue="a", priority=1))
    assert world.exiting() == ["small"]
    world.evicted()
    assert (world.where("more"), world["small"].node) == ("n", None)
