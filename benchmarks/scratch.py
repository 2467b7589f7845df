"""A fresh place for each run's data: a folder on a real disk, and an empty database."""

import contextlib
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import SQLAlchemyError

from benchmarks.servers import RunError


def disk_folder(chosen: Path | None) -> Path:
    """A folder where fsync costs what it does in use, which rules out a filesystem in memory."""
    candidates = [chosen] if chosen else [Path(tempfile.gettempdir()), Path("/var/tmp")]
    for folder in candidates:
        if folder.is_dir() and _filesystem(folder.resolve()) not in ("tmpfs", "ramfs"):
            return folder.resolve()
    raise RunError(f"{candidates[0]} is not a folder on a disk; name one with --dir")


@contextlib.contextmanager
def database(server_url: str) -> Iterator[str]:
    """The URL of a new database on a PostgreSQL server. The one in `server_url` is left alone."""
    name = f"podyard_bench_{secrets.token_hex(6)}"
    _execute(server_url, f"CREATE DATABASE {name}")
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        _execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def size_of(url: str) -> int:
    """The bytes that a PostgreSQL database takes on disk."""
    return int(_execute(url, "SELECT pg_database_size(current_database())"))


def _execute(server_url: str, statement: str) -> Any:
    """The first value of the result, if there is one."""
    try:
        url = make_url(server_url).set(drivername="postgresql+psycopg")
        engine = create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool)
        with engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None
    except SQLAlchemyError as error:
        raise RunError(f"--db: {str(error).splitlines()[0]}") from error


def _filesystem(folder: Path) -> str:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[path] for path in (folder, *folder.parents) if path in kinds), "")
