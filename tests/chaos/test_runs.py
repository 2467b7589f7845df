"""Short runs of the harness: on the product, and with a planted bug."""

import pytest

from tests.chaos import decks
from tests.chaos.cluster import Cluster
from tests.chaos.hosts import HostCluster
from tests.chaos.promises import broken
from tests.chaos.session import NODE_LEASE, Session, tally
from tests.support import namespaces

pytestmark = pytest.mark.long


def run(cluster, deck, rounds, **options):
    count = sum(map(len, rounds))
    with cluster:
        session = Session(cluster, deck, seed=1, replicas=2, **options)
        record = session.run(count, rounds)
    assert session.applied.total() == count, (session.applied, record.surprises)
    return record


def assert_kept(record):
    assert not (breaches := broken(record)), breaches
    assert tally(record)["attempts started"]


@namespaces.isolated
def test_every_promise_is_kept_across_hosts():
    rounds = [
        ["isolate leader", "lose_packets agent", "step_clock_back agent"],
        ["fail_over_during_commit database", "step_clock_forward leader"],
        ["drop_outgoing agent", "delay_packets database", "kill leader"],
        ["fail_over_silently database", "drop_incoming agent"],
        ["kill_supervisor agent", "fill_agents_disk agent"],
    ]
    record = run(HostCluster(NODE_LEASE), decks.HOSTS, rounds)
    assert_kept(record)
    for checked in ("gangs among them", "pods cancelled or deleted", "at-most-once pods"):
        assert tally(record)[checked], checked


def test_every_promise_is_kept_on_sqlite():
    rounds = [["kill leader", "kill agent", "freeze agent"], ["kill_supervisor agent"]]
    assert_kept(run(Cluster(None, NODE_LEASE), decks.SQLITE, rounds))


def test_every_promise_is_kept_when_commits_are_struck(postgres_server):
    rounds = [
        ["cut_after_commit leader", "kill agent"],
        ["freeze_before_transaction leader", "freeze agent"],
        ["kill_before_commit leader"],
        ["restart database"],
    ]
    assert_kept(run(Cluster(postgres_server, NODE_LEASE), decks.POSTGRES, rounds))


def caught(postgres, bug, fault):
    """A bug shows only if the transaction that is struck matters, so it gets three runs."""
    clusters = (Cluster(postgres, NODE_LEASE, bug) for _ in range(3))
    records = (run(each, decks.POSTGRES, [[fault]], settling=1) for each in clusters)
    return any("watches_show_only_what_is_committed" in broken(each) for each in records)


def test_publishing_before_the_commit_is_caught(postgres_server):
    assert caught(postgres_server, "publish_before_commit", "kill_before_commit leader")


def test_a_missing_fence_is_caught(postgres_server):
    assert caught(postgres_server, "no_fence", "freeze_before_transaction leader")


@namespaces.isolated
def test_a_failover_to_an_asynchronous_standby_is_caught():
    cluster = HostCluster(NODE_LEASE, synchronous=False)
    record = run(cluster, decks.HOSTS, [["fail_over_during_commit database"]], settling=1)
    assert "watches_show_only_what_is_committed" in broken(record)
