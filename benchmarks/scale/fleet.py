"""Agents that run nothing and obey at once, and that check every Bind against their nodes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import grpc

from benchmarks.servers import RunError
from podyard._connection import Connection
from podyard.v1 import agent_service_pb2 as rpc
from podyard.v1.agent_service_pb2_grpc import AgentServiceStub

Size = tuple[int, int]  # millicores and MiB

_HEARTBEAT = rpc.SubscribeRequest(heartbeat=rpc.Heartbeat())
_STOPPED = rpc.Exited(exit_code=143, signalled=True)


class Held(NamedTuple):
    name: str
    uid: str
    attempt: int
    node: str
    size: Size


class Agent:
    """One stream, on a connection of its own."""

    def __init__(self, fleet: "Fleet", nodes: Mapping[str, Size]) -> None:
        self.held: dict[str, Held] = {}  # by uid
        self._fleet = fleet
        self._free = dict(nodes)
        self._outbox: asyncio.Queue[rpc.SubscribeRequest] = asyncio.Queue()
        self._pulse: asyncio.TimerHandle | None = None

    def report_running(self, pods: Iterable[Held]) -> None:
        running = rpc.Running()
        self._send(rpc.StatusReport(uid=p.uid, attempt=p.attempt, running=running) for p in pods)

    def report_exit(self, pods: Sequence[Held], how: rpc.Exited | None = None) -> None:
        for pod in pods:
            del self.held[pod.uid]
            self._take(pod, -1)
        how = how or rpc.Exited()
        self._send(rpc.StatusReport(uid=p.uid, attempt=p.attempt, exited=how) for p in pods)

    async def run(self, connection: Connection, welcomed: Callable[[], None]) -> None:
        """Raises if the stream ends."""
        held = (rpc.AttemptRef(uid=p.uid, attempt=p.attempt) for p in self.held.values())
        hello = rpc.Hello(instance_id=f"bench-{min(self._free)}", node_names=self._free, held=held)
        self._outbox = outbox = asyncio.Queue[rpc.SubscribeRequest]()
        outbox.put_nowait(rpc.SubscribeRequest(hello=hello))

        async def requests() -> AsyncIterator[rpc.SubscribeRequest]:
            while True:
                yield await outbox.get()

        stub = AgentServiceStub(connection.channel)
        try:
            async for response in stub.Subscribe(requests(), metadata=connection.metadata()):
                if response.HasField("decisions"):
                    self._obey(response.decisions)
                elif response.HasField("welcome"):
                    self._beat(response.welcome.heartbeat_seconds)
                    welcomed()
        except grpc.aio.AioRpcError as error:
            raise RunError(f"a Subscribe stream ended: {connection.error(error)}") from None
        finally:
            if self._pulse:
                self._pulse.cancel()
            await connection.close()
        raise RunError("the server ended a Subscribe stream")

    def _beat(self, seconds: float) -> None:
        self._outbox.put_nowait(_HEARTBEAT)
        self._pulse = asyncio.get_running_loop().call_later(seconds, self._beat, seconds)

    def _obey(self, decisions: rpc.Decisions) -> None:
        if evicted := [self.held[each.uid] for each in decisions.evicts if each.uid in self.held]:
            self._fleet.evicted += evicted
            self.report_exit(evicted, _STOPPED)
        pods = []
        for bind in decisions.binds:
            pod, metadata = bind.pod, bind.pod.metadata
            if metadata.uid not in self.held:
                asked = pod.spec.containers[0].resources.requests
                size = int(asked["cpu"][:-1]), int(asked["memory"][:-2])
                held = Held(metadata.name, metadata.uid, bind.attempt, pod.status.node_name, size)
                self.held[held.uid] = held
                self._take(held, 1)
                pods.append(held)
        self._fleet.note_binds(self, pods)

    def _take(self, pod: Held, sign: int) -> None:
        if pod.node not in self._free:
            raise RunError(f"the Bind of {pod.name} to {pod.node} is misdirected")
        cpu, memory = self._free[pod.node]
        self._free[pod.node] = left = cpu - sign * pod.size[0], memory - sign * pod.size[1]
        if min(left) < 0:
            raise RunError(f"{pod.name} overcommits {pod.node}")

    def _send(self, reports: Iterable[rpc.StatusReport]) -> None:
        self._outbox.put_nowait(rpc.SubscribeRequest(status=rpc.StatusBatch(reports=reports)))


class Fleet:
    def __init__(self, nodes: Mapping[str, Size], nodes_a_stream: int) -> None:
        sizes = list(nodes.items())
        starts = range(0, len(sizes), nodes_a_stream)
        self.agents = [Agent(self, dict(sizes[at : at + nodes_a_stream])) for at in starts]
        self.binds = 0
        self.last_bind = 0.0
        self.evicted: list[Held] = []
        self.on_binds: Callable[[Agent, list[Held]], None] = lambda agent, pods: None
        self._streams: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None
        self._progress = asyncio.Event()

    async def connect(self, address: str, token: str) -> None:
        """All at once. Returns when every agent has its Welcome."""
        waiting = len(self.agents)

        def welcomed() -> None:
            nonlocal waiting
            waiting -= 1
            self._progress.set()

        for agent in self.agents:
            self._streams.append(
                asyncio.create_task(agent.run(Connection(address, token), welcomed))
            )
            self._streams[-1].add_done_callback(self._ended)
        await self._until(lambda: not waiting)

    async def disconnect(self) -> None:
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.remove_done_callback(self._ended)
            stream.cancel()
        await asyncio.gather(*streams, return_exceptions=True)

    async def until_binds(self, total: int) -> None:
        await self._until(lambda: self.binds >= total)

    def check(self) -> None:
        """Raises if a stream has ended, or has brought a wrong Bind."""
        if self._failure:
            raise self._failure

    def note_binds(self, agent: Agent, pods: list[Held]) -> None:
        if pods:
            self.binds += len(pods)
            self.last_bind = time.monotonic()
            self.on_binds(agent, pods)
            self._progress.set()

    def _ended(self, stream: asyncio.Task[None]) -> None:
        self._failure = self._failure or (None if stream.cancelled() else stream.exception())
        self._progress.set()

    async def _until(self, done: Callable[[], bool]) -> None:
        while True:
            self.check()
            if done():
                return
            self._progress.clear()
            await self._progress.wait()
