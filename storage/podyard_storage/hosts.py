"""Connects to whichever of a URL's PostgreSQL hosts is the primary.

libpq tries hosts in the URL's order, so after a failover every new connection would first wait for
the old primary, if that is silent. Here the host that last accepted a connection goes first.
"""

import os
from typing import Any

import psycopg

# The URL may override these. They turn a silent network into an error within about half a minute.
_DEFAULTS = {
    "application_name": "podyard",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_CONNECT_SECONDS = 10
_HASTY_CONNECT_SECONDS = 3  # for a probe, or where there is another host to try


class Hosts:
    """The hosts of one database, numbered in the URL's order. Any thread may connect.

    Invariants:
    - Of several hosts, only one that takes writes is accepted, unless the user has said otherwise.
    """

    def __init__(self, parameters: dict[str, str]) -> None:
        self._hosts = _split({**_DEFAULTS, **parameters, "client_encoding": "utf8"})
        self._latest = 0
        if len(self._hosts) > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
            for host in self._hosts:
                host.setdefault("target_session_attrs", "read-write")

    def connect(self, *, probe: bool = False, **options: Any) -> tuple[int, psycopg.Connection]:
        """Return a host's number and a new connection to it. `options` are psycopg's.

        If no host accepts, the error has the class of the first one's, and the causes of all.
        """
        several = len(self._hosts) > 1
        seconds = _HASTY_CONNECT_SECONDS if probe or several else _CONNECT_SECONDS
        latest = self._latest
        errors: list[psycopg.Error] = []
        causes = []
        for number in sorted(range(len(self._hosts)), key=lambda each: each != latest):
            arguments = {"connect_timeout": seconds, **self._hosts[number], **options}
            try:
                connection = psycopg.connect(**arguments)
            except psycopg.Error as error:
                if not several:
                    raise
                errors.append(error)
                causes.append(f"host {number + 1}: " + str(error).partition("\n")[0])
            else:
                self._latest = number
                return number, connection
        raise type(errors[0])("; ".join(sorted(causes)))


def _split(parameters: dict[str, str]) -> list[dict[str, str]]:
    """Return the parameters for each host. Lists that do not match are left for libpq to refuse."""
    lists = {
        name: parameters[name].split(",")
        for name in ("host", "hostaddr", "port")
        if name in parameters
    }
    count = len(lists.get("host") or lists.get("hostaddr") or [""])
    if len(lists.get("port", ())) == 1:
        lists["port"] *= count
    if any(len(values) != count for values in lists.values()):
        return [parameters]
    return [parameters | {name: lists[name][n] for name in lists} for n in range(count)]
