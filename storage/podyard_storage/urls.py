"""Turns what a user writes after `--db` into a Database. No error here repeats the URL."""

import re

from podyard_storage.database import Database
from podyard_storage.errors import StoreError

_FORMS = "use a file path, sqlite:///PATH or postgresql://USER@HOST/DATABASE"


def database_at(url: str, *, create: bool = True, exclusive: bool = True) -> Database:
    """Return the database that a URL or a path names.

    The options concern a SQLite file: whether to make it, and whether to keep servers out.
    """
    found = re.match(r"\s*([A-Za-z][\w+]+):", url)
    if found is None:
        if re.search(r"://|(^|\s)(host|dbname|user|password)\s*=", url):
            raise StoreError(f"the database is given neither as a URL nor as a path; {_FORMS}")
        return _sqlite(url, create, exclusive)
    scheme = found[1].lower()
    rest = url[found.end() :]
    if scheme in ("sqlite", "sqlite+pysqlite"):
        if rest != "//" and not rest.startswith("///"):
            raise StoreError("a SQLite URL is sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH")
        if "?" in rest and not re.search(r":memory:|mode=memory", rest):
            raise StoreError("a SQLite URL takes no options; remove the '?' and what follows it")
        return _sqlite(rest[3:], create, exclusive)
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        return _postgres(f"postgresql:{rest}")
    raise StoreError(f"{scheme!r} databases are not supported; {_FORMS}")


def _sqlite(path: str, create: bool, exclusive: bool) -> Database:
    from podyard_storage.sqlite import Sqlite

    if not path or re.search(r":memory:|[?&]mode=memory", path):
        raise StoreError(f"an in-memory database would lose every pod on exit; {_FORMS}")
    return Sqlite(path, create=create, exclusive=exclusive)


def _postgres(url: str) -> Database:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise StoreError(
            "the PostgreSQL driver is missing; install it with: pip install 'podyard[postgres]'"
        ) from None
    from podyard_storage.postgres import Postgres

    return Postgres(url)
