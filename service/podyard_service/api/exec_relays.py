"""Joins a client's Exec to the ServeExec that its pod's agent opens for it."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import NamedTuple

from podyard.v1.exec_pb2 import ExecInput, ExecOutput
from podyard.v1.exec_service_pb2 import ExecRequest, ServeExecRequest, ServeExecResponse
from podyard_service.api.access.auth import Caller
from podyard_service.engine.errors import Invalid, NotFound, RequestError
from podyard_service.loop.errors import Unavailable

_LARGEST_INPUT_BYTES = 2**20
_JOIN_SECONDS = 15


class _AgentEnd(NamedTuple):
    """The agent's call, as the client's call reads and ends it."""

    requests: AsyncIterator[ServeExecRequest]
    inputs: "asyncio.Queue[ExecInput | None]"  # what it is to send; None ends it


class Relay:
    """One Exec. Each direction holds one message at a time, so a slow reader slows its writer."""

    def __init__(self, node: str) -> None:
        self.node = node
        self.key = secrets.token_hex(16)
        self.agent: asyncio.Future[_AgentEnd] = asyncio.Future()
        self._is_closed = False

    async def outputs(self, requests: AsyncIterator[ExecRequest]) -> AsyncGenerator[ExecOutput]:
        """Pass the client's input on, and yield the agent's output up to its Closed."""
        await asyncio.wait([self.agent], timeout=_JOIN_SECONDS)
        if not self.agent.done():
            raise Unavailable(f"the agent of node {self.node} has not opened its stream")
        agent = self.agent.result()
        passing = asyncio.create_task(self._pass_input(requests, agent.inputs))
        try:
            async for request in agent.requests:
                yield request.output
                if request.output.HasField("closed"):
                    # Some clients lose what they have yet to read if a write meets the call's end.
                    self.close()
                    await passing
                    return
            if passing.done() and isinstance(error := passing.exception(), RequestError):
                raise error
            raise Unavailable(f"the agent of node {self.node} has gone")
        finally:
            passing.cancel()

    def close(self) -> None:
        """End the agent's call."""
        if self.agent.done() and not self._is_closed:
            self._is_closed = True
            inputs = self.agent.result().inputs
            if inputs.full():
                inputs.get_nowait()
            inputs.put_nowait(None)

    async def _pass_input(
        self, requests: AsyncIterator[ExecRequest], inputs: "asyncio.Queue[ExecInput | None]"
    ) -> None:
        try:
            async for request in requests:
                if len(request.input.data) > _LARGEST_INPUT_BYTES:
                    raise Invalid("input.data", f"is over {_LARGEST_INPUT_BYTES} bytes")
                if not self._is_closed:
                    await inputs.put(request.input)
        except RequestError:
            self.close()
            raise


class ExecRelays:
    """The Exec calls under way, by the random key that only their agents are told."""

    def __init__(self) -> None:
        self._relays: dict[str, Relay] = {}

    @contextlib.contextmanager
    def open(self, node: str) -> Iterator[Relay]:
        """A relay that awaits this node's agent. The agent's call ends with the block."""
        relay = Relay(node)
        self._relays[relay.key] = relay
        try:
            yield relay
        finally:
            self._relays.pop(relay.key, None)
            relay.close()

    async def serve_agent(
        self, requests: AsyncIterator[ServeExecRequest], caller: Caller
    ) -> AsyncGenerator[ServeExecResponse]:
        """The servicer of ServeExec."""
        first = await anext(requests, None)
        if not (relay := self._relays.get(first.key if first else "")):
            raise NotFound("no client waits for this key")
        caller.require_nodes([relay.node])
        del self._relays[relay.key]
        inputs: asyncio.Queue[ExecInput | None] = asyncio.Queue(1)
        relay.agent.set_result(_AgentEnd(requests, inputs))
        while (each := await inputs.get()) is not None:
            yield ServeExecResponse(input=each)
