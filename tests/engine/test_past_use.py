"""Fair share with a half-life, judged against sums over the attempts that the tests make."""

from collections import Counter
from random import Random

import pytest

from podyard_service.engine.errors import Invalid
from tests.support.builders import GPU, job, node, pod, queue
from tests.support.owners import start_as, submit_as
from tests.support.world import World

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400


def decaying(name, half_life=HOUR, **spec):
    return queue(name, usage_half_life_seconds=half_life, **spec)


def past(world, name):
    return world.engine.queries.queue_status(name, world.now).past_share


def array(name, cpu=1):
    return job(name, 100_000, pod("", cpu, queue=name))


def use(world, name, cpu, seconds):
    """Run one pod in a queue for so long."""
    own = f"used-{len(world.binds)}"
    world.submit(pod(own, cpu, queue=name))
    world.advance(seconds)
    world.report(own)


def contest(world, *names):
    """How many tasks each queue gets when all come to an idle cluster at once."""
    world.start(*map(array, names))
    return [len(world.tasks(name)) for name in names]


def stored_users(store):
    return sorted(row.key for row in store.load_usages() if row.key.startswith("past/"))


def test_past_use_grows_toward_what_is_held_and_then_halves(world):
    world.add(node("n", 8))
    world.apply(decaying("a"))
    world.submit(pod("p", 4, queue="a"))
    seen = [past(world, "a")]
    for _ in range(2):
        world.advance(HOUR)
        seen.append(past(world, "a"))
    world.report("p")
    world.advance(HOUR)
    assert [*seen, past(world, "a")] == pytest.approx([0, 1 / 4, 3 / 8, 3 / 16])


def test_shares_of_a_gpu_count_as_fractions(world):
    world.add(node("n", 8, gpu=2))
    world.apply(decaying("a"))
    shared = pod("p", queue="a")
    shared.spec.gpu.share_milli = 500
    world.submit(shared, pod("q", resources={GPU: 1}, queue="a"))
    world.advance(HOUR)
    world.report("p")
    assert past(world, "a") == pytest.approx(0.75 / 2)


@pytest.mark.parametrize("seed", range(5))
def test_past_use_is_the_weighted_sum_of_each_second_across_restarts(store, seed):
    rng, world = Random(seed), World(store=store)
    half_lives = {"top": 300, "a": 20, "b": 300}
    world.add(node("n", 1000, pods=1000))
    world.apply(
        decaying("top", 300, share_among_owners=True),
        decaying("a", 20, parent="top"),
        queue("b", parent="top"),
    )
    running, seconds = {}, []  # for each second so far, what ran in it

    def expected(name, owner=None):
        kept, average = 0.5 ** (1 / half_lives[name]), 0
        for pods in seconds:
            held = sum(n for q, who, n in pods if name in (q, "top") and owner in (who, None))
            average = average * kept + held * (1 - kept)
        return average / 1000

    for step in range(60):
        if running and rng.random() < 0.4:
            name = rng.choice(sorted(running))
            del running[name]
            world.report(name)
        else:
            own = running[f"p{step}"] = rng.choice("ab"), rng.choice("xy"), rng.randint(2, 9)
            submit_as(world, own[1], pod(f"p{step}", own[2], queue=own[0]))
        if rng.random() < 0.2:
            world.restart()
        if rng.random() < 0.2:
            world.apply(queue("other", weight=step))
        passing = rng.randint(1, 15)
        seconds += [list(running.values())] * passing
        world.advance(passing)
        for name in half_lives:
            assert past(world, name) == pytest.approx(expected(name), abs=1e-7)
            held = sum(n for q, _, n in running.values() if name in (q, "top")) / 1000
            world.parts.cluster.queue_tree.refresh()
            key = world.engine.queries.queues()[name].key
            assert key == pytest.approx((held + expected(name)) / 2, abs=1e-7)
        for name in "ab":
            owners = world.engine.queries.queue_owners(name, world.now)
            found = Counter({each.name: each.past_share for each in owners})
            for owner in "xy":
                assert found[owner] == pytest.approx(expected(name, owner), abs=1e-7)


