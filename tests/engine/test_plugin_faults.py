"""A faulty plugin harms no pod other than those that it fails on."""

from dataclasses import replace

from podyard_service.config.profiles import default_profile
from podyard_service.plugin import Plugin, node_column
from tests.config.documents import configuration, named, refusal
from tests.support.builders import job, node, pod
from tests.support.world import World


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
