from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from podyard_storage.errors import StoreError
from podyard_storage.records import Commit, NodeRow, PodRow
from podyard_storage.store import Store

# Only the leader's lock is an advisory one that is not shared.
END_LEASE_CONNECTION = """
    SELECT pg_terminate_backend(pid, 10000) FROM pg_locks
    WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def pod(arrival, **fields):
    return PodRow(
        arrival=arrival,
        uid=f"uid-{arrival}",
        namespace="default",
        name=f"pod-{arrival}",
        template_id=1,
        priority=0,
        phase="Pending",
        queue="active",
        tries=0,
        backoff_until=None,
        reason="",
        message="",
        rejected_by="",
        node_name=None,
        created_at=1_800_000_000 + arrival % 10_000 / 7,
        attempts=b"",
        revision=1,
    )._replace(**fields)


def bound(arrival, node_name="a", **fields):
    return pod(arrival, phase="Running", queue=None, node_name=node_name, **fields)


def node(name, data=b"data", patch=b"", revision=1):
    return NodeRow(name, data, patch, revision)


def write(store, **changes):
    """Commit as the next revision of the current term."""
    term, revision = store.position()
    store.commit(Commit(term, revision, revision + 1, **changes))


def contents(store):
    return (
        store.position(),
        list(store.load_templates()),
        list(store.load_pods()),
        list(store.load_nodes()),
        store.load_receipt_keys(0),
        store.events_after(0, 100),
    )


@contextmanager
def connect(url):
    """A connection of another program's, such as an operator's SQL shell."""
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def sql(url, statement):
    with connect(url) as connection:
        result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def refusal(url):
    """The one line with which the store refuses to open."""
    with pytest.raises(StoreError) as caught:
        Store.open(str(url))
    assert "\n" not in str(caught.value)
    return str(caught.value)