@pytest.mark.parametrize(
    ("idle", "tasks"), [(0, [0, 16]), (WEEK, [4, 12]), (2 * WEEK, [6, 10]), (99 * WEEK, [8, 8])]
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_queue_that_had_the_whole_cluster_yields_until_that_fades(store, restart, idle, tasks):
    world = World(store=store)
    world.add(node("n", 16))
    world.apply(decaying("a", WEEK), decaying("b", WEEK))
    use(world, "a", 16, 30 * WEEK)
    world.now += idle
    if restart:
        world.restart()
    assert contest(world, "a", "b") == tasks


def test_one_burst_does_not_give_an_idle_cluster_to_the_queue_with_less_past_use(world):
    world.add(node("n", 16))
    world.apply(decaying("a", WEEK), decaying("b", WEEK))
    use(world, "a", 16, HOUR)
    assert contest(world, "a", "b") == [8, 8]


def test_a_guarantee_comes_before_past_use(world):
    world.add(node("n", 16))
    world.apply(decaying("a", guarantee=5), decaying("b"))
    use(world, "a", 16, 30 * HOUR)
    assert contest(world, "a", "b") == [5, 11]


def test_past_use_of_a_larger_cluster_does_not_outweigh_a_guarantee(world):
    world.add(node("large", 160))
    world.apply(decaying("a", guarantee=2), decaying("b"))
    use(world, "a", 160, 30 * HOUR)
    world.engine.delete_node("large", False, world.now)
    world.add(node("small", 4))
    assert (past(world, "a"), contest(world, "a", "b"), world.exiting()) == (1, [2, 2], [])


@pytest.mark.parametrize(
    ("cpu", "half_lives"), [(1, (600, 600)), (2, (3000, 3000)), (1, (600, 0)), (1, (60, 900))]
)
def test_shares_converge_to_the_weights(world, cpu, half_lives):
    world.add(node("n", 16))
    world.apply(decaying("a", half_lives[0], weight=3), decaying("b", half_lives[1]))
    world.start(array("a", cpu), array("b", cpu))
    held = Counter()
    for minute in range(200):
        world.advance(60)
        for each in [each for each in world.engine.queries.pods() if each.node]:
            held[each.shape.queue_name] += minute >= 100
            world.report(each.name, settle=False)
        world.step()
    assert held["a"] / held.total() == pytest.approx(0.75, abs=0.02)


def test_a_step_between_updates_rekeys_no_queue(world):
    names = [f"q{index}" for index in range(50)]
    world.add(node("n", 50))
    world.apply(*(decaying(name, WEEK) for name in names))
    world.submit(*(pod(name, 1, queue=name) for name in names))
    tree = world.parts.cluster.queue_tree

    def keys():
        tree.refresh()
        return [tree.by_name[name].key for name in names]

    before = keys()
    world.advance(60)
    assert keys() == before
    world.advance(WEEK)
    assert keys() == pytest.approx([(1 + 0.5) / 2 / 50] * 50, rel=1e-3)


def test_trials_and_queries_leave_no_past_use(world):
    world.add(node("n", 4))
    world.apply(decaying("a", share_among_owners=True))
    start_as(world, "bob", job("gang", 5, pod("", 1, queue="a"), gang={}))
    for _ in range(3):
        world.advance(HOUR)
        world.engine.queries.queue_status("a", world.now + DAY)
        world.add(node("n", 4, labels={"seen": str(world.now)}))
    assert (past(world, "a"), world.engine.queries.queue_owners("a", world.now)) == (0, [])


def test_a_new_half_life_counts_running_attempts_from_their_bind(world):
    world.add(node("n", 8))
    world.apply(queue("a"))
    use(world, "a", 8, HOUR)
    world.submit(pod("p", 4, queue="a"))
    world.advance(HOUR)
    assert not world.engine.queries.queue_status("a", world.now).HasField("past_share")
    world.apply(decaying("a"))
    assert past(world, "a") == pytest.approx(1 / 4)
    world.report("p")
    assert past(world, "a") == pytest.approx(1 / 4)


@pytest.mark.parametrize(("half_life", "ended"), [(HOUR // 2, 1 / 8), (2 * HOUR, 1 / 16)])
def test_a_change_of_half_life_never_raises_ended_use(store, half_life, ended):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(decaying("a"))
    use(world, "a", 4, HOUR)
    world.submit(pod("p", 2, queue="a"))
    world.advance(HOUR)
    world.apply(decaying("a", half_life))
    expected = ended + (1 - 0.5 ** (HOUR / half_life)) / 4
    assert past(world, "a") == pytest.approx(expected)
    world.restart()
    assert past(world, "a") == pytest.approx(expected)


def test_a_queue_that_moves_takes_its_running_attempts_along(store):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(decaying("old"), decaying("new"), queue("a", parent="old"))
    world.submit(pod("p", 4, queue="a"))
    use(world, "a", 2, HOUR)
    world.apply(queue("a", parent="new"))
    for _ in range(2):
        shares = [past(world, name) for name in ("old", "new", "a")]
        assert shares == pytest.approx([1 / 8, 1 / 4, 3 / 8])
        world.restart()


def test_past_use_goes_with_its_queue_or_its_half_life(store):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(decaying("a", share_among_owners=True), decaying("b"))
    for name in "ab":
        use(world, name, 8, HOUR)
    assert stored_users(store) == ["past/a", "past/a/tester", "past/b"]
    world.remove("Queue", "a", settle=False)
    world.apply(queue("b"), settle=False)
    assert stored_users(store) == []
    world.apply(decaying("a"), decaying("b"))
    world.restart()
    assert (past(world, "a"), past(world, "b")) == (0, 0)
    assert world.whole(world.engine.queries.usage, 0, 9)["tester", "a"]["cpu"] == 8 * HOUR


@pytest.mark.parametrize("owner", ["", "a/b"])
def test_an_owner_is_stored_apart_from_the_queue_whatever_the_name(store, owner):
    world = World(store=store)
    world.add(node("n", 8))
    world.apply(decaying("a", share_among_owners=True))
    submit_as(world, owner, pod("p", 4, queue="a"))
    use(world, "a", 2, HOUR)
    world.report("p")
    world.restart()
    shares = {o.name: o.past_share for o in world.engine.queries.queue_owners("a", world.now)}
    assert shares == pytest.approx({owner: 1 / 4, "tester": 1 / 8})
    assert past(world, "a") == pytest.approx(3 / 8)


def test_a_clock_that_is_set_back_takes_no_use_away(world):
    world.add(node("n", 8))
    world.apply(decaying("a"))
    world.submit(pod("p", 8, queue="a"))
    world.advance(HOUR)
    world.advance(-600)
    world.report("p")
    assert past(world, "a") == pytest.approx(1 / 2)


@pytest.mark.parametrize("seconds", [-1, 2**31])
def test_a_half_life_out_of_range_is_refused(world, seconds):
    with pytest.raises(Invalid, match=r"usage_half_life_seconds.* is not between 0 and"):
        world.apply(decaying("a", seconds))
