"""A node in the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from podyard.v1 import node_pb2
from podyard_service.engine.model.node_sources import Sources
from podyard_service.engine.model.resources import Amounts, amounts
from podyard_service.engine.model.taints import Taint, expelling, symptoms

if TYPE_CHECKING:
    from podyard_service.engine.model.pod import Pod


class Node:
    __slots__ = (
        "address",
        "allocatable",
        "expelling",
        "gone",
        "labels",
        "message",
        "name",
        "pods",
        "row",
        "silent_since",
        "sources",
        "symptoms",
        "taints",
    )

    allocatable: Amounts
    labels: dict[str, str]
    message: node_pb2.Node
    silent_since: float | None  # when its lease ran out
    taints: tuple[Taint, ...]  # those of its spec
    symptoms: tuple[Taint, ...]  # the NoSchedule taints that its conditions stand for
    expelling: dict[Taint, float]  # NoExecute taints of both kinds, and since when

    def __init__(self, message: node_pb2.Node, sources: Sources) -> None:
        self.name = message.metadata.name
        self.row = -1  # its index in the cluster's columns
        self.sources = sources
        self.pods: dict[Pod, None] = {}
        self.gone = False
        self.describe(message)

    def describe(self, message: node_pb2.Node) -> None:
        self.message = message
        self.labels = dict(message.metadata.labels.items())
        self.allocatable = amounts(message.status.allocatable)
        silent = message.status.HasField("silent_since")
        self.silent_since = message.status.silent_since.ToMicroseconds() / 1e6 if silent else None
        addresses = sorted(message.status.addresses, key=lambda each: each.type != "InternalIP")
        self.address = addresses[0].address if addresses else self.name
        self.taints = tuple(Taint(t.key, t.value, t.effect) for t in message.spec.taints)
        self.symptoms = tuple(taint for taint, _ in symptoms(message))
        self.expelling = expelling(message) if self.taints or self.symptoms else {}

    @property
    def instance(self) -> str:
        """The agent instance that owns it; empty if it never had an agent."""
        return self.message.status.agent_instance
