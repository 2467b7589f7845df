"""Counts at their edges: one whose `weigh` raises, and those of a cluster with nothing to count."""

from dataclasses import dataclass, replace

import pytest

from podyard_service.config.profiles import built_in_profiles, default_profile
from podyard_service.engine.model.pod import SubQueue
from podyard_service.plugin import Count, Event, Filter, Plugin, Reach, Rejection, pod_column
from tests.support.builders import HOST, ZONE, apart, job, near, node, pod, spread, term
from tests.support.world import World

ONE = {"seats": "1"}
UNREADABLE = {"seats": "many"}


@dataclass(frozen=True)
class Seats(Count):
    def weigh(self, family):
        return int(family.labels.get("seats", 0))


@dataclass(frozen=True)
class SeatsAsText(Count):
    def weigh(self, family):
        return 1 if family.labels == ONE else family.labels.get("seats", 0)


class TwoSeats(Filter):
    """A node is closed once its pods have two seats."""

    def __init__(self, cluster, count, reach):
        self.reach = reach
        self.heeds = (count,)
        self.count = count
        self.column = pod_column(cluster, count)

    def check(self, view):
        yield Rejection("node(s) had no seat", view.total(self.column, self.count) >= 2)


class Seated(Plugin):
    name = "Seated"
    wakes_on = Event.ROOM_FREED

    def __init__(self, count, reach):
        self.count = count
        self.reach = reach

    def filter(self, context):
        return TwoSeats(context.cluster, self.count, self.reach)


def seated(*nodes, count=None, reach=Reach.OWN_PODS):
    """Only the default profile has the plugin."""
    profile = default_profile()
    world = World(replace(profile, filters=(*profile.filters, Seated(count or Seats(), reach))))
    world.add(*nodes)
    return world


def unseated(name, cpu=None, labels=None, **spec):
    """A pod whose profile lacks the plugin."""
    return pod(name, cpu, labels=labels, scheduler_name="binpack", **spec)


def has_failed(world, name):
    status = world[name].status_reason
    return world.where(name) is SubQueue.BACKOFF and "a plugin failed" in status.message


@pytest.mark.parametrize("count", [Seats(), SeatsAsText()])
def test_a_pod_that_cannot_be_weighed_binds_and_the_plugins_next_pod_backs_off(count):
    world = seated(node("n"), count=count)
    world.submit(pod("a"), pod("b"), pod("first", labels=ONE))
    world.submit(unseated("bad", 1, UNREADABLE))
    world.submit(pod("c"), unseated("other", 1, ONE))
    assert (world.where("bad"), world.where("other")) == ("n", "n")
    assert has_failed(world, "c")
    world.check()

    world.report("bad")
    world.advance(60)
    assert world["c"].status_reason.rejected_by == ("Seated",)
    world.report("other")
    assert world.where("c") == "n"
    world.check()


def test_a_column_that_could_not_be_filled_is_not_handed_out():
    world = seated(node("n"))
    world.submit(unseated("bad", 1, UNREADABLE), unseated("full", 1, {"seats": "2"}))
    world.submit(pod("a", 1), pod("b", 2))
    assert has_failed(world, "a") and has_failed(world, "b")
    assert "ValueError" in world["b"].status_reason.message
    world.check()


def test_a_parked_pod_whose_count_raises_is_woken():
    world = seated(node("n"), reach=Reach.CLUSTER)
    world.submit(pod("full", labels={"seats": "2"}), pod("parked"))
    assert world.where("parked") is SubQueue.UNSCHEDULABLE
    world.submit(unseated("bad", 1, UNREADABLE))
    assert world.where("bad") == "n"
    assert has_failed(world, "parked")
    world.check()


