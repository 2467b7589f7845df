"""The database goes away or fills up, and comes back."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from podyard.v1.pod_pb2 import CAUSE_NODE_LOST
from tests.chaos.calls import drain, events, names, patiently
from tests.chaos.cluster import CAN_LIMIT_FILES, Cluster
from tests.support.builders import node, pod
from tests.support.processes import eventually
from tests.support.proxy import COMMIT
from tests.support.wire import failure

pytestmark = pytest.mark.long

IMPATIENT = [{"operator": "Exists", "effect": "NoExecute", "toleration_seconds": 0}]


@pytest.fixture
def cluster(postgres_server):
    with Cluster(postgres_server) as cluster:
        yield cluster
    postgres_server.start()


def unhealthy(replica):
    return eventually(lambda: replica.healthy() is False)


def test_calls_are_refused_while_postgresql_is_down_and_served_once_it_is_back(cluster):
    leader, follower = cluster.serve(2)
    agent = leader.wire.subscribe(nodes=[node("a")])
    start = leader.wire.submit(pod("before")).position
    cluster.postgres.stop()
    for replica in cluster.replicas:
        assert unhealthy(replica)
        assert "PostgreSQL is running" in failure("UNAVAILABLE", replica.wire.submit, pod("no"))
        assert "PostgreSQL is running" in failure("UNAVAILABLE", replica.wire.list)
    assert "database" in failure("UNAVAILABLE", drain, agent.responses)

    cluster.postgres.start()
    patiently(follower.wire.submit, pod("after"), request_id="after")
    for replica in cluster.replicas:
        assert eventually(replica.healthy)
        seen = events(replica.wire.watch(after=start))
        assert names(next(seen).pod for _ in range(2)) == ["before", "after"]

    cluster.postgres.stop()
    assert [replica.terminate() for replica in cluster.replicas] == [0, 0]


def test_a_silent_database_leaves_no_call_hanging(cluster):
    leader, follower = cluster.serve(2)
    agent = leader.wire.subscribe(nodes=[node("a")])
    watches = [replica.wire.watch() for replica in cluster.replicas]
    for watch in watches:
        next(watch)
    for replica in cluster.replicas:
        replica.back.stall()
    with ThreadPoolExecutor(64) as threads:
        calls = [(leader.wire.submit, pod("unsure")), (follower.wire.submit, pod("relayed"))]
        calls += [(replica.wire.list,) for replica in cluster.replicas] * 20
        calls += [(next, events(watch)) for watch in watches]
        calls += [(next, agent.responses)]
        refusals = [threads.submit(failure, "UNAVAILABLE", *call) for call in calls]
        for refusal in refusals:
            assert "does not answer" in refusal.result() or "leader" in refusal.result()
    for replica in cluster.replicas:
        assert unhealthy(replica)
        assert "does not answer" in failure("UNAVAILABLE", replica.wire.submit, pod("no"))

    for replica in cluster.replicas:
        replica.back.flow()
    patiently(follower.wire.submit, pod("after"), request_id="after")
    for replica in cluster.replicas:
        assert eventually(replica.healthy)
        assert names(replica.wire.list_all()) == ["after"]


def test_sigterm_ends_a_server_whose_database_is_silent(cluster):
    leader, _ = cluster.serve(2)
    leader.wire.register(node("a"))
    trap = leader.back.trap(COMMIT)
    with ThreadPoolExecutor() as threads:
        unsure = threads.submit(failure, "UNAVAILABLE", leader.wire.submit, pod("unsure"))
        assert trap.sprung.wait(30)
        for replica in cluster.replicas:
            replica.back.stall()
        assert list(threads.map(lambda each: each.terminate(), cluster.replicas)) == [0, 0]
        assert "does not answer" in unsure.result()


def test_a_replica_that_alone_has_lost_the_database_sends_its_watchers_away(cluster):
    leader, follower = cluster.serve(2)
    watch = follower.wire.watch()
    start = next(watch).position
    target, follower.back.target = follower.back.target, None
    follower.back.cut()
    assert "database" in failure("UNAVAILABLE", drain, watch)
    leader.wire.submit(pod("missed"))
    follower.back.target = target
    assert eventually(follower.healthy)
    assert next(events(follower.wire.watch(after=start))).pod.metadata.name == "missed"


def test_a_commit_in_doubt_is_published_only_if_it_landed(cluster):
    [server] = cluster.serve()
    wire = server.wire
    wire.register(node("a"))
    for fate, landed in [("lose_request", False), ("lose_answer", True), ("strand", False)]:
        name, start = fate.replace("_", "-"), wire.list().position
        agent = patiently(wire.subscribe, node_names=["a"])
        if wire.list_all():
            agent.expect("decisions")
        trap = server.back.trap(COMMIT)
        with ThreadPoolExecutor() as threads:
            first = threads.submit(failure, "UNAVAILABLE", wire.submit, pod(name), request_id=name)
            assert trap.sprung.wait(30)
            getattr(trap, fate)()
            assert "database" in first.result()
        failure("UNAVAILABLE", next, agent.responses)
        patiently(wire.submit, pod(f"after-{name}"), request_id=f"after-{name}")
        assert (name in names(wire.list_all())) == landed

        [ref] = wire.submit(pod(name), request_id=name).pods
        seen = events(wire.watch(after=start))
        both = [next(seen).pod.metadata for _ in range(2)]
        assert (both[not landed].name, both[not landed].uid) == (name, ref.uid)
    assert "lock timeout" not in server.output()


@pytest.mark.skipif(not CAN_LIMIT_FILES, reason="a running process's limits cannot be changed")
def test_a_full_disk_under_sqlite_refuses_changes_and_publishes_nothing():
    with Cluster() as cluster:
        [server] = cluster.serve()
        wire = server.wire
        agent = wire.subscribe(nodes=[node("a")])
        seen = events(wire.watch(after=wire.list().position))
        server.limit_files(4096)
        assert "disk" in failure("UNAVAILABLE", wire.submit, pod("refused"))
        failure("UNAVAILABLE", next, agent.responses)
        assert unhealthy(server)
        assert "disk" in failure("UNAVAILABLE", wire.submit, pod("refused"))
        assert wire.list_all() == []

        server.limit_files(None)
        assert eventually(server.healthy)
        wire.submit(pod("accepted"))
        assert next(seen).pod.metadata.name == "accepted"

        server.limit_files(4096)
        failure("UNAVAILABLE", wire.submit, pod("refused"))
        assert server.terminate() == 0
        server.start()
        assert names(server.wire.list_all()) == ["accepted"]


def test_a_postgresql_that_reports_a_full_disk_refuses_changes_and_publishes_nothing(cluster):
    [server] = cluster.serve()
    wire, start = server.wire, server.wire.list().position
    cluster.postgres.query(
        cluster.url,
        """
        CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room();
        CREATE TRIGGER no_room BEFORE INSERT ON receipts EXECUTE FUNCTION no_room();
        """,
    )
    assert "No space left" in failure("UNAVAILABLE", wire.submit, pod("refused"))
    assert unhealthy(server)
    assert wire.list_all() == []
    cluster.postgres.query(cluster.url, "DROP FUNCTION no_room CASCADE")
    assert eventually(server.healthy)
    wire.submit(pod("accepted"))
    assert next(events(wire.watch(after=start))).pod.metadata.name == "accepted"


@pytest.mark.parametrize("outage", ["frozen", "without its database"])
def test_an_outage_longer_than_the_lease_costs_no_node(postgres_server, outage):
    lease = 3
    with Cluster(postgres_server if outage != "frozen" else None, node_lease=lease) as cluster:
        [server] = cluster.serve()
        wire, done = server.wire, threading.Event()

        def keep_alive():
            while not done.wait(0.05):
                try:
                    agent = wire.subscribe(nodes=[node("alive")])
                    while not done.wait(0.1):
                        agent.send(heartbeat={})
                        next(agent.responses)
                    agent.responses.cancel()
                except grpc.RpcError:
                    pass

        with ThreadPoolExecutor() as threads:
            threads.submit(keep_alive)
            try:
                wire.submit(pod("kept", node_name="alive", tolerations=IMPATIENT))
                eventually(lambda: wire.get("kept").status.node_name)
                start = wire.list().position
                if outage == "frozen":
                    server.freeze()
                else:
                    postgres_server.stop()
                time.sleep(lease * 2)
                postgres_server.start()
                server.thaw()

                # A node that does fall silent afterwards shows that leases are judged again.
                doomed = patiently(wire.subscribe, "two", nodes=[node("dead")])
                wire.submit(pod("lost", node_name="dead", tolerations=IMPATIENT))
                doomed.responses.cancel()
                for event in events(wire.watch(after=start, kinds=["Pod", "Node"])):
                    assert event.pod.metadata.name != "kept"
                    assert event.node.metadata.name != "alive"
                    if any(each.cause == CAUSE_NODE_LOST for each in event.pod.status.attempts):
                        break
            finally:
                done.set()
                postgres_server.start()
