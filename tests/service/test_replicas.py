"""Several servers on one PostgreSQL database."""

import asyncio
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import podyard
from podyard.v1.node_service_pb2 import ListNodesRequest
from podyard.v1.pod_service_pb2 import ExplainPodRequest, ReadLogsRequest
from podyard_service.loop.history import History
from podyard_service.server import SERVICES
from podyard_storage.records import Commit
from podyard_storage.store import Store
from tests.chaos.calls import drain, events, names, patiently
from tests.chaos.cluster import Cluster
from tests.support.builders import exited, node, pod
from tests.support.processes import eventually
from tests.support.proxy import BEGIN, COMMIT
from tests.support.wire import failure


@pytest.fixture
def cluster(postgres_server):
    with Cluster(postgres_server) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def pair(postgres_server):
    """For the tests that leave both running."""
    with Cluster(postgres_server) as cluster:
        cluster.serve(2)
        yield cluster


def test_a_follower_answers_every_call_as_the_leader_does(pair):
    def outcome(replica, path, method):
        """Of an empty request, which changes nothing."""
        channel, options = replica.wire.channel, replica.wire.call
        try:
            if method.client_streaming:
                return next(channel.stream_stream(path)(iter([b""]), **options))
            if method.server_streaming:
                return next(channel.unary_stream(path)(b"", **options))
            return channel.unary_unary(path)(b"", **options)
        except grpc.RpcError as error:
            assert error.code().name not in ("UNAVAILABLE", "INTERNAL", "UNKNOWN"), path
            return error.code(), error.details()

    leader, follower = pair.replicas
    assert pair.leader() is leader
    for service in SERVICES:
        for method in service.methods:
            path = f"/{service.full_name}/{method.name}"
            assert outcome(follower, path, method) == outcome(leader, path, method), path


def test_changes_subscriptions_and_logs_pass_through_a_follower(pair):
    wire = pair.replicas[1].wire
    agent = wire.subscribe(nodes=[node("relayed")])
    [ref] = wire.submit(pod("relayed", node_name="relayed"), request_id="once").pods
    assert wire.submit(pod("relayed", node_name="relayed"), request_id="once").pods == [ref]
    assert [bind.pod.metadata.uid for bind in agent.expect("decisions").binds] == [ref.uid]
    agent.send(heartbeat={})
    agent.expect("heartbeat")
    assert wire.pods.ExplainPod(ExplainPodRequest(ref=ref), **wire.call).explanation.nodes

    logs = wire.pods.ReadLogs(ReadLogsRequest(pod=ref), **wire.call)
    agent.send(log_chunk={"id": agent.expect("log_request").id, "data": b"hi", "finished": True})
    assert [piece.data for piece in logs] == [b"hi"]
    agent.report(exited(ref.uid))
    agent.expect("status_ack")
    assert wire.get("relayed").status.phase == "Succeeded"
    assert "relayed" in failure("ALREADY_EXISTS", wire.submit, pod("relayed"))

    # The leader sees the stream end, so the node is free for another agent.
    agent.responses.cancel()

    def subscribed():
        with contextlib.suppress(grpc.RpcError):
            return wire.subscribe("two", node_names=["relayed"])

    eventually(subscribed).responses.cancel()


def test_every_replica_lists_nodes_with_what_their_pods_hold(pair):
    wire = pair.replicas[0].wire
    wire.register(node("listed"))
    wire.submit(pod("listed", cpu=3, node_name="listed"))
    for replica in pair.replicas:
        nodes = replica.wire.nodes.ListNodes(ListNodesRequest(), **wire.call).nodes
        assert nodes[names(nodes).index("listed")].status.requested["cpu"] == "3"


def test_a_follower_claims_no_position_that_it_has_yet_to_reach(postgres_url):
    """Between its look at the position and its look at the terms, a new term may begin."""
    with contextlib.closing(Store.open(postgres_url)) as store:
        seen = store.election.begin_term()
        store.commit(Commit(seen.term, 0, 5))
        store.election.begin_term()
        history = History(store)
        asyncio.run(history.follow(seen))
    assert history.holds(seen)
    assert not history.holds(seen._replace(revision=5))


def test_a_follower_watches_from_a_position_that_the_leader_has_just_given(pair):
    leader, follower = pair.replicas
    for number in range(10):
        leader.wire.submit(pod(f"before-{number}", cpu=99))
        position = leader.wire.submit(pod(f"after-{number}", cpu=99)).position
        watch = follower.wire.watch(after=position)
        assert next(events(watch)).pod.metadata.name == f"after-{number}"
        watch.cancel()
    position.revision += 1000
    failure("OUT_OF_RANGE", next, follower.wire.watch(after=position))


def test_a_follower_lists_and_watches_with_no_leader(cluster):
    leader, follower = cluster.serve(2)
    leader.wire.register(node("a"))
    position = leader.wire.submit(pod("kept")).position
    # A lease with no address keeps both from taking the lead.
    cluster.postgres.query(
        cluster.url, "UPDATE podyard_leader SET term = '', address = '', expires_at = 1e18"
    )
    leader.kill()
    wire = follower.wire
    eventually(lambda: "no server leads" in failure("UNAVAILABLE", wire.submit, pod("refused")))
    assert names(wire.list_all()) == ["kept"]
    assert wire.get("kept").status.node_name == "a"
    seen = events(wire.watch(after=position))
    assert next(seen).pod.metadata.name == "kept"
    assert follower.healthy()

    cluster.postgres.query(cluster.url, "UPDATE podyard_leader SET expires_at = 0")
    patiently(wire.submit, pod("later"), request_id="later")
    assert next(seen).pod.metadata.name == "later"


