"""An agent of many nodes that runs nothing and obeys at once."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple

import grpc

from benchmarks.servers import RunError
from podyard._connection import Connection
from podyard.v1 import agent_service_pb2 as rpc
from podyard.v1.agent_service_pb2_grpc import AgentServiceStub
from podyard.v1.meta_pb2 import Position
from podyard.v1.pod_pb2 import Pod

_HEARTBEAT = rpc.SubscribeRequest(heartbeat=rpc.Heartbeat())
_RUNNING = rpc.Running()
_STOPPED = rpc.Exited(exit_code=143, signalled=True)


class Attempt(NamedTuple):
    name: str
    uid: str
    number: int
    node: str
    pod: Pod
    agent: "Agent"


Listener = Callable[[list[Attempt]], None]


class Agent:
    """Like a real one, it remembers its attempts and its position from one stream to the next."""

    def __init__(
        self, nodes: Sequence[str], started: Listener, evicted: Listener = lambda attempts: None
    ) -> None:
        self.held: dict[str, Attempt] = {}  # by uid
        self._nodes = frozenset(nodes)
        self._started = started
        self._evicted = evicted
        self._position: Position | None = None
        self._outbox: asyncio.Queue[rpc.SubscribeRequest] = asyncio.Queue()
        self._sequence = itertools.count(1)
        self._acks: dict[int, asyncio.Event] = {}
        self._pulse: asyncio.TimerHandle | None = None

    def report_running(self, attempts: Sequence[Attempt]) -> None:
        self._report(
            rpc.StatusReport(uid=a.uid, attempt=a.number, running=_RUNNING) for a in attempts
        )

    def report_exit(
        self, attempts: Sequence[Attempt], how: rpc.Exited | None = None
    ) -> asyncio.Event:
        """By default they have succeeded. The event is set once the server has stored that."""
        for each in attempts:
            del self.held[each.uid]
        how = how or rpc.Exited()
        return self._report(
            rpc.StatusReport(uid=a.uid, attempt=a.number, exited=how) for a in attempts
        )

    async def subscribe(self, address: str, token: str, welcomed: Callable[[], None]) -> None:
        """On a connection of its own. Raises RunError when the stream ends."""
        hello = rpc.Hello(
            instance_id=f"bench-{min(self._nodes)}",
            node_names=sorted(self._nodes),
            held=[rpc.AttemptRef(uid=a.uid, attempt=a.number) for a in self.held.values()],
            position=self._position,
        )
        self._outbox = outbox = asyncio.Queue[rpc.SubscribeRequest]()
        outbox.put_nowait(rpc.SubscribeRequest(hello=hello))

        async def requests() -> AsyncIterator[rpc.SubscribeRequest]:
            while True:
                yield await outbox.get()

        connection = Connection(address, token)
        stub = AgentServiceStub(connection.channel)
        try:
            async for response in stub.Subscribe(requests(), metadata=connection.metadata()):
                match response.WhichOneof("message"):
                    case "decisions":
                        self._obey(response.decisions)
                    case "status_ack":
                        self._acks.pop(response.status_ack.sequence).set()
                    case "welcome":
                        self._beat(response.welcome.heartbeat_seconds, send=False)
                        welcomed()
        except grpc.aio.AioRpcError as error:
            raise RunError(f"a Subscribe stream ended: {connection.error(error)}") from None
        finally:
            if self._pulse:
                self._pulse.cancel()
            await connection.close()
        raise RunError("the server ended a Subscribe stream")

    def _beat(self, seconds: float, send: bool = True) -> None:
        if send:
            self._outbox.put_nowait(_HEARTBEAT)
        self._pulse = asyncio.get_running_loop().call_later(seconds, self._beat, seconds)

    def _obey(self, decisions: rpc.Decisions) -> None:
        self._position = decisions.position
        if evicted := [self.held[each.uid] for each in decisions.evicts if each.uid in self.held]:
            self.report_exit(evicted, _STOPPED)
            self._evicted(evicted)
        started = []
        for bind in decisions.binds:
            pod = bind.pod
            metadata, node = pod.metadata, pod.status.node_name
            if node not in self._nodes:
                raise RunError(f"the Bind of {metadata.name} came on another node's stream")
            attempt = Attempt(metadata.name, metadata.uid, bind.attempt, node, pod, self)
            if attempt.uid not in self.held:
                self.held[attempt.uid] = attempt
                started.append(attempt)
        if started:
            self._started(started)

    def _report(self, reports: Iterable[rpc.StatusReport]) -> asyncio.Event:
        batch = rpc.StatusBatch(sequence=next(self._sequence), reports=reports)
        self._outbox.put_nowait(rpc.SubscribeRequest(status=batch))
        return self._acks.setdefault(batch.sequence, asyncio.Event())
