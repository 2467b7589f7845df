"""A node in the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from podyard.v1 import node_pb2
from podyard_service.engine.model.node_sources import NodeSources
from podyard_service.engine.model.outage import Outage
from podyard_service.engine.model.resources import Amounts, amounts
from podyard_service.engine.model.taints import Taint, condition_taints, no_execute_taints

if TYPE_CHECKING:
    from podyard_service.engine.model.pod import Pod


class Node:
    """A node's message, the parts of it that scheduling reads, and the node's bound pods.

    Invariants:
    - `labels`, `allocatable`, `address`, `silent_since`, `outages` and the taints are derived from
      `message`, by `load_message`.
    - `Cluster` sets `row` and keeps `pods`: a pod is in `pods` exactly if its `node` is this one.
    """

    __slots__ = (
        "address",
        "allocatable",
        "condition_taints",
        "labels",
        "message",
        "name",
        "no_execute_taints",
        "outages",
        "pods",
        "removed",
        "row",
        "silent_since",
        "sources",
        "taints",
    )

    allocatable: Amounts
    labels: dict[str, str]
    message: node_pb2.Node
    outages: tuple[Outage, ...]  # in order of start
    silent_since: float | None  # when its lease ran out
    taints: tuple[Taint, ...]  # those of its spec
    condition_taints: tuple[Taint, ...]  # the NoSchedule taints that its conditions stand for
    no_execute_taints: dict[Taint, float]  # NoExecute taints of both kinds, and since when

    def __init__(self, message: node_pb2.Node, sources: NodeSources) -> None:
        self.name = message.metadata.name
        self.row = -1  # its index in the cluster's columns
        self.sources = sources
        self.pods: dict[Pod, None] = {}  # those bound to it, in the order in which they came
        self.removed = False
        self.load_message(message)

    def load_message(self, message: node_pb2.Node) -> None:
        """Take a new message. The columns follow only with `Cluster.update_node`."""
        self.message = message
        self.labels = dict(message.metadata.labels.items())
        self.allocatable = amounts(message.status.allocatable)
        self.silent_since = None
        if message.status.HasField("silent_since"):
            self.silent_since = message.status.silent_since.ToMicroseconds() / 1e6
        addresses = sorted(message.status.addresses, key=lambda each: each.type != "InternalIP")
        self.address = addresses[0].address if addresses else self.name
        self.outages = tuple(map(Outage.of, message.spec.outages))
        self.taints = tuple(Taint(t.key, t.value, t.effect) for t in message.spec.taints)
        self.condition_taints = tuple(taint for taint, _ in condition_taints(message))
        self.no_execute_taints = (
            no_execute_taints(message) if self.taints or self.condition_taints else {}
        )

    @property
    def agent_instance(self) -> str:
        """The agent instance that owns the node; empty if it never had an agent."""
        return self.message.status.agent_instance
