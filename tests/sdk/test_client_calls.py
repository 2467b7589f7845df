"""Each method against a real server. The tests share it, with a namespace and a node each."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import podyard
from podyard import AsyncClient, Client, node, pod
from podyard.v1.agent_service_pb2 import Exited, StatusReport
from podyard.v1.meta_pb2 import Position
from podyard.v1.pod_pb2 import SCHEDULING_QUEUE_UNSCHEDULABLE
from podyard.v1.watch_service_pb2 import EVENT_TYPE_ADDED
from tests.support.processes import eventually
from tests.support.proxy import Proxy


@pytest.fixture
def client(shared_site):
    with Client(shared_site.address, token=shared_site.token) as client:
        yield client


@pytest.fixture
def own():
    return f"n{uuid.uuid4().hex}"


def waiting(name, namespace, **more):
    """A pod that no node suits."""
    return pod(name, namespace=namespace, node_selector={"no": "where"}, **more)


def names(objects):
    return [each.metadata.name for each in objects]


def added(events, count):
    return names(islice((e.pod for e in events if e.type == EVENT_TYPE_ADDED), count))


def test_a_pod_waits_is_bound_and_ends_as_reported(client, own):
    (ref,) = client.submit([pod("a", namespace=own, cpu=2, node_selector={"own": own})]).pods
    client.register_nodes([node(own, cpu=1, memory="1Gi", labels={"own": own})])
    client.wait(ref, until=lambda now: now.status.queue == SCHEDULING_QUEUE_UNSCHEDULABLE)
    assert names(client.list_pods(namespace=own, queues=[SCHEDULING_QUEUE_UNSCHEDULABLE])) == ["a"]

    client.update_node(own, set_allocatable={"cpu": 2})
    assert client.wait(ref, until=lambda now: bool(now.status.node_name)).status.node_name == own
    assert names(client.list_pods(node_name=own)) == ["a"]

    report = StatusReport(uid=ref.uid, attempt=1, exited=Exited(exit_code=3))
    assert client.report_status([report]).ignored == 0
    assert client.wait("a", namespace=own).status.attempts[-1].exit_code == 3
    assert names(client.list_pods(namespace=own, phases="Failed")) == ["a"]


def test_nodes_are_labelled_listed_and_deleted(client, own):
    assert client.register_nodes([node(own, cpu=1, labels={"old": "1", "own": own})]).created == 1
    client.update_node(own, set_labels={"new": own}, remove_labels=["old"])
    labels = client.get_node(own).metadata.labels
    assert labels["new"] == own and "old" not in labels
    assert names(client.list_nodes(selector={"new": own})) == [own]

    (ref,) = client.submit([pod("a", namespace=own, node_selector={"own": own})]).pods
    client.wait(ref, until=lambda now: bool(now.status.node_name))
    with pytest.raises(podyard.FailedPrecondition):
        client.delete_node(own)
    assert client.delete_node(own, force=True).lost_attempts == 1
    with pytest.raises(podyard.NotFound):
        client.get_node(own)


def test_the_servers_refusals_become_typed_errors(client, own, shared_site):
    client.submit([waiting("a", own)])
    with pytest.raises(podyard.AlreadyExists):
        client.submit([waiting("a", own)])
    with pytest.raises(podyard.InvalidArgument, match=r"pods\[1\]"):
        client.submit([waiting("b", own), waiting("c", own, cpu="lots")])
    with pytest.raises(podyard.NotFound):
        client.get_pod("b", namespace=own)
    with pytest.raises(podyard.FailedPrecondition):
        list(client.logs("a", namespace=own))
    with pytest.raises(podyard.OutOfRange):
        client.watch(after=Position(term="another", revision=1))
    with pytest.raises(podyard.Unauthenticated, match=r"refused the token.*PODYARD_TOKEN"):
        Client(shared_site.address, token="wrong").list_nodes()


def test_pods_are_ended_by_selector_but_never_by_an_empty_one(client, own):
    client.submit(waiting(name, own, labels={"x": name}) for name in "abc")
    for empty in (None, "", {}):
        with pytest.raises(podyard.InvalidArgument):
            client.delete(selector=empty, namespace=own)
    assert client.cancel(selector="x in (a,b)", namespace=own, grace_period=0.5).matched == 2
    assert client.delete("a", namespace=own).matched == 1
    left = {each.metadata.name: podyard.finished(each) for each in client.list_pods(namespace=own)}
    assert left == {"b": True, "c": False}


def test_a_list_spans_pages_and_a_watch_carries_on_from_it(client, own):
    expected = [f"p{number}" for number in range(1100)]
    client.submit(waiting(name, own) for name in expected)
    pods = client.list_pods(namespace=own)
    assert names(pods) == expected
    client.submit([waiting("late", own)])
    assert added(client.watch(after=pods.position, namespace=own), 1) == ["late"]


def test_a_watch_sees_what_happens_before_its_first_item_is_asked_for(client, own):
    events = client.watch(namespace=own)
    client.submit([waiting("a", own)])
    assert added(events, 1) == ["a"]


def test_a_watchs_position_resumes_after_the_last_event_handed_out(client, own):
    with client.watch(namespace=own) as events:
        client.submit(waiting(name, own) for name in "abc")
        assert added(events, 1) == ["a"]
    assert list(events) == []
    assert added(client.watch(after=events.position, namespace=own), 2) == ["b", "c"]


def test_an_async_watch_sees_its_clients_changes_and_loses_nothing_to_a_timeout(shared_site, own):
    async def main():
        async with AsyncClient(shared_site.address, token=shared_site.token) as client:
            first = client.watch(namespace=own, names=["a"])
            await client.submit([waiting("a", own)])
            async with client.watch(namespace=own, names=["b"]) as second:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(second), 0.05)
                await client.submit([waiting("b", own)])
                return names([(await anext(first)).pod, (await anext(second)).pod])

    assert asyncio.run(main()) == ["a", "b"]


def test_follow_and_wait_keep_to_one_pod_when_its_name_is_taken_over(client, own):
    (ref,) = client.submit([waiting("a", own)]).pods
    states = client.follow("a", namespace=own)
    client.delete(ref)
    client.submit([waiting("a", own)])
    with pytest.raises(podyard.NotFound, match="was deleted"):
        for state in states:
            assert state.metadata.uid == ref.uid
    with pytest.raises(podyard.NotFound):
        next(states)
    with pytest.raises(podyard.NotFound):
        client.wait(ref)


def test_a_wait_that_times_out_says_why_the_pod_waits(client, own):
    (ref,) = client.submit([waiting("a", own)]).pods
    reason = client.wait(ref, until=lambda now: bool(now.status.message)).status.message
    with pytest.raises(TimeoutError, match="is still Pending") as error:
        client.wait(ref, timeout=0.05)
    assert reason in str(error.value)
    client.cancel(ref)
    assert client.wait(ref, timeout=0).status.phase == "Failed"


def test_a_submit_whose_answer_is_lost_makes_one_pod(client, own, shared_site):
    with (
        Proxy(shared_site.address) as proxy,
        ThreadPoolExecutor() as pool,
        Client(proxy.address, token=shared_site.token) as behind,
    ):
        assert list(behind.list_pods(namespace=own)) == []
        proxy.lose_answers()
        answer = pool.submit(behind.submit, [waiting("", own)])
        (stored,) = eventually(lambda: list(client.list_pods(namespace=own)))
        assert not answer.done()
        proxy.cut()
        assert [ref.uid for ref in answer.result().pods] == [stored.metadata.uid]
    assert names(client.list_pods(namespace=own)) == [stored.metadata.name]


def test_a_request_id_of_ones_own_makes_a_second_call_harmless(client, own):
    first, second = (client.submit([waiting("", own)], request_id=own) for _ in range(2))
    assert first == second


def test_a_dropped_client_disconnects_once_its_streams_are_dropped_too(client, own, shared_site):
    with Proxy(shared_site.address) as proxy:
        events = Client(proxy.address, token=shared_site.token).watch(namespace=own)
        client.submit([waiting("a", own)])
        assert added(events, 1) == ["a"]
        assert proxy.connections == 1
        del events
        eventually(lambda: proxy.connections == 0)


def test_threads_share_a_client_and_a_stream(client, own):
    expected = [f"p{number:02}" for number in range(40)]
    events = client.watch(namespace=own)
    with ThreadPoolExecutor(8) as pool:
        seen = pool.map(lambda _: added(events, 10), range(4))
        list(pool.map(lambda name: client.submit([waiting(name, own)]), expected))
        assert sorted(name for part in seen for name in part) == expected


def test_the_blocking_client_works_inside_a_running_event_loop(client, own, shared_site, caplog):
    async def main():
        async with AsyncClient(shared_site.address, token=shared_site.token) as other:
            events = await other.watch(namespace=own)
            client.submit([waiting("a", own)])
            return (await anext(events)).pod.metadata.name

    assert asyncio.run(main()) == "a"
    assert not caplog.records


def test_a_generator_argument_may_use_the_client_and_until_is_told_that_it_may_not(client, own):
    client.submit([waiting("a", own)])
    client.submit(waiting(client.get_pod(n, namespace=own).metadata.name * 2, own) for n in "a")
    with pytest.raises(RuntimeError, match="loop over `follow`"):
        client.wait("aa", namespace=own, until=lambda _: bool(client.get_pod("a", namespace=own)))
