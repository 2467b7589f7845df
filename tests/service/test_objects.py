import pytest

from podyard.v1 import object_service_pb2 as rpc
from podyard.v1 import objects_pb2
from tests.support.builders import budget, exited, node, pod, priority_class
from tests.support.processes import eventually
from tests.support.wire import Wire, failure

CREATED, UPDATED, UNCHANGED = 1, 2, 3


def listed(wire, kind, **fields):
    return wire.objects.ListObjects(rpc.ListObjectsRequest(kind=kind, **fields), **wire.call)


def delete(wire, kind, name):
    request = rpc.DeleteObjectRequest(ref={"kind": kind, "name": name})
    return wire.objects.DeleteObject(request, **wire.call)


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (priority_class("x", 10**9 + 1), "priority_class.value"),
        (priority_class("x", 1, preemption_policy="never"), "priority_class.preemption_policy"),
        (priority_class("X", 1), "priority_class.metadata.name"),
        (priority_class("good", 2), "priority_class.metadata.name"),
        (budget("x", {"a": "b"}), "pod_disruption_budget.spec"),
        (budget("x", {"a": "b"}, min_available="101%"), "pod_disruption_budget.spec.min_available"),
        (budget("x", {"a": "b"}, max_unavailable=-1), "pod_disruption_budget.spec.max_unavailable"),
        (objects_pb2.ReplicaSet(metadata={"name": "x"}), "replica_set.spec.selector"),
    ],
)
def test_bad_input_names_its_field_and_stores_nothing(wire, bad, field):
    message = failure("INVALID_ARGUMENT", wire.apply, priority_class("good", 1), bad)
    assert message.startswith(f"objects[1].{field}: ")
    failure("NOT_FOUND", wire.get_object, "PriorityClass", "good")


def test_each_change_is_one_event_and_applying_again_is_none(wire):
    events = wire.watch(kinds=["PriorityClass"], names=["a"])
    next(events)
    assert wire.apply(priority_class("a", 9), dry_run=True) == [CREATED]
    assert wire.apply(priority_class("a", 1)) == [CREATED]
    assert wire.apply(wire.get_object("PriorityClass", "a")) == [UNCHANGED]
    assert wire.apply(priority_class("a", 2)) == [UPDATED]
    delete(wire, "PriorityClass", "a")
    seen = [event for _ in range(3) for event in next(events).events]
    assert [(each.type, each.other.priority_class.value) for each in seen] == [
        (1, 1),
        (2, 2),
        (3, 2),
    ]
    events.cancel()


def test_lists_are_paged_by_namespace_and_name(wire):
    names = [("b", "x"), ("a-a", "x"), ("a", "y"), ("a", "x")]
    wire.apply(*(objects_pb2.Service(metadata={"namespace": ns, "name": n}) for ns, n in names))
    first = listed(wire, "Service", page_size=3)
    second = listed(wire, "Service", page_size=3, page_token=first.next_page_token)
    found = [each.service.metadata for each in (*first.objects, *second.objects)]
    assert [(each.namespace, each.name) for each in found] == sorted(names, key="/".join)
    assert not second.next_page_token
    assert len(listed(wire, "Service", namespace="a").objects) == 2
    assert "PriorityClass" in failure("INVALID_ARGUMENT", listed, wire, "priorityclass")


def test_a_budget_shows_what_is_left_of_it(wire):
    wire.register(node("n", 3))
    wire.apply(budget("web", {"app": "web"}, min_available="50%"))
    wire.submit(*(pod(f"p{i}", 1, labels={"app": "web"}) for i in range(4)))
    status = wire.get_object("PodDisruptionBudget", "web").status
    assert (status.expected_pods, status.current_healthy, status.disruptions_allowed) == (4, 3, 1)


def test_objects_nominations_and_evictions_survive_a_kill(site, database_url):
    site.serve("--db", database_url)
    wire = Wire(site)
    wire.apply(priority_class("high", 10))
    wire.register(node("n", 2))
    wire.submit(pod("low", 1, termination_grace_period_seconds=600))
    wire.submit(pod("high", 2, priority_class_name="high"), pod("held-back", 1))
    eventually(lambda: wire.get("held-back").status.tries)
    before = wire.list_all(), wire.get_object("PriorityClass", "high")
    assert [each.status.nominated_node_name for each in before[0]] == ["", "n", ""]
    assert before[0][0].metadata.HasField("deletion_timestamp")
    site.kill(site.server)
    site.serve("--db", database_url)
    wire = Wire(site)
    assert (wire.list_all(), wire.get_object("PriorityClass", "high")) == before
    wire.report(exited(before[0][0].metadata.uid, signalled=True))
    assert [each.status.node_name for each in wire.list_all()] == ["", "n", ""]
