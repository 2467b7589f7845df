from podyard.v1 import watch_service_pb2 as rpc
from tests.support.builders import exited, node, pod
from tests.support.wire import failure


def take(stream, count):
    events = []
    while len(events) < count:
        events += next(stream).events
    return events


def summary(event):
    subject = event.pod if event.HasField("pod") else event.node
    return rpc.EventType.Name(event.type).removeprefix("EVENT_TYPE_"), subject.metadata.name


def test_every_change_arrives_once_in_order_of_revision(wire):
    stream = wire.watch(kinds=["Pod", "Node"])
    start = next(stream).position.revision
    uid = wire.submit(pod("p")).pods[0].uid
    wire.register(node("n"))
    wire.report(exited(uid))
    wire.delete(targets={"pods": [{"name": "p"}]})
    events = take(stream, 5)
    assert [summary(each) for each in events] == [
        ("ADDED", "p"),
        ("ADDED", "n"),
        ("MODIFIED", "p"),
        ("MODIFIED", "p"),
        ("DELETED", "p"),
    ]
    revisions = [each.pod.metadata.revision or each.node.metadata.revision for each in events]
    assert revisions == list(range(start + 1, start + 6))
    assert events[-1].pod.status.phase == "Succeeded"


def test_a_watch_can_start_in_the_middle_of_a_commit(wire):
    position = wire.submit(*(pod(name) for name in "abcd")).position
    position.revision += 2
    assert [summary(each)[1] for each in take(wire.watch(after=position), 2)] == ["c", "d"]


def test_filters(wire):
    wire.register(node("n"))
    pods = pod("a", cpu=99), pod("b", labels={"x": "y"}, cpu=99), pod("c", namespace="o", cpu=99)
    after = wire.submit(*pods, pod("d")).position
    for expected, fields in (
        ("a", {"names": ["a"]}),
        ("b", {"selector": {"match_labels": {"x": "y"}}}),
        ("c", {"namespace": "o"}),
        ("d", {"node_name": "n"}),
    ):
        events = take(wire.watch(after=after, **fields), 1)
        assert [summary(each)[1] for each in events] == [expected]


def test_a_foreign_or_future_position_is_out_of_range(wire):
    position = wire.list().position
    for after in {"term": "other", "revision": 0}, {"term": position.term, "revision": 10**9}:
        failure("OUT_OF_RANGE", next, wire.watch(after=after))


def test_a_watcher_that_stopped_reading_misses_nothing(wire):
    stalled = wire.watch()
    next(stalled)
    large = [{"args": ["x" * 100_000]}]
    for batch in range(8):
        wire.submit(*(pod(f"p{batch}-{i}", containers=large) for i in range(50)))
    expected = [f"p{batch}-{i}" for batch in range(8) for i in range(50)]
    assert [summary(each)[1] for each in take(stalled, 400)] == expected


def test_a_nodes_watcher_sees_a_pod_leave_for_another_node(wire):
    wire.register(node("a"))
    wire.submit(pod("p"))
    wire.register(node("b"))
    events = wire.watch(node_name="a")
    next(events)
    wire.delete_node("a", force=True)
    assert next(events).events[0].pod.status.node_name == "b"
    events.cancel()


def test_a_selectors_watcher_sees_a_node_stop_matching(wire):
    wire.register(node("a", labels={"pool": "x"}))
    events = wire.watch(kinds=["Node"], selector={"match_labels": {"pool": "x"}})
    next(events)
    wire.register(node("a"))
    (event,) = next(events).events
    assert (event.previous.labels, event.node.metadata.labels) == ({"pool": "x"}, {})
    events.cancel()
