"""When a NoExecute taint evicts a pod, and where that pod may go afterwards."""

from podyard_service.engine.framework.interface import Context, Event, Filter, FixedFilter, Plugin
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.taints import Taint, seconds_tolerated
from podyard_service.engine.state.node_classes import node_classes


def taint_eviction(pod: Pod, node: Node) -> tuple[float, Taint] | None:
    """When a taint of the node first evicts a bound pod, and which taint; None if none does.

    The time follows from what is stored, so a restart does not move it.
    """
    tolerations = pod.shape.family.tolerations
    bound_at = pod.attempts[-1].bound_at
    due = (
        (max(since, bound_at) + seconds, taint)
        for taint, since in node.no_execute_taints.items()
        if (seconds := seconds_tolerated(taint, tolerations)) is not None
    )
    return min(due, default=None)


class _TaintEviction(Plugin):
    """The plugin that keeps a pod that a taint has evicted off the nodes that would do so again.

    Every profile has it, or a pod with toleration_seconds would be evicted without end.
    """

    name = "TaintEviction"
    wakes_on = Event.NODE_TAINTS
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        family = context.family
        if not family.flags.taint_evicted:
            return None
        rejected = node_classes(context.cluster, _no_execute_taints, tuple[Taint, ...]()).where(
            lambda taints: any(seconds_tolerated(t, family.tolerations) is not None for t in taints)
        )
        return FixedFilter("node(s) had a taint that would evict it again", rejected)


def _no_execute_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(node.no_execute_taints)


TAINT_EVICTION = _TaintEviction()
