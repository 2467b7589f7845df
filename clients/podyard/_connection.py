"""The channel to one server, its credentials, and its failures put into words."""

import asyncio
import ipaddress
import random
import re

import grpc
from grpc import StatusCode

from podyard._errors import PodyardError, Unauthenticated, Unavailable, error_for
from podyard._outage_log import OutageLog
from podyard._settings import find_server, given_token, stored_token, token_path

# The codes after which a stream is opened again.
RETRYABLE = frozenset(
    {
        StatusCode.UNAVAILABLE,
        StatusCode.CANCELLED,
        StatusCode.INTERNAL,
        StatusCode.UNKNOWN,
        StatusCode.RESOURCE_EXHAUSTED,
    }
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

_KNOWN_CAUSE = re.compile(
    r"connection refused|connection reset|no route to host|network is unreachable|timed out",
    re.IGNORECASE,
)


class Connection:
    """Raises InvalidArgument at once for a malformed address or token."""

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self.server = find_server(server)
        self._token = given_token(token)
        self._token_path = token_path()
        self._channel: grpc.aio.Channel | None = None
        self.outage = OutageLog(self.server, self.is_connected)

    @property
    def channel(self) -> grpc.aio.Channel:
        """Opened on first use, and tied to the event loop that runs then."""
        if self._channel is None:
            proxy = ("grpc.enable_http_proxy", int(not _is_loopback(self.server)))
            self._channel = grpc.aio.insecure_channel(f"dns:///{self.server}", (*_OPTIONS, proxy))
        return self._channel

    def is_connected(self) -> bool:
        channel = self._channel
        return channel is not None and channel.get_state() is grpc.ChannelConnectivity.READY

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """Credentials for one call. The token file is read anew, as a server may write it later."""
        token = self._token or stored_token(self._token_path)
        return (("authorization", f"Bearer {token}"),) if token else ()

    def error(self, error: grpc.aio.AioRpcError) -> PodyardError:
        code, details = error.code(), error.details() or error.code().name
        if code is StatusCode.UNAUTHENTICATED:
            return Unauthenticated(self._refusal())
        if code is StatusCode.DEADLINE_EXCEEDED:
            return self.silence()
        if code not in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED):
            return error_for(code, details)
        if self.is_connected():
            return Unavailable(f"the server at {self.server} cannot answer now: {details}")
        return Unavailable(
            f"cannot reach the server at {self.server} ({_cause(details)}); start it with "
            "`podyard serve`, or give its address in PODYARD_SERVER"
        )

    def silence(self) -> Unavailable:
        return Unavailable(
            f"the server at {self.server} did not answer in time; check that `podyard serve` "
            "runs there, or allow a longer timeout"
        )

    async def close(self) -> None:
        """End the calls under way. The next use of `channel` opens a new one."""
        self.outage.close()
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close(None)

    def _refusal(self) -> str:
        if self._token:
            problem = "refused the token"
        elif self._token_path.exists():
            problem = f"refused the token in {self._token_path}"
        else:
            problem = f"needs a token, and {self._token_path} does not exist"
        return (
            f"the server at {self.server} {problem}; "
            "set PODYARD_TOKEN to the contents of the file `token` in the server's PODYARD_HOME"
        )


class Backoff:
    """Pauses that double up to a cap, jittered so that clients do not return all at once."""

    def __init__(self, first: float = 0.05, cap: float = 1.0) -> None:
        self._first = self._next = first
        self._cap = cap

    async def sleep(self, at_most: float | None = None) -> None:
        pause = random.uniform(self._next / 2, self._next)
        self._next = min(self._next * 2, self._cap)
        await asyncio.sleep(pause if at_most is None else min(pause, at_most))

    def reset(self) -> None:
        self._next = self._first


def _is_loopback(server: str) -> bool:
    host = server.rpartition(":")[0].strip("[]").rstrip(".").lower()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _cause(details: str) -> str:
    """The few words of gRPC's account of a failed connection that help a person."""
    if match := _KNOWN_CAUSE.search(details):
        return match[0].lower()
    if "resolv" in details.lower():
        return "its name does not resolve"
    return details.rpartition("last error: ")[2][:160]
