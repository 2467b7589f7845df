"""Each stated limit admits what reaches it, and refuses one more."""

import asyncio
import contextlib

import grpc
import pytest

from podyard.v1.agent_service_pb2 import SubscribeRequest
from podyard.v1.agent_service_pb2_grpc import AgentServiceStub
from podyard.v1.pod_pb2 import Pod
from podyard.v1.token_service_pb2 import ROLE_ADMIN, Token
from podyard.v1.watch_service_pb2 import WatchRequest
from podyard.v1.watch_service_pb2_grpc import WatchServiceStub
from podyard_service.api.access.auth import Caller
from podyard_service.api.streams import Streams
from podyard_service.engine.errors import Exhausted
from tests.service.holders import holder
from tests.support.builders import node, pod
from tests.support.wire import Wire, failure

REQUIRED = "required_during_scheduling_ignored_during_execution"
PREFERRED = "preferred_during_scheduling_ignored_during_execution"
EXISTS = {"key": "k", "operator": "Exists"}


def words(count):
    return [f"w{number}" for number in range(count)]


def pairs(count):
    return dict.fromkeys(words(count), "v")


def spec(**fields):
    return {"spec": fields}


def on_nodes(terms):
    return spec(affinity={"node_affinity": {REQUIRED: {"node_selector_terms": terms}}})


def near(count=1, **term):
    return spec(affinity={"pod_affinity": {REQUIRED: [{"topology_key": "k", **term}] * count}})


def spread(key):
    return {"topology_key": key, "max_skew": 1, "when_unsatisfiable": "ScheduleAnyway"}


POD_LIMITS = [
    ("labels", 1000, lambda n: {"metadata": {"labels": pairs(n)}}),
    ("annotations", 1000, lambda n: {"metadata": {"annotations": pairs(n)}}),
    ("owner_references", 100, lambda n: {"metadata": {"owner_references": [{}] * n}}),
    ("node_selector", 100, lambda n: spec(node_selector=pairs(n))),
    ("containers", 100, lambda n: spec(containers=[{"name": each} for each in words(n)])),
    ("ports", 1000, lambda n: spec(containers=[{"ports": [{"container_port": 1}] * n}])),
    ("volumes", 1000, lambda n: spec(volumes=[{"name": each} for each in words(n)])),
    ("tolerations", 1000, lambda n: spec(tolerations=[EXISTS] * n)),
    ("constraints", 100, lambda n: spec(topology_spread_constraints=[*map(spread, words(n))])),
    ("node_selector_terms", 1000, lambda n: on_nodes([{}] * n)),
    ("match_expressions", 100, lambda n: on_nodes([{"match_expressions": [EXISTS] * n}])),
    (
        "node_selector_terms",
        1000,
        lambda n: on_nodes([{"match_expressions": [EXISTS] * k} for k in (*[100] * 10, n - 1000)]),
    ),
    (
        "values",
        10_000,
        lambda n: on_nodes(
            [{"match_expressions": [{"key": "k", "operator": "In", "values": words(n)}]}]
        ),
    ),
    (PREFERRED, 100, lambda n: spec(affinity={"node_affinity": {PREFERRED: [{"weight": 1}] * n}})),
    (REQUIRED, 100, near),
    ("namespaces", 1000, lambda n: near(namespaces=words(n))),
    ("match_labels", 100, lambda n: near(label_selector={"match_labels": pairs(n)})),
    ("match_label_keys", 100, lambda n: near(label_selector={}, match_label_keys=words(n))),
]


@pytest.mark.parametrize(("field", "limit", "fields"), POD_LIMITS)
def test_the_lists_of_a_pod(wire, field, limit, fields):
    wire.register(node("n"))
    within, beyond = Pod(**fields(limit)), Pod(**fields(limit + 1))
    within.metadata.name = beyond.metadata.name = "p"
    problem = failure("INVALID_ARGUMENT", wire.submit, beyond)
    assert f"{field}: holds {limit + 1} " in problem
    wire.submit(within)
    assert wire.get("p").status.tries == 1


def test_nodes_selectors_batches_and_messages(wire):
    wire.register(node("n", labels=pairs(1000)))
    failure("INVALID_ARGUMENT", wire.register, node("n", labels=pairs(1001)))
    wire.list(selector={"match_expressions": [EXISTS] * 100})
    failure("INVALID_ARGUMENT", wire.list, selector={"match_expressions": [EXISTS] * 101})
    assert "10000" in failure("INVALID_ARGUMENT", wire.submit, *map(pod, words(10_001)))
    failure("RESOURCE_EXHAUSTED", wire.submit, pod("p"), request_id="x" * 32 * 2**20)


def test_agents_and_readers_each_have_their_own_limit():
    async def scenario():
        streams, caller = Streams(), Caller(Token(name="a", role=ROLE_ADMIN))
        async with contextlib.AsyncExitStack() as stack:
            for of_agent in (False, True):
                for _ in range(20_000):
                    await stack.enter_async_context(streams.held(caller, of_agent))
                with pytest.raises(Exhausted):
                    await stack.enter_async_context(streams.held(caller, of_agent))
        async with streams.held(caller, True):
            pass

    asyncio.run(scenario())


@pytest.mark.long
def test_5000_agents_fit_beside_a_token_that_has_used_up_its_watches(site):
    site.serve("--node-lease", "10m")
    viewer, fleet = holder(site, "viewer"), holder(site, "agent", nodes=["w*"])

    async def scenario():
        options = [("grpc.enable_http_proxy", 0)]
        async with grpc.aio.insecure_channel(site.address, options) as channel:
            watches, agents = WatchServiceStub(channel), AgentServiceStub(channel)

            async def watch():
                call = watches.Watch(WatchRequest(), metadata=viewer.call["metadata"])
                try:
                    await call.read()
                except grpc.RpcError as error:
                    assert error.code().name == "RESOURCE_EXHAUSTED"
                    return None
                return call

            async def subscribe(name):
                call = agents.Subscribe(metadata=fleet.call["metadata"])
                await call.write(
                    SubscribeRequest(hello={"instance_id": name, "nodes": [node(name)]})
                )
                assert (await call.read()).HasField("welcome")
                return call

            # In waves, since gRPC cancels a call that has waited half a minute to be accepted.
            serving, watching = [], []
            for wave in range(10):
                serving += await asyncio.gather(*map(subscribe, words(5000)[wave::10]))
            for size in (500, 500, 500, 501):
                watching += await asyncio.gather(*(watch() for _ in range(size)))
            assert watching.count(None) == 1
            next(filter(None, watching)).cancel()
            async with asyncio.timeout(30):
                while not await watch():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
            await asyncio.to_thread(Wire(site).register, node("other"))
            await asyncio.to_thread(Wire(site).submit, pod("p"))
            for call in [*filter(None, watching)][1:]:
                while not (await call.read()).events:
                    pass
            assert not any(call.done() for call in serving)

    asyncio.run(scenario())
