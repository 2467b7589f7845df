"""Ends the waits for a PostgreSQL server that has stopped answering.

TCP's own timeouts miss a frozen server, or a proxy that has lost its way, and a deadline on each
statement would also end the long ones that are sound. So while any call takes long, the watchdog
probes with new connections, and it shuts down all the others once the probes go unanswered too.
A probe also finds a standby that has been promoted, which ends the waits for the old primary.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from sqlalchemy import Engine, event

from podyard_storage.errors import StoreError
from podyard_storage.hosts import Hosts

_SLOW_SECONDS = 1.0
_PROBES = 2  # one may time out because this process stood still


class Watchdog:
    """Probes PostgreSQL from a thread while a call is slow, and fails calls if it is unresponsive.

    It makes the engines' connections, so that it can shut them down.

    Invariants:
    - `_lock` guards `_calls`, `_host`, `_sockets` and `_watching`.
    - Every connection that has not been shut down leads to `_host`.
    - At most one thread watches, and one does whenever a call is under way.
    - Only that thread changes `_unresponsive`. While it is set, new calls and connections fail.
    """

    def __init__(self, engines: Sequence[Engine], hosts: Hosts, location: str) -> None:
        self._hosts = hosts
        self._host = 0
        self._problem = (
            f"database {location}: it does not answer; "
            "check that PostgreSQL is running and can be reached"
        )
        self._lock = threading.Lock()
        self._calls: dict[object, float] = {}  # when each began, oldest first
        # Duplicates, since the driver may close its descriptor, and another file get the number.
        self._sockets: WeakKeyDictionary[object, socket.socket] = WeakKeyDictionary()
        self._watching = False
        self._unresponsive = False
        self._closed = False
        for engine in engines:
            event.listen(engine, "do_connect", self._connect_for_engine)
            event.listen(engine, "close", self._forget)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch one use of the database. While the database is unresponsive, raise at once."""
        self._raise_if_unresponsive()
        call = object()
        with self._lock:
            self._calls[call] = time.monotonic()
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="podyard-watchdog", daemon=True).start()
        try:
            yield
        except StoreError:
            self._raise_if_unresponsive()
            raise
        finally:
            with self._lock:
                del self._calls[call]

    def close(self) -> None:
        self._closed = True

    def _raise_if_unresponsive(self) -> None:
        if self._unresponsive:
            raise StoreError(self._problem) from None

    def _watch(self) -> None:
        """Probe while a call is slow or the database is unresponsive. Return when idle."""
        while True:
            time.sleep(_SLOW_SECONDS / 10 if self._unresponsive else _SLOW_SECONDS)
            with self._lock:
                if not self._calls and (self._closed or not self._unresponsive):
                    self._watching = False
                    return
                began = next(iter(self._calls.values()), 0)
            if self._unresponsive or time.monotonic() - began >= _SLOW_SECONDS:
                self._unresponsive = not any(self._probe() for _ in range(_PROBES))
                if self._unresponsive:
                    with self._lock:
                        self._shut_down_sockets()

    def _probe(self) -> bool:
        """Try a new connection, and return False only if it times out. A refusal is an answer."""
        try:
            probe = self._connect(probe=True)
        except psycopg.Error as error:
            return not isinstance(error, psycopg.errors.ConnectionTimeout)
        self._forget(probe, None)
        probe.close()
        return True

    def _connect_for_engine(
        self, _dialect: object, _record: object, _arguments: object, options: dict[str, Any]
    ) -> psycopg.Connection[Any]:
        self._raise_if_unresponsive()
        return self._connect(**options)

    def _connect(self, **options: Any) -> psycopg.Connection[Any]:
        """Make a connection. If it leads to another host than the others, shut those down."""
        host, connection = self._hosts.connect(**options)
        with self._lock:
            if host != self._host:
                self._host = host
                self._shut_down_sockets()
            self._sockets[connection] = socket.socket(fileno=os.dup(connection.fileno()))
        return connection

    def _shut_down_sockets(self) -> None:
        for each in self._sockets.values():
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _forget(self, connection: psycopg.Connection[Any], _record: object) -> None:
        with self._lock:
            if duplicate := self._sockets.pop(connection, None):
                duplicate.close()
