"""Writes and checks backups.

A backup is a SQLite database with one more table, which holds a checksum of the rest.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Column, Connection, Double, MetaData, Table, Text, insert, inspect, select

from podyard_storage.errors import StoreError
from podyard_storage.migrate import CHECKSUM_TABLE
from podyard_storage.snapshots import Snapshot
from podyard_storage.sqlite import Sqlite
from podyard_storage.urls import database_at

_CHECKSUM = Table(
    CHECKSUM_TABLE,
    MetaData(),
    Column("created_at", Double, nullable=False),
    Column("digest", Text, nullable=False),
)
_REMEDY = "use another backup"


def back_up(url: str, file: Path, replace: bool = False) -> Snapshot:
    """Write a backup of a database to a file, and return the snapshot that it was made from.

    The file appears whole or not at all. The database is only read, and servers may run.
    """
    try:
        file = Path(os.path.realpath(file))
        _check_destination(file, replace)
        with (
            closing(database_at(url, create=False, exclusive=False)) as database,
            tempfile.TemporaryDirectory(dir=file.parent, prefix=".podyard-backup-") as folder,
        ):
            draft = Path(folder) / "draft"
            draft.touch(0o600)
            with database.reading() as source:
                database.lock_schema(source)
                snapshot = Snapshot(database, source)
                with snapshot.written_to(draft) as (copy, connection):
                    digest = Snapshot(copy, connection).digest()
                    _CHECKSUM.create(connection)
                    connection.execute(
                        insert(_CHECKSUM).values(created_at=time.time(), digest=digest)
                    )
            _publish(draft, file, replace)
    except OSError as error:
        raise StoreError(f"cannot write {file}: {error.strerror}; choose another place") from None
    return snapshot


@contextmanager
def open_backup(file: Path) -> Iterator[Snapshot]:
    """Open a backup, after checking its integrity and its checksum.

    A Podyard database with no checksum table will do as a backup.
    """
    with closing(Sqlite(str(file), create=False, exclusive=False)) as database:
        database.check_integrity(_REMEDY)
        with database.reading() as connection:
            snapshot = Snapshot(database, connection)
            if _has_checksum(connection) and (
                connection.scalar(select(_CHECKSUM.c.digest)) != snapshot.digest()
            ):
                raise StoreError(f"{file} is damaged: it does not match its checksum; {_REMEDY}")
            yield snapshot


def _has_checksum(connection: Connection) -> bool:
    return inspect(connection).has_table(CHECKSUM_TABLE)


def _check_destination(file: Path, replace: bool) -> None:
    """Raise unless a backup may be written to `file`. Only another backup may be replaced."""
    if file.exists():
        if not _is_backup(file):
            raise StoreError(f"{file} exists and is not a backup; name another file")
        if not replace:
            raise _exists_error(file)
    for suffix in ("-wal", "-journal"):  # SQLite would apply it to the backup
        if os.path.exists(f"{file}{suffix}"):
            raise StoreError(f"{file}{suffix} belongs to another database; name another file")


def _is_backup(file: Path) -> bool:
    try:
        with (
            closing(Sqlite(str(file), create=False, exclusive=False)) as database,
            database.reading() as connection,
        ):
            return _has_checksum(connection) or file.stat().st_size == 0
    except StoreError:
        return False


def _publish(draft: Path, file: Path, replace: bool) -> None:
    """Give the finished draft its name, durably."""
    _sync(draft)
    if replace:
        draft.replace(file)
    else:
        try:
            os.link(draft, file)  # unlike a rename, it fails if the name has been taken meanwhile
        except OSError:
            if file.exists():
                raise _exists_error(file) from None
            draft.replace(file)  # the filesystem has no hard links
    _sync(file.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _exists_error(file: Path) -> StoreError:
    return StoreError(f"{file} exists; name another file, or pass --force to replace it")
