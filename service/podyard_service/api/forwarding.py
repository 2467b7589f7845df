"""A follower passes calls on to the leader, unread and with the caller's credentials."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any, NamedTuple

import grpc

from podyard_service.engine.errors import RequestError
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.leadership import Leadership

CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.max_receive_message_length", 32 * 2**20),
    ("grpc.use_local_subchannel_pool", 1),
)

_FORWARDED = "podyard-forwarded"
_LEADER_CHECK_SECONDS = 0.1

Metadata = Iterable[tuple[str, str | bytes]]


class LeaderError(RequestError):
    """An error with which the leader has answered a forwarded call. Its code is passed on."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


class _Connection(NamedTuple):
    """A channel, and the address of the leader that it leads to."""

    address: str
    channel: grpc.aio.Channel


class Forwarder:
    """Passes a follower's calls on to the leader.

    Invariants:
    - New calls go to the current leader, and a channel to an earlier one is soon closed.
    - Of a call's metadata only `authorization` is passed on, with a mark that it was forwarded.
    """

    def __init__(self, leadership: Leadership, dial: Callable[[str], grpc.aio.Channel]) -> None:
        self._leadership = leadership
        self._dial = dial
        self._open: _Connection | None = None
        self._guards: set[asyncio.Task[None]] = set()
        self._closed = False

    def applies(self, metadata: Metadata) -> bool:
        """Whether this server follows a leader, and the call has not been forwarded already.

        A call is passed on only once, so two servers that disagree cannot bounce it.
        """
        leadership = self._leadership
        if leadership.term or not leadership.leader or self._closed:
            return False
        return all(key != _FORWARDED for key, _ in metadata)

    async def unary(self, path: str, data: bytes, metadata: Metadata) -> bytes:
        address, channel = self._channel()
        method: Any = channel.unary_unary(path)
        call = method(data, metadata=_passed_on(metadata))
        try:
            answer: bytes = await call
        except (grpc.aio.AioRpcError, asyncio.CancelledError) as error:
            raise _translated(error, address) from None
        return answer

    async def stream(
        self, path: str, data: bytes | AsyncIterator[bytes], metadata: Metadata
    ) -> AsyncGenerator[bytes]:
        address, channel = self._channel()
        method: Any = channel.unary_stream if isinstance(data, bytes) else channel.stream_stream
        call = method(path)(data, metadata=_passed_on(metadata))
        try:
            async for response in call:
                yield response
        except (grpc.aio.AioRpcError, asyncio.CancelledError) as error:
            raise _translated(error, address) from None
        finally:
            call.cancel()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._guards)

    def _channel(self) -> _Connection:
        address = self._leadership.leader
        if self._open is None or self._open.address != address:
            self._open = _Connection(address, self._dial(address))
            guard = asyncio.create_task(self._close_when_replaced(self._open))
            self._guards.add(guard)
            guard.add_done_callback(self._guards.discard)
        return self._open

    async def _close_when_replaced(self, opened: _Connection) -> None:
        """Close a channel once its server leads no more. A frozen one would leave calls hanging."""
        while self._leadership.leader == opened.address and not self._closed:  # noqa: ASYNC110
            await asyncio.sleep(_LEADER_CHECK_SECONDS)
        if self._open is opened:
            self._open = None
        await opened.channel.close(None)


def _passed_on(metadata: Metadata) -> tuple[tuple[str, str | bytes], ...]:
    credentials = [(key, value) for key, value in metadata if key == "authorization"]
    return (*credentials, (_FORWARDED, "1"))


def _translated(error: BaseException, address: str) -> BaseException:
    """The error to raise for one that a forwarded call has met."""
    if isinstance(error, grpc.aio.AioRpcError):
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return Unavailable(f"the leader at {address} cannot answer: {error.details()}")
        return LeaderError(error.code(), error.details() or "")
    task = asyncio.current_task()
    # gRPC also cancels the calls of a channel that closes.
    return error if task and task.cancelling() else Unavailable("the leader has changed")
