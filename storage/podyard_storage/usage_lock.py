"""The advisory lock that shows whether any server is using a PostgreSQL database.

The lease would show only the leader. So every connection of every server shares one advisory lock,
which a migration or a restore must have to itself. PostgreSQL frees it when a connection ends.
"""

import time
from typing import Any

import psycopg
from sqlalchemy import Connection

from podyard_migrations import HEAD
from podyard_storage.errors import StoreError
from podyard_storage.migrate import VERSION_TABLE, too_new_error

# Servers of every version must agree on this key.
_KEY = f"{int.from_bytes(b'yard')}, hashtext(coalesce(current_schema(), ''))"
_CLOSING_SECONDS = 1.0  # a connection outlives its process for a moment

# Without the probes, the connections of a machine that has died would keep the lock for hours.
_HOLD_FOR_SESSION = f"""
    SELECT pg_try_advisory_lock_shared({_KEY}),
        set_config('tcp_keepalives_idle', '10', false),
        set_config('tcp_keepalives_interval', '5', false),
        set_config('tcp_keepalives_count', '4', false)
"""


def hold_for_session(connection: Connection) -> None:
    """Share the lock for as long as the connection lasts.

    The caller must have excluded migrations and restores.
    """
    connection.exec_driver_sql(_HOLD_FOR_SESSION)


def admit_connection(connection: psycopg.Connection[Any], location: str) -> None:
    """Have a server's new connection share the lock, and check the schema. Close it on failure.

    The schema may have changed while the server had no connection.
    """
    try:
        _lock_and_check_schema(connection, location)
    except BaseException:
        connection.close()
        raise


def _lock_and_check_schema(connection: psycopg.Connection[Any], location: str) -> None:
    if not connection.execute(_HOLD_FOR_SESSION).fetchall()[0][0]:
        raise busy_error(location)
    connection.commit()
    found = connection.execute(f"SELECT max(version_num) FROM {VERSION_TABLE}").fetchall()[0][0]
    connection.commit()
    if found is not None and found > HEAD:
        raise too_new_error(location, found)
    if found != HEAD:
        raise StoreError(f"database {location} is back at schema {found}; restart this server")


def hold_for_transaction(connection: Connection, location: str) -> None:
    """Share the lock until the transaction ends. Raises StoreError if it is held exclusively."""
    if not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock_shared({_KEY})").scalar():
        raise busy_error(location)


def hold_exclusively(connection: Connection, location: str, purpose: str = "") -> None:
    """Hold the lock alone until the transaction ends. Raises StoreError if others keep it.

    This polls, since a waiting request would turn servers away.
    """
    deadline = time.monotonic() + _CLOSING_SECONDS
    while not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_KEY})").scalar():
        if time.monotonic() > deadline:
            raise StoreError(
                f"database {location} is in use by a Podyard server or a backup; "
                f"{purpose}stop every replica first"
            )
        time.sleep(0.05)


def busy_error(location: str) -> StoreError:
    return StoreError(f"database {location} is being restored, copied or upgraded; try again later")
