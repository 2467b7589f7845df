"""The channel to one server, and the watch for a server that has frozen or is cut off."""

import asyncio
import contextlib
import ipaddress
import math
import time
from collections.abc import Iterator
from typing import Any

import grpc
from grpc import StatusCode
from grpc.aio import AioRpcError

from podyard._internal.tls import Tls
from podyard.v1 import (
    agent_service_pb2_grpc,
    exec_service_pb2_grpc,
    job_service_pb2_grpc,
    node_service_pb2_grpc,
    object_service_pb2_grpc,
    pod_service_pb2_grpc,
    server_service_pb2_grpc,
    token_service_pb2_grpc,
    watch_service_pb2_grpc,
)

_OPTIONS = (
    # gRPC's own backoff grows to two minutes, and by default channels share it.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # Pings find a dead peer under an idle stream. The server allows one every five seconds.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", 32 * 2**20),
)

# A server that has calls open and has been quiet for this long is asked for a sign of life.
QUIET_SECONDS = 2.0
_CHECK_INTERVAL_SECONDS = 0.25
_PROBE_SECONDS = 1.5
_LONGEST_PROBE_SECONDS = 12.0


class Stubs:
    """A channel, and a stub on it for each service."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.pods = pod_service_pb2_grpc.PodServiceStub(channel)
        self.jobs = job_service_pb2_grpc.JobServiceStub(channel)
        self.nodes = node_service_pb2_grpc.NodeServiceStub(channel)
        self.objects = object_service_pb2_grpc.ObjectServiceStub(channel)
        self.agents = agent_service_pb2_grpc.AgentServiceStub(channel)
        self.execs = exec_service_pb2_grpc.ExecServiceStub(channel)
        self.servers = server_service_pb2_grpc.ServerServiceStub(channel)
        self.tokens = token_service_pb2_grpc.TokenServiceStub(channel)
        self.watches = watch_service_pb2_grpc.WatchServiceStub(channel)


class Route:
    """The channel to one server, with a watchdog that hangs up if the server stops answering.

    The watchdog runs only with `can_fail_over`: then there is another server to go to, so a silent
    one loses its calls.

    Invariants:
    - `_calls` is the number of open `calling` blocks.
    - `_stubs` is None before the first use and after a hang-up. The next use dials again.
    - At most one watchdog runs, and it ends when it finds no call open.
    """

    def __init__(self, address: str, tls: Tls | None, *, can_fail_over: bool) -> None:
        self.address = address
        # What the latest try met, until the server answers again.
        self.failure: AioRpcError | None = None
        self._tls = tls
        self._can_fail_over = can_fail_over
        self._stubs: Stubs | None = None
        self._calls = 0
        self._heard = -math.inf
        self._probe_seconds = _PROBE_SECONDS
        self._watchdog: asyncio.Task[None] | None = None

    @property
    def stubs(self) -> Stubs:
        """The stubs on this server's channel.

        The channel opens on first use, and is tied to the event loop that runs then.
        """
        if self._stubs is None:
            self._stubs = Stubs(self._dial())
        return self._stubs

    def is_connected(self) -> bool:
        stubs = self._stubs
        return stubs is not None and stubs.channel.get_state() is grpc.ChannelConnectivity.READY

    @contextlib.contextmanager
    def calling(self) -> Iterator[Stubs]:
        """Give the stubs for one call, and count the call as open while the block runs."""
        stubs = self.stubs
        self._calls += 1
        if self._can_fail_over and (self._watchdog is None or self._watchdog.done()):
            self._watchdog = asyncio.create_task(self._watch())
        try:
            yield stubs
        except asyncio.CancelledError:
            # gRPC ends a closed channel's calls with CancelledError, though no one cancelled
            # the tasks that made them.
            task = asyncio.current_task()
            if stubs is not self._stubs and task is not None and not task.cancelling():
                raise unavailable("timed out") from None
            raise
        finally:
            self._calls -= 1

    def heard(self) -> None:
        """Record that the server has answered a call, or sent a message on a stream."""
        self._heard = time.monotonic()
        self._probe_seconds = _PROBE_SECONDS
        self.failure = None

    async def close(self) -> None:
        """Close the channel, which ends the calls under way."""
        if self._watchdog is not None:
            self._watchdog.cancel()
        await self._hang_up()

    def _dial(self) -> grpc.aio.Channel:
        target = f"dns:///{self.address}"
        options = (*_OPTIONS, ("grpc.enable_http_proxy", int(not _is_loopback(self.address))))
        if self._tls is None:
            return grpc.aio.insecure_channel(target, options)
        return grpc.aio.secure_channel(target, self._tls.credentials, options)

    async def _hang_up(self) -> None:
        stubs = self._stubs
        self._stubs = None
        if stubs is not None:
            await stubs.channel.close(None)

    async def _watch(self) -> None:
        """Probe the server while it has calls open and is quiet, and hang up if it does not answer.

        A limit on each call would cut off slow ones, so a cheap call beside them decides.
        """
        while self._calls:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            asked = time.monotonic()
            if self._calls and self._stubs and asked - self._heard > QUIET_SECONDS:
                if await self._responds(self._stubs.channel):
                    self._heard = time.monotonic()
                elif self._heard < asked:
                    # Behind a slow link every server looks silent, and one must get its chance.
                    self._probe_seconds = min(2 * self._probe_seconds, _LONGEST_PROBE_SECONDS)
                    await self._hang_up()

    async def _responds(self, channel: grpc.aio.Channel) -> bool:
        """Whether a health check ends in any way other than a timeout."""
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            await check(b"", timeout=self._probe_seconds)
        except AioRpcError as error:
            # Any other failure is an answer, or reaches the open calls by itself.
            return error.code() is not StatusCode.DEADLINE_EXCEEDED
        return True


def unavailable(details: str) -> AioRpcError:
    """A failure that the client has found, in the form of those that gRPC reports."""
    empty = grpc.aio.Metadata()
    return AioRpcError(StatusCode.UNAVAILABLE, empty, empty, details, None)


def _is_loopback(server: str) -> bool:
    host = server.rpartition(":")[0].strip("[]").rstrip(".").lower()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified
