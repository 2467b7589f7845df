"""NodeAffinity: the node must have the labels that the pod selects."""

from podyard_service.engine.framework import Context, Event, Filter, FixedFilter, Plugin
from podyard_service.engine.node_labels import nodes_matching
from podyard_service.engine.selectors import Selector


class NodeAffinity(Plugin):
    name = "NodeAffinity"
    wakes_on = Event.NODE_LABELS
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.spec.node_selector:
            return None
        matching = nodes_matching(context.cluster, Selector.exactly(context.spec.node_selector))
        return FixedFilter("node(s) didn't match Pod's node affinity/selector", ~matching)
