"""When the pods of a node whose lease has run out may be given up."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from podyard_service.engine.model.node import Node
from podyard_service.engine.state.cluster import Cluster

_REFUSAL_SECONDS = 30.0  # an agent that was refused asks again well within this


class _NodeCounts(NamedTuple):
    """The nodes that have an agent."""

    rules_generation: int  # the cluster's, when they were counted
    unreachable_since: list[float]  # in order
    reachable: int


class UnreachableNodes:
    """Decides when an unreachable node's pods count as lost, so that they may run elsewhere.

    If most nodes become unreachable together, the fault is more likely the network's than theirs,
    and nothing is given up. Nodes that became so long before or after do not count either way.

    Invariants:
    - No pod is given up within `margin` of its node's lease running out, nor within a lease and a
      margin of `restart_leases`.
    - Nothing here is stored.
    """

    def __init__(self, cluster: Cluster, lease: float) -> None:
        self.lease = lease
        # The margin lets the rest of a mass outage show, and an agent finish killing its pods.
        self.margin = lease / 4
        self._cluster = cluster
        self._refused: dict[str, float] = {}  # by node: when its live agent was last turned away
        self._not_before = 0.0
        self._paused = False  # by a mass outage
        self._counts: _NodeCounts | None = None

    def restart_leases(self, start: float) -> None:
        """Give every agent a whole lease to come back, from `start`, which may lie ahead."""
        self._not_before = self.leases_end(start)

    def leases_end(self, now: float) -> float:
        """When an agent that is not heard after `now` has killed its at-most-once pods."""
        return max(now + self.lease + self.margin, self._not_before)

    def note_refusal(self, name: str, now: float) -> None:
        """Note that the node's agent lives but may not join, so its pods may still be running."""
        self._refused[name] = now

    def forget_refusal(self, name: str) -> None:
        self._refused.pop(name, None)

    def note_new_agent(self) -> None:
        """Note that a node has got its first agent, or another one."""
        self._counts = None

    def note_return(self, now: float) -> None:
        """Note that a node is back. After a mass outage the others are likely to follow."""
        if self._paused:
            self._paused = False
            self.restart_leases(now)

    def wait_until(self, node: Node, now: float) -> float | None:
        """None if the unreachable node's pods may be given up now; otherwise when to ask again."""
        since = node.silent_since
        assert since is not None
        earliest = max(since + self.margin, self._not_before)
        if now < earliest:
            return earliest
        if now < self._refused.get(node.name, -math.inf) + max(self.lease, _REFUSAL_SECONDS):
            return now + self.lease
        counts, window = self._count_nodes(), 2 * self.lease
        times = counts.unreachable_since
        together = bisect_right(times, since + window) - bisect_left(times, since - window)
        if together > max(counts.reachable, 1):
            self._paused = True
            return now + self.lease
        return None

    def _count_nodes(self) -> _NodeCounts:
        generation = self._cluster.rules_generation
        if self._counts is None or self._counts.rules_generation != generation:
            nodes = [node for node in self._cluster.nodes.values() if node.agent_instance]
            times = sorted(node.silent_since for node in nodes if node.silent_since is not None)
            self._counts = _NodeCounts(generation, times, reachable=len(nodes) - len(times))
        return self._counts
