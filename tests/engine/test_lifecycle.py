import pytest

from podyard.v1 import pod_pb2
from podyard_service.engine.errors import NotFound, WrongState
from tests.support.builders import node, pod, refused, running


@pytest.fixture
def busy(world):
    """`p` runs on the agent's node `n`, and `next` waits for its room."""
    world.add(node("n", 1))
    world.attach("n")
    world.submit(pod("p", cpu=1), pod("next", cpu=1))
    world.report("p", running)
    return world


@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (3, "Failed")])
def test_the_exit_code_decides_the_phase(busy, code, phase):
    busy.report("p", code=code)
    assert (busy.where("p"), busy["p"].attempts[0].exit_code) == (phase, code)


def test_a_cancelled_pod_holds_its_room_until_its_exit_is_confirmed(busy):
    busy.cancel("p")
    assert [each.eviction.deadline - busy.now for each in busy.evicts] == [30]
    busy.advance(3600)
    assert busy.where("next") == "unschedulable"
    busy.report("p", code=0, signalled=True)
    assert (busy.where("p"), busy["p"].status_reason.reason) == ("Failed", "Cancelled")
    assert busy.where("next") == "n"


def test_a_pod_that_finished_just_before_its_evict_keeps_its_result(busy):
    busy.cancel("p")
    busy.report("p", code=0, signalled=False)
    assert busy.where("p") == "Succeeded"


def test_a_grace_period_can_be_shortened_but_not_lengthened(busy):
    for grace in 20, 60, 5:
        busy.cancel("p", grace)
    assert [each.eviction.deadline - busy.now for each in busy.evicts] == [20, 5]


def test_delete_frees_the_name_once_the_pod_has_stopped_and_outranks_cancel(busy):
    busy.cancel("p")
    busy.delete("p")
    busy.cancel("p")
    busy.report("p", signalled=True)
    with pytest.raises(NotFound):
        busy.where("p")
    busy.submit(pod("p"))
    assert busy.where("p") == "n"


def test_without_an_agent_an_eviction_ends_at_its_deadline(world):
    world.add(node("n", 1))
    world.submit(pod("p", cpu=1, termination_grace_period_seconds=10), pod("next", cpu=1))
    world.cancel("p")
    assert world.engine.queries.next_work(world.now) == world.now + 10
    world.advance(9)
    assert world.where("p") == "n"
    world.advance(1)
    assert (world.where("p"), world.where("next")) == ("Failed", "n")


def test_a_refused_pod_backs_off_and_then_prefers_another_node(world):
    world.add(node("best", 64), node("other", 2))
    world.submit(pod("p", cpu=1))
    world.report("p", refused)
    assert (world.where("p"), world["p"].backoff_until) == ("backoff", world.now + 1)
    world.advance(1)
    world.report("p", refused)
    assert world["p"].backoff_until == world.now + 2
    world.advance(2)
    assert [name for _, name in world.binds] == ["best", "other", "best"]


def test_a_refusal_for_good_fails_the_pod(world):
    world.add(node("n"))
    world.submit(pod("p"))
    world.report("p", refused, permanent=True)
    why = world["p"].status_reason
    assert (world.where("p"), why.reason, why.message) == ("Failed", "Refused", "no")


def test_a_refusal_after_the_start_cannot_rerun_a_pod_that_runs_once(world):
    world.add(node("n"))
    world.submit(pod("p", requeue="Never"))
    world.report("p", running)
    world.report("p", refused)
    assert (world.where("p"), world["p"].status_reason.reason) == ("Failed", "NodeLost")


def test_only_the_latest_attempts_are_kept_and_their_numbers_go_on(world):
    world.add(node("n"))
    world.submit(pod("p"))
    for _ in range(12):
        world.report("p", refused)
        world.advance(60)
    assert [each.number for each in world["p"].attempts] == list(range(4, 14))


def test_an_occupied_node_goes_only_by_force_and_its_pods_keep_their_place(busy):
    with pytest.raises(WrongState):
        busy.engine.delete_node("n", False, busy.now)
    busy.engine.delete_node("n", True, busy.now)
    busy.add(node("m", 1))
    assert (busy.where("p"), busy.where("next")) == ("m", "unschedulable")
    assert [each.cause for each in busy["p"].attempts] == [pod_pb2.CAUSE_NODE_LOST, 0]
    assert [(each.node_name, each.attempt) for each in busy.evicts] == [("n", 1)]
    assert not busy.report("p", attempt=1, code=1)
    assert busy.where("p") == "m"


def test_requeue_never_fails_a_lost_pod(world):
    world.add(node("n"), node("spare", 1))
    world.submit(pod("p", cpu=2, requeue="Never"))
    world.engine.delete_node("n", True, world.now)
    assert (world.where("p"), world["p"].status_reason.reason) == ("Failed", "NodeLost")


@pytest.mark.parametrize(
    ("instance", "holds", "attempt"),
    [("agent-1", True, 1), ("agent-1", False, 2), ("new", True, 2)],
)
def test_a_started_attempt_survives_only_with_the_instance_that_holds_it(
    busy, instance, holds, attempt
):
    busy.attach("n", instance, {(busy["p"].uid, 1)} if holds else set())
    assert busy["p"].attempts[-1].number == attempt


def test_registering_again_keeps_what_an_operator_set(world):
    world.add(node("n", 4, labels={"a": "1", "b": "1", "c": "1"}))
    world.patch("n", set_labels={"a": "2"}, remove_labels=["b", "c"])
    world.patch("n", set_labels={"c": "2"}, set_allocatable={"cpu": "3"})
    world.add(node("n", 8, "1Gi", labels={"a": "1", "b": "1", "c": "1", "d": "1"}))
    found = world.engine.queries.node("n")
    assert found.labels == {"a": "2", "c": "2", "d": "1"}
    assert found.allocatable == {"cpu": 3000, "memory": 2**30, "pods": 110}
