"""URLs with several hosts, on a real primary and its standby."""

import shutil
from contextlib import ExitStack, suppress
from urllib.parse import quote

import pytest

from podyard_storage.errors import StoreError
from tests.storage.builders import pod, refusal, write
from tests.support.postgres import PostgresServer
from tests.support.processes import eventually
from tests.support.proxy import Proxy


def host(server):
    return quote(str(server.folder), safe="")


@pytest.fixture
def servers():
    """A primary, and a standby that has every commit before the primary confirms it."""
    with ExitStack() as stack:
        primary, standby = PostgresServer(fsync=False), PostgresServer(fsync=False)
        stack.callback(primary.close)
        stack.callback(standby.close)
        primary.initialize()
        data = shutil.copytree(primary.folder / "data", standby.folder / "data")
        (data / "standby.signal").touch()
        (data / "postgresql.auto.conf").write_text(
            f"primary_conninfo = 'host={primary.folder} port=5432 user=podyard'"
        )
        for path in (data, *data.rglob("*")):
            shutil.chown(path, standby.folder.stat().st_uid)
        (primary.folder / "data" / "postgresql.auto.conf").write_text(
            "synchronous_standby_names = '*'"
        )
        primary.start()
        standby.start()
        yield primary, standby


def test_a_socket_folder_may_be_the_host(postgres_server, postgres_url, open_store):
    position = open_store(postgres_url).election.begin_term()
    name = postgres_url.partition("?")[0].rpartition("/")[2]
    url = f"postgresql://podyard@%2Fabsent:1,{host(postgres_server)}:5432/{name}"
    assert open_store(url).position() == position


def test_each_hosts_failure_is_told_without_the_password():
    message = refusal("postgresql://u:hunter2@%2Fabsent-a,%2Fabsent-b/x")
    assert '"/absent-a/' in message
    assert '"/absent-b/' in message
    assert "hunter2" not in message


@pytest.mark.long
@pytest.mark.parametrize("fate", ["dead", "silent", "dead, with its connections silent"])
def test_a_store_moves_to_the_promoted_standby(servers, open_store, fate):
    primary, standby = servers
    with Proxy(primary.socket) as link:
        store = open_store(f"postgresql://podyard@{link.address},{host(standby)}:5432/postgres")
        store.election.begin_term()
        write(store, new_pods=[pod(1)])
        reversed_url = f"postgresql://podyard@{host(standby)}:5432,{link.address}/postgres"
        write(open_store(reversed_url), new_pods=[pod(2)])
        if "silent" in fate:
            link.stall()
        if "dead" in fate:
            primary.stop()
        standby.execute("SELECT pg_promote()")

        def position():
            with suppress(StoreError):
                return store.position()

        assert eventually(position).revision == 2
        # The old primary is not asked again, by the writer or by a new reader.
        waiting = link.connections
        write(store, new_pods=[pod(3)])
        assert list(store.load_pods()) == [pod(1), pod(2), pod(3)]
        assert link.connections <= waiting
