"""An agent of many nodes that runs nothing and obeys at once."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

from benchmarks.servers import RunError
from podyard._connection import Connection
from podyard.v1.agent_service_pb2 import (
    AttemptRef,
    Decisions,
    Exited,
    Heartbeat,
    Hello,
    StatusBatch,
    StatusReport,
    SubscribeRequest,
)
from podyard.v1.agent_service_pb2_grpc import AgentServiceStub
from podyard.v1.meta_pb2 import Position

Attempt = tuple[str, int]  # a pod's uid and the attempt's number


class Agent:
    """Like a real one, it remembers its attempts and its position from one stream to the next."""

    def __init__(self, nodes: Sequence[str], observe: Callable[[str, str], None]) -> None:
        self._nodes = frozenset(nodes)
        self._observe = observe
        self._attempt_of: dict[str, Attempt] = {}  # by pod name
        self._held: set[Attempt] = set()
        self._position: Position | None = None
        self._outbox: asyncio.Queue[SubscribeRequest] = asyncio.Queue()
        self._sequence = itertools.count(1)
        self._acks: dict[int, asyncio.Event] = {}

    async def finish(self, pods: Iterable[str]) -> None:
        """Report that these pods have succeeded, and wait until the server has stored that."""
        await self._report([self._attempt_of[name] for name in pods], Exited()).wait()

    async def subscribe(self, connection: Connection, welcomed: Callable[[], None]) -> None:
        interval: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._outbox = asyncio.Queue()
        outbox = self._outbox
        hello = Hello(
            instance_id=f"bench-{min(self._nodes)}",
            node_names=sorted(self._nodes),
            held=[AttemptRef(uid=uid, attempt=number) for uid, number in self._held],
            position=self._position,
        )

        async def requests() -> AsyncIterator[SubscribeRequest]:
            yield SubscribeRequest(hello=hello)
            while True:
                try:
                    yield await asyncio.wait_for(outbox.get(), await interval)
                except TimeoutError:
                    yield SubscribeRequest(heartbeat=Heartbeat())

        agents = AgentServiceStub(connection.channel)
        async for response in agents.Subscribe(requests(), metadata=connection.metadata()):
            match response.WhichOneof("message"):
                case "decisions":
                    self._obey(response.decisions)
                case "status_ack":
                    self._acks.pop(response.status_ack.sequence).set()
                case "welcome":
                    interval.set_result(response.welcome.heartbeat_seconds)
                    welcomed()
        raise RunError("the server ended a Subscribe stream")

    def _obey(self, decisions: Decisions) -> None:
        self._position = decisions.position
        for bind in decisions.binds:
            pod = bind.pod
            metadata, node = pod.metadata, pod.status.node_name
            name = metadata.name
            if node not in self._nodes:
                raise RunError(f"the Bind of {name} to {node} came on another node's stream")
            self._attempt_of[name] = attempt = (metadata.uid, bind.attempt)
            self._held.add(attempt)
            self._observe(name, node)
        if evicts := decisions.evicts:
            stopped = Exited(exit_code=143, signalled=True)
            self._report([(evict.uid, evict.attempt) for evict in evicts], stopped)

    def _report(self, attempts: list[Attempt], end: Exited) -> asyncio.Event:
        self._held.difference_update(attempts)
        reports = (StatusReport(uid=uid, attempt=number, exited=end) for uid, number in attempts)
        batch = StatusBatch(sequence=next(self._sequence), reports=reports)
        self._outbox.put_nowait(SubscribeRequest(status=batch))
        return self._acks.setdefault(batch.sequence, asyncio.Event())
