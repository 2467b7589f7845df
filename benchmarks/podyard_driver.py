"""`podyard serve` with its default settings, and agents that run nothing and obey at once."""

import asyncio
import contextlib
import itertools
import os
import re
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from importlib.metadata import version
from typing import TypeVar

import grpc

from benchmarks.driver import Driver, Send
from benchmarks.servers import LOOPBACK, RunError, Servers
from benchmarks.workloads import Manifest, Workload, name_of
from podyard import AsyncClient
from podyard._connection import Connection
from podyard.manifests import ManifestError, from_dict
from podyard.v1.agent_service_pb2 import (
    Exited,
    Heartbeat,
    Hello,
    StatusBatch,
    StatusReport,
    SubscribeRequest,
)
from podyard.v1.agent_service_pb2_grpc import AgentServiceStub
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

T = TypeVar("T")
Message = TypeVar("Message", Pod, Node, PriorityClass)


class Podyard(Driver):
    scheduler = "podyard"

    def __init__(self, servers: Servers, database_url: str | None) -> None:
        super().__init__(servers)
        self._database_url = database_url
        self._address = self._token = ""
        self._node_names: list[str] = []
        self._streamed: dict[str, str] = {}  # pod name -> node name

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
        self._node_names = [name_of(node) for node in workload.nodes]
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
    async def connect(self) -> AsyncIterator[Send]:
        async with self._connection() as connection:
            submit: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = connection.channel.unary_unary(
                "/podyard.v1.PodService/SubmitPods"
            )
            await connection.channel.channel_ready()
            yield lambda request: submit(request, metadata=connection.metadata())

    async def watch(self, subscribed: asyncio.Event) -> None:
        groups = list(_batches(self._node_names, NODES_PER_STREAM))
        welcomes = itertools.count(1)
        streams = [
            asyncio.create_task(self._subscribe(names, welcomes, len(groups), subscribed))
            for names in groups
        ]
        try:
            await asyncio.gather(*streams)
        finally:
            for stream in streams:
                stream.cancel()
            await asyncio.wait(streams)

    async def _subscribe(
        self, names: Sequence[str], welcomes: Iterator[int], streams: int, subscribed: asyncio.Event
    ) -> None:
        """One agent, on a connection of its own."""
        interval: asyncio.Future[float] = asyncio.get_running_loop().create_future()

        outbox: asyncio.Queue[SubscribeRequest] = asyncio.Queue()

        async def requests() -> AsyncIterator[SubscribeRequest]:
            yield SubscribeRequest(hello=Hello(instance_id=f"bench-{names[0]}", node_names=names))
            while True:
                try:
                    yield await asyncio.wait_for(outbox.get(), await interval)
                except TimeoutError:
                    yield SubscribeRequest(heartbeat=Heartbeat())

        served = set(names)
        async with self._connection() as connection:
            agents = AgentServiceStub(connection.channel)
            async for response in agents.Subscribe(requests(), metadata=connection.metadata()):
                if response.HasField("welcome"):
                    interval.set_result(response.welcome.heartbeat_seconds)
                    if next(welcomes) == streams:
                        subscribed.set()
                for bind in response.decisions.binds:
                    name, node = bind.pod.metadata.name, bind.pod.status.node_name
                    if node not in served or self._streamed.setdefault(name, node) != node:
                        raise RunError(f"the Bind of {name} to {node} is misdirected or a second")
                    self.observe(name)
                if evicts := response.decisions.evicts:
                    stopped = Exited(exit_code=143, signalled=True)
                    ends = (
                        StatusReport(uid=e.uid, attempt=e.attempt, exited=stopped) for e in evicts
                    )
                    outbox.put_nowait(SubscribeRequest(status=StatusBatch(reports=ends)))
        raise RunError("the server ended a Subscribe stream")

    async def placements(self) -> dict[str, str]:
        async with AsyncClient(self._address, token=self._token) as client:
            placed = {
                pod.metadata.name: pod.status.node_name
                async for pod in client.list_pods(phases=["Pending", "Running"])
                if pod.status.node_name
            }
        for name, node in placed.items():
            if self._streamed.get(name) != node:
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
