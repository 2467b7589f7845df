"""NodeName: a pod that names a node goes nowhere else."""

from podyard_service.engine.framework.interface import Context, Filter, FixedFilter, Plugin
from podyard_service.engine.state.node_labels import nodes_named


class NodeName(Plugin):
    """Rejects every node but the one in `spec.node_name`, if that is set."""

    name = "NodeName"
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.spec.node_name:
            return None
        others = ~nodes_named(context.cluster, [context.spec.node_name])
        return FixedFilter("node(s) didn't match the requested node name", others)
