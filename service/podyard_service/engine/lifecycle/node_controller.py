"""Nodes joining, changing and leaving, and agents taking charge of them."""

from collections.abc import Collection, Iterable
from random import Random

from podyard.v1 import node_pb2, pod_pb2
from podyard_service.engine.errors import Invalid, NotFound, WrongState
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.lifecycle.object_controller import ObjectController
from podyard_service.engine.lifecycle.pod_lifecycle import PodLifecycle
from podyard_service.engine.lifecycle.unreachable_nodes import UnreachableNodes
from podyard_service.engine.model.changes import Changes, Evict
from podyard_service.engine.model.identity import new_uid
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.node_sources import (
    NodeSources,
    set_transition_times,
    set_unreachable,
)
from podyard_service.engine.model.outage import MAX_OUTAGES, Outage
from podyard_service.engine.model.pod import Eviction, Pod
from podyard_service.engine.model.status_reason import utc_text
from podyard_service.engine.model.timestamps import set_time
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster

MAX_NODE_BYTES = 2**20  # of its descriptions and patches together

_OUTAGES_ENDED_AT_A_TIME = 1000  # nodes


class NodeController:
    """Carries out the engine's commands about nodes and agents. `Cluster` holds the nodes.

    Invariants:
    - A node's message is what its sources describe, plus what the server sets.
    - A change that plugins can see updates the cluster's columns, and wakes the pods it may help.
    """

    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        lifecycle: PodLifecycle,
        unreachable: UnreachableNodes,
        objects: ObjectController,
        changes: Changes,
        rng: Random,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._lifecycle = lifecycle
        self._unreachable = unreachable
        self._objects = objects
        self._changes = changes
        self._rng = rng

    def find(self, name: str) -> Node:
        """The node of this name. Raises NotFound."""
        node = self._cluster.nodes.get(name)
        if node is None:
            raise NotFound(f"node {name} not found")
        return node

    def register(
        self, messages: Iterable[node_pb2.Node], now: float, by_agent: bool, dry_run: bool
    ) -> tuple[int, int]:
        """Add or redescribe nodes, all or none. Returns how many were new, and how many changed."""
        restate = NodeSources.with_report if by_agent else NodeSources.with_registration
        checked = []
        resources: set[str] = set()
        for message in messages:
            resources.update(message.status.capacity, message.status.allocatable)
            node = self._cluster.nodes.get(message.metadata.name)
            sources = restate(node.sources if node else NodeSources(), message)
            if message.spec.outages:
                sources = sources.without_outages_ended(now)
                _check_outage_count("nodes", message.metadata.name, sources)
            _check_size("nodes", message.metadata.name, sources)
            checked.append((node, sources))
        self._cluster.check_resource_names(resources)
        created = updated = 0
        for node, sources in checked:
            if node is None:
                created += 1
                if not dry_run:
                    self._add(sources, now)
            elif dry_run:
                updated += _new_message(node, sources, node.silent_since, now) != node.message
            else:
                updated += self._set_sources(node, sources, now)
        return created, updated

    def update(self, name: str, patch: node_pb2.NodePatch, now: float) -> Node:
        """Apply an operator's patch."""
        node = self.find(name)
        sources = node.sources.with_patch(patch)
        if patch.add_outages:
            _check_not_ended(patch, now)
            sources = sources.without_outages_ended(now)
            _check_outage_count("patch.add_outages", name, sources)
        _check_size("patch", name, sources)
        self._cluster.check_resource_names(patch.set_allocatable)
        self._set_sources(node, sources, now)
        return node

    def due(self) -> float | None:
        """When `end_outages` next has something to do."""
        ends = self._cluster.outages.ends()
        return ends[0] if ends else None

    def end_outages(self, now: float) -> None:
        """Remove the outages that are over, from a bounded number of nodes at a time."""
        if (due := self.due()) is not None and due <= now:
            for row in self._cluster.outages.ended(now)[:_OUTAGES_ENDED_AT_A_TIME]:
                node = self._cluster.node_at(row)
                self._set_sources(node, node.sources.without_outages_ended(now), now)

    def delete(self, name: str, force: bool, now: float) -> int:
        """Remove a node. Returns how many attempts were lost with it."""
        node = self.find(name)
        pods = list(node.pods)
        if pods and not force:
            raise WrongState(
                f"node {name} holds {len(pods)} pod(s); end them first, or force the deletion"
            )
        for pod in pods:
            self._lose_with_node(pod, node, now)
        for pod in list(self._cluster.nominees.by_row.get(node.row, ())):
            self._lifecycle.withdraw_nomination(pod)
        self._unreachable.forget_refusal(name)
        self._cluster.remove_node(node)
        self._objects.forget_node(name, now)
        self._queue.nodes_changed()
        node.removed = True
        self._changes.mark(node)
        return len(pods)

    def attach(
        self,
        node: Node,
        instance: str,
        held: Collection[tuple[str, int]],
        now: float,
        ahead: bool,
        version: str,
    ) -> None:
        """Give a node to an agent instance, as `Engine.attach_agent` describes."""
        replaced = node.agent_instance not in ("", instance)
        for pod in list(node.pods):
            attempt = pod.attempts[-1]
            may_have_started = ahead or attempt.started_at is not None
            if replaced:
                self._lifecycle.lose(pod, f"another agent took over node {node.name}", now)
            elif may_have_started and (pod.uid, attempt.number) not in held:
                self._lifecycle.lose(pod, f"the agent of node {node.name} lost it", now)
        if node.agent_instance != instance:
            self._changes.mark(node)
            node.message.status.agent_instance = instance
            self._unreachable.note_new_agent()
        if node.message.status.agent_version != version:
            self._changes.mark(node)
            node.message.status.agent_version = version
        self._unreachable.forget_refusal(node.name)
        if node.silent_since is not None:
            self._set_message(node, _new_message(node, node.sources, None, now))
            self._unreachable.note_return(now)

    def mark_unreachable(self, name: str, now: float) -> None:
        """Taint a node whose lease has run out, unless it is gone or is unreachable already."""
        node = self._cluster.nodes.get(name)
        if node and node.agent_instance and node.silent_since is None:
            self._set_message(node, _new_message(node, node.sources, now, now))
            # A grace period that ended while the agent could still answer counts again.
            for pod in node.pods:
                if eviction := pod.attempts[-1].eviction:
                    self._lifecycle.grace_periods.set(pod, eviction.deadline)

    def _lose_with_node(self, pod: Pod, node: Node, now: float) -> None:
        """End a pod's attempt on a node that is being deleted, and tell its agent to stop it."""
        parsed, message = pod.template.parsed, f"node {node.name} was deleted"
        queue = self._cluster.queue_tree.queue_of(pod.shape)
        grace = 0 if parsed.at_most_once else queue.allowed_grace(parsed.grace)
        eviction = Eviction(pod_pb2.CAUSE_NODE_LOST, message, now + grace)
        self._changes.evicts.append(Evict(node.name, pod.uid, pod.attempts[-1].number, eviction))
        self._lifecycle.lose(pod, message, now)
        if parsed.at_most_once and node.agent_instance and pod.sub_queue:
            # The agent may not hear of this, and then runs the attempt until its lease ends.
            safe_at = self._unreachable.leases_end(now)
            self._lifecycle.enqueue(pod, max(safe_at, pod.backoff_until or 0))

    def _add(self, sources: NodeSources, now: float) -> None:
        message = sources.described()
        set_transition_times(message, node_pb2.Node(), now)
        message.metadata.uid = new_uid(self._rng, now)
        set_time(message.metadata.creation_timestamp, now)
        node = Node(message, sources)
        self._cluster.add_node(node)
        self._queue.nodes_changed(node)
        self._changes.mark(node)

    def _set_sources(self, node: Node, sources: NodeSources, now: float) -> bool:
        """Replace a node's sources. Returns whether that changes its message."""
        if sources.describes_same_node(node.sources):
            return False
        self._changes.mark(node)
        node.sources = sources
        new = _new_message(node, sources, node.silent_since, now)
        if new == node.message:
            return False
        self._set_message(node, new)
        return True

    def _set_message(self, node: Node, new: node_pb2.Node) -> None:
        self._changes.mark(node)
        old, old_taints = node.message, node.no_execute_taints
        node.load_message(new)
        if events := _events(old, new):
            self._cluster.update_node(node)
            self._queue.wake(events)
        if node.no_execute_taints != old_taints:
            for pod in node.pods:
                self._lifecycle.review_taints(pod, node)


