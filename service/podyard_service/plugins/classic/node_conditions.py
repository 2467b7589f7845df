"""CheckNodeCondition and the three pressure checks. No toleration gets a pod past them."""

from collections.abc import Iterable

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
)
from podyard_service.engine.model.node import Node
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.node_classes import node_classes
from podyard_service.engine.state.view import View

_CORDON = "spec.unschedulable"
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


class CheckNodeCondition(Plugin):
    """Rejects the nodes that are not ready, have no network, or are cordoned."""

    name = "CheckNodeCondition"
    wakes_on = Event.NODE_TAINTS
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        reasons = {
            "Ready": "node(s) were not ready",
            "NetworkUnavailable": "node(s) had unavailable network",
            _CORDON: "node(s) were unschedulable",
        }
        return _filter_for(context.cluster, reasons)


class CheckNodePressure(Plugin):
    """Rejects the nodes under one kind of pressure. Memory pressure stops only best-effort pods."""

    wakes_on = Event.NODE_TAINTS

    def __init__(self, resource: str) -> None:
        """`resource` is Memory, Disk or PID."""
        self.name = f"CheckNode{resource}Pressure"
        self._reasons = {f"{resource}Pressure": f"node(s) had {resource.lower()} pressure"}
        self._best_effort_only = resource == "Memory"
        self.by_family = not self._best_effort_only

    def filter(self, context: Context) -> Filter | None:
        if self._best_effort_only and not context.shape.resources.best_effort_main:
            return None
        return _filter_for(context.cluster, self._reasons)


class _BadConditions(Filter):
    """Rejects the nodes that have some bad conditions, each with its own reason."""

    reach = Reach.NODE

    def __init__(self, cluster: Cluster, reasons: dict[str, str], nodes: dict[str, Mask]) -> None:
        self._cluster = cluster
        self._reasons = reasons
        self._nodes = nodes

    def check(self, view: View) -> Iterable[Rejection]:
        for condition, nodes in self._nodes.items():
            yield Rejection(self._reasons[condition], view.take(nodes), final=True)

    def detail(self, view: View) -> str:
        conditions = _bad_conditions(self._cluster.node_at(view.only_row()))
        return ", ".join(
            f"{name} is {status}" for name, status in conditions if name in self._nodes
        )


def _filter_for(cluster: Cluster, reasons: dict[str, str]) -> Filter | None:
    """A filter for the conditions in `reasons`, or None if no node has any of them."""
    known = cluster.derived.get_or_build(_index, lambda: _index(cluster))
    nodes = {condition: known[condition] for condition in reasons if condition in known}
    return _BadConditions(cluster, reasons, nodes) if nodes else None


def _index(cluster: Cluster) -> dict[str, Mask]:
    """For each bad condition that some node has, the nodes that have it."""
    classes = node_classes(cluster, _bad_conditions, tuple[tuple[str, str], ...]())

    def having(name: str) -> Mask:
        return classes.where(lambda conditions: name in dict(conditions))

    names = {name for conditions in classes.values for name, _ in conditions}
    return {name: having(name) for name in names}


def _bad_conditions(node: Node) -> tuple[tuple[str, str], ...]:
    """The type and status of each of the node's bad conditions. A cordon counts as one."""
    found = [
        (each.type, each.status)
        for each in node.message.status.conditions
        if (each.type == "Ready" and each.status != "True")
        or (each.type == "NetworkUnavailable" and each.status != "False")
        or (each.type in _PRESSURES and each.status == "True")
    ]
    if node.message.spec.unschedulable:
        found.append((_CORDON, "true"))
    return tuple(found)
