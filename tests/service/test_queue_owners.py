"""Who is shown the owners in a queue."""

from podyard.v1.object_service_pb2 import GetObjectRequest
from tests.service.holders import holder
from tests.support.builders import node, pod, queue
from tests.support.processes import eventually


def owners_seen_by(wire):
    request = GetObjectRequest(ref={"kind": "Queue", "name": "q"})
    status = wire.objects.GetObject(request, **wire.call).object.queue.status
    return [(each.name, each.used["cpu"]) for each in status.owners]


def test_a_submitter_sees_only_its_own_use(shared_site, wire):
    wire.register(node("n", 4))
    wire.apply(queue("q", share_among_owners=True))
    ann = holder(shared_site, "submitter", "ann", namespaces=["default"])
    ann.submit(pod("small", 1, queue="q"))
    wire.submit(pod("large", 2, queue="q"))
    eventually(lambda: len(owners_seen_by(wire)) == 2)
    name = wire.get("small").metadata.owner
    assert owners_seen_by(wire) == [("admin", "2"), (name, "1")]
    assert owners_seen_by(ann) == [(name, "1")]
