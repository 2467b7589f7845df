"""What `explain_offline` makes of dumps, beyond the recorded cases."""

import pytest

from podyard_service import explain_offline


def node(name, cpu="4"):
    status = {"allocatable": {"cpu": cpu, "pods": "110"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}


def pod(name, cpu="4", status=None, **spec):
    spec["containers"] = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
    identity = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
    return identity | {"spec": spec, "status": status or {}}


def test_a_placed_pod_is_explained_as_if_it_had_to_be_placed_again():
    placed = pod("p", nodeName="a")
    assert explain_offline([node("a"), node("b"), placed], placed).feasible == ["a", "b"]


def test_a_new_pod_that_names_a_node_is_pinned():
    assert explain_offline([node("a"), node("b")], pod("p", nodeName="a")).feasible == ["a"]


def test_a_nominee_is_not_in_its_own_way():
    nominee = pod("p", status={"nominatedNodeName": "a"})
    assert explain_offline([node("a"), nominee], nominee).feasible == ["a"]
    assert explain_offline([node("a"), nominee], pod("q")).feasible == []


def test_a_stated_priority_stands_although_its_class_is_not_in_the_dump():
    resident = pod("r", nodeName="a", priorityClassName="gone", priority=5)
    assert explain_offline([node("a"), resident], pod("p", priority=5)).victims == []
    assert explain_offline([node("a"), resident], pod("p", priority=6)).victims == ["default/r"]


def test_what_is_left_out_is_named():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    with pytest.warns(UserWarning) as caught:
        found = explain_offline([secret, pod("r", nodeName="gone")], pod("p"))
    assert ["Secret" in str(each.message) for each in caught] == [True, False]
    assert found.message == "no nodes available to schedule pods"


@pytest.mark.parametrize(
    ("objects", "subject", "text"),
    [
        (
            [pod("r", nodeName="a", tolerations=[{"operator": "exists"}])],
            pod("p"),
            "Pod r: spec.tol",
        ),
        ([], pod("p", schedulerName="volcano"), "no profile"),
        ([], pod("p", priorityClassName="gone"), "no PriorityClass"),
        ([], pod("p", nodeSelecter={}), "nodeSelector"),
        ([], node("b"), "expected a Pod"),
    ],
)
def test_bad_input_is_a_value_error(objects, subject, text):
    with pytest.raises(ValueError, match=text):
        explain_offline([node("a"), *objects], subject)
