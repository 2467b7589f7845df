"""TaintToleration: a pod avoids the nodes whose taints it does not tolerate."""

from collections.abc import Collection

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    FixedFilter,
    Plugin,
    Scorer,
)
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.shape import Family
from podyard_service.engine.model.taints import (
    MEMORY_PRESSURE,
    NO_EXECUTE,
    NO_SCHEDULE,
    PREFER_NO_SCHEDULE,
    Taint,
    untolerated,
)
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.node_classes import node_classes
from podyard_service.engine.state.view import View
from podyard_service.plugins.scaling import relative

_Taints = tuple[tuple[Taint, ...], tuple[Taint, ...]]  # a node's own, and its conditions'
_NONE: _Taints = (), ()


class TaintToleration(Plugin):
    """Filters by taints with one of `effects`, and scores by PreferNoSchedule taints.

    With `conditions`, the taints that stand for a node's conditions count in the filter too.
    """

    wakes_on = Event.NODE_TAINTS
    by_family = True

    def __init__(
        self,
        name: str = "TaintToleration",
        scale: int = 100,
        effects: Collection[str] = (NO_SCHEDULE, NO_EXECUTE),
        conditions: bool = True,
    ) -> None:
        self.name = name
        self._scale = scale
        self._effects = effects
        self._conditions = conditions

    def filter(self, context: Context) -> Filter | None:
        rejected = self.rejected_nodes(context.cluster, context.family)
        return _Tainted(self, context, rejected) if rejected.any() else None

    def scorer(self, context: Context) -> Scorer:
        tolerations = context.family.tolerations

        def count(taints: _Taints) -> int:
            own, _ = taints
            soft = (each for each in own if each.effect == PREFER_NO_SCHEDULE)
            return len(untolerated(soft, tolerations))

        raw = node_classes(context.cluster, _taints, _NONE).numbers(count)
        return relative(raw, self._scale, reverse=True)

    def rejected_nodes(self, cluster: Cluster, family: Family) -> Mask:
        """The nodes with a taint that keeps the family's pods off."""
        nodes = node_classes(cluster, _taints, _NONE)
        return nodes.where(lambda taints: self.blocking_taints(taints, family))

    def blocking_taints(self, taints: _Taints, family: Family) -> list[Taint]:
        """Those of a node's taints that keep the family's pods off."""
        own, from_conditions = taints
        if not self._conditions:
            from_conditions = ()
        elif not family.flags.best_effort:
            from_conditions = tuple(each for each in from_conditions if each.key != MEMORY_PRESSURE)
        hard = dict.fromkeys(
            each for each in (*own, *from_conditions) if each.effect in self._effects
        )
        return untolerated(hard, family.tolerations)


class _Tainted(FixedFilter):
    """Rejects tainted nodes, and names the taints for Explain."""

    def __init__(self, plugin: TaintToleration, context: Context, rejected: Mask) -> None:
        super().__init__("node(s) had untolerated taint(s)", rejected)
        self._plugin = plugin
        self._context = context

    def detail(self, view: View) -> str:
        taints = _taints(self._context.cluster.node_at(view.only_row()))
        blocking_taints = self._plugin.blocking_taints(taints, self._context.family)
        return f"does not tolerate {', '.join(map(str, blocking_taints))}"


def _taints(node: Node) -> _Taints:
    return node.taints, node.condition_taints
