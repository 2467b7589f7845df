"""Pairs of faults across hosts that a random run meets only now and then, each as a small case."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from podyard.v1.pod_service_pb2 import SubmitPodsRequest
from tests.chaos.calls import names, patiently
from tests.chaos.hosts import HostCluster
from tests.support import namespaces
from tests.support.builders import node, pod, running
from tests.support.processes import eventually

pytestmark = pytest.mark.long

_HOUR = 3600


def start_a_limited_pod(cluster):
    """Return the leader, under which the pod runs, and a dead follower whose clock is ahead."""
    leader, follower = cluster.serve(2)
    leader.wire.register(node("n"))
    leader.wire.submit(pod("limited", cpu=1, active_deadline_seconds=_HOUR // 2))
    eventually(lambda: leader.wire.get("limited").status.node_name)
    leader.wire.report(running(leader.wire.get("limited").metadata.uid))
    follower.kill()
    follower.clock.set_offset(_HOUR)
    return leader, follower


def has_ended_the_limit(server):
    for name in ("one-step", "another"):
        patiently(server.wire.submit, pod(name))
    return server.wire.get("limited").status.attempts[0].HasField("eviction")


@namespaces.isolated
def test_a_server_that_started_with_a_wrong_clock_ends_no_time_limit_when_it_leads():
    leader, follower = start_a_limited_pod(HostCluster(node_lease=30))
    follower.revive()  # and from here on the leader commits nothing
    eventually(lambda: "which follows it" in follower.output())
    leader.terminate()
    assert not has_ended_the_limit(follower)


@namespaces.isolated
def test_a_server_with_a_wrong_clock_takes_the_time_of_a_leader_that_has_just_stopped():
    leader, follower = start_a_limited_pod(HostCluster(node_lease=30))
    leader.terminate()
    follower.revive()
    assert not has_ended_the_limit(follower)


@namespaces.isolated
def test_a_server_takes_a_dead_leaders_time_though_the_databases_clock_steps_back():
    cluster = HostCluster(node_lease=30)
    leader, follower = start_a_limited_pod(cluster)
    leader.kill()
    cluster.postgres.clock.set_offset(-_HOUR)
    follower.revive()
    assert not has_ended_the_limit(follower)


@namespaces.isolated
def test_an_hour_without_any_server_counts_towards_a_time_limit():
    cluster = HostCluster(node_lease=30)
    leader, follower = start_a_limited_pod(cluster)
    leader.kill()
    cluster.postgres.clock.set_offset(_HOUR)
    follower.revive()
    assert has_ended_the_limit(follower)


@namespaces.isolated
def test_a_frozen_leader_is_replaced_though_the_databases_clock_steps_back():
    cluster = HostCluster(node_lease=30)
    leader, follower = cluster.serve(2)
    leader.freeze()
    cluster.postgres.clock.set_offset(-_HOUR)
    eventually(lambda: "leads now" in follower.output(), timeout=20)


@namespaces.isolated
def test_no_read_shows_a_commit_that_a_failover_then_loses():
    cluster = HostCluster(node_lease=30)
    leader, follower = cluster.serve(2)
    database, shown = cluster.postgres, set()
    leader.wire.submit(pod("replicated"))
    request = SubmitPodsRequest(pods=[pod("unreplicated")])
    with cluster.network.impaired([(database.primary.host, database.standby.host)], loss=1):
        submit = leader.wire.pods.SubmitPods.future(request, **leader.wire.call)
        eventually(database.is_waiting)
        for _ in range(12):  # for longer than the leader's lease
            time.sleep(0.5)
            with contextlib.suppress(grpc.RpcError):
                shown.update(names(follower.wire.list().pods))
        submit.cancel()
        database.stop()
        database.promote()
    assert {"replicated"} == shown == set(names(patiently(follower.wire.list).pods))


@namespaces.isolated
def test_a_standby_is_copied_though_the_primarys_clock_steps_meanwhile():
    database = HostCluster(node_lease=30).postgres
    database.stop()
    database.promote()
    offsets = itertools.cycle([_HOUR, 0])
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(database.standby.follow, database.primary)
        while not copying.done():
            database.clock.set_offset(next(offsets))
            time.sleep(0.02)
        copying.result()
    assert database.standby.value("SELECT pg_is_in_recovery()")
