from podyard.v1 import pod_pb2
from tests.support.builders import exited, node, pod, running
from tests.support.wire import failure


def test_bind_status_and_evict_share_the_stream(wire):
    stream = wire.subscribe(nodes=[node("n")])
    uid = wire.submit(pod("p", cpu=1)).pods[0].uid
    (bind,) = stream.expect("decisions").binds
    assert (bind.pod, bind.attempt) == (wire.get("p"), 1)
    stream.report(running(uid))
    assert stream.expect("status_ack").sequence == 7
    assert wire.cancel(targets={"pods": [{"name": "p"}]}, grace_period_seconds=9).stopping == 1
    (evict,) = stream.expect("decisions").evicts
    assert (evict.uid, evict.eviction.cause) == (uid, pod_pb2.CAUSE_CANCELLED)
    assert round(evict.grace_seconds) == 9
    assert wire.get("p").metadata.deletion_timestamp == evict.eviction.deadline
    stream.report(exited(uid, code=143, signalled=True))
    stream.expect("status_ack")
    assert wire.get("p").status.reason == "Cancelled"
    assert not wire.get("p").metadata.HasField("deletion_timestamp")
    stream.send(heartbeat={})
    stream.expect("heartbeat")


def test_a_new_stream_gets_the_desired_set_of_its_own_nodes(wire):
    wire.register(node("a"), node("b"), node("other"))
    refs = wire.submit(*(pod(f"on-{n}", node_name=n) for n in ("a", "b", "other"))).pods
    wire.cancel(targets={"pods": [refs[1]]})
    stream = wire.subscribe(node_names=["a", "b"], held=[{"uid": "stray", "attempt": 4}])
    decisions = stream.expect("decisions")
    assert [each.pod.metadata.name for each in decisions.binds] == ["on-a"]
    assert {(each.uid, each.eviction.cause) for each in decisions.evicts} == {
        (refs[1].uid, pod_pb2.CAUSE_CANCELLED),
        ("stray", pod_pb2.CAUSE_SUPERSEDED),
    }


def test_a_second_instance_is_refused_and_cannot_redescribe_the_node(wire):
    first = wire.subscribe("one", nodes=[node("n", 4)])
    failure("ALREADY_EXISTS", wire.subscribe, "two", nodes=[node("n", 1)])
    wire.submit(pod("p", cpu=4))
    assert first.expect("decisions").binds


def test_an_occupied_node_stays_leased_after_its_stream_ends(wire):
    first = wire.subscribe("one", nodes=[node("n")])
    wire.submit(pod("p"))
    first.expect("decisions")
    first.send(hello={"instance_id": "one"})
    failure("INVALID_ARGUMENT", next, first.responses)
    assert "lease" in failure("UNAVAILABLE", wire.subscribe, "two", node_names=["n"])


def test_a_newer_stream_of_the_same_instance_replaces_the_older(wire):
    old, new = wire.subscribe(nodes=[node("n")]), wire.subscribe(nodes=[node("n")])
    failure("ABORTED", next, old.responses)
    wire.submit(pod("p"))
    assert new.expect("decisions").binds


def test_a_history_that_the_server_lacks_is_refused_unless_nothing_could_rerun(wire):
    ahead = wire.list().position
    ahead.revision += 1000
    foreign, held = {"term": "other-1", "revision": 5}, [{"uid": "a", "attempt": 1}]
    failure("FAILED_PRECONDITION", wire.subscribe, nodes=[node("n")], position=ahead)
    failure("FAILED_PRECONDITION", wire.subscribe, nodes=[node("n")], position=foreign, held=held)
    assert wire.subscribe(nodes=[node("n")], position=foreign).position.term == ahead.term