@pytest.mark.parametrize("reach", [Reach.OWN_PODS, Reach.CLUSTER])
def test_a_pod_that_cannot_be_weighed_is_nominated_and_binds(reach):
    world = seated(node("m"), node("n"), reach=reach)
    world.submit(pod("low-1", 4), pod("low-2", 4))
    world.submit(pod("good", 4, priority=5))
    world.submit(pod("huge", 9))  # its try sums the count over the nominees
    world.submit(unseated("bad", 4, UNREADABLE, priority=5))
    assert world.exiting() == ["low-1", "low-2"]
    world.submit(pod("late"))
    assert has_failed(world, "late")

    world.evicted()
    assert world.where("bad") in ("m", "n")
    world.report("bad")
    world.advance(60)
    assert {world.where("good"), world.where("late")} <= {"m", "n"}
    world.check()


def test_a_gang_that_cannot_be_weighed_backs_off_and_leaves_nothing_behind():
    world = seated(node("n"))
    world.start(job("bad", 2, pod("", 2, labels=UNREADABLE), gang={}))
    assert world.tasks("bad") == []
    world.check()
    world.submit(pod("whole", 4))
    assert world.where("whole") == "n"


def test_such_a_gang_starts_in_a_profile_without_the_plugin():
    world = seated(node("n"))
    world.submit(pod("first"))
    world.start(job("bad", 2, unseated("", 2, UNREADABLE), gang={}))
    assert world.tasks("bad") == [0, 1]
    world.submit(pod("late"))
    assert has_failed(world, "late")
    world.check()


def test_preemption_works_again_once_the_pod_that_cannot_be_weighed_has_left():
    world = seated(node("n"))
    world.submit(unseated("bad", 1, UNREADABLE), unseated("low", 3))
    world.submit(unseated("huge", 9, priority=5))  # its search for victims reads the bound pods
    world.report("bad")
    world.submit(pod("high", 4, priority=5))
    world.advance(60)
    assert world.exiting() == ["low"]
    world.check()


def gpu_pods(profile):
    """Pods that ask for GPUs in each way, with the rules that count other pods."""
    rules = {
        "labels": {"app": "a"},
        "affinity": apart(term(HOST, app="a")) | near(term(ZONE, app="a")),
        "topology_spread_constraints": [spread(ZONE, app="a")],
    }
    for suffix, more in (("", {}), ("-ruled", rules)):
        yield pod(f"whole{suffix}", 1, gpu=1, scheduler_name=profile, priority=5, **more)
        for name, models in (("share", []), ("model", ["T4"])):
            message = pod(f"{name}{suffix}", 1, scheduler_name=profile, priority=5, **more)
            message.spec.gpu.share_milli = 500
            message.spec.gpu.models.extend(models)
            yield message


@pytest.mark.parametrize("profile", built_in_profiles())
def test_pods_wait_for_a_first_node_and_then_for_one_with_gpus(profile):
    world, pods = World(), list(gpu_pods(profile))
    names = [each.metadata.name for each in pods]
    world.submit(*pods, pod("plain", 1, scheduler_name=profile))
    for name in (*names, "plain"):
        assert world[name].status_reason.message == "no nodes available to schedule pods"
        assert not world.explain(name).nodes

    world.add(node("cpu", labels={HOST: "cpu", ZONE: "z"}))
    assert world.where("plain") == "cpu"
    for name in names:
        assert world[name].status_reason.reason == "Unschedulable"
        assert world.explain(name).nodes[0].objections

    world.add(node("gpu", 8, gpu=8, labels={"nvidia.com/gpu.product": "T4"}))
    assert {world.where(name) for name in ("whole", "share", "model")} == {"gpu"}
    world.check()


@pytest.mark.parametrize("profile", built_in_profiles())
@pytest.mark.parametrize("nodes", [0, 1])
def test_a_gang_waits_for_a_node_with_gpus(profile, nodes):
    world = World()
    world.add(*(node(f"n{index}") for index in range(nodes)))
    for template in gpu_pods(profile):
        name, template.metadata.name = template.metadata.name, ""
        world.start(job(name, 2, template, gang={}))
        assert {each.status_reason.reason for each in world.job(name).live_pods} == {
            "Unschedulable"
        }
    world.check()
