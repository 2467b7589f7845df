from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from podyard_storage import postgres
from podyard_storage.errors import StoreError, Superseded
from podyard_storage.records import RESTORED, Commit
from tests.storage.builders import END_LEASE_CONNECTION, pod, sql, write
from tests.support.processes import eventually

LONG = 3600


@pytest.fixture
def replicas(postgres_url, open_store):
    return open_store(postgres_url), open_store(postgres_url)


@pytest.fixture
def lease_of():
    """A function that gives a term's lease, which is disconnected when the test ends."""
    with ExitStack() as stack:

        def lease_of(store, position):
            lease = store.election.lease(position.term)
            stack.callback(lease.disconnect)
            return lease

        yield lease_of


def test_a_term_that_marks_a_restore_says_so(store):
    write(store)
    earlier = store.position()
    restored = store.election.begin_term(restored=True)
    assert restored.revision == 1
    assert restored.term.endswith(RESTORED)
    assert not earlier.term.endswith(RESTORED)
    assert store.election.status()[:3] == (restored, "", False)


def test_a_running_lease_keeps_others_from_the_lead(replicas, lease_of):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG, 0)
    assert second.election.try_acquire("b:1", LONG, 0) is None
    assert second.election.status()[:3] == (position, "a:1", False)
    assert lease_of(first, position).renew(LONG, 0)
    write(first, new_pods=[pod(1)])


def test_a_lease_that_is_given_up_passes_on_and_its_term_is_over(replicas, lease_of):
    first, second = replicas
    old = first.election.try_acquire("a:1", LONG, 0)
    assert lease_of(first, old).renew(0, 0)
    new = second.election.try_acquire("b:1", LONG, 0)
    assert not lease_of(first, old).renew(LONG, 0)
    with pytest.raises(Superseded):
        first.commit(Commit(old.term, 0, 1, new_pods=[pod(1)]))
    assert first.election.status()[:3] == (new, "b:1", False)


def test_a_lease_passes_on_once_its_connection_has_ended(replicas, lease_of):
    first, second = replicas
    old = first.election.try_acquire("a:1", LONG, 0)
    lease = lease_of(first, old)
    assert lease.renew(LONG, 0)
    assert second.election.try_acquire("b:1", LONG, 0) is None
    lease.disconnect()
    assert eventually(lambda: second.election.status().disconnected)
    new = second.election.try_acquire("b:1", LONG, 0)
    assert not lease.renew(LONG, 0)
    with pytest.raises(Superseded):
        first.commit(Commit(old.term, 0, 1, new_pods=[pod(1)]))
    assert first.election.status()[:3] == (new, "b:1", False)


def test_a_leader_that_reconnects_first_keeps_its_lease(replicas, lease_of, postgres_url):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG, 0)
    lease = lease_of(first, position)
    assert lease.renew(LONG, 0)
    sql(postgres_url, END_LEASE_CONNECTION)
    assert second.election.status().disconnected
    with pytest.raises(StoreError):
        lease.renew(LONG, 0)
    assert lease.renew(LONG, 0)
    assert second.election.try_acquire("b:1", LONG, 0) is None
    assert second.election.status()[:3] == (position, "a:1", False)


def test_a_restart_of_postgresql_deposes_no_leader(replicas, lease_of, postgres_server):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG, 0)
    assert lease_of(first, position).renew(LONG, 0)
    postgres_server.stop()
    postgres_server.start()
    assert second.election.try_acquire("b:1", LONG, 0) is None
    assert second.election.status()[:3] == (position, "a:1", False)


@pytest.mark.parametrize("bare_term", [False, True])
def test_a_lease_that_names_no_lock_must_run_out(replicas, postgres_url, bare_term):
    """A lease names none until it is renewed. A leader of 0.1.0 writes the term alone."""
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG, leaders_time=12.5)
    first.close()
    if bare_term:
        sql(postgres_url, f"UPDATE podyard_leader SET term = '{position.term}'")
    assert second.election.try_acquire("b:1", LONG, 0) is None
    status = second.election.status()
    assert status[:3] == (position, "a:1", False)
    assert status.leaders_time == (0 if bare_term else 12.5)
    assert 0 < status.seconds_left <= LONG


def test_beginning_a_term_ends_a_running_lease(replicas, lease_of):
    first, second = replicas
    old = first.election.try_acquire("a:1", LONG, 0)
    new = second.election.begin_term()
    assert not lease_of(first, old).renew(LONG, 0)
    assert first.election.status()[:3] == (new, "", False)


def test_of_many_contenders_one_wins(postgres_url, open_store):
    stores = [open_store(postgres_url) for _ in range(4)]

    def contend(store):
        while not store.election.status().leader:
            if position := store.election.try_acquire("a:1", LONG, 0):
                return position
        return None

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(contend, stores))) == [stores[0].position()]


@pytest.mark.parametrize("table", ["podyard_state", "podyard_leader"])
def test_the_lead_is_taken_from_a_writer_stuck_in_a_transaction(replicas, postgres_url, table):
    first, second = replicas
    first.election.try_acquire("a:1", 0, 0)
    with pytest.raises(StoreError), first._database.writing() as stuck:
        stuck.exec_driver_sql(f"UPDATE {table} SET id = 1")
        stuck.exec_driver_sql("INSERT INTO templates (id, data) VALUES (1, '')")
        # Well before PostgreSQL's own timeout of 30 s would end it.
        new = eventually(lambda: second.election.try_acquire("b:1", LONG, 0), timeout=20)
    assert first.election.status()[:3] == (new, "b:1", False)
    assert sql(postgres_url, "SELECT * FROM templates") == []


def test_one_contender_does_not_end_anothers_takeover(replicas, monkeypatch):
    monkeypatch.setattr(postgres, "_TAKEOVER_SECONDS", LONG)
    first, second = replicas
    with first._database.writing() as slow:
        slow.exec_driver_sql("UPDATE podyard_leader SET address = 'a:1', expires_at = 1e18")
        slow.exec_driver_sql("UPDATE podyard_state SET id = 1")
        assert second.election.try_acquire("b:1", LONG, 0) is None
    assert second.election.status().leader == "a:1"


def test_a_slow_writer_whose_lease_runs_is_left_alone(replicas, lease_of):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG, 0)
    with first._database.writing() as slow:
        slow.exec_driver_sql("UPDATE podyard_state SET revision = 1")
        assert lease_of(first, position).renew(LONG, 0)
        assert second.election.try_acquire("b:1", LONG, 0) is None
    assert second.position() == (position.term, 1)
