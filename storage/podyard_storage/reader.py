"""The reads of the store that answer clients: single rows, pages, counts and searches."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

from sqlalchemy import Column, Connection, Select, Table

from podyard_storage import queries, schema
from podyard_storage.database import Database, Rows
from podyard_storage.errors import StoreError
from podyard_storage.records import (
    EventPage,
    Found,
    HistoryPage,
    HistoryRow,
    JobFilter,
    JobPage,
    JobRow,
    NodePage,
    NodeRow,
    ObjectPage,
    ObjectRow,
    OutputRow,
    PodFilter,
    PodPage,
    PodRow,
    Position,
    Receipt,
    Term,
)

_PAGE_BYTES = 8 << 20


class Reader:
    """The part of `Store` that answers clients. It writes nothing, so a follower can use it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def location(self) -> str:
        """The URL with no password, for logs."""
        return self._database.location

    def position(self) -> Position:
        """Return the stored position. The term is empty until the first one begins."""
        with self._database.reading() as connection:
            return read_position(connection)

    def terms(self) -> list[Term]:
        """List the terms, oldest first.

        A term that committed nothing shares its start with the next.
        """
        with self._database.reading() as connection:
            rows = self._database.fetch(connection, queries.TERMS, {})
        return [Term(id, start) for _number, id, start in rows]

    def list_pods(
        self, where: PodFilter, after: int, limit: int, newest_first: bool = False
    ) -> PodPage:
        """List the pods that arrived after `after`, or with `newest_first` those before it.

        Large templates shorten a page, but never empty it.
        """
        values = _pod_values(where)
        query = queries.pods_matching(tuple(values), newest_first)
        fetch = self._database.fetch
        with self._database.reading() as connection:
            position = read_position(connection)
            if _unstorable(*(each for each in values.values() if isinstance(each, str))):
                return PodPage([], {}, position, False)
            found = fetch(connection, query, {**values, "after": after, "limit": limit + 1})
            found = _descending(found) if newest_first else found
            rows = _within_template_budget(found[:limit])
            ids = sorted({row.template_id for row in rows})
            templates: dict[int, bytes] = {}
            most = self._database.max_variables(connection)
            for start in range(0, len(ids), most):
                some = {"ids": ids[start : start + most]}
                for id, data in fetch(connection, queries.TEMPLATES, some):
                    templates[id] = data
        return PodPage(rows, templates, position, len(found) > len(rows))

    def count_pods(self, where: PodFilter) -> int:
        values = _pod_values(where)
        if _unstorable(*(each for each in values.values() if isinstance(each, str))):
            return 0
        return self._count(queries.pods_matching(tuple(values)), values | {"after": 0})

    def find_pods(self, where: PodFilter, before: int, window: int, limit: int) -> Found:
        """Up to `limit` matching pods, among only the `window` pods that precede `before`.

        No index serves most filters, so the window is what bounds the time of one call.
        """
        values = _pod_values(where)
        query = queries.pods_matching(tuple(values), True)
        values |= {"after": before, "limit": limit}
        return self._find(query, values, schema.pods.c.arrival, before, window)

    def find_jobs(self, where: JobFilter, before: int, window: int, limit: int) -> Found:
        """As `find_pods`, by jobs' numbers."""
        values = self._filter_values(where, schema.jobs)
        query = queries.newest_jobs_matching(tuple(values))
        values |= {"before": before, "limit": limit}
        return self._find(query, values, schema.jobs.c.number, before, window)

    def _find(
        self, query: Select[Any], values: dict[str, Any], key: Column[int], before: int, window: int
    ) -> Found:
        bounds = {"below": before, "skipped": window}
        with self._database.reading() as connection:
            beyond = connection.scalar(queries.key_further_down(key), bounds)
            rest = None if beyond is None else beyond + 1
            query = queries.keys_down_to_lowest(query, key)
            rows = self._database.fetch(connection, query, values | {"lowest": rest or 0})
        keys = [row[0] for row in _descending(rows)]
        return Found(keys, keys[-1] if len(keys) == values["limit"] else rest)

    def find_nodes(self, name_part: str, after: str, limit: int) -> list[str]:
        """The first node names after `after` that contain a text."""
        values = {"name_like": _containing(name_part), "after": after, "limit": limit}
        with self._database.reading() as connection:
            return [row[0] for row in self._database.fetch(connection, queries.NODE_NAMES, values)]

    def list_nodes(self, after: str, limit: int, names: Sequence[str] = ()) -> NodePage:
        """Nodes whose names, as bytes, sort after `after`, and are among `names` if it has any."""
        query, values = (queries.NAMED_NODES, {"names": names}) if names else (queries.NODES, {})
        rows, position, more = self._page(
            query, values | {"after": after.partition("\0")[0]}, limit
        )
        return NodePage(list(map(NodeRow._make, rows)), position, more)

    def list_objects(self, prefix: str, after: str, limit: int) -> ObjectPage:
        """Objects whose keys start with `prefix`, which ends in "/", and sort after `after`."""
        rows, position, more = self._page(queries.OBJECTS, _key_range(prefix, after), limit)
        return ObjectPage(list(map(ObjectRow._make, rows)), position, more)

    def list_jobs(self, where: JobFilter, prefix: str, after: str, limit: int) -> JobPage:
        """List jobs as `list_objects` lists objects, except that `prefix` may be empty."""
        values = self._filter_values(where, schema.jobs)
        query = queries.jobs_matching(tuple(values))
        rows, position, more = self._page(query, values | _key_range(prefix, after), limit)
        return JobPage(list(map(JobRow._make, rows)), position, more)

    def list_newest_jobs(self, where: JobFilter, before: int, limit: int) -> JobPage:
        """The jobs whose numbers are below `before`, from the highest down."""
        values = self._filter_values(where, schema.jobs)
        query = queries.newest_jobs_matching(tuple(values))
        rows, position, more = self._page(query, values | {"before": before}, limit, _descending)
        return JobPage([JobRow._make(row[1:]) for row in rows], position, more)

    def count_jobs(self, where: JobFilter) -> int:
        values = self._filter_values(where, schema.jobs)
        return self._count(queries.jobs_matching(tuple(values)), values | _key_range("", ""))

    def count_history(self, where: JobFilter) -> int:
        values = self._filter_values(where, schema.history)
        return self._count(queries.history_matching(tuple(values)), values | {"before": 2**62})

    def list_history(self, where: JobFilter, before: int, limit: int) -> HistoryPage:
        """The records whose numbers are below `before`, from the highest down."""
        values = self._filter_values(where, schema.history)
        query = queries.history_matching(tuple(values))
        rows, position, more = self._page(query, values | {"before": before}, limit, _descending)
        return HistoryPage(list(map(HistoryRow._make, rows)), position, more)

    def get_job(self, key: str) -> JobPage:
        """A page with the job of this key, or with none."""
        with self._database.reading() as connection:
            position = read_position(connection)
            rows = self._database.fetch(connection, queries.JOB, {"key": key})
        return JobPage(list(map(JobRow._make, rows)), position, False)

    def get_script(self, key: str) -> bytes | None:
        with self._database.reading() as connection:
            data: bytes | None = connection.scalar(queries.SCRIPT, {"key": key})
        return data

    def _filter_values(self, where: JobFilter, table: Table) -> dict[str, Any]:
        """The parameters of the filters that are set, by the names that `queries` knows."""
        values: dict[str, Any] = {
            "phase": where.phases or None,
            "owner": where.owner or None,
            "queue": where.queue_name or None,
            "queue_names": where.queue_names or None,
            "number": where.exact_numbers or None,
            "key": where.keys or None,
            "since": where.since,
            "until": where.until,
        }
        if table is schema.history:
            values["namespace"] = where.namespaces or None
        else:
            values["key_start"] = [f"{each}/" for each in where.namespaces] or None
            values["key_end"] = [f"/{each}" for each in where.names] or None
            values["key_like"] = f"%/{_containing(where.name_part)}" if where.name_part else None
        if where.numbers:
            query = queries.highest_number_up_to(table)
            with self._database.reading() as connection:
                found = {connection.scalar(query, {"number": each}) for each in where.numbers}
            values["number"] = [each or 0 for each in found]
        return {name: value for name, value in values.items() if value is not None}

    def _count(self, query: Select[Any], values: dict[str, Any]) -> int:
        with self._database.reading() as connection:
            return int(connection.execute(queries.count_of(query), values).scalar_one())

    def _page(
        self,
        query: Select[Any],
        values: dict[str, Any],
        limit: int,
        order: Callable[[Rows], Rows] = list,
    ) -> tuple[Rows, Position, bool]:
        """Up to `limit` rows, the position, and whether more follow.

        Large rows shorten a page, but never empty it.
        """
        fetch = self._database.fetch
        with self._database.reading() as connection:
            position = read_position(connection)
            sizes = fetch(connection, queries.sizes_of(query), values | {"limit": limit + 1})
            totals = list(accumulate(size for _, size in order(sizes)[:limit]))
            count = max(bisect_right(totals, _PAGE_BYTES), 1)
            rows = fetch(connection, query, values | {"limit": count})
        return order(rows), position, len(sizes) > len(rows)

    def bound_templates(self, first: str, last: str) -> list[tuple[str, bytes, int]]:
        """Count the unfinished pods on a range of nodes, as (node name, template, count)."""
        with self._database.reading() as connection:
            rows = connection.execute(queries.BOUND, {"first": first, "last": last})
            return [(node, data, pods) for node, data, pods in rows]

    def get_output(self, pod: int, attempt: int) -> OutputRow | None:
        with self._database.reading() as connection:
            row = connection.execute(queries.OUTPUT, {"pod": pod, "attempt": attempt}).first()
        return None if row is None else OutputRow._make(row)

    def get_receipt(self, key: str) -> Receipt | None:
        if _unstorable(key):
            return None
        with self._database.reading() as connection:
            row = connection.execute(queries.RECEIPT, {"key": key}).first()
        return None if row is None else Receipt._make(row)

    def events_after(self, revision: int, max_pages: int, span: int = 2**62) -> list[EventPage]:
        """The pages that end after `revision`, in order. The first may begin before it.

        Beyond the first, only those that end within `span` revisions.
        """
        values = {"after": revision, "limit": max_pages, "until": revision + span}
        with self._database.reading() as connection:
            rows = self._database.fetch(connection, queries.EVENTS, values)
        try:
            return [
                EventPage(first, last, created_at, zlib.decompress(data))
                for first, last, created_at, data in rows
            ]
        except zlib.error:
            raise StoreError(
                f"database {self.location} has damaged events; restore it from a backup"
            ) from None


