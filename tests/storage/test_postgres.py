import subprocess
import sys
from contextlib import ExitStack

import pytest

from podyard_storage.errors import StoreError, Superseded
from podyard_storage.records import Commit, PodFilter
from tests.storage.builders import connect, pod, refusal, sql, write
from tests.support import postgres
from tests.support.processes import eventually


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


def with_passwords(url):
    return url.replace("podyard@", "podyard:hunter2%40@") + "&sslpassword=hunter2&password=hunter2"


def test_the_location_has_no_password(postgres_url, open_store):
    store = open_store(with_passwords(postgres_url).replace("postgresql:", "postgres:"))
    assert "hunter2" not in store.location
    assert open_store(store.location).election.begin_term() == store.position()


def test_a_server_that_cannot_be_used_is_refused_without_the_password(postgres_server, tmp_path):
    for url, cause in [
        (f"postgresql://podyard@/x?host={tmp_path}", "check that PostgreSQL is running"),
        (postgres_server.url("absent"), '"absent" does not exist'),
        (postgres_server.url("postgres") + "&colour=red", "colour"),
        (postgres_server.create_database("ENCODING 'LATIN1' TEMPLATE template0"), "UTF8"),
    ]:
        message = refusal(with_passwords(url))
        assert cause in message
        assert "hunter2" not in message


def test_processes_that_start_together_migrate_once(postgres_url, open_store):
    script = "import sys; from podyard_storage.store import Store; Store.open(sys.argv[1]).close()"
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with ExitStack() as stack:
        # An uncommitted table of the same name holds the first migration until both are under way.
        with connect(postgres_url) as obstacle:
            obstacle.exec_driver_sql("CREATE TABLE pods ()")
            command = [sys.executable, "-c", script, postgres_url]
            processes = [stack.enter_context(subprocess.Popen(command)) for _ in range(2)]
            eventually(lambda: len(sql(postgres_url, waiting)) == 2)
            obstacle.rollback()
        assert [process.wait() for process in processes] == [0, 0]
    assert open_store(postgres_url).position() == ("", 0)


def test_a_second_server_fences_the_first(store, postgres_url, open_store):
    first = store.position()
    second = open_store(postgres_url)
    second.election.begin_term()
    with pytest.raises(Superseded):
        store.commit(Commit(first.term, 0, 1, new_pods=[pod(1)]))
    write(second, new_pods=[pod(2)])
    assert list(store.load_pods()) == [pod(2)]


def test_every_call_fails_while_the_server_is_down_and_works_once_it_is_back(
    store, postgres_server
):
    write(store, new_pods=[pod(1)])
    term = store.position().term
    calls = [
        lambda: store.commit(Commit(term, 1, 2, new_pods=[pod(2)])),
        store.election.begin_term,
        store.position,
        store.terms,
        lambda: list(store.load_templates()),
        lambda: list(store.load_pods()),
        lambda: list(store.load_nodes()),
        lambda: store.load_receipt_keys(0),
        lambda: store.list_pods(PodFilter(), 0, 1),
        lambda: store.list_nodes("", 1),
        lambda: store.get_receipt("a"),
        lambda: store.events_after(0, 1),
    ]
    postgres_server.stop()
    try:
        for call in calls:
            with pytest.raises(StoreError, match="check that PostgreSQL is running"):
                call()
    finally:
        postgres_server.start()
    for call in calls:
        call()
    assert list(store.load_pods()) == [pod(1), pod(2)]


def cut_connections(url):
    sql(
        url,
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
        "WHERE application_name = 'podyard' AND datname = current_database()",
    )


def test_connections_cut_while_idle_fail_no_call(store, postgres_url):
    write(store)
    cut_connections(postgres_url)
    write(store)
    assert store.position().revision == 2


def test_a_load_that_is_cut_short_raises(store, postgres_url):
    write(store, new_pods=[pod(n) for n in range(1, 4500)])
    loading = store.load_pods()
    next(loading)
    cut_connections(postgres_url)
    with pytest.raises(StoreError):
        list(loading)


def test_commits_are_synchronous_whatever_the_default(postgres_url, open_store):
    store = open_store(postgres_url + "&options=-csynchronous_commit%3Doff")
    seen = "seen text DEFAULT current_setting('synchronous_commit')"
    sql(postgres_url, f"ALTER TABLE terms ADD COLUMN {seen}")
    store.election.begin_term()
    assert sql(postgres_url, "SELECT seen FROM terms") == [("on",)]


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_postgresql_skips_but_fails_in_ci(ci, outcome, monkeypatch):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(postgres, "find_binaries", lambda: None)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as caught:
        postgres.PostgresServer()
    assert caught.type is outcome.Exception
