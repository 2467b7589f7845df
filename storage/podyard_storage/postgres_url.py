"""Reads a PostgreSQL URL into libpq's connection parameters. No error here holds a password.

libpq does the parsing, but some URLs that it refuses or misreads are accepted too: a password with
a bare "/", "%" or space, "+" for a space in an option, and SQLAlchemy's `?host=A:1&host=B:2`. So
the URL's parts are first encoded again, strictly.
"""

import re
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from podyard_storage.errors import StoreError

_PARTS = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?@]*)(?::(?P<password>[^?@]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<database>[^?]*))?(?:\?(?P<options>[^@]*))?"
)
_HOST_AND_PORT = re.compile(r"([\w.-]*):(\d*)")
_SECRET = re.compile(r"pass|pwd|secret|key", re.IGNORECASE)
_MALFORMED = (
    "the database URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with commas between several hosts, and special characters percent-encoded (%40 for @)"
)

_Options = list[tuple[str, str]]


class PostgresUrl(NamedTuple):
    """What a URL says."""

    parameters: dict[str, str]  # by libpq's keywords
    location: str  # the URL without its secrets


def parse_url(url: str) -> PostgresUrl:
    """Read a URL, whatever its scheme. Raises StoreError."""
    parts = _PARTS.fullmatch(url)
    # With a bare "@" in it, part of the password would pass for the host, and be logged.
    if parts is None or url.count("@") > 1:
        raise StoreError(_MALFORMED)
    options = parse_qsl(parts["options"] or "")
    _check_names(options)
    try:
        options = _with_host_list(options)
        user, password, database = (
            quote(unquote(parts[name] or ""), safe="") for name in ("user", "password", "database")
        )
        place = f"{parts['hosts']}/{database}"
        found = conninfo_to_dict(_url(f"{user}:{password}", place, options))
    except (psycopg.Error, ValueError):  # their messages quote the URL
        raise StoreError(_MALFORMED) from None
    parameters = {name: str(value) for name, value in found.items()}
    # Where "@HOST" is missing, the password passes for the port.
    if not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise StoreError(_MALFORMED)
    public = [(name, value) for name, value in options if not _SECRET.search(name)]
    return PostgresUrl(parameters, _url(user, place, public))


def _url(credentials: str, place: str, options: _Options) -> str:
    query = urlencode(options, quote_via=quote, safe=",")
    return f"postgresql://{credentials and credentials + '@'}{place}{query and '?' + query}"


def _check_names(options: _Options) -> None:
    """Name an unknown option, unless it follows a secret, of which it may be a part."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.parse(b"")}
    for name, _ in takewhile(lambda option: not _SECRET.search(option[0]), options):
        if name not in known | {"ssl", "requiressl"}:  # libpq turns these two into sslmode
            raise StoreError(f"the database URL has the option {name!r}, which libpq does not know")


def _with_host_list(options: _Options) -> _Options:
    """Turn `host=A:1&host=B:2` into `host=A,B&port=1,2`."""
    hosts = [value for name, value in options if name == "host"]
    ports = [value for name, value in options if name == "port"]
    if not ports and any(map(_HOST_AND_PORT.fullmatch, hosts)):
        ports = [host.partition(":")[2] for host in hosts]
        hosts = [host.partition(":")[0] for host in hosts]
    merged = {"host": ",".join(hosts), "port": ",".join(ports)}
    return [(name, value) for name, value in (dict(options) | merged).items() if value]
