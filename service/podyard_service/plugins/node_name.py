"""NodeName: a pod that names a node goes nowhere else."""

import numpy as np

from podyard_service.engine.framework import Context, Filter, FixedFilter, Plugin


class NodeName(Plugin):
    name = "NodeName"
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.spec.node_name:
            return None
        others = np.ones(context.cluster.size, bool)
        if node := context.cluster.nodes.get(context.spec.node_name):
            others[node.row] = False
        return FixedFilter("node(s) didn't match the requested node name", others)
