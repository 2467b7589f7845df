"""Reads a whole database at one moment, and copies its rows into another.

No table is named here, so a new table is copied without a change to this module.
"""

import hashlib
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self

from sqlalchemy import (
    Connection,
    LargeBinary,
    MetaData,
    String,
    Table,
    column,
    delete,
    func,
    select,
    table,
)

from podyard_migrations import HEAD
from podyard_storage import queries
from podyard_storage.database import Database, Rows
from podyard_storage.errors import StoreError
from podyard_storage.migrate import CHECKSUM_TABLE, VERSION_TABLE, migrate, version_of
from podyard_storage.sqlite import Sqlite

_BATCH_ROWS = 2_000
_BATCH_BYTES = 4 << 20


class Snapshot:
    """A whole database as one transaction sees it.

    It lasts as long as the transaction that it is given, and writes nothing there.
    """

    def __init__(self, database: Database, connection: Connection) -> None:
        self.location = database.location
        self._database = database
        self._connection = connection
        version = version_of(connection, self.location)
        position = connection.execute(queries.POSITION).first() if version else None
        if version is None or position is None:
            raise StoreError(f"{self.location} holds no Podyard database; check the name")
        self.version = version
        self.revision: int = position.revision

    def is_of(self, database: Database) -> bool:
        """Whether the snapshot comes from this database, however its URL is spelt."""
        return database.identity() == self._database.identity()

    def write_into(self, target: Database, connection: Connection, tables: list[Table]) -> None:
        """Replace the rows of the target's tables, which must be at this snapshot's version."""
        for each in reversed(tables):
            connection.execute(delete(each))
        for each in tables:
            with closing(self._batches(each)) as batches:
                for rows in batches:
                    target.insert(connection, each, rows)

    @contextmanager
    def written_to(self, file: Path) -> Iterator[tuple[Database, Connection]]:
        """Copy the snapshot, at its own schema version, into an empty SQLite file.

        The copy is committed when the block ends.
        """
        with closing(Sqlite(str(file), exclusive=False)) as draft, draft.writing() as connection:
            migrate(connection, draft.location, self.version)
            self.write_into(draft, connection, _tables_in(connection))
            yield draft, connection

    @contextmanager
    def upgraded(self) -> Iterator[Self]:
        """Yield the snapshot at the newest schema. An older one is migrated in a temporary file."""
        if self.version == HEAD:
            yield self
            return
        with (
            tempfile.NamedTemporaryFile(prefix="podyard-", suffix=".db") as file,
            self.written_to(Path(file.name)) as (draft, connection),
        ):
            migrate(connection, draft.location)
            yield type(self)(draft, connection)

    def digest(self) -> str:
        """Hash a SQLite file's version and rows. Stored backups depend on how this is computed."""
        digest = hashlib.sha256(self.version.encode())
        for each in sorted(_tables_in(self._connection), key=lambda each: each.name):
            digest.update(ascii((str(each.name), [str(c.name) for c in each.columns])).encode())
            for rows in self._batches(each):
                for row in rows:
                    digest.update(ascii(tuple(row)).encode())
        return digest.hexdigest()

    def _batches(self, source: Table) -> Generator[Rows]:
        """Yield a table's rows by key. Its widest row sets how many are in memory at a time."""
        # Without types, values stay as the driver gives them, which is how `insert` takes them.
        plain = table(source.name, *(column(each.name) for each in source.columns))
        widths = [
            func.max(func.length(plain.c[each.name]))
            for each in source.columns
            if isinstance(each.type, LargeBinary | String)
        ]
        query = select(plain).order_by(*(plain.c[each.name] for each in source.primary_key))
        with self._database.translating_errors():
            widest = 0
            if widths:
                widest = sum(filter(None, self._connection.execute(select(*widths)).one()))
            size = max(1, min(_BATCH_ROWS, _BATCH_BYTES // (widest + 1)))
            with self._connection.execute(query.execution_options(yield_per=size)) as result:
                yield from result.partitions(size)


def _tables_in(connection: Connection) -> list[Table]:
    """List the tables that the database has, since `schema` describes only the newest version."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name not in (VERSION_TABLE, CHECKSUM_TABLE))
    return found.sorted_tables
