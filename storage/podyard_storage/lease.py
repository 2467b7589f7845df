"""The leader's lease on a shared database, and the connection that holds it."""

from sqlalchemy import Connection, update

from podyard_storage.database import Database
from podyard_storage.errors import StoreError
from podyard_storage.schema import leader


class Lease:
    """One term's lease. It is renewed on a connection of its own, by one thread at a time.

    Once that connection has ended, another server may take over without waiting for the lease's
    end: see `leader_lock`. Until one does, a renewal on a new connection keeps the lease.
    """

    def __init__(self, database: Database, term: str) -> None:
        self._database = database
        self._term = term
        self._connection: Connection | None = None
        self._lock = ""  # what tells others of the connection's lock

    def renew(self, seconds: float, leaders_time: float = 0) -> bool:
        """Have the lease end `seconds` from now, and return False if the term is over.

        With 0 seconds this gives up the lease. `leaders_time` is for followers to set their clocks
        by, and is stored as the fourth word of the term. A StoreError leaves it disconnected.
        """
        database = self._database
        try:
            with database.translating_errors():
                if self._connection is None:
                    self._connection = database.connect()
                    self._lock = database.hold_leader_lock(self._connection)
                renewal = (
                    update(leader)
                    .where((leader.c.term + " ").startswith(f"{self._term} "))
                    .values(term=f"{self._term} {self._lock} {leaders_time:.3f}")
                    .values(expires_at=database.clock() + seconds)
                )
                return bool(self._connection.execute(renewal).rowcount)
        except StoreError:
            self.disconnect()
            raise

    def socket(self) -> int | None:
        """The connection's descriptor, if there is one. It turns readable when that ends."""
        return None if self._connection is None else int(self._connection.connection.fileno())

    def disconnect(self) -> None:
        """End the connection, so that other servers need not wait for the lease's end."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.invalidate()  # or it would take its lock back to the pool
            connection.close()
