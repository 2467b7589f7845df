"""The thread that renews the leader's lease."""

import asyncio
import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable

from podyard_service.loop.clock import SteadyClock
from podyard_storage.errors import StoreError
from podyard_storage.lease import Lease

LEADER_LEASE_SECONDS = 3.0

_RENEWAL_SECONDS = 0.5
_RETRY_SECONDS = 0.1
_TRUSTED_SHARE = 0.9  # of the lease, in case this machine's clock runs slow
_HUNG_SECONDS = 10.0  # an event loop that has not turned for so long costs the server its lease


class LeaseKeeper:
    """Renews one term's lease on a thread of its own, so that a busy server keeps the lead.

    Invariants:
    - `is_valid` turns false before the lease can have run out: its time counts from before the
      request that won or renewed it.
    - `is_valid` is false from when the lease's connection is known to have ended, until a renewal.
    - Only the thread uses the lease, and it ends the connection when it returns.
    """

    def __init__(
        self, lease: Lease, asked_at: float, clock: SteadyClock, on_lost: Callable[[], None]
    ) -> None:
        """Start to renew a lease that was just won. `on_lost` is called on the event loop."""
        self.failure = ""  # why the lease was not renewed
        self._lease = lease
        self._clock = clock
        self._on_lost = on_lost
        self._event_loop = asyncio.get_running_loop()
        self._won_at = self._last_turn = time.monotonic()
        self._valid_until = asked_at + LEADER_LEASE_SECONDS * _TRUSTED_SHARE
        self._stop_sender, self._stop_receiver = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="podyard-lease", daemon=True)
        self._thread.start()

    @property
    def is_valid(self) -> bool:
        return time.monotonic() < self._valid_until

    @property
    def overlap_seconds(self) -> float:
        """For how much longer an earlier leader may believe that it leads.

        One that was replaced because its connection ended may live on, and not know of that until
        its lease ends. It won or renewed that lease before this one was won.
        """
        return max(self._won_at + LEADER_LEASE_SECONDS - time.monotonic(), 0)

    def give_up(self) -> None:
        """Have the thread end the lease. The caller must no longer act as the leader."""
        self._stop_sender.close()

    async def wait_until_given_up(self) -> None:
        """Wait for the thread, but no longer than the lease takes to end by itself."""
        await asyncio.to_thread(self._thread.join, LEADER_LEASE_SECONDS)

    def _run(self) -> None:
        try:
            pause = 0.0
            while self._wait(pause):
                self._call_on_event_loop(self._note_turn)
                pause = _RENEWAL_SECONDS
                if time.monotonic() - self._last_turn > _HUNG_SECONDS:
                    self._valid_until = 0
                    self._lease.disconnect()
                    continue
                try:
                    if not self._renew():
                        return
                except StoreError as error:
                    # Followers wait only a moment for a leader that has lost its connection.
                    pause = _RETRY_SECONDS if self.failure else 0
                    self.failure = str(error)
                    self._valid_until = 0
            # A successor of 0.1.0 allows for no overlap, so the lease lasts until that is over.
            with contextlib.suppress(StoreError):
                self._lease.renew(self.overlap_seconds, self._clock.now())
        finally:
            self._valid_until = 0
            self._lease.disconnect()
            self._stop_receiver.close()
            self._call_on_event_loop(self._on_lost)

    def _renew(self) -> bool:
        asked_at = time.monotonic()
        if not self._lease.renew(LEADER_LEASE_SECONDS, self._clock.now()):
            return False
        self._valid_until = asked_at + LEADER_LEASE_SECONDS * _TRUSTED_SHARE
        self.failure = ""
        return True

    def _wait(self, seconds: float) -> bool:
        """Wait for `seconds`, or until the connection ends. Return False after `give_up`."""
        with selectors.DefaultSelector() as selector:
            stop = selector.register(self._stop_receiver, selectors.EVENT_READ)
            if (connection := self._lease.socket()) is not None:
                selector.register(connection, selectors.EVENT_READ)
            return all(ready != stop for ready, _ in selector.select(seconds))

    def _call_on_event_loop(self, function: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # it is closed
            self._event_loop.call_soon_threadsafe(function)

    def _note_turn(self) -> None:
        self._last_turn = time.monotonic()
