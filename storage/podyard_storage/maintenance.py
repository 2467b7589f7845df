"""Restores, copies and upgrades a database while no server runs. Each change is one transaction."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from podyard_migrations import HEAD
from podyard_storage import backups, election, schema
from podyard_storage.database import Database
from podyard_storage.errors import StoreError
from podyard_storage.migrate import migrate, version_of
from podyard_storage.snapshots import Snapshot
from podyard_storage.urls import database_at

# A server that has never been given anything writes only these.
_BOOKKEEPING = (schema.state, schema.leader, schema.terms)


class Outcome(NamedTuple):
    """What a restore, a copy or `mark_restored` left in a database."""

    location: str  # of the database that was written
    revision: int
    version: str  # of the schema that the rows came from
    revived: tuple[str, ...] = ()  # tokens that the replaced database had revoked


class Upgrade(NamedTuple):
    """A database's schema version before and after an upgrade."""

    location: str
    before: str | None  # None if it had no schema
    after: str


def restore(file: Path, url: str, replace: bool = False) -> Outcome:
    """Put a backup in place, and let in the agents that have seen later history."""
    with backups.open_backup(file) as snapshot:
        return _install(snapshot, url, replace, restored=True)


def copy(source_url: str, url: str, replace: bool = False) -> Outcome:
    """Move a history to another database, where it goes on unbroken."""
    with closing(database_at(source_url, create=False)) as source:
        source.check_integrity("restore a backup instead")
        with source.writing_exclusively() as connection:
            return _install(Snapshot(source, connection), url, replace, restored=False)


def mark_restored(url: str) -> Outcome:
    """Let in agents that have seen later history, after a database was put back by other means."""
    with (
        closing(database_at(url, create=False)) as database,
        database.writing_exclusively() as connection,
    ):
        found = Snapshot(database, connection)
        migrate(connection, database.location)
        election.begin_term(connection, restored=True)
    return Outcome(database.location, found.revision, found.version)


def upgrade(url: str) -> Upgrade:
    """Migrate a database to the newest schema. Servers may run if there is nothing to do."""
    with (
        closing(database_at(url, create=False, exclusive=False)) as database,
        database.reading() as connection,
    ):
        before = version_of(connection, database.location)
    if before != HEAD:
        with closing(database_at(url, create=False)) as database:
            database.prepare()
    return Upgrade(database.location, before, HEAD)


def _install(snapshot: Snapshot, url: str, replace: bool, restored: bool) -> Outcome:
    """Replace the rows of the database at `url` with a snapshot's, at the newest schema."""
    with closing(database_at(url, exclusive=False)) as target:
        if snapshot.is_of(target):
            raise StoreError(f"{target.location} is both source and target; name two databases")
    with snapshot.upgraded() as current, closing(database_at(url)) as target:
        target.check_integrity("move it aside, with any -wal file, and try again")
        with target.writing_exclusively() as connection:
            # Rows are replaced and tables stay, so that grants and operators' own views last.
            migrate(connection, target.location)
            if not replace:
                _require_empty(target, connection)
            identity, tokens = _credentials(connection)
            current.write_into(target, connection, schema.metadata.sorted_tables)
            if restored:
                election.begin_term(connection, restored=True)
            else:
                election.end_lease(connection)
            new_identity, new_tokens = _credentials(connection)
    revived = sorted(name for name, _ in new_tokens - tokens) if new_identity == identity else []
    return Outcome(target.location, snapshot.revision, snapshot.version, tuple(revived))


def _require_empty(target: Database, connection: Connection) -> None:
    held = [
        table.name
        for table in schema.metadata.sorted_tables
        if table not in _BOOKKEEPING and connection.scalar(select(1).select_from(table).limit(1))
    ]
    if held:
        raise StoreError(
            f"database {target.location} already holds {', '.join(held)}; "
            "use an empty one, or pass --force to replace all that it holds"
        )


def _credentials(connection: Connection) -> tuple[str | None, set[tuple[str, str]]]:
    """Return the database's id, and the name and digest of each of its tokens."""
    tokens = connection.execute(select(schema.tokens.c.name, schema.tokens.c.digest))
    found = {(name, digest) for name, digest in tokens}
    return connection.scalar(select(schema.state.c.database_id)), found
