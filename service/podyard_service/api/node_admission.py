"""Checks nodes and changes to them."""

from collections.abc import Sequence

from podyard.v1 import node_pb2
from podyard_service.api import checks
from podyard_service.engine.refusals import Invalid


def admit_nodes(field: str, nodes: Sequence[node_pb2.Node]) -> None:
    """Also clears what only the server may set."""
    names: set[str] = set()
    for index, node in enumerate(nodes):
        try:
            admit_node(node)
            if node.metadata.name in names:
                raise Invalid("metadata.name", f"{node.metadata.name!r} is in the batch twice")
            names.add(node.metadata.name)
        except Invalid as error:
            raise error.within(f"{field}[{index}]") from None


def admit_node(node: node_pb2.Node) -> None:
    metadata, status = node.metadata, node.status
    checks.clear_server_fields(metadata)
    metadata.ClearField("namespace")
    status.ClearField("requested")
    status.ClearField("agent_instance")
    checks.whole_object(node)
    checks.name("metadata.name", metadata.name)
    checks.labels("metadata.labels", metadata.labels)
    checks.annotations("metadata.annotations", metadata.annotations)
    checks.quantities("status.capacity", status.capacity, of_node=True)
    checks.quantities("status.allocatable", status.allocatable, of_node=True)


def admit_patch(patch: node_pb2.NodePatch) -> None:
    try:
        checks.whole_object(patch)
        checks.labels("set_labels", patch.set_labels)
        for key in patch.remove_labels:
            checks.key("remove_labels", key)
            if key in patch.set_labels:
                raise Invalid("remove_labels", f"{key!r} is also in set_labels")
        checks.quantities("set_allocatable", patch.set_allocatable, of_node=True)
    except Invalid as error:
        raise error.within("patch") from None
