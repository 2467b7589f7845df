"""The leader's lease on a shared database, and the connection that holds it."""

from sqlalchemy import Connection, update

from podyard_storage.database import Database
from podyard_storage.errors import StoreError
from podyard_storage.schema import leader


def describe_holder(term: str, leaders_time: float, lock: str = "- -") -> str:
    """What the lease's `term` column holds: "TERM KEY START TIME". 0.1.0 writes the term alone.

    KEY and START name a `leader_lock`, and are dashes until the first renewal. TIME is by the
    leader's clock, and other servers set theirs by it.
    """
    return f"{term} {lock} {leaders_time:.3f}"


def holders_time(holder: str) -> float:
    """The leader's time in a text of `describe_holder`, or 0 if it has none."""
    words = holder.split()
    return float(words[3]) if len(words) > 3 else 0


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

    def renew(self, seconds: float, leaders_time: float) -> bool:
        """Have the lease end `seconds` from now, and return False if the term is over.

        With 0 seconds this gives up the lease. A StoreError leaves it disconnected.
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
                    .values(term=describe_holder(self._term, leaders_time, self._lock))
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
