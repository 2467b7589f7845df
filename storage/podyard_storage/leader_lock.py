"""The advisory lock that shows whether the leader is still connected to PostgreSQL.

When a process dies its connections end, and PostgreSQL frees their locks at once. So the leader
holds a lock with a random key, and begins the term of its lease with "TERM KEY START". START is
when PostgreSQL started: after a restart or a failover every lock is free, which says nothing about
the leader. Nor does a lease with a bare term, as 0.1.0 writes it.
"""

import secrets

from sqlalchemy import Boolean, Connection, literal_column

_START = "extract(epoch FROM pg_postmaster_start_time())::text"

# Of the row in podyard_leader. Followers ask for the lock as shared, so as not to see each other.
IS_RELEASED = literal_column(
    f"CASE WHEN split_part(podyard_leader.term, ' ', 3) = {_START} "
    "THEN pg_try_advisory_xact_lock_shared(split_part(podyard_leader.term, ' ', 2)::bigint) "
    "ELSE false END",
    Boolean,
)


def hold(connection: Connection) -> str:
    """Hold a new lock for as long as the connection lasts, and return "KEY START"."""
    key = secrets.randbits(63)
    start = connection.exec_driver_sql(f"SELECT {_START}, pg_advisory_lock({key})").scalar_one()
    return f"{key} {start}"
