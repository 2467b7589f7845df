"""When the pods of a node whose agent has gone silent may be given up."""

import math
from bisect import bisect_left, bisect_right

from podyard_service.engine.model.node import Node
from podyard_service.engine.state.cluster import Cluster

_DISPUTE_SECONDS = 30.0  # a refused agent asks again well within this


class UnreachableNodes:
    """If most nodes fall silent together, the fault is more likely the network's than theirs.

    Nodes that fell silent long before or after do not count either way.
    """

    def __init__(self, cluster: Cluster, lease: float) -> None:
        self.lease = lease
        # It lets the rest of a mass silence show, and an agent finish killing its pods.
        self.margin = lease / 4
        self.disputed: dict[str, float] = {}  # when each node's agent was last refused its history
        self._cluster = cluster
        self._calm_until = 0.0
        self._paused = False
        self._counted: tuple[int, list[float], int] | None = None

    def recount(self) -> None:
        """A node has got its first agent, or another one."""
        self._counted = None

    def restart_leases(self, now: float) -> None:
        """Give every agent a whole lease to come back."""
        self._calm_until = now + self.lease + self.margin

    def wait_until(self, node: Node, now: float) -> float | None:
        """None if the silent node's pods may be given up now; otherwise when to ask again."""
        assert node.silent_since is not None
        earliest = max(node.silent_since + self.margin, self._calm_until)
        if now < earliest:
            return earliest
        if now < self.disputed.get(node.name, -math.inf) + max(self.lease, _DISPUTE_SECONDS):
            return now + self.lease
        if self._counted is None or self._counted[0] != self._cluster.rules_generation:
            self._counted = self._cluster.rules_generation, *self._count_nodes()
        _, times, healthy = self._counted
        since, window = node.silent_since, 2 * self.lease
        together = bisect_right(times, since + window) - bisect_left(times, since - window)
        if together > max(healthy, 1):
            self._paused = True
            return now + self.lease
        return None

    def note_return(self, now: float) -> None:
        """A node is back. After a mass silence the others are likely to follow."""
        if self._paused:
            self._paused = False
            self.restart_leases(now)

    def _count_nodes(self) -> tuple[list[float], int]:
        nodes = [node for node in self._cluster.nodes.values() if node.agent_instance]
        times = sorted(node.silent_since for node in nodes if node.silent_since is not None)
        return times, len(nodes) - len(times)
