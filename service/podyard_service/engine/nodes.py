"""Nodes joining, changing and leaving, and agents taking charge of them."""

from collections.abc import Collection, Iterable, Sequence
from random import Random

from podyard.v1 import node_pb2, pod_pb2
from podyard_service.engine.changes import Changes, Evict
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.framework import Event
from podyard_service.engine.identity import new_uid
from podyard_service.engine.lifecycle import Lifecycle
from podyard_service.engine.node import Node, described, followed_by
from podyard_service.engine.parked import Parked
from podyard_service.engine.pod import Eviction
from podyard_service.engine.refusals import NotFound, WrongState

_NO_PATCH = node_pb2.NodePatch()


class Nodes:
    def __init__(
        self, cluster: Cluster, parked: Parked, lifecycle: Lifecycle, changes: Changes, rng: Random
    ) -> None:
        self._cluster = cluster
        self._parked = parked
        self._lifecycle = lifecycle
        self._changes = changes
        self._rng = rng

    def find(self, name: str) -> Node:
        node = self._cluster.nodes.get(name)
        if node is None:
            raise NotFound(f"node {name} not found")
        return node

    def register(self, messages: Iterable[node_pb2.Node], now: float) -> tuple[int, int]:
        """Returns how many nodes were new, and how many changed."""
        created = updated = 0
        for message in messages:
            if node := self._cluster.nodes.get(message.metadata.name):
                updated += self._redescribe(
                    node, message, node_pb2.NodePatch.FromString(node.patch)
                )
            else:
                self._add(described(message, _NO_PATCH), now)
                created += 1
        return created, updated

    def update(self, name: str, patch: node_pb2.NodePatch) -> Node:
        node = self.find(name)
        earlier = node_pb2.NodePatch.FromString(node.patch)
        both = followed_by(earlier, patch)
        if both != earlier:
            node.patch = both.SerializeToString()
            self._changes.nodes[node] = None
        self._redescribe(node, node.message, patch)
        return node

    def delete(self, name: str, force: bool, now: float) -> int:
        """Returns how many attempts were lost with the node."""
        node = self.find(name)
        pods = list(node.pods)
        if pods and not force:
            raise WrongState(
                f"node {name} holds {len(pods)} pod(s); end them first, or force the deletion"
            )
        message = f"node {name} was deleted"
        for pod in pods:
            eviction = Eviction(pod_pb2.CAUSE_NODE_LOST, message, now + pod.template.grace)
            self._changes.evicts.append(Evict(name, pod.uid, pod.attempts[-1].number, eviction))
            self._lifecycle.lose(pod, message, now)
        self._cluster.remove(node)
        self._parked.wake(Event.NODE_SET)
        node.gone = True
        self._changes.nodes[node] = None
        return len(pods)

    def attach(
        self, nodes: Sequence[Node], instance: str, held: Collection[tuple[str, int]], now: float
    ) -> None:
        """Give nodes to an agent instance that holds these (uid, attempt) pairs.

        An attempt that may have started is never started again: if the agent lacks it, it is lost.
        """
        for node in nodes:
            replaced = node.instance not in ("", instance)
            for pod in list(node.pods):
                attempt = pod.attempts[-1]
                if replaced:
                    self._lifecycle.lose(pod, f"another agent took over node {node.name}", now)
                elif attempt.started_at is not None and (pod.uid, attempt.number) not in held:
                    self._lifecycle.lose(pod, f"the agent of node {node.name} lost it", now)
            if node.instance != instance:
                node.message.status.agent_instance = instance
                self._changes.nodes[node] = None

    def _add(self, message: node_pb2.Node, now: float) -> None:
        message.metadata.uid = new_uid(self._rng, now)
        message.metadata.creation_timestamp.FromMicroseconds(int(now * 1e6))
        node = Node(message)
        self._cluster.add(node)
        self._parked.wake(Event.NODE_SET)
        self._changes.nodes[node] = None

    def _redescribe(self, node: Node, source: node_pb2.Node, patch: node_pb2.NodePatch) -> bool:
        old, new = node.message, described(source, patch)
        new.metadata.uid, new.metadata.revision = old.metadata.uid, old.metadata.revision
        new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
        new.status.agent_instance = old.status.agent_instance
        if new == old:
            return False
        labels, allocatable = node.labels, node.allocatable
        node.describe(new)
        self._cluster.refresh(node)
        if node.labels != labels:
            self._parked.wake(Event.NODE_LABELS)
        if node.allocatable != allocatable:
            self._parked.wake(Event.NODE_CAPACITY)
        self._changes.nodes[node] = None
        return True
