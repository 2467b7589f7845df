"""Leader election: the terms that say which server may write, and the leader's lease."""

import secrets
import time
from typing import NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from podyard_storage import queries
from podyard_storage.database import Database
from podyard_storage.errors import StoreError
from podyard_storage.lease import Lease, describe_holder, holders_time
from podyard_storage.records import RESTORED, Position
from podyard_storage.schema import leader, state, terms


class LeaderStatus(NamedTuple):
    """The stored position, and who leads."""

    position: Position
    leader: str  # its address; empty if no lease is running
    disconnected: bool  # whether a lease is running, but the connection that held it has ended
    ends_at: float  # by the database's clock; each renewal changes it
    seconds_left: float  # until that end; negative after it
    leaders_time: float  # by the leader's own clock, at that renewal; 0 if it has not said


class LeaderElection:
    """Begins terms, and on a shared database acquires the lease that goes with one.

    A term fences every write, so safety needs no clock. The lease says only when to take over. It
    runs on the database's clock, and is renewed in a row and a statement of its own, so that a long
    commit cannot delay it and a frozen server cannot hold its lock. There is no need to wait
    for its end once the leader's connection has ended, as it does when the process dies.

    Invariants, which hold in the database:
    - One term is current, once the first has begun, and only its commits are accepted.
    - The transaction that begins a term also ends the previous term's lease.
    - Only the term that holds the lease can renew it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._now = now = database.clock()
        running = leader.c.expires_at > now
        released = database.leader_lock_is_released()
        self._vacant = ~running | released
        self._status = queries.POSITION.add_columns(
            select(leader.c.address).where(running).scalar_subquery(),
            select(released).select_from(leader).where(running).scalar_subquery(),
            select(leader.c.expires_at).scalar_subquery(),
            select(leader.c.expires_at - now).scalar_subquery(),
            select(leader.c.term).scalar_subquery(),
        )

    def status(self) -> LeaderStatus:
        """Read the stored position and the state of the lease, in one statement."""
        with self._database.autocommitting() as connection:
            row = connection.execute(self._status).one()
        term, revision, address, released, ends_at, seconds_left, holder = row
        position = Position(term or "", revision)
        return LeaderStatus(
            position, address or "", bool(released), ends_at, seconds_left, holders_time(holder)
        )

    def end_unrenewed_lease(self, ends_at: float) -> None:
        """End the lease now, unless it has been renewed since `status` gave this end."""
        unrenewed = update(leader).where(leader.c.expires_at == ends_at)
        with self._database.autocommitting() as connection:
            connection.execute(unrenewed.values(expires_at=self._now))

    def begin_term(self, restored: bool = False) -> Position:
        """Begin a term, whoever leads. From now on, commits of earlier terms are refused.

        `restored` records that an operator has put a backup in place on purpose.
        """
        with self._database.writing() as connection:
            return begin_term(connection, restored)

    def try_acquire(self, address: str, seconds: float, leaders_time: float) -> Position | None:
        """Begin a term with a lease of `seconds`, or return None if the lease cannot be had yet.

        The previous leader may be alive, and trust its own lease until that would have ended.
        """
        vacant = update(leader).where(self._vacant)
        try:
            with self._database.writing() as connection:
                self._database.shorten_timeouts(connection)
                if not connection.execute(vacant.values(address=address)).rowcount:
                    return None
                position = _new_term(connection, "")
                holder = describe_holder(position.term, leaders_time)
                connection.execute(
                    update(leader).values(term=holder, expires_at=self._now + seconds)
                )
            return position
        except StoreError:
            # A server that froze inside a transaction would keep its locks for good.
            status = self.status()
            if (status.leader and not status.disconnected) or self._database.terminate_writers():
                return None
            raise

    def abort_orphaned_commit(self, term: str) -> None:
        """End a commit of `term` that is still open in the database, if that term is current.

        A connection that broke at this end only leaves its transaction open, holding the fence.
        """
        if self.status().position.term == term:
            self._database.terminate_writers()

    def lease(self, term: str) -> Lease:
        """Return the means to renew the lease that `try_acquire` has given to a term."""
        return Lease(self._database, term)


def begin_term(connection: Connection, restored: bool) -> Position:
    """Do as `LeaderElection.begin_term`, inside the caller's transaction."""
    end_lease(connection)
    return _new_term(connection, RESTORED if restored else "")


def end_lease(connection: Connection) -> None:
    connection.execute(update(leader).values(term="", expires_at=0))


def _new_term(connection: Connection, suffix: str) -> Position:
    """Make a new term the current one, and add it to the list of terms."""
    id = state.c.database_id + f"-{int(time.time() * 1000):012x}{secrets.token_hex(6)}{suffix}"
    connection.execute(update(state).values(term=id))
    stored = connection.execute(queries.POSITION).one()
    position = Position(stored.term, stored.revision)
    number = select(func.coalesce(func.max(terms.c.number), 0) + 1).scalar_subquery()
    connection.execute(
        insert(terms).values(number=number, id=position.term, start=position.revision)
    )
    return position
