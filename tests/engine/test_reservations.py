"""Who gets a reservation, and for whom it gives way."""

import pytest

from podyard_service.engine.slices import whole
from tests.engine.test_batch_decisions import run_until, stagger, started, task
from tests.support.builders import apart, job, node, pod, queue, term
from tests.support.world import NoTime, World, submissions


def estimate(world, name):
    status = world.whole(world.engine.queries.job_estimate, world.job(name))
    start = status.estimated_start_time.seconds
    return start - 1000 if start else None, list(status.reserved_nodes)


def test_a_reservation_outlasts_a_restart_and_the_order_of_fair_share(store):
    world = World(store=store)
    world.add(node("n", 4))
    world.apply(queue("a"), queue("b"))
    world.start(job("old", 1, task(3, 100, queue="a")), job("wide", 1, task(4, 10, queue="a")))
    world.start(job("wide-too", 1, task(4, 10, queue="b")), settle=False)
    world.restart()
    world.step()
    assert (estimate(world, "wide"), estimate(world, "wide-too")[1]) == ((100, ["n"]), [])
    run_until(world, 1000)
    assert started(world, "wide") == 100


def test_a_promised_start_does_not_slip_for_an_earlier_job_that_is_released(world):
    world.add(node("n", 2))
    world.start(job("old", 1, task(1, 100)), job("early", 1, task(1, 500), held=True))
    world.start(job("wide", 1, task(2, 10)))
    world.update_job("early", held=False)
    run_until(world, 1000)
    assert (started(world, "wide"), started(world, "early")) == (100, 110)


def test_an_earlier_job_passes_a_reservation_that_has_promised_nothing(world):
    world.add(node("n", 2))
    world.start(job("old", 1, task(1)), job("early", 1, task(1), held=True))
    world.start(job("wide", 1, task(2)))
    world.update_job("early", held=False)
    assert world.tasks("early") == [0]


def test_no_start_is_promised_while_an_earlier_plain_pod_could_take_the_room(world):
    world.add(node("n", 2))
    world.start(job("old", 1, task(2, 100)))
    world.submit(pod("plain", 2), pod("elsewhere", 1, node_selector={"no": "such"}))
    world.start(job("wide", 1, task(2, 10)))
    assert estimate(world, "wide") == (None, ["n"])
    world.cancel("plain")
    assert estimate(world, "wide") == (100, ["n"])


def test_no_start_is_promised_while_an_earlier_plain_pod_could_move_a_job_into_the_room(world):
    cpu, gpu = {"pool": "cpu"}, {"pool": "gpu"}
    world.add(node("c", 2, labels=cpu), node("g1", 2, labels=gpu), node("g2", 2, labels=gpu))
    world.start(job("on-c", 1, task(2, 50, node_selector=cpu)))
    world.start(job("on-g", 1, task(2, 50, node_selector=gpu)))
    world.start(job("longer", 1, task(2, 60, node_selector=gpu)))
    world.start(job("anywhere", 1, task(2, 100)))
    world.submit(pod("plain", 2, node_selector=cpu))
    world.start(job("gang", 2, task(2, 10, node_selector=gpu), gang={}))
    assert estimate(world, "gang") == (None, ["g1", "g2"])
    world.cancel("anywhere-0")
    assert estimate(world, "gang") == (60, ["g1", "g2"])


@pytest.mark.parametrize("who_repels", ["the pod", "the job"])
def test_no_start_is_promised_while_an_earlier_plain_pod_could_close_the_zone(world, who_repels):
    cpu, gpu, zone = {"pool": "cpu"}, {"pool": "gpu"}, {"zone": "z"}
    world.add(node("c", 2, labels=cpu | zone), node("g", 2, labels=gpu | zone))
    world.start(job("on-c", 1, task(2, 50, node_selector=cpu)))
    world.start(job("on-g", 1, task(2, 60, node_selector=gpu)))
    repelling, repelled = {"affinity": apart(term("zone", app="a"))}, {"labels": {"app": "a"}}
    of_pod, of_job = (repelling, repelled) if who_repels == "the pod" else (repelled, repelling)
    world.submit(pod("plain", 2, node_selector=cpu, **of_pod))
    world.start(job("wide", 1, task(2, 10, node_selector=gpu, **of_job)))
    assert estimate(world, "wide") == (None, ["g"])
    world.cancel("plain")
    assert estimate(world, "wide") == (60, ["g"])


