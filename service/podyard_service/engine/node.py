"""A node in the engine, and how an operator's changes lie over its registration."""

from __future__ import annotations

from typing import TYPE_CHECKING

from podyard.v1 import node_pb2
from podyard_service.engine.requests import Amounts, amounts

if TYPE_CHECKING:
    from podyard_service.engine.pod import Pod

DEFAULT_POD_SLOTS = 110


class Node:
    __slots__ = ("allocatable", "gone", "labels", "message", "name", "patch", "pods", "row")

    allocatable: Amounts
    labels: dict[str, str]
    message: node_pb2.Node

    def __init__(self, message: node_pb2.Node, patch: bytes = b"") -> None:
        self.name = message.metadata.name
        self.row = -1  # its index in the cluster's columns
        self.patch = patch  # a NodePatch: all that operators have changed
        self.pods: dict[Pod, None] = {}
        self.gone = False
        self.describe(message)

    def describe(self, message: node_pb2.Node) -> None:
        self.message = message
        self.labels = dict(message.metadata.labels.items())
        self.allocatable = amounts(message.status.allocatable)

    @property
    def instance(self) -> str:
        """The agent instance that owns it; empty if it never had an agent."""
        return self.message.status.agent_instance


def described(source: node_pb2.Node, patch: node_pb2.NodePatch) -> node_pb2.Node:
    """A copy of `source` with its defaults filled in and `patch` applied."""
    message = node_pb2.Node()
    message.CopyFrom(source)
    labels, status = message.metadata.labels, message.status
    for resource in status.capacity:
        if resource not in status.allocatable:
            status.allocatable[resource] = status.capacity[resource]
    if "pods" not in status.allocatable:
        status.allocatable["pods"] = str(DEFAULT_POD_SLOTS)
    for key in patch.remove_labels:
        labels.pop(key, None)
    labels.update(patch.set_labels)
    status.allocatable.update(patch.set_allocatable)
    return message


def followed_by(earlier: node_pb2.NodePatch, later: node_pb2.NodePatch) -> node_pb2.NodePatch:
    """One patch with the effect of both."""
    both = node_pb2.NodePatch()
    both.CopyFrom(earlier)
    for key in later.remove_labels:
        both.set_labels.pop(key, None)
    both.set_labels.update(later.set_labels)
    removed = {*earlier.remove_labels, *later.remove_labels} - set(both.set_labels)
    both.remove_labels[:] = sorted(removed)
    both.set_allocatable.update(later.set_allocatable)
    return both
