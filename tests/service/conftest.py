import pytest

from podyard.v1.node_service_pb2 import ListNodesRequest
from podyard_storage.store import Store
from tests.support.wire import Wire


@pytest.fixture
def wire(shared_site):
    """The module's server, which is emptied after each test."""
    wire = Wire(shared_site)
    yield wire
    for node in wire.nodes.ListNodes(ListNodesRequest(), **wire.call).nodes:
        wire.delete_node(node.metadata.name, force=True)
    refs = [
        {"namespace": pod.metadata.namespace, "name": pod.metadata.name} for pod in wire.list_all()
    ]
    if refs:
        wire.delete(targets={"pods": refs})
    wire.channel.close()


@pytest.fixture
def store(tmp_path):
    store = Store.open(str(tmp_path / "podyard.db"))
    yield store
    store.close()
