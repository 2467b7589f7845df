from concurrent.futures import ThreadPoolExecutor

import pytest

from podyard_storage.errors import StoreError, Superseded
from podyard_storage.records import RESTORED, Commit
from tests.storage.builders import pod, sql, write
from tests.support.processes import eventually

LONG = 3600


@pytest.fixture
def replicas(postgres_url, open_store):
    return open_store(postgres_url), open_store(postgres_url)


def test_a_term_that_marks_a_restore_says_so(store):
    write(store)
    earlier = store.position()
    restored = store.election.begin_term(restored=True)
    assert restored.revision == 1
    assert restored.term.endswith(RESTORED)
    assert not earlier.term.endswith(RESTORED)
    assert store.election.status() == (restored, "")


def test_a_running_lease_keeps_others_from_the_lead(replicas):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG)
    assert second.election.try_acquire("b:1", LONG) is None
    assert second.election.status() == (position, "a:1")
    assert first.election.renew(position.term, LONG)
    write(first, new_pods=[pod(1)])


def test_a_lease_that_is_given_up_passes_on_and_its_term_is_over(replicas):
    first, second = replicas
    old = first.election.try_acquire("a:1", LONG)
    assert first.election.renew(old.term, 0)
    new = second.election.try_acquire("b:1", LONG)
    assert not first.election.renew(old.term, LONG)
    with pytest.raises(Superseded):
        first.commit(Commit(old.term, 0, 1, new_pods=[pod(1)]))
    assert first.election.status() == (new, "b:1")


def test_beginning_a_term_ends_a_running_lease(replicas):
    first, second = replicas
    old = first.election.try_acquire("a:1", LONG)
    new = second.election.begin_term()
    assert not first.election.renew(old.term, LONG)
    assert first.election.status() == (new, "")


def test_of_many_contenders_one_wins(postgres_url, open_store):
    stores = [open_store(postgres_url) for _ in range(4)]

    def contend(store):
        while not store.election.status().leader:
            if position := store.election.try_acquire("a:1", LONG):
                return position
        return None

    with ThreadPoolExecutor(4) as pool:
        assert list(filter(None, pool.map(contend, stores))) == [stores[0].position()]


@pytest.mark.parametrize("table", ["podyard_state", "podyard_leader"])
def test_the_lead_is_taken_from_a_writer_stuck_in_a_transaction(replicas, postgres_url, table):
    first, second = replicas
    first.election.try_acquire("a:1", 0)
    with pytest.raises(StoreError), first._database.writing() as stuck:
        stuck.exec_driver_sql(f"UPDATE {table} SET id = 1")
        stuck.exec_driver_sql("INSERT INTO templates VALUES (1, '')")
        # Well before PostgreSQL's own timeout of 30 s would end it.
        new = eventually(lambda: second.election.try_acquire("b:1", LONG), timeout=20)
    assert first.election.status() == (new, "b:1")
    assert sql(postgres_url, "SELECT * FROM templates") == []


def test_a_slow_writer_whose_lease_runs_is_left_alone(replicas):
    first, second = replicas
    position = first.election.try_acquire("a:1", LONG)
    with first._database.writing() as slow:
        slow.exec_driver_sql("UPDATE podyard_state SET revision = 1")
        assert first.election.renew(position.term, LONG)
        assert second.election.try_acquire("b:1", LONG) is None
    assert second.position() == (position.term, 1)
