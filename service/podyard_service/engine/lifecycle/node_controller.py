"""Nodes joining, changing and leaving, and agents taking charge of them."""

from collections.abc import Collection, Iterable, Sequence
from random import Random

from podyard.v1 import node_pb2, pod_pb2
from podyard_service.engine.errors import Invalid, NotFound, WrongState
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.model.changes import Changes, Evict
from podyard_service.engine.model.identity import new_uid
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.node_sources import NodeSources, mark_silent, stamp
from podyard_service.engine.model.pod import Eviction
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster

MAX_NODE_BYTES = 2**20  # of its descriptions and patches together


class NodeController:
    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        objects: ObjectController,
        changes: Changes,
        rng: Random,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._lifecycle = lifecycle
        self._objects = objects
        self._changes = changes
        self._rng = rng

    def find(self, name: str) -> Node:
        node = self._cluster.nodes.get(name)
        if node is None:
            raise NotFound(f"node {name} not found")
        return node

    def register(
        self,
        messages: Iterable[node_pb2.Node],
        now: float,
        *,
        by_agent: bool = False,
        dry_run: bool = False,
    ) -> tuple[int, int]:
        """All or none. Returns how many nodes were new, and how many changed."""
        restate = NodeSources.with_report if by_agent else NodeSources.with_registration
        news = []
        resources: set[str] = set()
        for message in messages:
            resources.update(message.status.capacity, message.status.allocatable)
            node = self._cluster.nodes.get(message.metadata.name)
            sources = restate(node.sources if node else NodeSources(), message)
            _check_size("nodes", message.metadata.name, sources)
            news.append((node, sources))
        self._cluster.check_room_for(resources)
        updated = 0
        for node, sources in news:
            if node is None:
                if not dry_run:
                    self._add(sources, now)
            elif dry_run:
                updated += _described(node, sources, node.silent_since, now) != node.message
            else:
                updated += self._redescribe(node, sources, now)
        return sum(node is None for node, _ in news), updated

    def update(self, name: str, patch: node_pb2.NodePatch, now: float) -> Node:
        node = self.find(name)
        sources = node.sources.with_patch(patch)
        _check_size("patch", name, sources)
        self._cluster.check_room_for(patch.set_allocatable)
        self._redescribe(node, sources, now)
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
            grace = 0 if pod.template.parsed.at_most_once else pod.template.parsed.grace
            eviction = Eviction(pod_pb2.CAUSE_NODE_LOST, message, now + grace)
            self._changes.evicts.append(Evict(name, pod.uid, pod.attempts[-1].number, eviction))
            self._lifecycle.lose(pod, message, now, may_live=bool(node.agent_instance))
        for pod in list(self._cluster.nominees.by_row.get(node.row, ())):
            self._queue.nominate(pod, None)
        self._lifecycle.unreachable.disputed.pop(name, None)
        self._cluster.remove_node(node)
        self._objects.forget_node(name, now)
        self._queue.nodes_changed()
        node.removed = True
        self._changed(node)
        return len(pods)

    def attach(
        self,
        nodes: Sequence[Node],
        instance: str,
        held: Collection[tuple[str, int]],
        now: float,
        ahead: bool = False,
    ) -> None:
        """Give nodes to an agent instance that holds these (uid, attempt) pairs.

        An attempt that may have started is never started again: if the agent lacks it, it is lost.
        If the agent is `ahead` of a database that was restored, any attempt may have started.
        """
        for node in nodes:
            replaced = node.agent_instance not in ("", instance)
            for pod in list(node.pods):
                attempt = pod.attempts[-1]
                if replaced:
                    self._lifecycle.lose(pod, f"another agent took over node {node.name}", now)
                elif (ahead or attempt.started_at is not None) and (
                    pod.uid,
                    attempt.number,
                ) not in held:
                    self._lifecycle.lose(pod, f"the agent of node {node.name} lost it", now)
            if node.agent_instance != instance:
                node.message.status.agent_instance = instance
                self._changed(node)
                self._lifecycle.unreachable.recount()
            self._lifecycle.unreachable.disputed.pop(node.name, None)
            if node.silent_since is not None:
                self._describe(node, _described(node, node.sources, None, now))
                self._lifecycle.unreachable.note_return(now)

    def mark_unreachable(self, name: str, now: float) -> None:
        """The node's lease has run out."""
        node = self._cluster.nodes.get(name)
        if node and node.agent_instance and node.silent_since is None:
            self._describe(node, _described(node, node.sources, now, now))
            for pod in node.pods:
                if eviction := pod.attempts[-1].eviction:
                    self._lifecycle.grace_periods.set(pod, eviction.deadline)

    def _add(self, sources: NodeSources, now: float) -> None:
        message = sources.described()
        stamp(message, node_pb2.Node(), now)
        message.metadata.uid = new_uid(self._rng, now)
        message.metadata.creation_timestamp.FromMicroseconds(int(now * 1e6))
        node = Node(message, sources)
        self._cluster.add_node(node)
        self._queue.nodes_changed(node)
        self._changed(node)

    def _redescribe(self, node: Node, sources: NodeSources, now: float) -> bool:
        if sources.says_as_much_as(node.sources):
            return False
        self._changed(node)
        node.sources = sources
        new = _described(node, sources, node.silent_since, now)
        if new == node.message:
            return False
        self._describe(node, new)
        return True

    def _describe(self, node: Node, new: node_pb2.Node) -> None:
        self._changed(node)
        old, no_execute_taints = node.message, node.no_execute_taints
        node.load_message(new)
        if events := _events(old, new):
            self._cluster.update_node(node)
            self._queue.wake(events)
        if node.no_execute_taints != no_execute_taints:
            for pod in node.pods:
                self._lifecycle.review_taints(pod, node)

    def _changed(self, node: Node) -> None:
        """Call this before its labels change."""
        self._changes.nodes.setdefault(node, node.labels)


def _check_size(field: str, name: str, sources: NodeSources) -> None:
    if sum(map(len, sources)) > MAX_NODE_BYTES:
        raise Invalid(field, f"would make node {name} larger than {MAX_NODE_BYTES} bytes")


def _described(
    node: Node, sources: NodeSources, silent_since: float | None, now: float
) -> node_pb2.Node:
    old, new = node.message, sources.described()
    if silent_since is not None:
        mark_silent(new, silent_since)
    stamp(new, old, now)
    new.metadata.uid, new.metadata.revision = old.metadata.uid, old.metadata.revision
    new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
    new.status.agent_instance = old.status.agent_instance
    return new


def _events(old: node_pb2.Node, new: node_pb2.Node) -> Event:
    """A condition's message may change often, and means nothing to scheduling."""
    events = Event(0)
    if old.metadata.labels != new.metadata.labels:
        events |= Event.NODE_LABELS
    if old.status.allocatable != new.status.allocatable:
        events |= Event.NODE_CAPACITY
    health = [{c.type: c.status for c in each.status.conditions} for each in (old, new)]
    if old.spec != new.spec or health[0] != health[1]:
        events |= Event.NODE_TAINTS
    if (
        old.metadata.annotations != new.metadata.annotations
        or old.status.images != new.status.images
    ):
        events |= Event.NODE_OTHER
    return events
