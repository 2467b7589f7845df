"""The store: what the server commits, and loads at start. `reader.py` has its other reads."""

import secrets
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Self

from sqlalchemy import Connection, Table, bindparam, delete, select, update

from podyard_storage import queries, schema
from podyard_storage.database import Database, value_columns
from podyard_storage.election import LeaderElection
from podyard_storage.errors import StoreError, Superseded
from podyard_storage.reader import Reader, read_position
from podyard_storage.records import (
    Commit,
    Compaction,
    JobRow,
    NodeRow,
    ObjectRow,
    PodRow,
    Position,
    Receipt,
)
from podyard_storage.tokens import Tokens
from podyard_storage.urls import database_at

__all__ = ["Store"]

_LOAD_BATCH = 2_000
_PROBE_BYTES = 2**20
_COMPACTED_PAGES = 5_000
_COMPACTED_EVENTS = 100_000
_COMPACTED_RECORDS = 5_000

_POD_CHANGES = tuple(
    name
    for name in PodRow._fields
    if name not in ("arrival", "uid", "namespace", "name", "created_at", "job_name")
)
_NODE_CHANGES = value_columns(schema.nodes)
_KEPT_OUTPUTS = 10  # of one pod's latest attempts, as its status has
_DROP_OUTPUTS = delete(schema.outputs).where(
    schema.outputs.c.pod == bindparam("of"), schema.outputs.c.attempt <= bindparam("last")
)
_OBJECT_CHANGES = value_columns(schema.objects)  # usages have the same columns
_JOB_CHANGES = value_columns(schema.jobs)
_HISTORY_CHANGES = value_columns(schema.history)
_SET_JOB_NUMBER = update(schema.state).values(last_job_number=bindparam("last"))
_EXPIRE_HISTORY = delete(schema.history).where(
    schema.history.c.number.in_(
        select(schema.history.c.number)
        .where(schema.history.c.finished_at < bindparam("before"))
        .limit(_COMPACTED_RECORDS)
    )
)
_RECEIPT_CHANGES = value_columns(schema.receipts)
_ADVANCE = (
    update(schema.state)
    .where(schema.state.c.term == bindparam("held"), schema.state.c.revision == bindparam("base"))
    .values(revision=bindparam("next"))
)
_EXPIRE_RECEIPTS = delete(schema.receipts).where(schema.receipts.c.created_at < bindparam("before"))


