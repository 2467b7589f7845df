"""Jobs, queues and usage, against a real server."""

import asyncio
import uuid
from datetime import UTC, datetime, timedelta

import pytest

import podyard
from podyard import AsyncClient, Client, job, node, pod
from podyard.v1.agent_service_pb2 import Exited, StatusReport
from podyard.v1.objects_pb2 import Queue


@pytest.fixture
def client(shared_site):
    with Client(shared_site.address, token=shared_site.token) as client:
        yield client


@pytest.fixture
def own(client):
    """The name of a namespace, of a queue, and of a label on two nodes with 2 CPUs and 2 GPUs."""
    name = f"n{uuid.uuid4().hex}"
    client.apply_objects([Queue(metadata={"name": name})])
    for host in (f"{name}-a", f"{name}-b"):
        labels = {"own": name, "kubernetes.io/hostname": host, "nvidia.com/gpu.product": "T4"}
        client.register_nodes([node(host, cpu=2, resources={"nvidia.com/gpu": 2}, labels=labels)])
    return name


def task(own, **more):
    return pod(namespace=own, queue=own, node_selector={"own": own}, **more)


def bound(client, ref, count):
    return client.wait_job(ref, until=lambda job: job.status.bound == count, timeout=30)


def finish(client, own, name):
    pods = client.list_pods(namespace=own, job_name=name, phases="Pending")
    reports = [StatusReport(uid=p.metadata.uid, attempt=1, exited=Exited()) for p in pods]
    client.report_status(reports)


def test_a_job_is_held_released_waited_for_and_charged(client, own):
    first = job("first", template=task(own, cpu=1), count=2, held=True)
    client.submit_jobs([first], dry_run=True)
    assert list(client.list_jobs(namespace=own)) == []
    with client.watch(kinds=["Job", "Pod"], namespace=own, job_name="second") as events:
        refs = client.submit_jobs([first, job("second", template=task(own), after="first")]).jobs
        assert podyard.object_of(next(events)).spec.after[0].job == "first"
    assert "is held" in client.explain_job(refs[0]).holdup
    with pytest.raises(TimeoutError, match=f"job {own}/second is still Pending.*waits for"):
        client.wait_job(refs[1], timeout=0.05)

    client.update_job(refs[0], held=False, priority=3)
    assert bound(client, refs[0], 2).status.priority == 3
    assert client.get_object(Queue, own).status.used["cpu"] == "2"
    finish(client, own, "first")
    assert client.wait_job("first", namespace=own, timeout=30).status.succeeded == 2
    bound(client, refs[1], 1)
    assert [j.metadata.name for j in client.list_jobs(namespace=own, phases="Running")] == [
        "second"
    ]
    (used,) = client.usage(queue=own)
    assert used.resource_seconds["cpu"] > 0
    assert client.usage(queue=own, until=datetime.now(UTC) - timedelta(days=2)) == []


def test_a_gang_with_one_member_to_a_node_needs_that_many_nodes(client, own):
    gangs = [
        job(f"of-{n}", template=task(own, cpu="1m"), count=n, gang=True, one_per_node=True)
        for n in (3, 2)
    ]
    three, two = client.submit_jobs(gangs).jobs
    bound(client, two, 2)
    hosts = {each.status.node_name for each in client.list_pods(namespace=own, job_name="of-2")}
    assert hosts == {f"{own}-a", f"{own}-b"}
    waiting = client.get_job(three).status
    assert (waiting.bound, waiting.place_in_line) == (0, 1)


def test_a_reference_does_not_reach_a_later_job_of_the_name(shared_site, own):
    async def main():
        async with AsyncClient(shared_site.address, token=shared_site.token) as client:
            held = job("a", groups={"x": (task(own), 1), "y": (task(own), 2)}, held=True)
            (ref,) = (await client.submit_jobs([held])).jobs
            await client.cancel_job(ref)
            assert (await client.wait_job(ref, timeout=30)).status.reason == "Cancelled"
            states = await client.follow_job(ref)
            await client.delete_job(ref)
            with pytest.raises(podyard.NotFound, match=f"job {own}/a was deleted"):
                _ = [state async for state in states]
            await client.submit_jobs([held])
            with pytest.raises(podyard.NotFound):
                await client.get_job(ref)

    asyncio.run(main())


def test_shares_of_a_gpu_meet_on_one_device(client, own):
    share = task(own, gpu=0.5, gpu_models="T4", time_limit=59.5, node_name=f"{own}-a")
    bound(client, client.submit_jobs([job("a", template=share, count=4)]).jobs[0], 4)
    pods = list(client.list_pods(namespace=own))
    assert sorted(d for each in pods for d in each.status.attempts[0].devices) == [0, 0, 1, 1]
    assert {each.status.time_limit_seconds for each in pods} == {60}


@pytest.mark.parametrize("amount", [1.5, -1, 0.0001, float("nan"), float("inf")])
def test_gpus_are_whole_or_a_share_of_one(amount):
    with pytest.raises(podyard.InvalidArgument, match=r"^gpu: "):
        pod(gpu=amount)
