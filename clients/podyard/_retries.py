"""When a failed call is made again, and when its caller hears of the failure."""

import math
import time

from grpc import StatusCode
from grpc.aio import AioRpcError

from podyard._connection import RETRYABLE, Connection
from podyard._internal.backoff import Backoff
from podyard._outage_log import log
from podyard._route import Route

_OUTAGE = frozenset({StatusCode.UNAVAILABLE, StatusCode.CANCELLED})

# The other retryable codes come from a broken connection, but also from a fault or a limit that
# meets every try. The caller should hear of those at once.
_MOST_AMBIGUOUS_FAILURES = 3

# A try that starts just before the deadline still gets time for an answer, so that the error
# names the lasting cause and not the last try's haste.
_SHORTEST_TRY_SECONDS = 0.25

# A server that is there may still put a call off, as it does a log read while the node's agent
# reconnects. That is news only after this many tries, which take about five seconds.
_MOST_QUIET_DELAYS = 16


class Retries:
    """The retry policy and state of one call or stream.

    Invariants:
    - The deadline is fixed at the start. Only `outlast_outages` changes it, to never.
    - `_tried` holds the servers that have failed since the last pause or progress. A pause comes
      only when the next server is among them, so failing over takes no time.
    """

    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self._deadline = time.monotonic() + timeout
        self._backoff = Backoff(cap=0.5)
        self._ambiguous_failures = 0
        self._delays = 0
        self._tried: set[Route] = set()
        self._sent: tuple[tuple[str, str], ...] = ()
        # The server of the present try.
        self.route = connection.route

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """Credentials for the next try."""
        self._sent = self._connection.metadata()
        return self._sent

    def time_limit(self) -> float | None:
        """Seconds that the next try may take."""
        left = self._deadline - time.monotonic()
        return None if left == math.inf else max(left, _SHORTEST_TRY_SECONDS)

    def outlast_outages(self) -> None:
        """Drop the deadline, as befits a stream that is open."""
        self._deadline = math.inf

    def note_progress(self) -> None:
        """Record that the stream has advanced, so that earlier failures count no more."""
        self._backoff.reset()
        self._ambiguous_failures = self._delays = 0
        self._tried.clear()
        self._connection.outage.ended()

    async def pause_or_raise(self, error: AioRpcError) -> None:
        """Return when it is time for the next try, or raise the PodyardError for `error`."""
        connection = self._connection
        left = self._deadline - time.monotonic()
        if error.code() in _OUTAGE or error.code() is StatusCode.DEADLINE_EXCEEDED:
            connection.leave(self.route, error)
        if left <= 0 or not self._is_retryable(error.code()):
            raise connection.error(error, self.route) from None
        self._tried.add(self.route)
        if connection.route in self._tried:
            self._tried.clear()
            if error.code() in _OUTAGE:
                self._log_outage(error)
            await self._backoff.sleep(at_most=left)
        self.route = connection.route

    def _log_outage(self, error: AioRpcError) -> None:
        """Log that the server is lost, or that it has put the call off for long."""
        if self._connection.is_connected():
            self._delays += 1
            if self._delays == _MOST_QUIET_DELAYS:
                log.info("%s; still trying", error.details())
        else:
            self._delays = 0
            if self._deadline == math.inf:
                self._connection.outage.began()

    def _is_retryable(self, code: StatusCode) -> bool:
        """Whether another try may succeed. This counts the failures that are ambiguous."""
        if code is StatusCode.UNAUTHENTICATED:
            # A server that is starting writes its token while the try is on its way.
            return self._connection.metadata() != self._sent
        if code in _OUTAGE:
            return self._deadline == math.inf or not self._connection.is_mismatched()
        self._ambiguous_failures += 1
        return code in RETRYABLE and self._ambiguous_failures < _MOST_AMBIGUOUS_FAILURES
