"""What the store needs of a database, and the transactions that both kinds share."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Select, Table, false, literal
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from podyard_storage.errors import StoreError

Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """A SQLite or PostgreSQL database, with one connection that writes and a pool that reads.

    Invariants:
    - Its write transactions run one at a time.
    - A driver's error leaves a transaction as a StoreError.
    - After `close`, no transaction can begin.
    """

    shared = False  # whether several servers may use it at once

    def __init__(
        self, location: str, writer: Engine, readers: Engine, autocommit: Engine | None = None
    ) -> None:
        self._autocommit = autocommit or readers
        self.location = location
        self._writer = writer
        self._readers = readers
        self._write_lock = threading.Lock()
        self._closed = False

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Open a transaction that is durable once the block ends, and undone if it raises."""
        with self._write_lock, self.translating_errors(), self._writer.begin() as connection:
            self._begin(connection, write=True)
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Open a transaction on one snapshot, which neither waits for the writer nor delays it."""
        with self.translating_errors(), self._readers.begin() as connection:
            self._begin(connection, write=False)
            yield connection

    @contextmanager
    def autocommitting(self) -> Iterator[Connection]:
        """Open a connection for single statements.

        On a shared database they may write, and each commits by itself.
        """
        with self.translating_errors(), self.connect() as connection:
            yield connection

    def connect(self) -> Connection:
        """Return such a connection to keep. Call this, and use it, in `translating_errors`."""
        return self._autocommit.connect()

    @contextmanager
    def writing_exclusively(self) -> Iterator[Connection]:
        """Open a write transaction that is refused while a server runs, and keeps servers out."""
        with self.writing() as connection:
            yield connection

    def identity(self) -> str:
        """Return a text that is the same for every URL of this database, and for no other's."""
        return self.location

    def lock_schema(self, connection: Connection) -> None:  # noqa: B027
        """Keep migrations and restores from spoiling a long snapshot. Call it before any read."""

    def check_integrity(self, remedy: str) -> None:  # noqa: B027
        """Raise if the database is a file, and damaged."""

    def clock(self) -> ColumnElement[float]:
        """Return SQL for the time that all servers agree on.

        It is infinite on a database for one server, so that no lease ever runs there.
        """
        return literal(math.inf)

    def hold_leader_lock(self, connection: Connection) -> str:
        """Take a lock that ends with the connection. Return the words by which a lease names it."""
        return ""

    def leader_lock_is_released(self) -> ColumnElement[bool]:
        """Return SQL for whether the lock that the lease names is known to be free."""
        return false()

    def shorten_timeouts(self, connection: Connection) -> None:  # noqa: B027
        """For the rest of the transaction, wait only briefly for locks, and never idle for long."""

    def terminate_writers(self) -> bool:
        """End other servers' transactions that hold the fence. Return True if there were any.

        A takeover or a renewal that has only just begun is left to finish.
        """
        return False

    def close(self) -> None:
        """Wait for the write under way, and disconnect."""
        with self._write_lock:
            self._closed = True
            self._autocommit.dispose()
            self._readers.dispose()
            self._writer.dispose()

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn a driver's error in the block into a StoreError that names this database."""
        if self._closed:
            raise StoreError(f"the store at {self.location} is closed; open it again")
        try:
            yield
        # Drivers raise the last two for a value that they cannot send.
        except (SQLAlchemyError, OverflowError, UnicodeError) as error:
            if isinstance(error, DBAPIError) and error.orig is not None:
                problem = self._describe_error(error.orig)
            else:
                problem = f"{type(error).__name__}; report this if it happens again"
            # The original may quote a row, so it stays out of tracebacks.
            raise StoreError(f"database {self.location}: {problem}") from None

    @abstractmethod
    def prepare(self) -> None:
        """Check that the database is fit for use, and bring its schema up to date."""

    @abstractmethod
    def max_variables(self, connection: Connection) -> int:
        """Return how many variables one statement may have."""

    @abstractmethod
    def insert(
        self, connection: Connection, table: Table, rows: Rows, updating: Sequence[str] = ()
    ) -> None:
        """Add whole rows. Where the key exists already, set the columns in `updating`, or fail."""

    @abstractmethod
    def delete(self, connection: Connection, table: Table, keys: Sequence[Any]) -> None:
        """Remove rows by primary key."""

    @abstractmethod
    def fetch(self, connection: Connection, query: Select[Any], values: dict[str, Any]) -> Rows:
        """Return all the rows of a query that is ordered by its first column and kept for reuse."""

    @abstractmethod
    def _begin(self, connection: Connection, *, write: bool) -> None:
        """Start the transaction, if the driver does not."""

    @abstractmethod
    def _describe_error(self, error: BaseException) -> str:
        """Describe a driver's error as "cause; remedy"."""


def key_of(table: Table) -> str:
    """Return the name of a table's primary key column."""
    return table.primary_key.columns[0].name


def value_columns(table: Table) -> tuple[str, ...]:
    """Return the names of a table's columns other than its primary key."""
    return tuple(column.name for column in table.columns if not column.primary_key)


def on_conflict(table: Table, updating: Sequence[str]) -> str:
    """The clause that makes an INSERT update existing rows, the same in both dialects."""
    if not updating:
        return ""
    assignments = ", ".join(f"{name} = excluded.{name}" for name in updating)
    return f" ON CONFLICT ({key_of(table)}) DO UPDATE SET {assignments}"
