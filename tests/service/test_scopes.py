"""What submitters, agents and viewers see and may ask for."""

import pytest

from podyard.v1.node_service_pb2 import GetNodeRequest, ListNodesRequest
from podyard.v1.object_service_pb2 import DeleteObjectRequest, ListObjectsRequest
from podyard.v1.objects_pb2 import Namespace, Service
from podyard.v1.pod_pb2 import Pod
from podyard.v1.pod_service_pb2 import ExplainPodRequest, UpdatePodRequest
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim
from tests.service.holders import holder
from tests.support.builders import (
    apart,
    exited,
    job,
    node,
    pod,
    priority_class,
    queue,
    running,
    term,
)
from tests.support.wire import failure


@pytest.fixture
def alice(shared_site, wire):
    wire.apply(
        priority_class("high", 100),
        priority_class("patient", 500, preemption_policy="Never"),
        priority_class("top", 1000),
    )
    grants = {"namespaces": ["a", "a-b"], "priority_classes": ["high", "patient"]}
    return holder(shared_site, "submitter", account="alice", **grants)


def events(wire, position, count, **filters):
    found = []
    for response in wire.watch(after=position, **filters):
        found += response.events
        if len(found) >= count:
            break
    return found


def update(wire, **fields):
    request = UpdatePodRequest(pod={"namespace": "a", "name": "p"}, **fields)
    wire.pods.UpdatePod(request, **wire.call)


def explain(wire, **fields):
    return wire.pods.ExplainPod(ExplainPodRequest(**fields), **wire.call).explanation


def test_the_token_gives_owner_and_account_and_an_update_keeps_them(wire, alice, shared_site):
    forged = pod("p", namespace="a")
    forged.metadata.owner = forged.metadata.account = "root"
    alice.submit(forged)
    update(wire, priority=1)
    metadata = wire.get("p", namespace="a").metadata
    assert (metadata.owner, metadata.account) == (alice.name, "alice")
    forged.metadata.name = "q"
    holder(shared_site, "submitter", namespaces=["a"]).submit(forged)
    assert wire.get("q", namespace="a").metadata.account == ""


def test_one_foreign_pod_refuses_the_whole_batch(wire, alice):
    failure("PERMISSION_DENIED", alice.submit, pod("p", namespace="a"), pod("q"))
    assert wire.list_all() == []


@pytest.mark.parametrize("namespaces", [["a"], ["a", "a-b"]])
def test_lists_and_watches_of_all_namespaces_hold_its_own(wire, shared_site, namespaces):
    reader = holder(shared_site, "submitter", namespaces=namespaces)
    everywhere = ("b", "a", "a-a", "a-b", "c")
    position = wire.submit(*(pod("p", namespace=each) for each in everywhere)).position
    assert [each.metadata.namespace for each in reader.list_all(page_size=1)] == namespaces
    seen = events(reader, position, len(namespaces))
    assert sorted(each.pod.metadata.namespace for each in seen) == namespaces

    wire.apply(*(Service(metadata={"namespace": n, "name": m}) for n in everywhere for m in "st"))
    request, listed = ListObjectsRequest(kind="Service", page_size=1), []
    while True:
        page = reader.objects.ListObjects(request, **reader.call)
        listed += [each.service.metadata.namespace for each in page.objects]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    assert sorted(listed) == sorted(namespaces * 2)


@pytest.mark.parametrize(
    "rank",
    [
        {"priority_class_name": "top"},
        {"priority_class_name": "system-node-critical"},
        {"priority": 501},
        {"priority": 101},  # the class that reaches so high never preempts
    ],
)
def test_no_way_leads_to_a_priority_that_was_not_granted(alice, rank):
    greedy = pod("q", namespace="a", **rank)
    failure("PERMISSION_DENIED", alice.submit, greedy)
    failure("PERMISSION_DENIED", alice.submit, greedy, dry_run=True)
    failure("PERMISSION_DENIED", explain, alice, pod=greedy)
    alice.submit(pod("p", namespace="a"))
    failure("PERMISSION_DENIED", update, alice, **rank)
    assert alice.get("p", namespace="a").status.priority == 0