def test_deleting_a_node_stops_its_pods_and_tells_the_agent(wire):
    stream = wire.subscribe(nodes=[node("n")])
    wire.submit(pod("p"))
    stream.expect("decisions")
    failure("FAILED_PRECONDITION", wire.delete_node, "n")
    assert wire.delete_node("n", force=True).lost_attempts == 1
    decisions = stream.expect("decisions")
    assert (len(decisions.evicts), decisions.removed_nodes) == (1, ["n"])
    failure("NOT_FOUND", wire.subscribe, node_names=["n"])


def test_a_reader_that_falls_behind_is_dropped_and_resynchronises(wire):
    stream = wire.subscribe(nodes=[node("n", pods=1000)])
    for batch in range(20):
        names = [f"p{batch}-{i}" for i in range(10)]
        wire.submit(*(pod(name, containers=[{"args": ["x" * 500_000, name]}]) for name in names))
    failure("RESOURCE_EXHAUSTED", list, stream.responses)
    again, binds = wire.subscribe(node_names=["n"]), 0
    while binds < 200:
        binds += len(again.expect("decisions").binds)
    assert binds == 200


def test_a_gateway_learns_of_a_node_that_was_deleted_while_it_was_away(wire):
    wire.register(node("g1"), node("g2"))
    first = wire.subscribe(node_names=["g1", "g2"])
    (ref,) = wire.submit(pod("p", node_name="g2")).pods
    first.responses.cancel()
    wire.delete_node("g2", force=True)
    held = [{"uid": ref.uid, "attempt": 1}]
    second = wire.subscribe(node_names=["g1", "g2"], held=held, position=first.position)
    decisions = second.expect("decisions")
    assert (decisions.removed_nodes, decisions.evicts[0].uid) == (["g2"], ref.uid)
    second.responses.cancel()


def test_a_delayed_hello_does_not_displace_the_live_stream(wire):
    live = wire.subscribe(nodes=[node("n")], sequence=2)
    failure("UNAVAILABLE", wire.subscribe, nodes=[node("n")], sequence=1)
    wire.submit(pod("p"))
    assert live.expect("decisions").binds
    live.responses.cancel()


def test_an_agent_describes_its_own_nodes_again_and_no_others(wire):
    wire.register(node("other", 1))
    stream = wire.subscribe(nodes=[node("n", 1)])
    wire.submit(pod("p", 2), pod("q", 2))
    stream.send(nodes={"nodes": [node("n", 2), node("other", 2)]})
    assert len(stream.expect("decisions").binds) == 1
    assert not wire.get("q").status.node_name
    stream.responses.cancel()


def test_a_copy_of_another_agents_attempt_is_stopped_and_its_report_ignored(wire):
    owner = wire.subscribe("owner", nodes=[node("a")])
    (ref,) = wire.submit(pod("p")).pods
    other = wire.subscribe("other", nodes=[node("b")], held=[{"uid": ref.uid, "attempt": 1}])
    assert other.expect("decisions").evicts[0].uid == ref.uid
    other.report(exited(ref.uid))
    other.expect("status_ack")
    assert wire.get("p").status.phase == "Pending"
    owner.responses.cancel(), other.responses.cancel()


def test_status_batches_that_do_not_wait_for_each_other_share_commits_and_keep_their_order(wire):
    stream = wire.subscribe(nodes=[node("n", pods=300)])
    refs = wire.submit(*(pod(f"p{i}") for i in range(300))).pods
    bound = 0
    while bound < len(refs):
        bound += len(stream.expect("decisions").binds)
    reports = [state(ref.uid) for ref in refs for state in (running, exited)]
    for sequence, report in enumerate(reports):
        stream.send(status={"sequence": sequence, "reports": [report]})
    acks = [stream.expect("status_ack") for _ in reports]
    assert [each.sequence for each in acks] == list(range(len(reports)))
    assert len({each.position.revision for each in acks}) < len(reports)
    pods = wire.list_all()
    assert {(p.status.phase, p.status.HasField("start_time")) for p in pods} == {
        ("Succeeded", True)
    }
