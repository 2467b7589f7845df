"""The store on SQLite.

The driver gives up the GIL at every row that it writes or reads, and beside a busy thread it waits
milliseconds to get it back. So many rows go in as one statement, and come out as one JSON value.
"""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Connection,
    Double,
    Engine,
    LargeBinary,
    QueuePool,
    Select,
    Table,
    create_engine,
    func,
    select,
)
from sqlalchemy.exc import DBAPIError

from podyard_storage.database import Database, Rows, key_of, on_conflict
from podyard_storage.errors import StoreError
from podyard_storage.migrate import migrate
from podyard_storage.sqlite_file import lock_database_file

_MAX_ROWS_A_STATEMENT = 1024
_BUSY_SECONDS = 5.0

_PRAGMAS = ("synchronous = FULL", "fullfsync = ON", "temp_store = MEMORY")
_READER_PRAGMAS = (*_PRAGMAS, "query_only = ON")
_WRITER_PRAGMAS = (*_PRAGMAS, "cache_size = -16384", f"journal_size_limit = {64 << 20}")

_REMEDIES = {
    sqlite3.SQLITE_BUSY: "end the other program's transaction on it",
    sqlite3.SQLITE_CONSTRAINT: "report this if it happens again",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup",
    sqlite3.SQLITE_FULL: "free some disk space",
    sqlite3.SQLITE_NOTADB: "name a Podyard database, or a file that does not exist yet",
}


class Sqlite(Database):
    """A SQLite database in one file, for one server.

    Invariants:
    - If opened as `exclusive`, it holds the file's lock until `close`.
    - The connections that read cannot write.
    - After `prepare`, the file is in WAL mode.
    """

    def __init__(self, path: str, *, create: bool = True, exclusive: bool = True) -> None:
        file = Path(os.path.realpath(os.path.expanduser(path)))
        if not create and not os.path.isfile(file):
            raise StoreError(f"there is no file {file}; check the name and the permissions")
        # The last connection that may write folds a log into the file. One that may not leaves an
        # empty log behind. So without the lock, take the mode that leaves things as they are.
        mode = "ro" if not exclusive and os.path.exists(f"{file}-wal") else "rw"
        super().__init__(
            f"sqlite:///{file}",
            writer=_engine(file, _WRITER_PRAGMAS, size=1),
            readers=_engine(file, _READER_PRAGMAS, size=8, mode=mode),
        )
        self._file_lock = lock_database_file(file) if exclusive else None

    def prepare(self) -> None:
        with self.writing() as connection:
            migrate(connection, self.location)
        # WAL is recorded in the file, so it waits until the file is known to be Podyard's.
        with self.translating_errors(), self._writer.connect() as connection:
            if connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar() != "wal":
                raise StoreError(
                    f"database {self.location} cannot keep a write-ahead log; use a local disk"
                )

    def close(self) -> None:
        super().close()
        if self._file_lock:
            self._file_lock.release()

    def check_integrity(self, remedy: str) -> None:
        with self.translating_errors():
            try:
                with self._readers.connect() as connection:
                    if connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok":
                        return
            except DBAPIError as error:
                if _code(error.orig) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
        raise StoreError(f"{self.location} is damaged, or is no database; {remedy}")

    def max_variables(self, connection: Connection) -> int:
        """Ask the connection: it is 999 before SQLite 3.32, and each build may choose its own."""
        driver = connection.connection.driver_connection
        assert isinstance(driver, sqlite3.Connection)
        return driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)

    def insert(
        self, connection: Connection, table: Table, rows: Rows, updating: Sequence[str] = ()
    ) -> None:
        for chunk in _chunks(rows, self.max_variables(connection) // len(table.columns)):
            statement = _insert(table, len(chunk), tuple(updating))
            connection.exec_driver_sql(statement, tuple(chain.from_iterable(chunk)))

    def delete(self, connection: Connection, table: Table, keys: Sequence[Any]) -> None:
        for chunk in _chunks(keys, self.max_variables(connection)):
            statement = (
                f"DELETE FROM {table.name} WHERE {key_of(table)} IN {_placeholders(len(chunk))}"
            )
            connection.exec_driver_sql(statement, tuple(chunk))

    def fetch(self, connection: Connection, query: Select[Any], values: dict[str, Any]) -> Rows:
        json_query, decoders = _as_json_query(query)
        rows: list[list[Any]] = json.loads(connection.execute(json_query, values).scalar_one())
        for index, decode in decoders:
            for row in rows:
                row[index] = decode(row[index])
        rows.sort(key=itemgetter(0))  # SQLite promises no order inside an aggregate
        return rows

    def _begin(self, connection: Connection, *, write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")

    def _describe_error(self, error: BaseException) -> str:
        remedy = _REMEDIES.get(
            _code(error), "check the file, its folder's permissions and the disk"
        )
        return f"{error}; {remedy}"


def _code(error: BaseException | None) -> int:
    """Return SQLite's primary result code for an error, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _engine(file: Path, pragmas: Sequence[str], size: int, mode: str = "rw") -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{file.as_uri()}?mode={mode}",  # so a file that has vanished is an error
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    return create_engine(
        "sqlite://",
        creator=connect,
        poolclass=QueuePool,
        pool_size=size,
        pool_use_lifo=True,
        max_overflow=-1,
        hide_parameters=True,
    )


def _chunks(items: Sequence[Any], most: int) -> Iterator[Sequence[Any]]:
    """Yield slices of at most `most` items.

    Their lengths are powers of two, so that a few prepared statements serve all.
    """
    start = 0
    while left := len(items) - start:
        size = 1 << (min(left, most, _MAX_ROWS_A_STATEMENT).bit_length() - 1)
        yield items[start : start + size]
        start += size


@cache
def _placeholders(count: int) -> str:
    return f"({','.join('?' * count)})"


@cache
def _insert(table: Table, count: int, updating: tuple[str, ...]) -> str:
    """Return the INSERT for `count` rows."""
    rows = ",".join([_placeholders(len(table.columns))] * count)
    # Any failure undoes the whole transaction. OR FAIL spares SQLite a journal for the statement.
    return (
        f"INSERT OR FAIL INTO {table.name} ({', '.join(table.columns.keys())}) "
        f"VALUES {rows}{on_conflict(table, updating)}"
    )


@cache
def _as_json_query(
    query: Select[Any],
) -> tuple[Select[Any], list[tuple[int, Callable[[str], Any]]]]:
    """Rewrite a query to give its rows as one JSON array.

    Also return a decoder, with its column's index, for each value that JSON cannot hold.
    """
    fields: list[Any] = []
    decoders: list[tuple[int, Callable[[str], Any]]] = []
    for index, column in enumerate(query.subquery().columns):
        if isinstance(column.type, LargeBinary):
            fields.append(func.hex(column))
            decoders.append((index, bytes.fromhex))
        elif isinstance(column.type, Double):  # SQLite's JSON keeps only 15 digits
            fields.append(func.quote(column))
            decoders.append((index, lambda text: None if text == "NULL" else float(text)))
        else:
            fields.append(column)
    return select(func.json_group_array(func.json_array(*fields))), decoders
