"""What was acknowledged outlives the server, on both databases."""

import itertools
import threading

import grpc
import sqlalchemy

from tests.support.builders import node, pod, refused, running
from tests.support.processes import eventually
from tests.support.wire import Wire


def view(url, name):
    engine = sqlalchemy.create_engine(url.replace("postgresql://", "postgresql+psycopg://"))
    with engine.connect() as connection:
        rows = connection.exec_driver_sql(f"SELECT namespace, name, priority FROM {name}").all()
    engine.dispose()
    return rows


def test_kill_keeps_every_pod_in_its_queue_and_order(site, database_url):
    site.serve("--db", database_url)
    wire = Wire(site)
    wire.register(node("n", 2))
    first = wire.submit(pod("runs", cpu=1), pod("stops", cpu=1), request_id="r")
    wire.report(running(first.pods[0].uid))
    wire.cancel(targets={"pods": [first.pods[1]]}, grace_period_seconds=3600)
    wire.submit(*(pod(f"p{i}", cpu=1 + i % 2, priority=i % 3) for i in range(30)))
    eventually(lambda: len(view(database_url, "unschedulable_q")) == 30)
    before, parked = wire.list_all(), view(database_url, "unschedulable_q")

    site.kill(site.server)
    site.serve("--db", database_url)
    wire = Wire(site)
    assert (wire.list_all(), view(database_url, "unschedulable_q")) == (before, parked)
    assert wire.submit(pod("runs", cpu=1), pod("stops", cpu=1), request_id="r") == first
    watch = wire.watch(after=first.position)
    next(watch)
    assert {each.pod.metadata.name for each in next(watch).events} == {"runs", "stops"}
    stream = wire.subscribe(nodes=[node("roomy", 100)])
    bound = []
    while len(bound) < len(parked):
        bound += [each.pod for each in stream.expect("decisions").binds]
    assert {each.metadata.name for each in bound} == {name for _, name, _ in parked}


def test_kill_during_traffic_loses_no_acknowledged_pod(site, database_url):
    site.serve("--db", database_url)
    wire, acknowledged, counter = Wire(site), [], itertools.count()
    wire.register(node("n", 20))

    def submit():
        try:
            while True:
                batch = next(counter)
                acknowledged.extend(wire.submit(*(pod(f"p{batch}-{i}", 1) for i in range(5))).pods)
        except grpc.RpcError:
            return

    clients = [threading.Thread(target=submit) for _ in range(4)]
    for client in clients:
        client.start()
    eventually(lambda: len(acknowledged) > 300)
    site.kill(site.server)
    for client in clients:
        client.join()
    site.serve("--db", database_url)
    stored = Wire(site).list_all()
    assert {each.uid for each in acknowledged} <= {each.metadata.uid for each in stored}
    assert len(stored) % 5 == 0
    assert sum(bool(each.status.node_name) for each in stored) == 20


def test_a_backoff_outlives_the_server(site):
    site.serve()
    wire = Wire(site)
    wire.register(node("n"))
    wire.report(refused(wire.submit(pod("p")).pods[0].uid))
    site.kill(site.server)
    site.serve()
    wire = Wire(site)
    assert eventually(lambda: wire.get("p").status.attempts[1:])[0].number == 2
