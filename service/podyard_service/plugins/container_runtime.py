"""ContainerRuntime: a pod with an image avoids the nodes whose agents cannot run images."""

from podyard._internal.well_known import CONTAINER_RUNTIME
from podyard_service.engine.framework.interface import Context, Event, Filter, FixedFilter, Plugin
from podyard_service.engine.model.node import Node
from podyard_service.engine.state.node_classes import node_classes


class ContainerRuntime(Plugin):
    """Rejects the nodes that report no runtime. One that reports nothing may well have one.

    A pod that is pinned to a node goes there all the same, and fails with the agent's reason.
    """

    name = "ContainerRuntime"
    wakes_on = Event.NODE_TAINTS
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.family.has_image:
            return None
        nodes = node_classes(context.cluster, _lacks_runtime, False)
        if len(nodes.values) == 1 or context.spec.node_name:
            return None
        return FixedFilter("node(s) had no container runtime", nodes.where(bool))


def _lacks_runtime(node: Node) -> bool:
    conditions = node.message.status.conditions
    return any(each.type == CONTAINER_RUNTIME and each.status == "False" for each in conditions)