def _check_size(field: str, name: str, sources: NodeSources) -> None:
    if sum(map(len, sources)) > MAX_NODE_BYTES:
        raise Invalid(field, f"would make node {name} larger than {MAX_NODE_BYTES} bytes")


def _check_outage_count(field: str, name: str, sources: NodeSources) -> None:
    if len(sources.described().spec.outages) > MAX_OUTAGES:
        raise Invalid(field, f"would give node {name} more than {MAX_OUTAGES} planned outages")


def _check_not_ended(patch: node_pb2.NodePatch, now: float) -> None:
    for index, outage in enumerate(map(Outage.of, patch.add_outages)):
        if outage.end <= now:
            problem = f"{utc_text(outage.end)} has passed; it is {utc_text(now)}"
            raise Invalid(f"patch.add_outages[{index}].end_time", problem)


def _new_message(
    node: Node, sources: NodeSources, silent_since: float | None, now: float
) -> node_pb2.Node:
    """The message that the node would have with these sources."""
    old, new = node.message, sources.described()
    if silent_since is not None:
        set_unreachable(new, silent_since)
    set_transition_times(new, old, now)
    new.metadata.uid = old.metadata.uid
    new.metadata.revision = old.metadata.revision
    new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
    new.status.agent_instance = old.status.agent_instance
    new.status.agent_version = old.status.agent_version
    return new


def _events(old: node_pb2.Node, new: node_pb2.Node) -> Event:
    """The differences between two messages of a node that scheduling can see."""
    events = Event(0)
    if old.metadata.labels != new.metadata.labels:
        events |= Event.NODE_LABELS
    if old.status.allocatable != new.status.allocatable:
        events |= Event.NODE_CAPACITY
    if old.spec != new.spec or _conditions(old) != _conditions(new):
        events |= Event.NODE_TAINTS
    if (
        old.metadata.annotations != new.metadata.annotations
        or old.status.images != new.status.images
    ):
        events |= Event.NODE_OTHER
    return events


def _conditions(node: node_pb2.Node) -> dict[str, str]:
    """Each condition's status. Its message may change often, and means nothing to scheduling."""
    return {condition.type: condition.status for condition in node.status.conditions}
