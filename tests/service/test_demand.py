import pytest

from podyard import Client, InvalidArgument, PermissionDenied
from podyard.v1.pod_service_pb2 import GetDemandRequest
from tests.service.holders import admin, holder
from tests.support.builders import ZONE, container, job, pod


def test_an_autoscaler_learns_what_to_start_and_a_submitter_only_its_own(wire, shared_site):
    secret = container("a", "500m", "1Gi", env=[{"name": "KEY", "value": "hush"}], command=["hush"])
    picky = {"containers": [secret, container("b", 1)], "node_selector": {"disk": "ssd"}}
    with admin(shared_site) as client:
        assert client.demand() == []
        wire.submit(*(pod(name, namespace="ours", priority=3, **picky) for name in "ab"))
        wire.submit_jobs(job("g", 4, pod("", gpu=8), gang={"topology_key": ZONE}))
        ours, gang = client.demand()
        assert (ours.count, dict(ours.requests)) == (2, {"cpu": "1500m", "memory": "1Gi"})
        assert (ours.pod.spec.node_selector, ours.pod.spec.priority) == ({"disk": "ssd"}, 3)
        assert ours.age_seconds > gang.age_seconds > 0
        assert ours.message == wire.get("a", namespace="ours").status.message != ""
        assert "hush" not in str(ours) and not ours.HasField("gang")
        assert (gang.job_name, gang.gang.at_once, gang.gang.topology_key) == ("g", 4, ZONE)
        assert gang.rejected_by == ["Gang"]
        assert [each.count for each in client.demand(namespace="default")] == [4]
        with pytest.raises(InvalidArgument, match="namespace"):
            client.demand(namespace="Not one")

        token = holder(shared_site, "submitter", namespaces=["ours"]).secret
        with Client(shared_site.address, token=token) as submitter:
            assert [each.pod.metadata.namespace for each in submitter.demand()] == ["ours"]
            with pytest.raises(PermissionDenied):
                submitter.demand(namespace="default")
        client.delete_job("g")


def test_a_merged_entry_shows_only_what_its_pods_share(wire, shared_site):
    tasks = {name: pod("", 99, labels={"app": "x", "id": name}) for name in "ab"}
    wire.submit_jobs(*(job(name, 1, task) for name, task in tasks.items()))
    with admin(shared_site) as client:
        (entry,) = client.demand()
        assert (entry.count, entry.job_name, entry.pod.metadata.labels) == (2, "", {"app": "x"})
        client.delete_job("a")
        (entry,) = client.demand()
        assert (entry.job_name, entry.pod.metadata.labels) == ("b", {"app": "x", "id": "b"})
        client.delete_job("b")


def test_a_large_answer_comes_in_parts_that_any_client_can_take(wire, shared_site):
    wide = {f"key-{i}": "v" * 60 for i in range(1000)}
    wire.submit(*(pod(f"p{i}", i + 1, labels=wide) for i in range(70)))
    with admin(shared_site) as client:
        client.wait("p69", until=lambda each: each.status.reason == "Unschedulable")
        assert [each.requests["cpu"] for each in client.demand()] == [str(i + 1) for i in range(70)]
    sizes = [part.ByteSize() for part in wire.pods.GetDemand(GetDemandRequest(), **wire.call)]
    assert sum(sizes) > 4 * 2**20 > 2 * max(sizes)
