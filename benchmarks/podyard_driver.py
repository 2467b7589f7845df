"""`podyard serve` with its default settings, and agents that run nothing and obey at once."""

import asyncio
import contextlib
import functools
import os
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from importlib.metadata import version
from typing import TypeVar

import grpc

from benchmarks import grpc_client
from benchmarks.driver import Driver, Send, SendAll
from benchmarks.idle_agent import Agent
from benchmarks.servers import LOOPBACK, RunError, Servers
from benchmarks.workloads import Manifest, Workload, name_of
from podyard import AsyncClient
from podyard._connection import Connection
from podyard.manifests import ManifestError, from_dict
from podyard.v1.job_pb2 import Job
from podyard.v1.job_service_pb2 import SubmitJobsRequest
from podyard.v1.job_service_pb2_grpc import JobServiceStub
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import PriorityClass, Queue
from podyard.v1.pod_pb2 import Pod
from podyard.v1.pod_service_pb2 import SubmitPodsRequest

BATCH_SIZE = 500
NODES_PER_STREAM = 100
SUBMIT = "/podyard.v1.PodService/SubmitPods"

T = TypeVar("T")
Message = TypeVar("Message", Pod, Node, PriorityClass)


class Podyard(Driver):
    scheduler = "podyard"

    def __init__(self, servers: Servers, database_url: str | None) -> None:
        super().__init__(servers)
        self._database_url = database_url
        self._address = self._token = ""
        self._agent_of: dict[str, Agent] = {}  # by node name

    def settings(self) -> dict[str, str]:
        database = "PostgreSQL" if self._database_url else "SQLite"
        return {"version": version("podyard"), "database": database}

    async def start_api(self) -> None:
        home = self.servers.directory / "home"
        command = [sys.executable, "-m", "podyard_cli", "serve", "--listen", f"{LOOPBACK}:0"]
        if self._database_url:
            command += ["--db", self._database_url]
        env = {key: value for key, value in os.environ.items() if key.startswith(("PG", "PYTHON"))}
        self.servers.start(self.scheduler, *command, env=env | {"PODYARD_HOME": str(home)})
        await self.until_answers(self._read_address)
        self._token = (home / "token").read_text().strip()

    async def _read_address(self) -> None:
        match = re.search(r"listening on (\S+:\d+)\n", self.servers.log(self.scheduler))
        if not match:
            raise RunError("the server does not listen yet")
        self._address = match[1]

    def start_scheduler(self) -> None:
        """The server is the scheduler."""

    async def add_cluster(self, workload: Workload) -> None:
        for names in _batches([name_of(node) for node in workload.nodes], NODES_PER_STREAM):
            self._agent_of |= dict.fromkeys(names, Agent(names, self.observe))
        async with AsyncClient(self._address, token=self._token) as client:
            if workload.classes:
                await client.apply_objects(_message(c, PriorityClass) for c in workload.classes)
            if workload.queues:
                await client.apply_objects(
                    Queue(metadata=ObjectMeta(name=n)) for n in workload.queues
                )
            for nodes in _batches(workload.nodes, BATCH_SIZE):
                await client.register_nodes(_message(node, Node) for node in nodes)

    async def submit_job(self, job: Job) -> None:
        async with self._connection() as connection:
            request = SubmitJobsRequest(jobs=[job], request_id=uuid.uuid4().hex)
            await JobServiceStub(connection.channel).SubmitJobs(
                request, metadata=connection.metadata()
            )

    def encode(self, pods: list[Manifest]) -> list[bytes]:
        return [
            SubmitPodsRequest(
                pods=[_message(pod, Pod) for pod in batch], request_id=uuid.uuid4().hex
            ).SerializeToString()
            for batch in _batches(pods, BATCH_SIZE)
        ]

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Send]:
        async with grpc_client.connect(self._address, SUBMIT, self._token) as connection:
            yield connection.call

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        """Unlike `client`, it takes many calls at once, at more CPU for each."""
        async with self._connection() as connection:
            submit: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = connection.channel.unary_unary(
                SUBMIT
            )
            await connection.channel.channel_ready()
            yield functools.partial(submit, metadata=connection.metadata())

    async def finish(self, names: Sequence[str], send_all: SendAll) -> None:
        shares: defaultdict[Agent, list[str]] = defaultdict(list)
        for name in names:
            shares[self._agent_of[self.bound_to[name]]].append(name)
        await asyncio.gather(*(agent.finish(share) for agent, share in shares.items()))

    async def watch(self, subscribed: asyncio.Event) -> None:
        waiting = set(self._agent_of.values())

        async def serve(agent: Agent) -> None:
            def welcomed() -> None:
                waiting.remove(agent)
                if not waiting:
                    subscribed.set()

            async with self._connection() as connection:
                await agent.subscribe(connection, welcomed)

        streams = [asyncio.create_task(serve(agent)) for agent in waiting]
        try:
            await asyncio.gather(*streams)
        finally:
            for stream in streams:
                stream.cancel()
            await asyncio.wait(streams)

    async def placements(self) -> dict[str, str]:
        async with AsyncClient(self._address, token=self._token) as client:
            placed = {
                pod.metadata.name: pod.status.node_name
                async for pod in client.list_pods(phases=["Pending", "Running"])
                if pod.status.node_name
            }
        for name, node in placed.items():
            if self.bound_to.get(name) != node:
                raise RunError(f"{name} is stored as bound to {node}, but no Bind said so")
        return placed

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[Connection]:
        connection = Connection(self._address, self._token)
        try:
            yield connection
        except grpc.aio.AioRpcError as error:
            raise connection.error(error) from None
        finally:
            await connection.close()


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[at : at + size] for at in range(0, len(items), size))


def _message(manifest: Manifest, kind: type[Message]) -> Message:
    # A field that constrains placement is refused, so no warning bears on the comparison.
    try:
        message = from_dict(manifest, warn=lambda warning: None)
    except ManifestError as error:
        raise RunError(str(error)) from error
    assert isinstance(message, kind)
    if isinstance(message, Pod):
        message.spec.requeue = "Never"  # as in Kubernetes, where a victim is deleted
    return message
