from concurrent.futures import ThreadPoolExecutor

import pytest

from podyard.v1 import pod_pb2
from tests.support.builders import container, exited, node, pod, running
from tests.support.wire import failure


def names(pods):
    return [each.metadata.name for each in pods]


def from_a_newer_client():
    message = pod("p")
    message.spec.MergeFromString(b"\xf8\x7f\x01")
    return message


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (pod("p", cpu="1 core"), ".spec.containers[0].resources.requests[cpu]"),
        (pod("p", memory="-1Gi"), ".spec.containers[0].resources.requests[memory]"),
        (pod("p", memory="50E"), ".spec.containers[0].resources.requests[memory]"),
        (pod("p", gpu="0.5"), ".spec.containers[0].resources.requests[nvidia.com/gpu]"),
        (pod("p", resources={"cpus": 1}), ".spec.containers[0].resources.requests"),
        (pod("Bad_Name"), ".metadata.name"),
        (pod("p\n"), ".metadata.name"),
        (pod(""), ".metadata.name"),
        (pod("é" * 50_000), ".metadata.name"),
        (pod("good"), ".metadata.name"),
        (pod("p", namespace="a\0b"), ".metadata.namespace"),
        (pod("p", labels={"a": "b c"}), ".metadata.labels[a]"),
        (pod("p", priority=10**9 + 1), ".spec.priority"),
        (pod("p", restart_policy="never"), ".spec.restart_policy"),
        (pod("p", termination_grace_period_seconds=-1), ".spec.termination_grace_period_seconds"),
        (pod("p", containers=[container(), container()]), ".spec.containers[1].name"),
        (pod("p", containers=[container(command=["a\0"])]), ".spec.containers[0].command"),
        (pod("p", containers=[container(args=["x" * 2**20])]), ""),
        (from_a_newer_client(), ".spec"),
    ],
)
def test_bad_input_names_its_field_and_stores_nothing(wire, bad, field):
    message = failure("INVALID_ARGUMENT", wire.submit, pod("good"), bad)
    assert message.startswith(f"pods[1]{field}: ")
    assert not wire.list().pods


@pytest.mark.parametrize("count", [0, 10_001])
def test_a_batch_has_a_size_limit(wire, count):
    pods = (pod(f"p{i}") for i in range(count))
    assert failure("INVALID_ARGUMENT", wire.submit, *pods).startswith("pods: ")


def test_bytes_that_are_no_request_are_an_invalid_argument(wire):
    submit = wire.channel.unary_unary("/podyard.v1.PodService/SubmitPods")
    assert "SubmitPodsRequest" in failure("INVALID_ARGUMENT", submit, b"\xff\xff", **wire.call)


def test_the_spec_comes_back_as_submitted_and_server_fields_cannot_be_forged(wire):
    sent = pod("p", cpu="0.5", labels={"a": "b"}, priority=3)
    sent.metadata.annotations["note"] = "nul\0 and ünïcode"
    sent.metadata.owner, sent.metadata.uid, sent.status.phase = "root", "mine", "Running"
    uid = wire.submit(sent).pods[0].uid
    got = wire.get("p")
    assert (got.spec, got.metadata.annotations) == (sent.spec, sent.metadata.annotations)
    assert (got.metadata.owner, got.metadata.uid, got.status.phase) == ("admin", uid, "Pending")
    assert uid != "mine"


def test_a_retry_gets_the_first_answer_and_a_new_request_does_not(wire):
    unnamed = pod_pb2.Pod(metadata={"generate_name": "job-"})
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(wire.submit, unnamed, pod("p"), request_id="r1") for _ in range(8)]
    assert all(each.result() == tries[0].result() for each in tries)
    assert len(wire.list().pods) == 2
    failure("ALREADY_EXISTS", wire.submit, pod("p"), request_id="r2")
    assert "request_id" in failure("INVALID_ARGUMENT", wire.submit, pod("q"), request_id="r1")