@pytest.mark.long
def test_a_killed_leader_is_replaced_and_its_pods_run_on(cluster):
    leader, follower = cluster.serve(2)
    cluster.add_agent("a")
    gate = cluster.folder / "gate"
    script = f"echo started; until [ -e {gate} ]; do sleep 0.05; done"
    long = podyard.pod("long", command=["sh", "-c", script], working_dir="/")
    with podyard.Client(cluster.addresses, token=leader.token, timeout=60) as client:
        client.submit([long], request_id="long")
        client.wait("long", until=lambda pod: pod.status.phase == "Running", timeout=60)
        watch = follower.wire.watch(names=["short"], after=follower.wire.list().position)
        next(watch)
        seen = events(watch)
        leader.kill()

        [ref] = client.submit([long], request_id="long").pods
        client.submit([podyard.pod("short", command=["true"], working_dir="/")])
        assert cluster.leader() is follower
        assert next(seen).pod.metadata.name == "short"
        assert client.wait("short", timeout=60).status.phase == "Succeeded"
        gate.touch()
        [attempt] = client.wait(ref, timeout=60).status.attempts
        assert (attempt.number, attempt.exit_code) == (1, 0)

    leader.start()
    logs = leader.wire.pods.ReadLogs(ReadLogsRequest(pod=ref), **leader.wire.call)
    assert b"".join(piece.data for piece in logs) == b"started\n"
    assert cluster.leader() is follower


def test_sigterm_finishes_the_commit_ends_the_streams_and_hands_over(cluster):
    leader, follower = cluster.serve(2)
    agent, watch = leader.wire.subscribe(nodes=[node("a")]), leader.wire.watch()
    next(watch)
    trap = leader.back.trap(COMMIT)
    follower.freeze()  # so that the lease shows what the leader has left
    with ThreadPoolExecutor() as threads:
        submitted = threads.submit(leader.wire.submit, pod("last"))
        assert trap.sprung.wait(30)
        leader.process.send_signal(signal.SIGTERM)
        eventually(lambda: "stopping" in leader.output())
        trap.release()
        assert submitted.result().pods[0].name == "last"
    assert "stopping" in failure("UNAVAILABLE", drain, watch)
    assert "stopping" in failure("UNAVAILABLE", drain, agent.responses)
    eventually(lambda: cluster.leader() is None)
    assert leader.process.wait(60) == 0
    assert cluster.leader() is None

    follower.thaw()
    patiently(follower.wire.submit, pod("next"), request_id="next")
    assert [each.status.node_name for each in follower.wire.list_all()] == ["a", "a"]


def test_sigterm_ends_the_streams_that_a_follower_passes_on(cluster):
    leader, follower = cluster.serve(2)
    agent, watch = follower.wire.subscribe(nodes=[node("a")]), follower.wire.watch()
    next(watch)
    assert follower.terminate() == 0
    assert "stopping" in failure("UNAVAILABLE", drain, watch)
    failure("UNAVAILABLE", drain, agent.responses)
    assert cluster.leader() is leader


@pytest.mark.parametrize("word", [BEGIN, COMMIT], ids=["before its transaction", "inside it"])
@pytest.mark.long
def test_a_frozen_leader_is_replaced_and_wakes_as_a_follower(cluster, word):
    leader, follower = cluster.serve(2)
    agent = leader.wire.subscribe(nodes=[node("a")])
    relayed = follower.wire.subscribe("two", nodes=[node("b", unschedulable=True)])
    start = leader.wire.list().position
    trap = leader.back.trap(word)
    with ThreadPoolExecutor() as threads:
        stale = threads.submit(failure, "UNAVAILABLE", leader.wire.submit, pod("stale"))
        assert trap.sprung.wait(30)
        leader.freeze()
        agent.send(heartbeat={})
        failure("UNAVAILABLE", drain, relayed.responses)
        # The successor has written nothing yet, so only the term can refuse the stale commit.
        eventually(lambda: cluster.leader() is follower)
        trap.release()
        leader.thaw()
        stale.result()
    # Neither a Bind nor an answer to the heartbeat comes first.
    failure("UNAVAILABLE", next, agent.responses)

    patiently(leader.wire.submit, pod("fresh"), request_id="fresh")
    assert cluster.leader() is follower
    for replica in cluster.replicas:
        assert names(replica.wire.list_all()) == ["fresh"]
        assert next(events(replica.wire.watch(after=start))).pod.metadata.name == "fresh"
    assert eventually(leader.healthy)


@pytest.mark.long
def test_a_follower_frozen_while_it_takes_the_lead_holds_nobody_up(cluster):
    first, second = cluster.serve(2)
    first.wire.submit(pod("first"))
    trap = second.back.trap(COMMIT)
    first.freeze()
    assert trap.sprung.wait(30)
    second.freeze()
    first.thaw()
    eventually(lambda: cluster.leader() is first, timeout=20)  # PostgreSQL's own limit is longer
    patiently(first.wire.submit, pod("second"), request_id="second")
    trap.release()
    second.thaw()
    patiently(second.wire.submit, pod("third"), request_id="third")
    assert names(second.wire.list_all()) == ["first", "second", "third"]


def test_a_second_server_on_one_sqlite_file_is_refused():
    with Cluster() as cluster:
        [first] = cluster.serve()
        second = cluster.site.run("serve", "--db", cluster.url, "--listen", "127.0.0.1:0")
        assert second.returncode == 1
        assert "in use by another" in second.stderr
        first.wire.submit(pod("still-served"))
        assert names(first.wire.list_all()) == ["still-served"]