class Store(Reader):
    """The server's durable state, on SQLite or PostgreSQL.

    Any thread may call any method. Each raises StoreError, and nothing else, if the database fails,
    and works again once it is back.

    Invariants:
    - A commit is written whole or not at all.
    - It is written only if its term is the current one, and its base revision the stored one.
    - Compaction drops events only from the start, so those that remain have no gap.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.election = LeaderElection(database)
        self.tokens = Tokens(database)

    @classmethod
    def open(cls, url: str) -> Self:
        """Open a SQLite file or a PostgreSQL database, and bring its schema up to date."""
        database = database_at(url)
        try:
            database.prepare()
        except BaseException:
            database.close()
            raise
        return cls(database)

    def close(self) -> None:
        self._database.close()

    @property
    def shared(self) -> bool:
        """Whether several servers may use it at once."""
        return self._database.shared

    def probe(self, position: Position) -> None:
        """Raise unless a commit of some size would succeed. It leaves nothing that counts."""
        filler = Receipt("", "", secrets.token_bytes(_PROBE_BYTES), 0)
        term = position.term
        revision = position.revision
        self.commit(Commit(term, revision, revision, receipts=[filler]))
        self.commit(Commit(term, revision, revision, expire_receipts_before=1))

    def commit(self, commit: Commit) -> None:
        """Write all of a commit durably, or none of it.

        After a StoreError other than Superseded, only the stored position tells which: a connection
        can be lost after the database has committed.
        """
        database = self._database
        events = [page._replace(data=zlib.compress(page.data, 1)) for page in commit.events]
        with database.writing() as connection:
            self._advance(connection, commit)
            database.delete(connection, schema.pods, commit.deleted_pods)
            database.delete(connection, schema.outputs, commit.deleted_pods)
            database.delete(connection, schema.templates, commit.deleted_templates)
            database.delete(connection, schema.nodes, commit.deleted_nodes)
            database.delete(connection, schema.objects, commit.deleted_objects)
            database.delete(connection, schema.jobs, commit.deleted_jobs)
            database.delete(connection, schema.scripts, commit.deleted_scripts)
            database.delete(connection, schema.usages, commit.deleted_usages)
            if commit.expire_receipts_before is not None:
                connection.execute(_EXPIRE_RECEIPTS, {"before": commit.expire_receipts_before})
            if commit.compaction:
                self._compact(connection, commit.compaction)
                connection.execute(_EXPIRE_HISTORY, {"before": commit.compaction.history_time})
            database.insert(connection, schema.templates, commit.templates)
            database.insert(connection, schema.scripts, commit.scripts)
            database.insert(connection, schema.pods, commit.new_pods)
            database.insert(connection, schema.pods, commit.changed_pods, _POD_CHANGES)
            database.insert(connection, schema.nodes, commit.nodes, _NODE_CHANGES)
            database.insert(connection, schema.objects, commit.objects, _OBJECT_CHANGES)
            database.insert(connection, schema.jobs, commit.jobs, _JOB_CHANGES)
            database.insert(connection, schema.history, commit.history, _HISTORY_CHANGES)
            if commit.last_job_number is not None:
                connection.execute(_SET_JOB_NUMBER, {"last": commit.last_job_number})
            database.insert(connection, schema.usages, commit.usages, _OBJECT_CHANGES)
            if commit.outputs:
                stale = [
                    {"of": row.pod, "last": row.attempt - _KEPT_OUTPUTS} for row in commit.outputs
                ]
                connection.execute(_DROP_OUTPUTS, stale)
                database.insert(connection, schema.outputs, commit.outputs)
            database.insert(connection, schema.events, events)
            database.insert(connection, schema.receipts, commit.receipts, _RECEIPT_CHANGES)

    def _compact(self, connection: Connection, bounds: Compaction) -> None:
        """Delete the oldest pages of events that are before either bound, up to a limit.

        It deletes only from the start, so what remains has no gap even if the clock was set back.
        """
        last = None
        for limit in (1, _COMPACTED_PAGES):  # the first look is all that most commits need
            pages = self._database.fetch(connection, queries.OLDEST_EVENTS, {"limit": limit})
            oldest = None
            for revision, created_at in pages:
                if oldest is None:
                    oldest = revision
                expired = revision <= bounds.revision or created_at < bounds.time
                if not expired or revision > oldest + _COMPACTED_EVENTS:
                    break
                last = revision
            if last is None:
                return
        connection.execute(delete(schema.events).where(schema.events.c.last_revision <= last))

    def _advance(self, connection: Connection, commit: Commit) -> None:
        """Move the stored revision on, or raise if the commit's term or base is out of date.

        This one conditional UPDATE is the fence against a deposed leader.
        """
        values = {"held": commit.term, "base": commit.base_revision, "next": commit.revision}
        if connection.execute(_ADVANCE, values).rowcount == 1:
            return
        stored = read_position(connection)
        if stored.term != commit.term:
            raise Superseded(f"another server has taken over database {self.location}")
        raise StoreError(
            f"database {self.location} is at revision {stored.revision}, not "
            f"{commit.base_revision}; load it again before writing"
        )

    def load_templates(self) -> Iterator[tuple[int, bytes]]:
        """Yield the id and the data of every template."""
        return ((id, data) for id, data, *_ in self._stream(schema.templates))

    def load_pods(self) -> Iterator[PodRow]:
        """Yield every pod, by arrival."""
        return map(PodRow._make, self._stream(schema.pods))

    def load_nodes(self) -> Iterator[NodeRow]:
        """Yield every node, by name."""
        return map(NodeRow._make, self._stream(schema.nodes))

    def load_objects(self) -> Iterator[ObjectRow]:
        """Yield every object, by key."""
        return map(ObjectRow._make, self._stream(schema.objects))

    def load_jobs(self) -> Iterator[JobRow]:
        return map(JobRow._make, self._stream(schema.jobs))

    def last_job_number(self) -> int:
        with self._database.reading() as connection:
            return int(connection.execute(queries.LAST_JOB_NUMBER).scalar_one())

    def load_usages(self) -> Iterator[ObjectRow]:
        return map(ObjectRow._make, self._stream(schema.usages))

    def _stream(self, table: Table) -> Iterator[Sequence[Any]]:
        """Yield a table's rows by primary key, from one snapshot, reading a batch at a time."""
        query = select(table).order_by(*table.primary_key).execution_options(yield_per=_LOAD_BATCH)
        with self._database.reading() as connection, connection.execute(query) as result:
            for batch in result.partitions():
                yield from batch

    def load_receipt_keys(self, since: float) -> list[tuple[str, float]]:
        """The key and time of each receipt made at `since` or later, oldest first."""
        with self._database.reading() as connection:
            rows = self._database.fetch(connection, queries.RECEIPT_KEYS, {"since": since})
        return [(key, created_at) for created_at, key in rows]