def test_a_large_batch_gets_its_first_answer_again(wire):
    pods = [pod(f"p{i}") for i in range(200)]
    first = wire.submit(*pods, request_id="large")
    assert wire.submit(*pods, request_id="large") == first
    assert len({each.uid for each in first.pods}) == 200


def test_a_retried_delete_spares_a_new_pod_of_the_same_name(wire):
    for _ in range(2):
        wire.submit(pod("p"))
        assert wire.delete(targets={"pods": [{"name": "p"}]}, request_id="d1").matched == 1
    assert names(wire.list().pods) == ["p"]


def test_a_bad_request_does_not_fail_its_neighbours(wire):
    with ThreadPoolExecutor(16) as pool:
        tries = [pool.submit(wire.submit, pod(f"p{i // 2}")) for i in range(100)]
    assert sum(each.exception() is None for each in tries) == len(wire.list().pods) == 50


def test_targets_are_checked_before_anything_changes(wire):
    wire.submit(pod("a", labels={"app": "x"}), pod("b"), pod("c", labels={"app": "x"}))
    failure("NOT_FOUND", wire.cancel, targets={"pods": [{"name": "a"}, {"name": "missing"}]})
    failure("FAILED_PRECONDITION", wire.cancel, targets={"pods": [{"name": "a", "uid": "old"}]})
    failure("INVALID_ARGUMENT", wire.delete, targets={"selector": {}})
    assert not wire.list(phases=["Failed"]).pods
    assert wire.cancel(targets={"selector": {"match_labels": {"app": "x"}}}).matched == 2
    assert names(wire.list(phases=["Failed"]).pods) == ["a", "c"]


def test_lists_filter_and_page_in_order_of_arrival(wire):
    wire.register(node("n", 3))
    wire.submit(*(pod(f"p{9 - i}", cpu=1, labels={"odd": str(i % 2)}) for i in range(9)))
    wire.submit(pod("elsewhere", cpu=1, namespace="other"))
    assert names(wire.list_all(page_size=2, node_name="n")) == ["p9", "p8", "p7"]
    assert names(wire.list_all(namespace="other")) == ["elsewhere"]
    waiting = {"queues": [pod_pb2.SCHEDULING_QUEUE_UNSCHEDULABLE], "page_size": 1}
    odd = wire.list_all(selector={"match_labels": {"odd": "1"}}, **waiting)
    assert names(odd) == ["p6", "p4", "p2"]
    assert "page_token" in failure("INVALID_ARGUMENT", wire.list, page_token="nonsense")


def test_large_pods_reach_a_client_with_the_default_message_limit(wire):
    stream = wire.subscribe(nodes=[node("n")])
    large = [container(args=["x" * 400_000])]
    position = wire.submit(*(pod(f"p{i}", containers=large) for i in range(20))).position
    watch, binds, events = wire.watch(after=position), 0, 0
    while binds < 20:
        binds += len(stream.expect("decisions").binds)
    while events < 20:
        events += len(next(watch).events)
    assert binds == events == len(wire.list_all()) == 20


def test_a_platform_with_no_agent_reports_status_itself(wire):
    wire.register(node("n", 1))
    first, _ = wire.submit(pod("a", cpu=1), pod("b", cpu=1)).pods
    assert wire.report(running(first.uid), running("unknown")).ignored == 1
    assert wire.get("a").status.phase == "Running"
    assert [wire.report(exited(first.uid, code=c)).ignored for c in (0, 1)] == [0, 1]
    assert (wire.get("a").status.phase, wire.get("b").status.node_name) == ("Succeeded", "n")


def test_a_targets_namespace_holds_for_the_pods_that_state_none(wire):
    wire.submit(pod("x"), pod("x", namespace="team"))
    wire.delete(targets={"namespace": "team", "pods": [{"name": "x"}]})
    assert [each.metadata.namespace for each in wire.list().pods] == ["default"]