def test_granted_priorities_and_the_default_class_are_allowed(wire, alice, shared_site):
    ranks = [
        {"priority_class_name": "high"},
        {"priority": 100},
        {"priority": 500, "preemption_policy": "Never"},
    ]
    alice.submit(*(pod(f"p{n}", namespace="a", **rank) for n, rank in enumerate(ranks)))
    plain = holder(shared_site, "submitter", namespaces=["a"])
    plain.submit(pod("zero", namespace="a", priority=0))
    failure("PERMISSION_DENIED", plain.submit, pod("q", namespace="a", priority=1))
    wire.apply(priority_class("usual", -5, global_default=True))
    plain.submit(pod("usual", namespace="a", priority_class_name="usual"))
    failure("PERMISSION_DENIED", plain.submit, pod("q", namespace="a", priority=0))
    gone = DeleteObjectRequest(ref={"kind": "PriorityClass", "name": "usual"})
    wire.objects.DeleteObject(gone, **wire.call)


def test_tolerations_can_change_under_a_priority_that_an_admin_gave(wire, alice):
    alice.submit(pod("p", namespace="a"))
    update(wire, priority_class_name="top")
    update(alice, tolerations={"items": [{"operator": "Exists"}]})
    assert alice.get("p", namespace="a").status.priority == 1000


def test_pod_affinity_stays_within_its_namespaces(alice):
    def avoiding(**scope):
        avoider = pod("p", namespace="a", affinity=apart(term("zone", app="x")))
        terms = avoider.spec.affinity.pod_anti_affinity
        first = terms.required_during_scheduling_ignored_during_execution[0]
        first.MergeFrom(type(first)(**scope))
        return avoider

    failure("PERMISSION_DENIED", alice.submit, avoiding(namespaces=["b"]))
    failure("PERMISSION_DENIED", alice.submit, avoiding(namespace_selector={}))
    alice.submit(avoiding(namespaces=["a-b"]))


def test_pods_of_other_namespaces_are_never_named(wire, alice):
    def server(name, namespace, **fields):
        made = pod(name, cpu=1, namespace=namespace, **fields)
        made.spec.containers[0].ports.add(container_port=80, host_port=80)
        return made

    wire.register(node("n"))
    first = wire.submit(server("stranger", "b"))
    mine = server("p", "a", priority=100)
    explained = explain(alice, pod=mine)
    assert explained.victims == ["(hidden)"]
    assert explained.nodes[0].objections[0].detail == "port 80/TCP is held by (hidden)"
    assert "b/stranger" in explain(wire, pod=mine).nodes[0].objections[0].detail
    assert alice.submit(mine, dry_run=True).placements[0].victims == ["(hidden)"]

    uid = alice.submit(mine).pods[0].uid
    wire.report(exited(first.pods[0].uid, signalled=True))
    wire.submit(server("stranger-too", "b", priority=1000))
    wire.report(exited(uid, signalled=True))
    assert str(wire.get("p", namespace="a")).count("b/stranger") >= 3
    shown = alice.get("p", namespace="a")
    assert "by pod (hidden), whose" in shown.status.attempts[0].eviction.message
    for answer in (shown, alice.list_all(), events(alice, first.position, 4)):
        assert "stranger" not in str(answer)


def test_a_dry_run_names_no_job_of_another_namespace(wire, alice):
    wire.register(node("n", 8))
    wire.apply(queue("shared", limit=4))
    wire.submit(pod("first", 2, queue="shared", active_deadline_seconds=3600))
    large = job("stranger", 1, pod("", 4, queue="shared"))
    large.metadata.namespace = "b"
    wire.submit_jobs(large)
    for reader, name in ((wire, "b/stranger"), (alice, "(hidden)")):
        small = pod("p", 1, namespace="a", queue="shared")
        (placement,) = reader.submit(small, dry_run=True).placements
        assert f"kept for job {name}" in placement.message
    wire.of_jobs("DeleteJob", job={"namespace": "b", "name": "stranger"})


