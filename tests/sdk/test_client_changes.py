"""Objects, explanations, updates and node upkeep, against a real server."""

import uuid
from datetime import datetime, timedelta, timezone

import pytest

import podyard
from podyard import Client, _calls, node, pod
from podyard._internal.taints import taint_text, toleration_list, toleration_text
from podyard.v1.agent_service_pb2 import Exited, StatusReport
from podyard.v1.node_pb2 import ContainerImage, NodeCondition
from podyard.v1.object_service_pb2 import APPLY_OUTCOME_CREATED, APPLY_OUTCOME_UNCHANGED
from podyard.v1.objects_pb2 import PodDisruptionBudget, PriorityClass, Service


@pytest.fixture
def client(shared_site):
    with Client(shared_site.address, token=shared_site.token) as client:
        yield client


@pytest.fixture
def own(client):
    """The name of a node with 4 CPUs, and of a namespace."""
    name = f"n{uuid.uuid4().hex}"
    client.register_nodes([node(name, cpu=4, labels={"own": name})])
    return name


def mine(own, name, **more):
    return pod(name, namespace=own, node_selector={"own": own}, **more)


def tried(client, message):
    (ref,) = client.submit([message]).pods
    client.wait(ref, until=lambda pod: pod.status.node_name or pod.status.message, timeout=30)
    return ref


def test_objects_come_and_go_as_plain_messages(client, own):
    services = [Service(metadata={"name": f"s{n:03}", "namespace": own}) for n in range(600)]
    rank = PriorityClass(metadata={"name": own}, value=7)
    assert client.apply_objects([rank], dry_run=True).outcomes == [APPLY_OUTCOME_CREATED]
    with pytest.raises(podyard.NotFound):
        client.get_object(PriorityClass, own)

    with client.watch(kinds=["PriorityClass", "Service"]) as events:
        client.apply_objects([rank, *services])
        first = podyard.object_of(next(events))
        assert events.position.revision == first.metadata.revision > 0
    assert client.apply_objects([rank]).outcomes == [APPLY_OUTCOME_UNCHANGED]
    assert client.get_object("PriorityClass", own).value == 7
    client.delete_object(Service, "s000", namespace=own)
    listed = [each.metadata.name for each in client.list_objects(Service, namespace=own)]
    assert listed == [each.metadata.name for each in services[1:]]
    with pytest.raises(podyard.InvalidArgument, match="methods of its own"):
        client.apply_objects([pod("a")])


def test_dry_runs_and_explanations_name_victims_and_an_update_takes_them(client, own):
    tried(client, mine(own, "low", cpu=3))
    high = mine(own, "high", cpu=2, priority=5)
    (placement,) = client.submit([high], dry_run=True).placements
    assert (placement.nominated_node_name, placement.victims) == (own, [f"{own}/low"])
    assert client.explain(high).victims == [f"{own}/low"]
    assert high.metadata.name == "high"

    ref = tried(client, mine(own, "high", cpu=2))
    answer = client.explain(ref, node_names=own)
    assert (answer.nearest_miss, answer.victims) == (own, [])
    assert [each.detail for each in answer.nodes[0].objections] == ["needs 2 CPU, 1 free"]
    client.update_pod(ref, priority=5)
    client.wait(ref, until=lambda pod: pod.status.nominated_node_name == own, timeout=30)
    with pytest.raises(podyard.FailedPrecondition):
        client.update_pod("low", namespace=own, priority=9)


def test_an_explanation_is_read_page_by_page(client, own, monkeypatch):
    client.register_nodes(node(f"{own}-{n}", cpu=n) for n in range(7))
    subject = pod(cpu=3)
    whole = [each.name for each in client.explain(subject).nodes]
    assert len(whole) == len(list(client.list_nodes()))
    monkeypatch.setattr(_calls, "_EXPLAINED_NODES", 2)
    assert [each.name for each in client.explain(subject).nodes] == whole
    part = client.explain(subject, skip_nodes=1, max_nodes=5)
    assert [each.name for each in part.nodes] == whole[1:6]


