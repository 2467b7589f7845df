"""NodeUnschedulable: a cordoned node takes only the pods that tolerate the cordon."""

from podyard_service.engine.framework.interface import Context, Event, Filter, FixedFilter, Plugin
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.taints import NO_SCHEDULE, Taint, untolerated
from podyard_service.engine.state.node_classes import node_classes

_CORDON = Taint("node.kubernetes.io/unschedulable", "", NO_SCHEDULE)


class NodeUnschedulable(Plugin):
    """Rejects cordoned nodes, unless the pod tolerates the taint that stands for a cordon."""

    name = "NodeUnschedulable"
    wakes_on = Event.NODE_TAINTS
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        nodes = node_classes(context.cluster, _cordoned, False)
        if len(nodes.values) == 1 or not untolerated([_CORDON], context.family.tolerations):
            return None
        return FixedFilter("node(s) were unschedulable", nodes.where(bool))


def _cordoned(node: Node) -> bool:
    return node.message.spec.unschedulable
