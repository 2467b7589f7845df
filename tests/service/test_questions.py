"""ExplainPod, dry runs and UpdatePod over the wire, and the constraints that admission refuses."""

import pytest

from podyard.v1 import pod_service_pb2 as rpc
from tests.support.builders import ZONE, apart, container, node, pod, spread, term
from tests.support.wire import failure

REQUIRED = "required_during_scheduling_ignored_during_execution"


def explain(wire, **fields):
    return wire.pods.ExplainPod(rpc.ExplainPodRequest(**fields), **wire.call).explanation


def update(wire, name, **fields):
    return wire.pods.UpdatePod(rpc.UpdatePodRequest(pod={"name": name}, **fields), **wire.call)


def on_nodes(**expression):
    terms = [{"match_expressions": [{"key": "k"} | expression]}] if expression else []
    return {"node_affinity": {REQUIRED: {"node_selector_terms": terms}}}


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"tolerations": [{"operator": "Equal"}]}, "tolerations[0].operator"),
        ({"tolerations": [{"key": "k", "effect": "noschedule"}]}, "tolerations[0].effect"),
        ({"tolerations": [{"key": "k", "toleration_seconds": 1}]}, "tolerations[0].effect"),
        ({"affinity": on_nodes()}, "node_selector_terms"),
        ({"affinity": on_nodes(operator="in", values=["a"])}, "operator"),
        ({"affinity": on_nodes(operator="Gt", values=["1.5"])}, "values"),
        ({"affinity": apart(term(""))}, "topology_key"),
        ({"topology_spread_constraints": [spread(ZONE, 0)]}, "max_skew"),
        ({"topology_spread_constraints": [spread(ZONE, 1, "")]}, "when_unsatisfiable"),
        ({"topology_spread_constraints": [spread(ZONE)] * 2}, "constraints[1]"),
        ({"containers": [container(ports=[{"host_port": 80}])]}, "container_port"),
        ({"containers": [container(ports=[{"container_port": 1, "host_ip": "x"}])]}, "host_ip"),
        ({"preemption_policy": "never"}, "preemption_policy"),
        ({"priority_class_name": "unknown"}, "priority_class_name"),
        ({"scheduler_name": "unknown"}, "scheduler_name"),
    ],
)
def test_a_wrong_constraint_is_refused_by_its_field(wire, spec, field):
    for prefix, message in (
        ("pods[0]", failure("INVALID_ARGUMENT", wire.submit, pod("p", **spec))),
        ("pod", failure("INVALID_ARGUMENT", explain, wire, pod=pod("", **spec))),
    ):
        path = message.partition(": ")[0]
        assert path.startswith(f"{prefix}.spec.") and path.endswith(field)


def test_explain_lists_the_nodes_asked_for_and_decides_over_all(wire):
    wire.register(*(node(f"n{cpu}", cpu) for cpu in range(1, 7)))
    whole = explain(wire, pod=pod("", 4, "1Gi"))
    assert [each.name for each in whole.nodes] == ["n6", "n5", "n4", "n3", "n2", "n1"]
    assert (whole.feasible_nodes, whole.best_nodes, whole.nearest_miss) == (3, 1, "")
    assert explain(wire, pod=pod("", 4, "1Gi"), skip_nodes=2, max_nodes=2).nodes == whole.nodes[2:4]
    wire.submit(pod("p", 8))
    one = explain(wire, ref={"name": "p"}, node_names=["n2"])
    assert (one.nearest_miss, one.nodes[0].objections[0].detail) == ("n6", "needs 8 CPU, 2 free")
    failure("NOT_FOUND", explain, wire, ref={"name": "p"}, node_names=["typo"])
    failure("INVALID_ARGUMENT", explain, wire)


def test_a_dry_run_stores_nothing_and_spends_no_request_id(wire):
    wire.register(node("n", 1))
    answer = wire.submit(pod("a", 1), pod("b", 1), dry_run=True, request_id="once")
    assert [each.node_name for each in answer.placements] == ["n", ""]
    assert not wire.list().pods
    assert wire.submit(pod("a", 1), request_id="once").pods[0].uid
    failure("ALREADY_EXISTS", wire.submit, pod("a"), dry_run=True)


def test_an_update_is_stored_in_the_spec_and_can_be_retried(wire):
    wire.register(node("n", unschedulable=True))
    wire.submit(pod("p"))
    failure("INVALID_ARGUMENT", update, wire, "p")
    failure("INVALID_ARGUMENT", update, wire, "p", priority_class_name="unknown")
    change = {"priority": 5, "tolerations": {"items": [{"operator": "Exists"}]}}
    for _ in range(2):
        update(wire, "p", request_id="again", **change)
    found = wire.get("p")
    assert (found.spec.priority, found.status.priority, found.status.node_name) == (5, 5, "n")
    failure("FAILED_PRECONDITION", update, wire, "p", priority=6)


def test_a_request_with_a_field_from_a_newer_client_is_refused(wire):
    request = rpc.SubmitPodsRequest(pods=[pod("p")])
    request.MergeFromString(b"\xf8\x7f\x01")
    message = failure("INVALID_ARGUMENT", wire.pods.SubmitPods, request, **wire.call)
    assert message.startswith("request: has a field")
    assert not wire.list().pods