@pytest.mark.parametrize(("cancelled", "start"), [("elsewhere-2", 1100), ("wide-0", 0)])
def test_an_estimate_beside_many_shapes_lets_other_commands_in(world, cancelled, start):
    world.add(node("n", 2))
    world.start(job("old", 1, task(2, 100)))
    world.submit(*(pod(f"elsewhere-{i}", 1, node_selector={"no": str(i)}) for i in range(3)))
    world.start(job("wide", 1, task(2, 10)))
    query = world.engine.queries.job_estimate(world.job("wide"), NoTime(world.now))
    for _ in range(3):  # one slice counts the jobs ahead, and then each shape takes one
        next(query)
    world.cancel(cancelled)
    assert whole(query).estimated_start_time.seconds == start


def test_plain_pods_get_their_share_beside_another_queues_array(world):
    world.add(node("n", 4))
    world.apply(queue("a"), queue("b"))
    world.start(job("array", 1000, task(1, queue="a")))
    world.submit(*(pod(f"p{i}", 1, queue="b") for i in range(100)))
    for _ in range(10):
        world.report(next(each.name for each in world.engine.queries.pods() if each.node))
    assert len(world.tasks("array")) == 2


def test_a_job_whose_queue_always_has_the_larger_share_goes_out_of_turn(world):
    world.add(*(node(f"n{i}", 1) for i in range(5)))
    world.apply(queue("a"), queue("b"))
    world.start(job("service", 3, task(1, queue="a")))
    stagger(world, 2, queue="b")
    world.start(job("stream", 1000, task(1, 20, queue="b")))
    world.start(job("wide", 2, task(1, 500, queue="a"), gang={}))
    run_until(world, 100)
    assert started(world, "wide") is not None


def test_going_out_of_turn_does_not_give_long_jobs_the_cluster(world):
    world.add(node("n", 8))
    world.apply(queue("long"), queue("short", weight=100))
    world.start(job("short", 10_000, task(1, 10, queue="short")))
    world.start(job("long", 100, task(1, 1000, queue="long")))
    run_until(world, 300)
    assert len(world.tasks("long")) == 2  # one for its share, and one out of turn


def test_with_no_time_limits_a_gang_does_not_wait_for_the_node_that_is_held_for_good(world):
    world.add(*(node(f"n{i}", 1) for i in range(4)))
    world.submit(pod("service", 1, node_name="n0"))
    world.start(job("first", 3, task(1)), job("wide", 3, task(1), gang={}))
    world.start(job("stream", 1000, task(1)))
    for index in range(3):
        world.report(f"first-{index}")
    assert (world.tasks("wide"), world.tasks("stream")) == ([0, 1, 2], [])


def test_a_job_that_waits_for_good_does_not_keep_the_next_from_a_reservation(world):
    world.add(node("stuck", 4), node("n", 2))
    world.submit(pod("service", 1, node_name="stuck"), pod("filler", 3, node_name="stuck"))
    stagger(world, 2)
    world.start(job("large", 1, task(4, 10)))
    world.start(job("wide", 1, task(2, 10)), job("stream", 1000, task(1, 30)))
    assert (estimate(world, "large"), estimate(world, "wide")) == ((None, ["stuck"]), (20, ["n"]))


def test_a_job_that_waits_for_a_limit_holds_no_nodes(world):
    world.add(node("n", 4))
    world.apply(queue("a", limit=3), queue("b"))
    world.start(job("old", 1, task(1, 100, queue="a")), job("wide", 1, task(3, 10, queue="a")))
    world.start(job("own", 1, task(1, 500, queue="a")), job("other", 1, task(1, 500, queue="b")))
    assert (world.tasks("own"), world.tasks("other")) == ([], [0])
    assert estimate(world, "wide") == (100, [])


def test_a_higher_priority_takes_the_reservation_over(world):
    world.add(node("n", 2))
    world.start(job("old", 1, task(2, 100, priority=9)), job("low", 1, task(2, 10)))
    world.start(job("high", 1, task(2, 10, priority=5)))
    assert (estimate(world, "high"), estimate(world, "low")) == ((100, ["n"]), (110, []))


@pytest.mark.parametrize("limit", [None, 8])
@pytest.mark.parametrize("queues", [1, 20])
def test_an_exit_tries_only_the_jobs_that_it_can_help(world, queues, limit):
    world.add(node("n", 8 if limit is None else 64))
    world.apply(queue("top", limit=limit), *(queue(f"q{i}", parent="top") for i in range(queues)))
    stagger(world, 8, queue="q0")
    world.start(job("wide", 1, task(8, 100, queue="q0")))
    world.start(*(job(f"j{i}", 1, task(1, 1000 + i, queue=f"q{i % queues}")) for i in range(200)))
    world.report("old0-0", settle=False)
    assert world.step().tries == []


