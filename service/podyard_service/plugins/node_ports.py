"""NodePorts: no two pods on a node hold the same host port."""

from collections.abc import Iterable
from dataclasses import dataclass

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
)
from podyard_service.engine.model.shape import ANY_ADDRESS, Family, HostPort
from podyard_service.engine.state.counts import Anchors, Count
from podyard_service.engine.state.view import View


class NodePorts(Plugin):
    """Filters nodes for a pod that asks for host ports."""

    name = "NodePorts"
    wakes_on = Event.ROOM_FREED
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        return _Free(context) if context.family.ports else None


@dataclass(frozen=True)
class _Holders(Count):
    """Counts the pods that hold a port which clashes with one of `ports`."""

    ports: frozenset[HostPort]

    def weigh(self, family: Family) -> int:
        return any(_clash(own, other) for own in self.ports for other in family.ports)

    def anchors(self) -> Anchors:
        return [port.number for port in self.ports]


class _Free(Filter):
    """Rejects the nodes on which one of the pod's host ports is taken."""

    reach = Reach.OWN_PODS
    monotone = True

    def __init__(self, context: Context) -> None:
        self._cluster = context.cluster
        self._holders = _Holders(frozenset(context.family.ports))
        self._column = context.cluster.pod_counts.column(self._holders)

    def check(self, view: View) -> Iterable[Rejection]:
        reason = "node(s) didn't have free ports for the requested pod ports"
        yield Rejection(reason, view.total(self._column, self._holders) > 0)

    def detail(self, view: View) -> str:
        row = view.only_row()
        pods = *self._cluster.node_at(row).pods, *self._cluster.nominees.by_row.get(row, ())
        return ", ".join(
            f"port {own.number}/{own.protocol} is held by {pod}"
            for own in sorted(self._holders.ports)
            for pod in pods
            if any(_clash(own, other) for other in pod.shape.family.ports)
        )


def _clash(one: HostPort, other: HostPort) -> bool:
    if one.number != other.number or one.protocol != other.protocol:
        return False
    return one.address == other.address or ANY_ADDRESS in (one.address, other.address)
