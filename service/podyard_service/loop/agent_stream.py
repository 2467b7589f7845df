"""The server's end of one agent's stream."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from podyard.v1 import agent_service_pb2 as agent
from podyard_service.engine.errors import RequestError
from podyard_service.loop.errors import Overrun, Unavailable
from podyard_service.loop.pacing import pacer

BACKLOG_BYTES = 32 * 2**20

_ANSWER_SECONDS = 15
_Reply = agent.LogChunk | agent.Answer


class SharedParts(NamedTuple):
    """The large parts of a Bind that many others have too. They are added as it is sent."""

    bind: int  # its index in the message
    template: bytes  # a serialised Pod, or nothing
    gang: bytes  # a serialised Membership, or nothing


class _Outgoing(NamedTuple):
    """An entry of an outbox."""

    data: bytes  # a serialised SubscribeResponse
    shared: Sequence[SharedParts]
    size: int  # the bytes that it keeps in memory
    sent_at: float

    def whole(self) -> bytes:
        message = agent.SubscribeResponse.FromString(self.data)
        for index, template, gang in self.shared:
            bind = message.decisions.binds[index]
            bind.pod.MergeFromString(template)
            if gang:
                bind.gang.MergeFromString(gang)
        return message.SerializeToString()


class AgentStream:
    """The outbox of one agent's Subscribe call, and the requests that await its answers.

    `AgentMessages.send` fills the outbox, and `AgentService.subscribe` empties it.

    Invariants:
    - `send` never waits, so that no agent can hold up the scheduler loop.
    - Messages are received in the order in which they were sent.
    - A closed stream stays closed, its outbox is empty, and `closed` is the first reason given.
    """

    def __init__(self, instance: str, sequence: int = 0) -> None:
        self.instance = instance  # the id of the agent's process
        self.sequence = sequence  # higher for each later stream of that instance
        self.heard = time.monotonic()  # when the agent's last message came
        self.node_names: set[str] = set()
        self.answers_questions = False
        self.closed: RequestError | None = None
        self._outbox: deque[_Outgoing] = deque()
        self._backlog = 0
        self._allowed = BACKLOG_BYTES
        self._ready = asyncio.Event()
        self._request_ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[_Reply]] = {}

    def send(self, message: agent.SubscribeResponse) -> None:
        """Put a message in the outbox, or close the stream if the agent is too far behind."""
        self.send_all([(message.SerializeToString(), ())])

    def send_all(self, messages: Iterable[tuple[bytes, Sequence[SharedParts]]]) -> None:
        """As `send`, for a burst of serialised messages, each with what its Binds still lack."""
        if self.closed:
            return
        if self._backlog > self._allowed:
            self.close(Overrun("the agent reads too slowly; subscribe again"))
            return
        before = self._backlog
        now = time.monotonic()
        counted: set[bytes] = set()
        for data, shared in messages:
            parts = {part for each in shared for part in (each.template, each.gang)} - counted
            counted |= parts
            size = len(data) + sum(map(len, parts))
            self._outbox.append(_Outgoing(data, shared, size, now))
            self._backlog += size
        # One burst, however large, is no sign of a slow reader.
        self._allowed = max(self._allowed, BACKLOG_BYTES + self._backlog - before)
        self._ready.set()

    async def receive(self) -> bytes:
        """The next SubscribeResponse, serialised. Raises the reason once the stream is closed."""
        while not self._outbox:
            if self.closed:
                raise self.closed
            self._allowed = BACKLOG_BYTES
            self._ready.clear()
            await self._ready.wait()
        outgoing = self._outbox.popleft()
        self._backlog -= outgoing.size
        return await pacer().run(outgoing.whole) if outgoing.shared else outgoing.data

    def lag(self) -> float:
        """For how many seconds the oldest message has waited."""
        return time.monotonic() - self._outbox[0].sent_at if self._outbox else 0.0

    def close(self, reason: RequestError) -> None:
        if self.closed:
            return
        self.closed = reason
        self._outbox.clear()
        self._ready.set()
        for answer in self._replies.values():
            if not answer.done():
                answer.set_exception(Unavailable("the node's agent went away"))

    async def read_log(self, request: agent.LogRequest) -> agent.LogChunk:
        """Ask the agent for a chunk of a pod's output, and wait for it. Raises Unavailable."""
        request.id = next(self._request_ids)
        message = agent.SubscribeResponse(log_request=request)
        reply = await self._request(request.id, message, request.wait_seconds + _ANSWER_SECONDS)
        return reply if isinstance(reply, agent.LogChunk) else agent.LogChunk(error=reply.error)

    async def ask(self, question: agent.Question, seconds: float = _ANSWER_SECONDS) -> agent.Answer:
        """Ask the agent a question, and wait for the answer. Raises Unavailable."""
        question.id = next(self._request_ids)
        reply = await self._request(
            question.id, agent.SubscribeResponse(question=question), seconds
        )
        return reply if isinstance(reply, agent.Answer) else agent.Answer(error=reply.error)

    def take_reply(self, reply: _Reply) -> None:
        if (awaited := self._replies.get(reply.id)) and not awaited.done():
            awaited.set_result(reply)

    async def _request(self, id: int, message: agent.SubscribeResponse, seconds: float) -> _Reply:
        if self.closed:
            raise Unavailable("the node's agent went away")
        reply = self._replies[id] = asyncio.Future[_Reply]()
        try:
            self.send(message)
            return await asyncio.wait_for(reply, seconds)
        except TimeoutError:
            raise Unavailable("the node's agent does not answer") from None
        finally:
            del self._replies[id]
