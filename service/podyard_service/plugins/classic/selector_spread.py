"""SelectorSpreadPriority: spreads the pods of a Service or a controller over nodes and zones."""

from collections.abc import Iterator

import numpy as np

from podyard.v1.objects_pb2 import ReplicaSet, ReplicationController, StatefulSet
from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Reach, Scorer
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.columns import Numbers, Rows
from podyard_service.engine.state.counts import Selected
from podyard_service.engine.state.node_classes import node_classes
from podyard_service.engine.state.view import View
from podyard_service.plugins.default_selector import services_of

_ZONE_SHARE = 2.0 / 3.0


class SelectorSpreadPriority(Plugin):
    """Prefers the nodes and zones with the fewest pods of the same Services and controllers."""

    name = "SelectorSpreadPriority"
    by_family = True

    def __init__(self, controllers: bool = True) -> None:
        """Without `controllers`, only Services lend their selectors."""
        self._controllers = controllers

    def scorer(self, context: Context) -> Scorer:
        cluster = context.cluster
        family = context.family
        selectors = [Selector.exactly(each.spec.selector) for each in services_of(context)]
        if self._controllers:
            selectors += (each for each in _controllers(context) if each.matches(family.labels))
        merged = Selector(requirement for each in selectors for requirement in each)
        if not merged:
            return FixedScorer(10)
        column = cluster.pod_counts.column(Selected(family.namespace, merged))
        return _Spread(column, node_classes(cluster, _zone, ("", "")).codes)


class _Spread(Scorer):
    """Scores by the matching pods on the node, for a third, and in its zone, for two thirds.

    The operations keep kube-scheduler's order, since the result is cut to a whole number.
    """

    reach = Reach.CLUSTER

    def __init__(self, column: Numbers, zones: Rows) -> None:
        self._column = column
        self._zones = zones  # 0 for a node that is in none

    def score(self, view: View) -> Numbers:
        counts = view.take(self._column)
        zones = view.take(self._zones)
        sums = np.bincount(zones, counts).astype(float, copy=False)
        sums[0] = 0
        by_node = _emptiness(counts)
        blended = by_node * (1.0 - _ZONE_SHARE) + _ZONE_SHARE * _emptiness(sums)[zones]
        return np.floor(np.where(zones > 0, blended, by_node))


def _emptiness(counts: Numbers) -> Numbers:
    """10 for a count of 0, falling to 0 for the highest count."""
    most = max(counts.max(), 1)
    scores: Numbers = 10 * ((most - counts) / most)
    return scores


def _controllers(context: Context) -> Iterator[Selector]:
    """The selectors of all controllers in the pod's namespace."""
    objects = context.cluster.objects
    namespace = context.family.namespace
    for controller in objects.all(ReplicationController, namespace):
        yield Selector.exactly(controller.spec.selector)
    for replicas in objects.all(ReplicaSet, namespace):
        yield Selector.of(replicas.spec.selector)
    for members in objects.all(StatefulSet, namespace):
        yield Selector.of(members.spec.selector)


def _zone(node: Node) -> tuple[str, str]:
    prefix = "failure-domain.beta.kubernetes.io"
    return node.labels.get(f"{prefix}/region", ""), node.labels.get(f"{prefix}/zone", "")
