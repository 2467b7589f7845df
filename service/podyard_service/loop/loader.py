"""Rebuilds the engine from the database, of which its memory is only an index."""

from podyard._internal.kinds import unwrapped
from podyard.v1 import job_pb2, node_pb2, objects_pb2
from podyard.v1.job_service_pb2 import Usage
from podyard_service.engine.core import Engine
from podyard_service.engine.model.accounts import Account
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.node_sources import NodeSources
from podyard_service.engine.model.objects import Key, copied
from podyard_service.engine.model.template import Template
from podyard_service.loop.rows import PodReader
from podyard_storage.store import Store


def load(engine: Engine, store: Store) -> None:
    """Fill a new engine."""
    for node in store.load_nodes():
        sources = NodeSources(node.registered, node.reported, node.patch)
        engine.cluster.add_node(Node(node_pb2.Node.FromString(node.data), sources))
    for stored in store.load_objects():
        message = copied(unwrapped(objects_pb2.Object.FromString(stored.data)))
        engine.cluster.objects.set(Key.of(message), message)
    engine.objects.rebuild_queue_tree()
    for stored in store.load_jobs():
        engine.jobs.restore(job_pb2.Job.FromString(stored.data))
    for stored in store.load_usages():
        day, queue, owner = stored.key.split("/", 2)
        seconds = dict(Usage.FromString(stored.data).resource_seconds)
        engine.lifecycle.ledger.accounts[Account(int(day), queue, owner)] = seconds
    catalog = engine.pods.catalog
    entries = {id: catalog.restore(id, Template.parse(data)) for id, data in store.load_templates()}
    reader = PodReader(catalog, entries)
    for row in store.load_pods():
        job = (
            engine.jobs.owner_of(row.namespace, row.job_name, row.arrival) if row.job_name else None
        )
        engine.restore(reader.read(row, job), row.nominated_node)
