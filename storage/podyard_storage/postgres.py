"""The store on PostgreSQL.

Rows travel as one array for each column, and `unnest` turns them back. `executemany` and COPY would
be simpler, but the server's timeouts cannot end a transaction whose client froze inside either.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Engine,
    Select,
    Table,
    create_engine,
    event,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import postgresql

from podyard_migrations import HEAD
from podyard_storage import leader_lock, usage_lock
from podyard_storage.database import Database, Rows, key_of, on_conflict
from podyard_storage.errors import StoreError
from podyard_storage.hosts import Hosts
from podyard_storage.migrate import migrate, version_of
from podyard_storage.postgres_url import parse_url
from podyard_storage.watchdog import Watchdog

_MIGRATION_LOCK = int.from_bytes(b"podyard")

_WRITER_SETTINGS = """
    SET lock_timeout = '10s';
    SET idle_in_transaction_session_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""

# A server's copies share its system identifier, but not the microsecond at which it started.
_IDENTITY = "SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || current_database()"

# Whoever writes the lease is renewing it or taking over. It is spared for so long, or else slow
# followers would end each other's takeovers.
_TAKEOVER_SECONDS = 2
# A commit that waits for a standby is spared. Once ended, it would show, and could still be lost.
_TERMINATE_WRITERS = """
    SELECT CASE WHEN NOT coalesce(spared, false) THEN pg_terminate_backend(pid) END FROM (
        SELECT pid, bool_or(
            relation = 'podyard_leader'::regclass AND xact_start > now() - make_interval(secs => %s)
        ) AS spared
        FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
        WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation IN ('podyard_state'::regclass, 'podyard_leader'::regclass)
        AND mode = 'RowExclusiveLock' AND granted AND pid <> pg_backend_pid()
        AND pid NOT IN (SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep')
        GROUP BY pid
    ) AS holders
"""

# By SQLSTATE, or by its class.
_REMEDIES = {
    "22": "report this if it happens again",
    "23": "report this if it happens again",
    "25006": "connect to the primary, as a user who may write",
    "42501": "grant this user the right to create and change tables",
    "53": "give the database server more room",
    "55P03": "end the transaction that holds the lock",
}


