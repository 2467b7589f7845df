"""Short runs of the harness: on the product, and on servers with a planted bug."""

import pytest

from tests.chaos import faults
from tests.chaos.faults import Fault
from tests.chaos.promises import broken
from tests.chaos.session import Session, tally

pytestmark = pytest.mark.long


def run(postgres, rounds, **options):
    count = sum(map(len, rounds))
    with Session(postgres, seed=1, replicas=2, **options) as session:
        record = session.run(count, rounds)
    assert session.applied.total() == count, record.surprises
    return record


def test_every_promise_is_kept_on_sqlite():
    rounds = [
        [Fault(faults.kill, "leader"), Fault(faults.kill, "agent"), Fault(faults.freeze, "agent")]
    ]
    record = run(None, rounds)
    assert broken(record) == {}
    assert tally(record)["attempts started"]


def test_every_promise_is_kept_on_postgresql(postgres_server):
    rounds = [
        [Fault(faults.cut_after_commit, "leader"), Fault(faults.kill, "agent")],
        [Fault(faults.freeze_before_transaction, "leader"), Fault(faults.freeze, "agent")],
        [Fault(faults.kill_before_commit, "leader")],
        [Fault(faults.restart, "database")],
    ]
    record = run(postgres_server, rounds)
    assert broken(record) == {}
    assert tally(record)["attempts started"]


def caught(postgres, bug, strike):
    """A bug shows only if the transaction that is struck matters, so it gets three runs."""
    records = (run(postgres, [[Fault(strike, "leader")]], bug=bug, settling=1) for _ in range(3))
    return any("watches_show_only_what_is_committed" in broken(each) for each in records)


def test_publishing_before_the_commit_is_caught(postgres_server):
    assert caught(postgres_server, "publish_before_commit", faults.kill_before_commit)


def test_a_missing_fence_is_caught(postgres_server):
    assert caught(postgres_server, "no_fence", faults.freeze_before_transaction)