def test_a_toleration_lets_a_waiting_pod_past_a_taint(client, own):
    client.taint(own, "a=b:NoSchedule", "c:NoSchedule", "c:PreferNoSchedule")
    assert [*map(taint_text, client.taint(own, "c-").spec.taints)] == ["a=b:NoSchedule"]
    ref = tried(client, mine(own, "a", tolerations=["a=other"]))
    assert not client.get_pod("a", namespace=own).status.node_name
    client.update_pod(ref, tolerations=["a=b"])
    client.wait(ref, until=lambda pod: pod.status.node_name, timeout=30)


def test_a_patch_sets_every_field_and_reset_forgets_it(client, own):
    condition, image = NodeCondition(type="Ready", status="False"), ContainerImage(names=["a:1"])
    client.cordon(own)
    patched = client.update_node(own, set_conditions=[condition], images=[image])
    assert patched.spec.unschedulable
    assert (patched.status.conditions[0].status, patched.status.images) == ("False", [image])
    cleared = client.update_node(own, images=[], reset=True)
    assert (cleared.spec.unschedulable, cleared.status.images) == (False, [])


def test_drain_waits_for_budgets_and_for_exits(client, own):
    ref = tried(client, mine(own, "a", labels={"app": "a"}))
    spec = {"min_available": "1", "selector": {"match_labels": {"app": "a"}}}
    client.apply_objects([PodDisruptionBudget(metadata={"name": "b", "namespace": own}, spec=spec)])
    states = []
    with pytest.raises(TimeoutError, match="still holds 1"):
        client.drain(own, timeout=0, progress=states.append)
    assert [dict(state.blocked) for state in states] == [{f"{own}/a": "b"}]

    client.delete_object(PodDisruptionBudget, "b", namespace=own)
    with pytest.raises(TimeoutError):
        client.drain(own, timeout=0, progress=states.append)
    assert states[-1].evicted == [f"{own}/a"]
    client.report_status([StatusReport(uid=ref.uid, attempt=1, exited=Exited(signalled=True))])
    client.drain(own)
    assert client.get_pod("a", namespace=own).status.queue
    client.uncordon(own)
    client.wait(ref, until=lambda pod: pod.status.node_name, timeout=30)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("*", ("", "Exists", "", "", 0)),
        ("a.b/c", ("a.b/c", "Exists", "", "", 0)),
        ("a=", ("a", "Equal", "", "", 0)),
        ("a=b:NoExecute:30", ("a", "Equal", "b", "NoExecute", 30)),
    ],
)
def test_a_tolerations_text_reads_both_ways(text, fields):
    (each,) = toleration_list(text)
    assert (each.key, each.operator, each.value, each.effect, each.toleration_seconds) == fields
    assert toleration_text(each) == text


@pytest.mark.parametrize("text", ["a", "a=b", "a:noschedule", ":NoSchedule", "a:NoExecute:5"])
def test_a_malformed_taint_is_refused(text):
    with pytest.raises(podyard.InvalidArgument, match="cannot read the taint"):
        node("a", taints=[text])


def test_cordon_with_a_time_plans_an_outage_and_uncordon_clears_it(client, own):
    start = datetime(2130, 3, 1, 8, tzinfo=timezone(timedelta(hours=1)))
    spec = client.cordon(own, start=start, reason="disks").spec
    (outage,) = spec.outages
    assert (outage.start_time.ToJsonString(), outage.reason) == ("2130-03-01T07:00:00Z", "disks")
    assert not spec.unschedulable and not outage.HasField("end_time")
    spec = client.cordon(own, reason="fan").spec
    assert spec.unschedulable and [each.reason for each in spec.outages] == ["fan", "disks"]
    assert not client.uncordon(own).spec.ListFields()
    with pytest.raises(TypeError, match="end is a datetime"):
        client.cordon(own, end=3600)


def test_a_job_takes_an_earliest_start_and_preferred_levels_imply_a_gang():
    start = datetime(2130, 3, 1, 8)
    spec = podyard.job(template=pod(), earliest_start=start, preferred_topology_keys="rack").spec
    assert spec.earliest_start_time.seconds == start.timestamp()
    assert spec.gang.preferred_topology_keys == ["rack"]
    plain = podyard.job(template=pod()).spec
    assert not plain.HasField("gang") and not plain.HasField("earliest_start_time")
