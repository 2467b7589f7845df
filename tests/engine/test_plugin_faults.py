"""A faulty plugin harms no pod other than those that it fails on."""

from dataclasses import replace

import numpy as np
import pytest

from podyard_service.config.profiles import default_profile
from podyard_service.engine.errors import PluginError, WrongState
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.plugin import Filter, Plugin, Reach, Rejection, Scorer, node_column
from tests.config.documents import configuration, named, refusal
from tests.support.builders import job, node, pod
from tests.support.world import World, submissions


def price(node):
    return float(node.labels.get("price", 0))


class Priced(Plugin):
    name = "Priced"

    def filter(self, context):
        node_column(context.cluster, price)


def test_a_plugin_that_fails_on_the_reserved_job_holds_up_no_other_profile():
    profile = default_profile()
    world = World(replace(profile, filters=(*profile.filters, Priced())))
    world.add(node("n", 8))
    world.submit(pod("old", 4))
    world.start(job("big", 1, pod("", 8)))
    world.submit(pod("early", 1, scheduler_name="binpack"))
    assert world["early"].status_reason.rejected_by == ("Reservation",)
    world.patch("n", set_labels={"price": "unknown"})
    world.submit(pod("late", 1, scheduler_name="binpack"))
    assert (world.where("early"), world.where("late")) == ("n", "n")
    world.patch("n", set_labels={"price": "1"})
    world.advance(1)
    world.submit(pod("last", 1, scheduler_name="binpack"))
    assert world["last"].status_reason.rejected_by == ("Reservation",)


def test_a_plugin_that_cannot_be_hashed_is_refused_at_the_start(tmp_path, monkeypatch):
    (tmp_path / "record_plugin.py").write_text(
        "from dataclasses import dataclass\n"
        "from podyard_service.plugin import Plugin\n"
        "@dataclass\n"
        "class Record(Plugin):\n"
        "    def filter(self, context): ...\n"
    )
    (info := tmp_path / "record_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: record-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[podyard.plugins]\nRecord = record_plugin:Record\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "eq=False" in refusal(configuration({"filter": {"enabled": named("Record")}}))


def fail(*_):
    raise ValueError("no")


class Answering(Plugin):
    """Its filter and its scorer have the given reach, and answer as they are told to."""

    name = "Answering"

    def __init__(self, reach, check=lambda view: (), score=lambda view: view.filled(0)):
        self._filter = type("Rule", (Filter,), {"reach": reach, "check": staticmethod(check)})
        self._scorer = type("Rule", (Scorer,), {"reach": reach, "score": staticmethod(score)})

    def filter(self, context):
        return self._filter()

    def scorer(self, context):
        return self._scorer()


def world_with(plugin):
    profile = default_profile()
    world = World(
        replace(
            profile, filters=(*profile.filters, plugin), scorers=(*profile.scorers, (plugin, 1))
        )
    )
    world.add(node("a"), node("b"))
    return world


@pytest.mark.parametrize("reach", Reach)
@pytest.mark.parametrize(
    "fault",
    [
        {"check": fail},
        {"check": lambda view: None},
        {"check": lambda view: ["no rejection"]},
        {"check": lambda view: [Rejection("too long", np.zeros(view.size + 1, bool))]},
        {"check": lambda view: [Rejection("a matrix", np.zeros((view.size, 1), bool))]},
        {"score": fail},
        {"score": lambda view: None},
        {"score": lambda view: np.zeros(view.size + 1)},
        {"score": lambda view: np.zeros((view.size, 1))},
    ],
)
def test_a_plugin_that_raises_or_answers_nonsense_costs_a_backoff(reach, fault):
    world = world_with(Answering(reach, **fault))
    world.submit(pod("p", 1), pod("other", 1, scheduler_name="binpack"))
    world.start(job("gang", 2, gang={}))
    for name in ("p", "gang-0"):
        assert (world.where(name), world[name].status_reason.reason) == (
            "backoff",
            "SchedulerError",
        )
        assert world[name].status_reason.message.startswith("a plugin failed: ")
    assert world["other"].node
    with pytest.raises(PluginError):
        world.explain("p")
    with pytest.raises(WrongState, match="a plugin failed on pod default/q"):
        world.whole(world.engine.queries.dry_run, submissions([pod("q", 1)]))
    world.check()


def test_the_engines_own_fault_is_not_blamed_on_a_plugin(world, monkeypatch):
    world.add(node("n"))
    world.submit(pod("first", 1))
    monkeypatch.setattr(Ranking, "_catch_up", fail)
    with pytest.raises(ValueError, match="no"):
        world.explain("first")
    with pytest.raises(ValueError, match="no"):
        world.whole(world.engine.queries.dry_run, submissions([pod("q", 1)]))
    with pytest.raises(ValueError, match="no"):
        world.submit(pod("second", 1))
    monkeypatch.undo()


def test_a_failure_in_a_gangs_try_drops_every_members_ranking(world):
    world.add(node("n"))
    groups = [{"count": 1, "template": pod("", cpu)} for cpu in (8, 9)]
    world.start(job("gang", tasks=groups, gang={}))
    rankings, shapes = world.parts.rankings, [world[name].shape for name in ("gang-0", "gang-1")]
    cached = [rankings.of(shape) for shape in shapes]
    assert cached == [rankings.of(shape) for shape in shapes]
    rankings.forget(shapes[0])
    assert not {rankings.of(shape) for shape in shapes} & {*cached}
