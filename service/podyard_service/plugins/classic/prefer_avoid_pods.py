"""NodePreferAvoidPodsPriority: a node's annotation turns away the pods of some controllers."""

import json

from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Scorer
from podyard_service.engine.model.node import Node
from podyard_service.engine.state.node_classes import node_classes

_ANNOTATION = "scheduler.alpha.kubernetes.io/preferAvoidPods"

_Controllers = frozenset[tuple[str, str]]  # by kind and UID


class NodePreferAvoidPodsPriority(Plugin):
    """Gives 0 to the nodes whose annotation names the pod's controller, and 10 to the others."""

    name = "NodePreferAvoidPodsPriority"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        for owner in context.pod.metadata.owner_references:
            if owner.controller and owner.kind in ("ReplicationController", "ReplicaSet"):
                break
        else:
            return FixedScorer(10)
        nodes = node_classes(context.cluster, _avoided, _Controllers())
        return FixedScorer(nodes.numbers(lambda each: 0 if (owner.kind, owner.uid) in each else 10))


def _avoided(node: Node) -> _Controllers:
    """The controllers that the node's annotation names. A malformed annotation names none."""
    text = node.message.metadata.annotations.get(_ANNOTATION)
    if not text:
        return frozenset()
    try:
        signatures = (
            each.get("podSignature") or {} for each in json.loads(text)["preferAvoidPods"]
        )
        controllers = (each.get("podController") or {} for each in signatures)
        return frozenset((each.get("kind", ""), each.get("uid", "")) for each in controllers)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return frozenset()
