import pytest

from podyard.v1 import node_service_pb2 as rpc
from tests.support.builders import node, pod
from tests.support.wire import failure


def get(wire, name):
    return wire.nodes.GetNode(rpc.GetNodeRequest(name=name), **wire.call).node


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (node("n", cpu="many"), "status.capacity[cpu]"),
        (node("n", pods="1.5"), "status.capacity[pods]"),
        (node("N"), "metadata.name"),
        (node("good"), "metadata.name"),
        (node("n", labels={"a b": "c"}), "metadata.labels"),
    ],
)
def test_bad_input_names_its_field_and_stores_nothing(wire, bad, field):
    message = failure("INVALID_ARGUMENT", wire.register, node("good"), bad)
    assert message.startswith(f"nodes[1].{field}: ")
    failure("NOT_FOUND", get, wire, "good")


def test_registering_the_same_node_again_changes_nothing(wire):
    assert wire.register(node("a"), node("b")).created == 2
    before = get(wire, "a")
    assert wire.register(before, node("b", 8)) == rpc.RegisterNodesResponse(updated=1)
    assert get(wire, "a") == before


def test_an_update_answers_with_the_committed_node_and_wakes_pods(wire):
    wire.register(node("n"))
    wire.submit(pod("p", cpu="1500m", node_selector={"disk": "ssd"}))
    request = rpc.UpdateNodeRequest(name="n", patch={"set_labels": {"disk": "ssd"}})
    updated, now = wire.nodes.UpdateNode(request, **wire.call).node, get(wire, "n")
    assert updated.metadata == now.metadata
    assert now.status.requested == {"cpu": "1500m", "memory": "0", "pods": "1"}


def test_nodes_are_paged_by_name(wire):
    wire.register(*(node(name, labels={"keep": str(name != "b")}) for name in "dcba"))
    request = rpc.ListNodesRequest(page_size=1, selector={"match_labels": {"keep": "True"}})
    found = []
    while True:
        page = wire.nodes.ListNodes(request, **wire.call)
        found += [each.metadata.name for each in page.nodes]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    assert found == ["a", "c", "d"]