def read_position(connection: Connection) -> Position:
    term, revision = connection.execute(queries.POSITION).one()
    return Position(term or "", revision)


def _pod_values(where: PodFilter) -> dict[str, Any]:
    """The parameters of the filters that are set, by the names that `queries` knows."""
    wanted = {
        "namespace": where.namespace,
        "name": where.name,
        "names": where.names,
        "name_like": where.name_part and _containing(where.name_part),
        "phase": where.phases,
        "queue": where.queues,
        "node_name": where.node_name,
        "job_name": where.job_name,
        "owner": where.owner,
        "queue_name": where.queue_name,
        "queue_names": where.queue_names,
        "namespaces": where.namespaces,
        "reason": where.reasons,
        "except_reasons": where.except_reasons,
        "arrival": where.arrivals,
        "first_arrival": where.first_arrival,
        "since": where.since,
        "until": where.until,
    }
    return {name: value for name, value in wanted.items() if value not in (None, "", ())}


def _containing(text: str) -> str:
    """The LIKE pattern for values that contain a text. Its escape character is "!"."""
    return "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


def _descending(rows: Rows) -> Rows:
    """Rows from the highest first column down, which is not how SQLite's `fetch` gives them."""
    return sorted(rows, key=itemgetter(0), reverse=True)


def _key_range(prefix: str, after: str) -> dict[str, Any]:
    """The bounds of the keys that start with `prefix`, which is empty or ends in "/"."""
    return {"after": max(after, prefix), "before": prefix[:-1] + "0" if prefix else "~"}


def _unstorable(*keys: str) -> bool:
    """Whether any key has a NUL, which PostgreSQL's text cannot hold and a search rejects."""
    return any("\0" in key for key in keys)


def _within_template_budget(found: Sequence[Sequence[Any]]) -> list[PodRow]:
    """Return the first rows whose templates fit in a page, and at least one if there are any."""
    rows: list[PodRow] = []
    counted: set[int] = set()
    total = 0
    for *fields, template_size in found:
        row = PodRow._make(fields)
        if row.template_id not in counted:
            counted.add(row.template_id)
            total += template_size or 0
            if rows and total > _PAGE_BYTES:
                break
        rows.append(row)
    return rows
