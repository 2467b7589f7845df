"""What 5,000 watches that match nothing add to a submit of 10,000 pods."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from statistics import median

from benchmarks.scale.figure import Figure
from benchmarks.scale.rig import Rig, Setup, plain_nodes, rigged, template
from podyard._connection import Connection
from podyard.v1.watch_service_pb2 import WatchRequest
from podyard.v1.watch_service_pb2_grpc import WatchServiceStub

_ROUNDS = 15


async def measure(setup: Setup) -> list[Figure]:
    """Two servers take turns, so that the machine's changes of speed fall on both."""
    nodes, pods = plain_nodes(setup.of(5000)), [template("basic", 10, 10)] * setup.of(10_000)
    async with (
        rigged(setup, nodes) as plain,
        rigged(setup, nodes) as watched,
        _watching(watched, setup.of(5000)),
    ):
        ratios = []
        for _ in range(_ROUNDS):
            rates = []
            for rig in (plain, watched):
                await rig.settle()
                rates.append(await rig.place(pods))
            ratios.append(rates[0] / rates[1])
    return [Figure("time that the watches add", 100 * (median(ratios) - 1), "%", at_most=20)]


def _request(number: int) -> WatchRequest:
    """By job, namespace, label, name, node and the lack of a label in turn."""
    request, name = WatchRequest(), f"idle-{number}"
    match number % 6:
        case 0:
            request.job_name = name
        case 1:
            request.namespace = name
        case 2:
            request.selector.match_labels["app"] = name
        case 3:
            request.names.append(name)
        case 4:
            request.node_name = name
        case 5:
            request.selector.match_expressions.add(
                key="app", operator="NotIn", values=["basic", name]
            )
    return request


@contextlib.asynccontextmanager
async def _watching(rig: Rig, count: int) -> AsyncIterator[None]:
    connection = Connection(rig.address, rig.token)
    stub = WatchServiceStub(connection.channel)
    try:
        calls = [stub.Watch(_request(n), metadata=connection.metadata()) for n in range(count)]
        await asyncio.gather(*(call.read() for call in calls))
        yield
    finally:
        await connection.close()
