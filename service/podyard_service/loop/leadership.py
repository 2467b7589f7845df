"""Whether this server leads, and who does otherwise."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from podyard_storage.errors import StoreError
from podyard_storage.records import Position
from podyard_storage.store import Store

LEASE_SECONDS = 3.0

_RENEWAL_SECONDS = 0.5
_TRUSTED_SHARE = 0.9  # of the lease, in case this machine's clock runs slow

_log = logging.getLogger(__name__)


class Leadership:
    """This server's part in the election: it takes, renews and gives up the leader's lease.

    On SQLite a file lock keeps other servers out, so this one always leads.

    Invariants:
    - On a shared database, `is_leader` turns false before the lease can have run out: its time
      counts from before the request that won or renewed it.
    - `leader` is never this server's own address.
    """

    def __init__(self, store: Store, address: str, on_change: Callable[[], None]) -> None:
        self.term = ""  # this server's own, for as long as it knows of no later one
        self.leader = ""  # while it follows: the leader's address, if there is one
        self.failure = ""  # why the lease was not renewed
        self._store = store
        self._address = address
        self._on_change = on_change
        self._valid_until = 0.0
        self._renewing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "podyard-lease")

    @property
    def is_leader(self) -> bool:
        """Whether this server has a term, and no other server can be leading."""
        return bool(self.term) and (not self._store.shared or time.monotonic() < self._valid_until)

    async def contend(self) -> Position:
        """Look at the database, and take the lead if it is free. Raises StoreError."""
        loop = asyncio.get_running_loop()
        election = self._store.election
        if not self._store.shared:
            position = await loop.run_in_executor(self._thread, election.begin_term)
            self.term = position.term
            return position
        self._stop_renewing()
        position, leader = await loop.run_in_executor(self._thread, election.status)
        # A lease under this server's own address is that of its last run, or of its last term.
        known = self.leader
        self.leader = "" if leader == self._address else leader
        if self.leader not in ("", known):
            _log.info("this server follows %s", leader, extra={"leader": leader})
        if leader:
            return position
        start = time.monotonic()
        acquired = await loop.run_in_executor(
            self._thread, election.try_acquire, self._address, LEASE_SECONDS
        )
        if acquired:
            _log.info("this server leads now")
            self.term = acquired.term
            self.failure = ""
            self._valid_until = start + LEASE_SECONDS * _TRUSTED_SHARE
            self._renewing = asyncio.create_task(self._renew(acquired.term))
        return acquired or position

    def step_down(self) -> None:
        """Give up a term that another server has superseded."""
        if self.term:
            _log.warning("this server leads no more")
        self.term = ""
        self._stop_renewing()

    async def resign(self) -> None:
        """End the lease, so that another server can take over at once."""
        term = self.term
        self.term = ""
        self._stop_renewing()
        if term and self._store.shared:
            giving_up = self._thread.submit(self._store.election.renew, term, 0)
            with contextlib.suppress(StoreError, TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(giving_up), LEASE_SECONDS)
        self._thread.shutdown(wait=False)

    def _stop_renewing(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            self._renewing = None

    async def _renew(self, term: str) -> None:
        """Renew the lease until it is lost. Only a server whose event loop turns keeps the lead."""
        loop = asyncio.get_running_loop()
        renew = self._store.election.renew
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            start = time.monotonic()
            try:
                held = await loop.run_in_executor(self._thread, renew, term, LEASE_SECONDS)
            except StoreError as error:
                self.failure = str(error)
                continue
            if not held:
                self._renewing = None
                self.step_down()
                self._on_change()
                return
            self.failure = ""
            self._valid_until = start + LEASE_SECONDS * _TRUSTED_SHARE
