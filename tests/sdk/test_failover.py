"""Several addresses. Each proxy to the one real server stands for a replica."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import podyard
from podyard import Client, Unavailable
from podyard._internal.well_known import RETRY_HERE
from podyard.agent import Agent
from tests.support.proxy import Proxy


class Idle(Agent):
    async def start(self, attempt):
        pass

    async def stop(self, attempt, grace):
        attempt.exited(143)


@pytest.fixture
def replicas(site):
    site.serve()
    with Proxy(site.address) as first, Proxy(site.address) as second:
        yield first, second


def test_a_call_whose_answer_never_comes_is_repeated_elsewhere_and_counts_once(site, replicas):
    first, second = replicas
    with Client([first.address, second.address], token=site.token, timeout=20) as client:
        assert not list(client.list_pods())
        assert second.connections == 0
        first.lose_answers()
        answer = client.submit([podyard.pod()])
        assert [pod.metadata.name for pod in client.list_pods()] == [answer.pods[0].name]
        assert second.connections == 1


def test_an_idle_watch_and_an_agent_leave_a_silent_server(site, replicas):
    first, second = replicas
    both = f"{first.address},{second.address}"

    async def scenario():
        agent = Idle(podyard.node("n", cpu=1), server=both, token=site.token)
        running = asyncio.create_task(agent.run())
        async with (
            asyncio.timeout(15),  # before gRPC's own pings would notice
            podyard.AsyncClient(both, token=site.token) as reader,
            podyard.AsyncClient(site.address, token=site.token) as writer,
            reader.watch() as events,
        ):
            await agent.connected.wait()
            assert not running.done()
            first.stall()
            await writer.submit([podyard.pod("a", cpu=1)])
            async for event in events:
                if event.pod.status.phase == "Running":
                    return event.pod.status.node_name
        return None

    assert asyncio.run(scenario()) == "n"


def test_a_server_that_is_taking_over_is_not_left(replicas):
    other, _ = replicas
    refusals = iter(range(3))

    def answer(_, context):
        if next(refusals, None) is not None:
            context.set_trailing_metadata([(RETRY_HERE, "1")])
            context.abort(grpc.StatusCode.UNAVAILABLE, "loading")
        return b""

    class Successor(grpc.GenericRpcHandler):
        def service(self, details):
            return grpc.unary_unary_rpc_method_handler(answer)

    with ThreadPoolExecutor() as pool:
        successor = grpc.server(pool, [Successor()])
        address = f"127.0.0.1:{successor.add_insecure_port('127.0.0.1:0')}"
        successor.start()
        try:
            with Client([address, other.address]) as client:
                client.submit([podyard.pod("a")])
        finally:
            successor.stop(None).wait()
    assert (next(refusals, None), other.requests) == (None, 0)


def test_a_server_that_is_down_or_keeps_refusing_is_left(site):
    refused = []

    class Refuser(grpc.GenericRpcHandler):
        def service(self, details):
            refused.append(details.method)
            return grpc.unary_unary_rpc_method_handler(
                lambda _, context: context.abort(grpc.StatusCode.UNAVAILABLE, "no database")
            )

    site.serve()
    with ThreadPoolExecutor() as pool:
        sick = grpc.server(pool, [Refuser()])
        address = f"127.0.0.1:{sick.add_insecure_port('127.0.0.1:0')}"
        sick.start()
        try:
            with Client([address, site.address], token=site.token) as client:
                client.submit([podyard.pod("a")])
                client.get_pod("a")
            assert refused.count("/podyard.v1.PodService/SubmitPods") == 1
            assert "/podyard.v1.PodService/GetPod" not in refused
        finally:
            sick.stop(None).wait()
    assert "a" in site.run("get", "pods", "-s", f"{address},{site.address}").stdout.split()
    site.kill(site.server)
    with Client([address, site.address], timeout=0.5) as client, pytest.raises(Unavailable) as end:
        client.get_pod("a")
    assert f"{address} (connection refused) or {site.address} (connection" in str(end.value)
