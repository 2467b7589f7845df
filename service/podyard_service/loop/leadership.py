"""Whether this server leads, and who does otherwise."""

import asyncio
import functools
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from podyard_service.loop.clock import SteadyClock
from podyard_service.loop.lease_keeper import LEADER_LEASE_SECONDS, LeaseKeeper
from podyard_storage.records import Position
from podyard_storage.store import Store

# A failover costs a load, so a leader that has merely lost a connection gets time to make another.
_RECONNECT_SECONDS = 0.1
_FRESH_SECONDS = 5.0  # after a longer gap between two polls, a renewal that is new may be old
# A server that starts takes the time of a leader whose lease ended this recently. That time is then
# too close to a right clock's for `SteadyClock.follow` to change it.
_RECENT_SECONDS = 20.0

_log = logging.getLogger(__name__)


class Leadership:
    """This server's part in the election: it takes, keeps and gives up the leader's lease.

    On SQLite a file lock keeps other servers out, so this one always leads.

    Invariants:
    - On a shared database there is a `_keeper` exactly while there is a `term`.
    - Once `overlap_seconds` is 0, `is_leader` is false on every server of an earlier term.
    - `leader` is never this server's own address.
    """

    def __init__(
        self, store: Store, address: str, clock: SteadyClock, on_change: Callable[[], None]
    ) -> None:
        self.term = ""  # this server's own, for as long as it knows of no later one
        self.leader = ""  # while it follows: the leader's address, if there is one
        self._store = store
        self._address = address
        self._clock = clock
        self._on_change = on_change
        self._keeper: LeaseKeeper | None = None
        self._seen_lease = 0.0, 0.0  # its end, and since when it has had that end
        self._last_poll = -math.inf  # when it began
        self._has_seen_lease = False
        self._thread = ThreadPoolExecutor(1, "podyard-election")

    @property
    def is_leader(self) -> bool:
        """Whether this server has a term, and a lease that runs as far as it can know."""
        return self._keeper.is_valid if self._keeper else bool(self.term)

    @property
    def failure(self) -> str:
        """Why the lease was not renewed, if that is known."""
        return self._keeper.failure if self._keeper else ""

    @property
    def overlap_seconds(self) -> float:
        """For how much longer an earlier leader may answer heartbeats, and so extend node leases.

        It can commit nothing meanwhile.
        """
        return self._keeper.overlap_seconds if self._keeper else 0

    async def contend(self) -> Position:
        """Look at the database, and take the lead if it is free. Raises StoreError.

        Call it only while this server has no term.
        """
        loop = asyncio.get_running_loop()
        election = self._store.election
        if not self._store.shared:
            position = await loop.run_in_executor(self._thread, election.begin_term)
            self.term = position.term
            return position
        last_poll, self._last_poll = self._last_poll, time.monotonic()
        status = await loop.run_in_executor(self._thread, election.status)
        position, leader, disconnected, ends_at, seconds_left, leaders_time = status
        seen_end, seen_since = self._seen_lease
        if renewed := ends_at != seen_end:
            self._seen_lease = ends_at, time.monotonic()
        if self._has_seen_lease:
            time_is_fresh = (
                renewed and bool(leader) and time.monotonic() - last_poll < _FRESH_SECONDS
            )
        else:  # there may be no leader left to renew it, so the database's clock must tell its age
            time_is_fresh = seconds_left > -_RECENT_SECONDS
        self._has_seen_lease = True
        if leaders_time and time_is_fresh:
            self._clock.follow(leaders_time)
        # A lease under this server's own address is that of its last run, or of its last term.
        known = self.leader
        self.leader = "" if leader == self._address else leader
        if self.leader not in ("", known):
            _log.info("this server follows %s", leader, extra={"leader": leader})
        if disconnected:
            await asyncio.sleep(_RECONNECT_SECONDS)
        elif leader:
            # A lease outlasts its length when the database's clock is set back.
            if not renewed and time.monotonic() - seen_since > LEADER_LEASE_SECONDS:
                await loop.run_in_executor(self._thread, election.end_unrenewed_lease, ends_at)
            return position
        asked_at = time.monotonic()
        acquired = await loop.run_in_executor(
            self._thread,
            election.try_acquire,
            self._address,
            LEADER_LEASE_SECONDS,
            self._clock.now(),
        )
        if acquired:
            _log.info("this server leads now")
            self.term = acquired.term
            self.leader = ""
            on_lost = functools.partial(self._lose, acquired.term)
            lease = election.lease(acquired.term)
            self._keeper = LeaseKeeper(lease, asked_at, self._clock, on_lost)
        return acquired or position

    def step_down(self) -> None:
        """Give up this server's term, and go on as a follower."""
        if self.term:
            _log.warning("this server leads no more")
        self._give_up()

    async def resign(self) -> None:
        """End the lease, so that another server can take over at once, and contend no more."""
        keeper = self._keeper
        self._give_up()
        if keeper:
            await keeper.wait_until_given_up()
        self._thread.shutdown(wait=False)

    def _lose(self, term: str) -> None:
        if term == self.term:
            self.step_down()
            self._on_change()

    def _give_up(self) -> None:
        keeper, self._keeper = self._keeper, None
        self.term = ""
        if keeper:
            keeper.give_up()