def test_a_submitter_keeps_claims_but_no_objects_of_the_cluster(wire, alice):
    size = {"storage": "1Gi"}
    spec = {"access_modes": ["ReadWriteOnce"], "resources": {"requests": size}}
    alice.apply(PersistentVolumeClaim(metadata={"namespace": "a", "name": "c"}, spec=spec))
    for other in (priority_class("high", 10**9), Namespace(metadata={"name": "a"})):
        failure("PERMISSION_DENIED", alice.apply, other)
    gone = DeleteObjectRequest(ref={"kind": "PriorityClass", "namespace": "a", "name": "top"})
    failure("PERMISSION_DENIED", alice.objects.DeleteObject, gone, **alice.call)

    position = wire.list().position
    held = {"namespace": "b", "name": "stranger"}
    spec = {"access_modes": ["ReadWriteOnce"], "capacity": size, "claim_ref": held}
    wire.apply(PersistentVolume(metadata={"name": "v"}, spec=spec))
    for answer in (
        alice.get_object("PersistentVolume", "v"),
        alice.objects.ListObjects(ListObjectsRequest(kind="PersistentVolume"), **alice.call),
        events(alice, position, 1, kinds=["PersistentVolume"]),
    ):
        assert "hidden" in str(answer)
        assert "stranger" not in str(answer)


def test_only_owner_admin_and_agent_read_the_environment(wire, alice, shared_site):
    wire.register(node("n"))
    env = [{"name": "KEY", "value": "sesame"}]
    copy = {"kubectl.kubernetes.io/last-applied-configuration": "KEY=sesame"}
    position = alice.submit(
        Pod(
            metadata={"namespace": "a", "name": "p", "annotations": copy},
            spec={
                "containers": [{"name": "c", "env": env}],
                "init_containers": [{"name": "i", "env": env}],
            },
        )
    ).position
    # Those who may not read come first: watchers share the events.
    for reader, count in (
        (holder(shared_site, "viewer"), 0),
        (holder(shared_site, "submitter", namespaces=["a"]), 0),
        (holder(shared_site, "agent", nodes=["n"]), 3),
        (alice, 3),
        (wire, 3),
    ):
        for read in (
            reader.get("p", namespace="a"),
            reader.list_all(),
            events(reader, position, 1),
        ):
            assert (str(read).count("sesame"), str(read).count('"KEY"')) == (count, 2)


def test_an_agent_neither_reads_nor_reports_the_pods_of_other_nodes(wire, shared_site):
    agent = holder(shared_site, "agent", nodes=["gpu-*", "one"])
    failure("PERMISSION_DENIED", agent.register, node("gpu-1"), node("one-more"))
    failure("PERMISSION_DENIED", agent.subscribe, nodes=[node("gpu")])
    wire.register(node("other"))
    stream = agent.subscribe(nodes=[node("gpu-1"), node("one")])
    pods = pod("theirs", node_name="other"), pod("waits", cpu=99), pod("ours", node_name="gpu-1")
    submitted = wire.submit(*pods)
    theirs, _, ours = (each.uid for each in submitted.pods)
    stream.expect("decisions")

    assert [each.metadata.name for each in agent.list_all()] == ["ours"]
    assert [each.pod.metadata.name for each in events(agent, submitted.position, 1)] == ["ours"]
    nodes = agent.nodes.ListNodes(ListNodesRequest(), **agent.call).nodes
    assert [each.metadata.name for each in nodes] == ["gpu-1", "one"]
    failure("NOT_FOUND", agent.get, "theirs")
    failure("PERMISSION_DENIED", next, agent.watch(kinds=["Service"]))

    failure("PERMISSION_DENIED", agent.report, exited(ours), exited(theirs))
    stream.report(exited(theirs), running(ours))
    stream.expect("status_ack")
    assert [wire.get(name).status.phase for name in ("theirs", "ours")] == ["Pending", "Running"]
    stream.responses.cancel()


def test_an_agents_registration_keeps_an_operators_taint(wire, shared_site):
    wire.register(node("n", taints=[{"key": "reserved", "effect": "NoSchedule"}]))
    holder(shared_site, "agent", nodes=["n"]).register(node("n", cpu=8))
    shown = wire.nodes.GetNode(GetNodeRequest(name="n"), **wire.call).node
    assert (shown.status.allocatable["cpu"], len(shown.spec.taints)) == ("8", 1)