def test_a_node_that_joins_does_not_have_every_waiting_shape_tried(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.queue.parked._RETRIED_SHAPES", 5)
    monkeypatch.setattr("podyard_service.engine.queue.waitlist._MOST_REFILED", 5)
    world.add(node("n", 1))
    world.start(*(job(f"j{i}", 1, task(1, 1000 - i)) for i in range(100)))
    world.add(node("new", 1), settle=False)
    assert len(world.step().tries) < 20
    run_until(world, 100_000)
    assert [name for name, _ in world.binds] == [f"j{i}-0" for i in range(100)]


def test_two_reservations_with_unknown_starts_do_not_displace_each_other_for_ever(world):
    world.add(node("a", labels={"k": "a"}), node("b", labels={"k": "b"}))
    on_a, on_b = ({"node_selector": {"k": name}} for name in "ab")
    world.submit(pod("timed", 2, active_deadline_seconds=100, **on_a), pod("service", 2, **on_b))
    world.start(job("first", 1, task(4, 100, **on_a)))
    world.start(job("second", 2, task(4, 100), gang={}))
    world.submit(pod("urgent", 1, priority=10, **on_a))
    assert (estimate(world, "first"), estimate(world, "second")) == ((None, ["a"]), (None, []))


def test_a_job_whose_priority_is_lowered_gives_its_reservation_to_the_next_in_line(world):
    world.add(*(node(f"n{i}", 1) for i in range(3)))
    world.start(job("old", 2, task(1, 100, priority=5)))
    gangs = (job(name, 3, task(1, 10), gang={}) for name in ("lowered", "next"))
    world.start(*gangs, job("long", 1, task(1, 500)))
    world.update_job("lowered", priority=-3)
    run_until(world, 3000)
    assert [started(world, name) for name in ("next", "long", "lowered")] == [100, 110, 610]


def test_a_higher_priority_takes_a_reservation_over_when_no_more_may_be_made(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.state.reservations.MOST_ON_NODES", 1)
    world.add(node("n", 2))
    world.start(job("old", 1, task(2, 100, priority=9)), job("low", 1, task(2, 10)))
    world.start(job("high", 1, task(2, 10, priority=5)))
    assert (estimate(world, "high")[1], estimate(world, "low")[1]) == (["n"], [])


def test_a_parents_guarantee_does_not_shield_one_childs_reservation_from_anothers_claim(world):
    world.add(node("n", 4))
    world.apply(queue("dept", 8), queue("a", parent="dept"), queue("b", 1, parent="dept"))
    world.start(job("old", 1, task(3, 100, queue="a")), job("wide", 1, task(4, 10, queue="a")))
    world.start(job("owed", 1, task(1, 500, queue="b")))
    assert (world.tasks("owed"), world.tasks("old")) == ([0], [0])


def test_a_start_is_promised_around_a_lower_nominee_that_will_be_running_by_then(world):
    world.add(node("n", 2))
    slow = pod("slow", 1, priority=-1, termination_grace_period_seconds=10)
    world.submit(slow)
    world.start(job("top", 1, task(1, 100, priority=9)))
    world.start(job("nominee", 1, task(1, 500, priority=1)))
    world.start(job("wide", 1, task(2, 10, priority=5, preemption_policy="Never")))
    promised, _ = estimate(world, "wide")
    run_until(world, 1000)
    assert started(world, "wide") == promised == 510


def test_a_job_is_tried_at_its_reserved_start_although_no_pod_exits_then(world):
    world.add(node("a", 2), node("b", 4))
    world.submit(pod("service", 2, node_name="b"), pod("brief", 2, node_name="b"))
    world.start(job("old", 1, task(2, 100), max_losses=1))
    world.start(job("large", 1, task(4, 10)), job("small", 1, task(2)))
    world.cancel("brief")
    world.evicted()
    assert (estimate(world, "large"), estimate(world, "small")) == ((None, ["b"]), (100, ["a"]))
    world.engine.delete_node("a", True, world.now)
    world.step()
    promised, _ = estimate(world, "small")
    run_until(world, 1000)
    assert started(world, "small") == promised == 100


def test_room_under_a_limit_is_not_held_for_two_jobs_that_cannot_run_together(world):
    world.add(node("a", 4, labels={"k": "a"}), node("b", 16))
    world.apply(queue("q", limit=8))
    on_a = {"node_selector": {"k": "a"}}
    world.start(job("other", 1, task(4, 100, **on_a)), job("service", 1, task(3, queue="q")))
    world.start(job("first", 1, task(3, queue="q", **on_a)), job("next", 1, task(4, queue="q")))
    world.submit(pod("small", 1, queue="q"))
    assert (world.where("small"), world.tasks("next")) == ("b", [])


def test_work_that_passes_a_lower_nominee_under_a_limit_displaces_it_at_once(world):
    world.add(node("n", 16))
    world.apply(queue("q", limit=2))
    world.submit(pod("old", 1, queue="q"))
    world.submit(pod("low", 2, queue="q", priority=1))
    assert world["low"].nominated
    world.submit(pod("high", 1, queue="q", priority=5), settle=False)
    world.step(tries=1)
    assert (world.where("high"), world["low"].nominated) == ("n", None)


def test_a_question_leaves_no_affinity_term_behind(world):
    world.add(node("n", labels={"rack": "r"}))
    shy = pod("shy", 1, affinity=apart(term("rack", app="db")))
    assert world.whole(world.engine.queries.dry_run, submissions([shy]))[0][1].node_name == "n"
    assert world.parts.cluster.pod_counts.selectors == []


def test_work_that_passes_a_lower_nominee_leaves_another_queues_nominee_its_room(world):
    world.add(node("n", 4))
    world.apply(queue("a"), queue("b"))
    world.submit(pod("old-a", 1, queue="a", priority=-1), pod("old-b", 2, queue="b", priority=-1))
    world.submit(pod("low", 2, queue="a"))
    world.submit(pod("other", 2, queue="b"))
    assert all(world[name].nominated for name in ("low", "other"))
    world.report("old-a", settle=False)
    world.report("old-b", settle=False)
    world.submit(pod("high", 2, queue="a", priority=5))
    assert (world.where("high"), world.where("other"), world["low"].node) == ("n", "n", None)


def test_a_reservation_under_a_limit_outlasts_a_restart(store):
    world = World(store=store)
    world.add(node("n", 16))
    world.apply(queue("dept", limit=4), queue("a", parent="dept"), queue("b", parent="dept"))
    world.start(job("old", 1, task(3, 100, queue="a")), job("wide", 1, task(4, 10, queue="a")))
    world.start(job("long", 1, task(1, 5000, queue="b")))
    world.restart()
    world.step()
    run_until(world, 1000)
    assert (started(world, "wide"), started(world, "long")) == (100, 110)


def test_room_that_is_freed_under_a_limit_goes_to_a_higher_priority_before_a_nominee(world):
    world.add(node("n", 16))
    world.apply(queue("q", limit=4))
    world.submit(pod("top", 2, queue="q", priority=9), pod("old", 2, queue="q"))
    world.submit(pod("low", 2, queue="q", priority=1))
    world.submit(pod("high", 2, queue="q", priority=5, preemption_policy="Never"))
    world.report("top")
    assert (world.where("high"), world["low"].node) == ("n", None)


def test_another_queues_guarantee_does_not_add_a_reservation_beyond_the_most(world, monkeypatch):
    monkeypatch.setattr("podyard_service.engine.state.reservations.MOST_ON_NODES", 1)
    world.add(node("n", 2))
    world.apply(queue("a", 2, min_run_seconds=500), queue("b", 2))
    world.start(job("old", 1, task(2, 100, queue="a")), job("next", 1, task(2, 10, queue="a")))
    world.start(job("owed", 1, task(2, 10, queue="b")))
    assert (estimate(world, "owed")[1], estimate(world, "next")[1]) == (["n"], [])


def test_work_that_would_spoil_a_nomination_says_so_and_starts_when_that_ends(world):
    world.add(node("a", 4, labels={"rack": "r"}), node("b", 1, labels={"rack": "r"}))
    world.submit(pod("victim", 4))
    world.submit(pod("nominee", 4, priority=5, affinity=apart(term("rack", app="x"))))
    world.start(job("j", 1, task(1, labels={"app": "x"})))
    assert "1 node(s) were near a nominated pod" in world.job("j").status.message
    world.cancel("nominee")
    assert world.where("j-0") == "b"


def test_reservations_keep_their_seniority_across_a_restart(store):
    world = World(store=store)
    world.add(*(node(name, labels={"k": name}) for name in "ab"))
    on = {name: {"node_selector": {"k": name}} for name in "ab"}
    world.apply(queue("q", limit=6))
    world.start(job("old-a", 1, task(4, 50, **on["a"])), job("old-b", 1, task(4, 80, **on["b"])))
    world.start(job("low", 1, task(4, 50, queue="q", **on["a"])))
    polite = {"priority": 9, "preemption_policy": "Never"}
    world.start(job("high", 1, task(4, 10, queue="q", **polite, **on["b"])))
    assert estimate(world, "high") == (80, ["b"])
    world.restart()
    world.step()
    run_until(world, 1000)
    assert (started(world, "high"), started(world, "low")) == (80, 90)


def test_a_cancelled_job_with_no_time_limit_does_not_cost_its_queue_a_days_turns(world):
    world.add(node("n", 5))
    world.apply(queue("a"), queue("b"))
    world.start(job("service", 1, task(3, queue="a")), job("old", 1, task(2, 10, queue="b")))
    world.start(job("holder", 1, task(2, 10, queue="b")))
    world.start(job("first", 1, task(2, queue="a")), job("next", 1, task(2, 10, queue="a")))
    world.engine.cancel_job(world.job("holder"), None, world.now)
    world.step()
    world.start(job("stream", 1000, task(2, 20, queue="b")))
    world.engine.cancel_job(world.job("first"), None, world.now)
    run_until(world, 200)
    assert started(world, "next") is not None


def test_a_job_that_is_put_off_in_one_pool_does_not_take_a_start_promised_in_another(world):
    world.add(node("a", 4, labels={"k": "a"}), node("b", 4, labels={"k": "b"}))
    on = {name: {"node_selector": {"k": name}} for name in "ab"}
    world.start(job("old-a", 1, task(4, 50, **on["a"])), job("old-b", 1, task(4, 50, **on["b"])))
    world.start(job("only-a", 1, task(4, 10, **on["a"])), job("any", 1, task(4, 10)))
    world.engine.cancel_job(world.job("only-a"), None, world.now)
    world.start(job("later", 1, task(4, 10, **on["a"])))
    assert (estimate(world, "any"), estimate(world, "later")) == ((50, ["b"]), (50, ["a"]))
    world.submit(pod("urgent", 4, priority=9, **on["b"]))
    world.evicted()
    assert estimate(world, "later") == (50, ["a"])


def test_a_reclaim_that_a_reservation_held_up_goes_ahead_when_that_job_is_cancelled(world):
    world.add(node("n", 4))
    world.apply(queue("a", 4), queue("b"), queue("c", 2))
    world.start(job("safe", 1, task(2, 100, queue="c")), job("borrower", 1, task(2, 50, queue="b")))
    world.start(job("wide", 1, task(4, 10, queue="a")))
    world.submit(pod("long", 2, queue="a"))
    run_until(world, 10)
    assert world["long"].node is None
    world.engine.cancel_job(world.job("wide"), None, world.now)
    run_until(world, 15)
    assert world.where("long") == "n"


def test_a_preemption_that_a_reservation_held_up_goes_ahead_when_that_job_is_cancelled(world):
    world.add(node("n", 4))
    world.start(job("peer", 1, task(1, 50, priority=5)))
    world.submit(pod("low", 3, active_deadline_seconds=15, termination_grace_period_seconds=30))
    world.start(job("wide", 1, task(4, 10, priority=5)))
    world.submit(
        pod("urgent", 3, priority=5, active_deadline_seconds=40, termination_grace_period_seconds=0)
    )
    assert world["urgent"].nominated is None
    world.engine.cancel_job(world.job("wide"), None, world.now)
    world.step()
    assert world["urgent"].nominated is not None


def test_reservations_that_clash_in_one_pool_do_not_stop_backfill_in_another(world):
    on = {name: {"node_selector": {"k": name}} for name in "ab"}
    world.add(*(node(name, 4, labels={"k": name[0]}) for name in ("a1", "b1")))
    world.start(job("old-b", 1, task(2, 100, **on["b"])))
    world.start(job("next-b", 1, task(3, 10, affinity=apart(term("k", app="x")), **on["b"])))
    world.start(job("service", 1, task(3, **on["a"])), job("wide-a", 1, task(4, **on["a"])))
    world.add(node("a2", 1, labels={"k": "a"}))
    world.start(job("old-a", 1, task(1, 50, **on["a"])), job("small-a", 1, task(1, 10, **on["a"])))
    world.engine.cancel_job(world.job("old-a"), 50, world.now)
    world.engine.delete_node("a2", True, world.now)
    world.step()
    assert estimate(world, "small-a") == (50, ["a1"])
    world.start(job("long-b", 1, task(1, 500, **on["b"]), gang={}))
    assert world.tasks("long-b") == [0]
