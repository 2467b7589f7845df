"""The model and the checks on cases with known answers, and the machine that applies them."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.planner.borrowing import Borrowing
from tests.fuzz.__main__ import main
from tests.fuzz.promises import checks, easy, model
from tests.fuzz.promises.machine import PromiseHistory
from tests.fuzz.promises.model import Cluster, Node, Pod, Queue, Reservation, Task, Term, Work
from tests.fuzz.promises.referee import Referee
from tests.support import builders
from tests.support.world import World


def labels(**pairs):
    return frozenset(pairs.items())


def nodes(*cpus, gpus=0):
    """Nodes n0, n1 and so on, two to a rack."""
    return tuple(
        Node(f"n{i}", cpu, gpus, labels(host=f"n{i}", rack=f"r{i // 2}"))
        for i, cpu in enumerate(cpus)
    )


def job(name, *tasks, **fields):
    return Work(name, tasks, job=name, **fields)


def cpus(amount):
    return (("cpu", amount),)


def broken(check, *arguments):
    return bool(list(check(*arguments)))


def test_the_model_and_the_checks_import_nothing_of_podyard():
    for module in (model, checks):
        tree = ast.parse(Path(module.__file__).read_text())
        imports = [each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom)]
        assert imports
        assert not [each for each in imports if "podyard" in ast.unparse(each)]


LEADER = Task(1, labels=labels(role="leader"))
WORKER = Task(4, near=(Term("rack", LEADER.labels),))
SHY = Task(1, labels=labels(shy="yes"), apart=(Term("rack", labels(shy="yes")),))


@pytest.mark.parametrize(
    ("cluster", "work", "fits"),
    [
        (nodes(9, 9, gpus=8), job("g", *(Task(1, n * 1000) for n in (4, 4, 3, 3, 2))), True),
        (nodes(9, 9, gpus=8), job("g", *(Task(1, n * 1000) for n in (5, 5, 4, 2))), False),
        (nodes(9, gpus=2), job("g", *(Task(1, n) for n in (400, 400, 600, 600))), True),
        (nodes(9, gpus=2), job("g", *[Task(1, 600)] * 3), False),
        (nodes(9, gpus=2), job("g", Task(1, 1), Task(1, 2000)), False),
        (nodes(4, 4), job("g", Task(1, selector=labels(rack="r1"))), False),
        (nodes(4, 1, 4, 4), job("g", Task(4), Task(4), topology="rack"), True),
        (nodes(4, 1, 4, 1), job("g", Task(4), Task(4), topology="rack"), False),
        (nodes(4), job("g", Task(1), topology="zone"), False),
        (nodes(4, 4, 5, 4), job("g", WORKER, WORKER, LEADER), True),
        (nodes(4, 4, 1), job("g", WORKER, WORKER, LEADER), False),
        (nodes(4, 4, 4), job("g", SHY, SHY), True),
        (nodes(4, 4), job("g", SHY, SHY), False),
        (nodes(4, 4), job("g", SHY, SHY._replace(apart=())), False),
    ],
)
def test_the_search_finds_a_placement_exactly_if_there_is_one(cluster, work, fits):
    assert model.could_ever_fit(Cluster(cluster), work) == fits


@pytest.mark.parametrize(
    ("width", "limit", "start", "idle"),
    [(3, 2000, 1000, True), (4, 2000, 1000, False), (4, 1000, 1000, True), (3, 9, None, False)],
)
def test_room_is_idle_only_if_using_it_delays_no_reservation(width, limit, start, idle):
    four = nodes(1, 1, 1, 1)
    pods = tuple(Pod("old", Task(1), node, end=1000) for node in four[:2])
    waiting = job("wide", *[Task(1)] * width), job("late", Task(1, limit=limit))
    held = {"wide": Reservation(frozenset({"n1", "n2", "n3"}), start)}
    assert broken(checks.no_idle_room, Cluster(four, pods, waiting, reservations=held)) == idle


@pytest.mark.parametrize(("selector", "idle"), [(labels(), False), (labels(no="such"), True)])
def test_only_a_job_that_could_fit_may_hold_room_under_a_limit(selector, idle):
    (node,) = nodes(16)
    waiting = job("big", Task(4, selector=selector), queue="q"), job("small", Task(1), queue="q")
    pods, queues = (Pod("old", Task(2), node, queue="q"),), (Queue("q", limit=cpus(4)),)
    assert broken(checks.no_idle_room, Cluster((node,), pods, waiting, queues)) == idle


@pytest.mark.parametrize(
    ("asked", "kept", "one_gang", "denied"),
    [(2, 4, False, True), (5, 2, False, False), (2, 7, False, False), (2, 4, True, False)],
)
def test_a_guarantee_is_owed_only_from_what_is_borrowed(asked, kept, one_gang, denied):
    (node,) = nodes(16)
    queues = Queue("top", limit=cpus(8)), Queue("a", "top", cpus(kept)), Queue("b", "top", cpus(4))
    pods = tuple(Pod("g" if one_gang else f"p{i}", Task(1), node, queue="a") for i in range(8))
    cluster = Cluster((node,), pods, (job("owed", Task(asked), queue="b"),), queues)
    assert broken(checks.guarantees_hold, cluster) == denied


@pytest.mark.parametrize(("queue", "priority", "owed"), [("q", 1, 1), ("q", 0, 0), ("r", 1, 0)])
def test_priority_preempts_only_lower_work_of_its_own_queue(queue, priority, owed):
    (node,) = nodes(1)
    waiting = (job("new", Task(1), queue=queue, priority=priority),)
    cluster = Cluster((node,), (Pod("old", Task(1), node, queue="q"),), waiting)
    assert broken(checks.priority_preempts, cluster) == owed


@pytest.mark.parametrize(("victims", "needless"), [({"gang"}, False), ({"gang", "lone"}, True)])
def test_a_gang_is_one_victim(victims, needless):
    three, work = nodes(1, 1, 1), job("high", Task(1), Task(1), priority=1)
    units = zip(("gang", "gang", "lone"), three, strict=True)
    pods = tuple(Pod(unit, Task(1), node, exiting=unit in victims) for unit, node in units)
    cluster = Cluster(three, pods, (work,))
    assert broken(checks.no_needless_victim, cluster, work, victims) == needless


@pytest.mark.parametrize(
    ("starter", "slipped"),
    [
        (job("held", Task(4)), False),
        (job("higher", Task(1), priority=1), False),
        (job("guaranteed", Task(1), queue="owed"), False),
        (job("equal", Task(1)), True),
        (job("fairer", Task(1), queue="other", priority=1), True),
    ],
)
def test_a_reserved_start_slips_only_for_priority_or_a_guarantee(starter, slipped):
    held = {"held": Reservation(frozenset({"n0"}), 100)}
    cluster = Cluster(nodes(4), (), (job("held", Task(4)),), (Queue("owed", "", cpus(1)),), 0, held)
    starts = checks.Starts()
    assert not broken(checks.a_reservation_is_kept, cluster, starts)
    starts.follow(cluster, [starter])
    assert broken(checks.a_reservation_is_kept, replace(cluster, now=102), starts) == slipped


def test_starvation_has_a_bound_that_follows_from_the_limits():
    def starved(now):
        return broken(checks.no_starvation, Cluster((), now=now), {"wide"}, 0, 4, 10)

    assert (starved(100), starved(101)) == (False, True)


def test_a_decision_that_differs_or_is_missing_shows_that_a_question_was_not_free():
    others = ["a", "b"], ["a", "c"], ["a"]
    assert [broken(checks.questions_are_free, ["a", "b"], each) for each in others] == [0, 1, 1]


def test_easy_backfills_what_ends_in_time_or_takes_spare_room():
    lines = ("old", 0, 6, 100, 90), ("big", 1, 8, 50, 50), ("spare", 2, 2, 900, 900)
    lines += ("long", 3, 2, 900, 900), ("short", 4, 2, 96, 20)
    jobs = [easy.Job(*line) for line in lines]
    starts = easy.reference_starts(jobs, 10)
    assert starts == {"old": 0, "big": 90, "spare": 2, "long": 140, "short": 4}
    assert not broken(checks.starts_as_easy_does, easy.engine_starts(World(), jobs, 10), starts)
    assert broken(checks.starts_as_easy_does, starts | {"long": 3}, starts)


def two_queues_want_one_node():
    world = Referee()
    world.add(builders.node("n", 2))
    world.apply(builders.queue("a", 1), builders.queue("b", 2))
    for name in "ab":
        world.submit(builders.pod(name, 2, queue=name, termination_grace_period_seconds=5))
    return world


def test_a_right_reclaim_breaks_no_promise():
    world = two_queues_want_one_node()
    world.advance(100)
    assert (world.where("b"), world.seen["eviction"], world.breaches) == ("n", 1, {})


def test_planted_reclaims_in_turn_do_not_settle(monkeypatch):
    monkeypatch.setattr(QueueUsage, "within_guarantee", lambda self, charge, held: not held)
    monkeypatch.setattr(Borrowing, "_is_beyond", lambda self, queue, resources: True)
    world = two_queues_want_one_node()
    world.advance(100)
    assert "it_settles" in world.breaches


def test_a_planted_preemptor_that_never_starts_had_a_needless_victim(monkeypatch):
    world = two_queues_want_one_node()
    world.advance(2)
    monkeypatch.setattr(world.engine, "schedule", lambda now, proceed: None)
    monkeypatch.setattr(world.engine.queries, "next_work", lambda now: None)
    world.advance(100)
    assert "b still waits" in world.breaches["no_needless_victim"]


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(501850, id="four jobs override each other's reservations in a circle"),
        pytest.param(512043, id="a preemptor moves a reservation onto one that it overrides"),
        pytest.param(560165, id="a gang's victims can be spared for terminating pods elsewhere"),
        pytest.param(601682, id="one of three like nominees can swap nodes with a reservation"),
        pytest.param(747543, id="an array's task waits beside a node that the array has given up"),
        pytest.param(755103, id="a borrower in another pool has a long grace period"),
        pytest.param(766872, id="a job that only held room keeps from idle nodes stays in line"),
        pytest.param(762308, id="a short job's queue has just started one with no time limit"),
        pytest.param(763763, id="a nominee with a GPU share is also counted for anti-affinity"),
        pytest.param(775380, id="three nominees have 0.6 of a GPU each"),
        pytest.param(794324, id="a job holds room under a limit, and has no start on nodes"),
        pytest.param(908143, id="an earlier plain pod moves one reservation onto another"),
    ],
)
def test_a_rare_history_keeps_the_promises(seed):
    assert PromiseHistory.judge(seed)[1] == {}


def test_a_history_with_restarts_is_the_same_each_time():
    seen, reports = PromiseHistory.judge(9, ["it_settles"])
    assert min(seen["bind"], seen["restart"]) > 0
    assert PromiseHistory.judge(9, ["it_settles"]) == (seen, reports)


def test_a_breach_is_counted_or_printed_as_a_transcript_that_can_be_played_again(
    monkeypatch, capsys
):
    monkeypatch.setattr(easy, "reference_starts", lambda jobs, cpus: {"e0": -1})
    arguments = [
        "--machine",
        "promises",
        "--promise",
        "starts_as_easy_does",
        "--seed",
        "0",
        "--histories",
        "2",
    ]
    assert main([*arguments, "--count"]) == 1
    assert "starts_as_easy_does: broken in 2 of 2, such as 0 1" in capsys.readouterr().out
    assert main(arguments) == 1
    report = capsys.readouterr().out
    assert "and under EASY at -1" in report
    assert main(report.rpartition("ARGS=")[2].strip("'\n").split()) == 1
    assert capsys.readouterr().out == report
