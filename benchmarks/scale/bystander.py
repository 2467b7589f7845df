"""How long one tenant's reads and binds take while another makes the heaviest legal calls."""

import asyncio
import contextlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import Message

from benchmarks import manifests
from benchmarks.scale import probe
from benchmarks.scale.figure import Figure
from benchmarks.scale.heavy_calls import Scenario
from benchmarks.scale.rig import Rig, Setup, rigged
from benchmarks.servers import RunError
from podyard import node
from podyard._connection import Connection
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.objects_pb2 import Queue

_AIMS_MS = {"GetPod": 250, "GetJob": 250, "estimate": 250, "bind": 1000}
_BUSY_SHARE = 0.3  # of a core; the bystander alone needs less


async def measure(scenario: Scenario, setup: Setup) -> list[Figure]:
    """The slowest of each kind of call, from a heavy call's start until the server is idle.

    The run fails if an agent's stream ends, as it does when a node is lost or the leader falls.
    """
    nodes = [manifests.node(index, cores=64, gib=256) for index in range(setup.of(5000))]
    async with rigged(setup, nodes) as rig, _bystander(rig) as timings:
        spans = []
        for label, requests in scenario(setup):
            calls = [(_path_of(each), each.SerializeToString()) for each in requests]
            start = time.monotonic()
            await _send(rig, calls)
            await rig.settle(_BUSY_SHARE)
            spans.append((label, start, time.monotonic()))
    figures = []
    for label, start, end in spans:
        figures.append(Figure(label, end - start, "s"))
        for what, aim in _AIMS_MS.items():
            during = [
                took for began, took in timings[what] if start <= began + took and began <= end
            ]
            if not during:
                raise RunError(f"no {what} of the bystander overlapped with {label}")
            figures.append(Figure(f"  slowest {what}", 1000 * max(during), "ms", at_most=aim))
    return figures


@contextlib.asynccontextmanager
async def _bystander(rig: Rig) -> AsyncIterator[dict[str, list[tuple[float, float]]]]:
    """Run the bystander. Yields the starts and lengths of its calls, which fill in meanwhile."""
    name = probe.NAME
    async with rig.client() as client:
        own = node(name, cpu=1, memory="1Gi")
        own.spec.taints.add(key=name, effect="NoSchedule")
        await client.register_nodes([own])
        await client.apply_objects([Queue(metadata=ObjectMeta(name=name))])
        token = await client.create_token(name, "submitter", namespaces=[name])
        agent_token = await client.create_token(f"{name}-agent", "agent", nodes=[name])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", probe.__name__, rig.address),
        env=os.environ | {"TOKEN": token.secret, "AGENT_TOKEN": agent_token.secret},
        stdout=asyncio.subprocess.PIPE,
    )
    timings: dict[str, list[tuple[float, float]]] = defaultdict(list)

    async def read() -> None:
        assert process.stdout
        async for line in process.stdout:
            what, start, seconds = line.decode().split()
            timings[what].append((float(start), float(seconds)))
        raise RunError("the bystander has failed")

    try:
        async with asyncio.TaskGroup() as group:
            reading = group.create_task(read())
            while len(timings) < len(_AIMS_MS):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            yield timings
            reading.cancel()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _path_of(request: Message) -> str:
    (service,) = request.DESCRIPTOR.file.services_by_name.values()
    (method,) = (each for each in service.methods if each.input_type is request.DESCRIPTOR)
    return f"/{service.full_name}/{method.name}"


async def _send(rig: Rig, calls: Sequence[tuple[str, bytes]]) -> None:
    """Make all the calls at once, as the administrator, and leave their answers unparsed."""
    connection = Connection(rig.address, rig.token)

    async def send(path: str, data: bytes) -> None:
        stub: Any = connection.channel.unary_stream(path)
        async for _ in stub(data, metadata=connection.metadata()):
            pass

    try:
        await asyncio.gather(*(send(path, data) for path, data in calls))
    except grpc.aio.AioRpcError as error:
        raise connection.error(error) from None
    finally:
        await connection.close()