class Postgres(Database):
    """A PostgreSQL database, which several servers may share.

    Invariants:
    - After `prepare`, every connection shares the usage lock, and a new one checks the schema's
      version first.
    - The watchdog sees every use of the database.
    - `location` holds no password.
    """

    shared = True

    def __init__(self, url: str) -> None:
        parameters, location = parse_url(url)
        writer = _engine("READ COMMITTED", size=1)
        readers = _engine("REPEATABLE READ", size=8)
        autocommit = _engine("AUTOCOMMIT", size=1)
        event.listen(writer, "connect", _set_up_writer)
        event.listen(autocommit, "connect", _set_up_writer)
        super().__init__(location, writer, readers, autocommit)
        self._watchdog = Watchdog((writer, readers, autocommit), Hosts(parameters), location)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        with self._watchdog.watching(), super().translating_errors():
            yield

    def close(self) -> None:
        super().close()
        self._watchdog.close()

    @contextmanager
    def writing_exclusively(self) -> Iterator[Connection]:
        with self.writing() as connection:
            self._check_encoding(connection)
            if not connection.scalar(select(func.pg_try_advisory_xact_lock(_MIGRATION_LOCK))):
                raise usage_lock.busy_error(self.location)
            usage_lock.hold_exclusively(connection, self.location)
            # It may wait for another database, and it holds up no server that runs.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield connection

    def identity(self) -> str:
        with self.reading() as connection:
            return str(connection.exec_driver_sql(_IDENTITY).scalar_one())

    def lock_schema(self, connection: Connection) -> None:
        usage_lock.hold_for_transaction(connection, self.location)

    def clock(self) -> ColumnElement[float]:
        return literal_column("extract(epoch FROM clock_timestamp())::float8", Double)

    def hold_leader_lock(self, connection: Connection) -> str:
        return leader_lock.hold(connection)

    def leader_lock_is_released(self) -> ColumnElement[bool]:
        return leader_lock.IS_RELEASED

    def shorten_timeouts(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL lock_timeout = '250ms'")
        # Nor may it keep others waiting, should this process freeze.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '2s'")

    def terminate_writers(self) -> bool:
        with self.autocommitting() as connection:
            return bool(connection.exec_driver_sql(_TERMINATE_WRITERS, (_TAKEOVER_SECONDS,)).all())

    def prepare(self) -> None:
        with self.writing() as connection:
            self._check_encoding(connection)
            # Another server's migration may take any time.
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            if version_of(connection, self.location) != HEAD:
                usage_lock.hold_exclusively(connection, self.location, "to upgrade its schema, ")
                migrate(connection, self.location)
            usage_lock.hold_for_session(connection)
        for engine in (self._writer, self._readers, self._autocommit):
            event.listen(
                engine, "connect", lambda new, _: usage_lock.admit_connection(new, self.location)
            )

    def _check_encoding(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"database {self.location} has the encoding {encoding}, which cannot hold "
                "all text; create one with ENCODING 'UTF8'"
            )

    def max_variables(self, connection: Connection) -> int:
        return 2**16 - 1  # the protocol counts them in 16 bits

    def insert(
        self, connection: Connection, table: Table, rows: Rows, updating: Sequence[str] = ()
    ) -> None:
        if rows:
            columns = zip(_types(table).values(), zip(*rows, strict=True), strict=True)
            arrays = tuple(_array(kind, values) for kind, values in columns)
            connection.exec_driver_sql(_insert(table, tuple(updating)), arrays)

    def delete(self, connection: Connection, table: Table, keys: Sequence[Any]) -> None:
        if keys:
            key = key_of(table)
            kind = _types(table)[key]
            statement = f"DELETE FROM {table.name} WHERE {key} = ANY(%s::{kind}[])"
            connection.exec_driver_sql(statement, (_array(kind, keys),))

    def fetch(self, connection: Connection, query: Select[Any], values: dict[str, Any]) -> Rows:
        return connection.execute(query, values).all()

    def _begin(self, connection: Connection, *, write: bool) -> None:
        """Do nothing: psycopg begins with the first statement, at the engine's isolation level."""

    def _describe_error(self, error: BaseException) -> str:
        state = getattr(error, "sqlstate", None) or ""
        if isinstance(error, psycopg.DataError):  # its message quotes the value
            return f"a value cannot be stored ({type(error).__name__}); {_REMEDIES['22']}"
        cause = " ".join(str(error).partition("\n")[0].split())  # later lines quote the row
        remedy = _REMEDIES.get(state) or _REMEDIES.get(state[:2])
        return f"{cause}; {remedy or 'check that PostgreSQL is running and the URL is right'}"


def _engine(isolation_level: str, size: int) -> Engine:
    """Return a pool with no address: the watchdog makes its connections."""
    return create_engine(
        "postgresql+psycopg://",
        isolation_level=isolation_level,
        pool_size=size,
        pool_use_lifo=True,
        pool_pre_ping=True,
        hide_parameters=True,
        use_native_hstore=False,
    )


def _set_up_writer(connection: psycopg.Connection[Any], _record: object) -> None:
    connection.execute(_WRITER_SETTINGS)
    connection.commit()


@cache
def _types(table: Table) -> dict[str, str]:
    """Return the SQL type of each of a table's columns, with no collation."""
    dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
    return {c.name: c.type.compile(dialect).partition(" COLLATE")[0] for c in table.columns}


@cache
def _insert(table: Table, updating: tuple[str, ...]) -> str:
    """Return the INSERT that takes one array for each column."""
    types = _types(table)
    arrays = ", ".join(f"%s::{kind}[]" for kind in types.values())
    return (
        f"INSERT INTO {table.name} ({', '.join(types)}) "
        f"SELECT * FROM unnest({arrays}){on_conflict(table, updating)}"
    )


_ELEMENTS: dict[str, Callable[[Any], str]] = {
    "TEXT": lambda value: '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"',
    "BYTEA": lambda value: "\\\\x" + value.hex(),
}


def _array(kind: str, values: Sequence[Any]) -> str:
    """Write an array's literal. Columns repeat themselves, so each value is encoded once."""
    write = _ELEMENTS.get(kind, str)
    written = {value: "NULL" if value is None else write(value) for value in set(values)}
    return "{" + ",".join(map(written.__getitem__, values)) + "}"
