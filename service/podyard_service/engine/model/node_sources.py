"""A node's description, from its registration, its agent's report and its operators' patches."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from podyard.v1.node_pb2 import Node, NodePatch, NodeStatus, Taint
from podyard_service.engine.model.outage import Outage
from podyard_service.engine.model.taints import EFFECTS, NO_EXECUTE, NO_SCHEDULE, UNREACHABLE
from podyard_service.engine.model.timestamps import set_time

DEFAULT_POD_SLOTS = 110

_SILENT = "AgentSilent"


class NodeSources(NamedTuple):
    """The three sources of a node's description, serialised.

    The registration and the report never state the same thing: the later one takes it over.
    """

    registered: bytes = b""  # a Node, from RegisterNodes
    reported: bytes = b""  # a Node, from its agent
    patch: bytes = b""  # a NodePatch, which lies over both

    def with_registration(self, node: Node) -> "NodeSources":
        reported = _without_restated(self.reported, node)
        return self._replace(registered=_serialised(node), reported=reported)._pruned()

    def with_report(self, node: Node) -> "NodeSources":
        registered = _without_restated(self.registered, node)
        return self._replace(registered=registered, reported=_serialised(node))._pruned()

    def with_patch(self, patch: NodePatch) -> "NodeSources":
        """The sources after an operator's patch.

        Its conditions and images join the registration, so a later report can replace them.
        """
        sources = self.without_outages_ended(math.inf) if patch.clear_outages else self
        earlier = NodePatch.FromString(b"" if patch.reset else sources.patch)
        if patch.set_conditions or patch.HasField("images"):
            facts = Node(
                status=NodeStatus(conditions=patch.set_conditions, images=patch.images.items)
            )
            images = patch.HasField("images")
            registered = _without_restated(sources.registered, facts, images) + _serialised(facts)
            reported = _without_restated(sources.reported, facts, images)
            sources = NodeSources(registered=registered, reported=reported)
        return sources._replace(patch=_serialised(_followed_by(earlier, patch)))._pruned()

    def without_outages_ended(self, time: float) -> "NodeSources":
        """The sources without the outages that are over by then. At math.inf all are."""

        def is_over(outage: Any) -> bool:
            return Outage.of(outage).end <= time

        registered, reported = Node.FromString(self.registered), Node.FromString(self.reported)
        patch = NodePatch.FromString(self.patch)
        for outages in (registered.spec.outages, reported.spec.outages, patch.add_outages):
            _drop(outages, is_over)
        return NodeSources(_serialised(registered), _serialised(reported), _serialised(patch))

    def describes_same_node(self, other: "NodeSources") -> bool:
        """Whether the two differ at most in which source has stated what."""
        if self == other:
            return True
        if self.patch != other.patch:
            return False
        return self._replace(patch=b"").described() == other._replace(patch=b"").described()

    def described(self) -> Node:
        """The node that the sources describe together, without the fields that the server sets."""
        node = Node.FromString(self.registered + self.reported)
        labels, status = node.metadata.labels, node.status
        for resource in status.capacity:
            if resource not in status.allocatable:
                status.allocatable[resource] = status.capacity[resource]
        if "pods" not in status.allocatable:
            status.allocatable["pods"] = str(DEFAULT_POD_SLOTS)
        if self.patch:
            patch = NodePatch.FromString(self.patch)
            for key in patch.remove_labels:
                del labels[key]
            labels.update(patch.set_labels)
            for key in patch.remove_annotations:
                del node.metadata.annotations[key]
            node.metadata.annotations.update(patch.set_annotations)
            status.allocatable.update(patch.set_allocatable)
            _drop_taints(node.spec.taints, (*patch.remove_taints, *patch.set_taints))
            node.spec.taints.extend(patch.set_taints)
            if patch.HasField("unschedulable"):
                node.spec.unschedulable = patch.unschedulable
            node.spec.outages.extend(patch.add_outages)
            status.overrides.CopyFrom(patch)
        _merge_outages(node.spec.outages)
        if not node.spec.ListFields():
            node.ClearField("spec")
        return node

    def _pruned(self) -> "NodeSources":
        """The sources without the patch's removals that have nothing left to remove.

        So a removal hides nothing that is stated later.
        """
        if not self.patch:
            return self
        node = Node.FromString(self.registered + self.reported)
        patch = NodePatch.FromString(self.patch)
        patch.remove_labels[:] = [k for k in patch.remove_labels if k in node.metadata.labels]
        _drop(patch.remove_annotations, lambda key: key not in node.metadata.annotations)
        present = _taint_identities(node.spec.taints)
        _drop(patch.remove_taints, lambda taint: (taint.key, taint.effect) not in present)
        if not patch.unschedulable and not node.spec.unschedulable:
            patch.ClearField("unschedulable")
        return self._replace(patch=_serialised(patch))


def set_unreachable(node: Node, since: float) -> None:
    """Give a node whose lease has run out the taints and the condition that Kubernetes gives it."""
    clear_unreachable(node)
    set_time(node.status.silent_since, since)
    node.spec.taints.extend(Taint(key=UNREACHABLE, effect=e) for e in (NO_SCHEDULE, NO_EXECUTE))
    _drop(node.status.conditions, lambda condition: condition.type == "Ready")
    node.status.conditions.add(
        type="Ready", status="Unknown", reason=_SILENT, message="its agent has stopped answering"
    )


def clear_unreachable(node: Node) -> None:
    """Take away what `set_unreachable` has added."""
    _drop_taints(node.spec.taints, [Taint(key=UNREACHABLE)])
    _drop(node.status.conditions, lambda condition: condition.reason == _SILENT)
    node.status.ClearField("silent_since")


def set_transition_times(new: Node, old: Node, now: float) -> None:
    """Set the times of taints and conditions: as they were, or now for those that are new."""
    micros = int(now * 1e6)
    added = {(t.key, t.value): t.time_added for t in old.spec.taints if t.effect == NO_EXECUTE}
    for taint in new.spec.taints:
        if taint.effect == NO_EXECUTE:
            since = added.get((taint.key, taint.value))
            taint.time_added.FromMicroseconds(since.ToMicroseconds() if since else micros)
    changed = {(c.type, c.status): c.last_transition_time for c in old.status.conditions}
    for condition in new.status.conditions:
        since = changed.get((condition.type, condition.status))
        condition.last_transition_time.FromMicroseconds(since.ToMicroseconds() if since else micros)


def _serialised(message: Node | NodePatch) -> bytes:
    return message.SerializeToString(deterministic=True)


def _without_restated(data: bytes, newer: Node, images: bool = False) -> bytes:
    """A serialised Node without what a newer one states. With `images`, its images always go."""
    if not data:
        return data
    older = Node.FromString(data)
    for key in newer.metadata.labels:
        older.metadata.labels.pop(key, None)
    for key in newer.metadata.annotations:
        older.metadata.annotations.pop(key, None)
    for resource in (*newer.status.capacity, *newer.status.allocatable):
        older.status.capacity.pop(resource, None)
        older.status.allocatable.pop(resource, None)
    _drop_taints(older.spec.taints, newer.spec.taints)
    if newer.spec.outages:
        restated = set(map(_times, newer.spec.outages))
        _drop(older.spec.outages, lambda outage: _times(outage) in restated)
    types = {each.type for each in newer.status.conditions}
    _drop(older.status.conditions, lambda condition: condition.type in types)
    if images or newer.status.images:
        older.status.ClearField("images")
    if newer.status.addresses:
        older.status.ClearField("addresses")
    if newer.metadata.owner_references:
        older.metadata.ClearField("owner_references")
    return _serialised(older)


def _followed_by(earlier: NodePatch, later: NodePatch) -> NodePatch:
    """Change `earlier` so that it has the lasting effects of both patches, and return it."""
    for kind in ("labels", "annotations"):
        added, removed = getattr(earlier, f"set_{kind}"), getattr(earlier, f"remove_{kind}")
        for key in getattr(later, f"remove_{kind}"):
            added.pop(key, None)
            removed.append(key)
        added.update(getattr(later, f"set_{kind}"))
        removed[:] = sorted(set(removed) - set(added))
    earlier.set_allocatable.update(later.set_allocatable)
    if later.HasField("unschedulable"):
        earlier.unschedulable = later.unschedulable
    earlier.add_outages.extend(later.add_outages)
    _merge_outages(earlier.add_outages)

    _drop_taints(earlier.set_taints, (*later.remove_taints, *later.set_taints))
    earlier.set_taints.extend(later.set_taints)
    earlier.set_taints.sort(key=lambda taint: (taint.key, taint.effect))
    gone = _taint_identities((*earlier.remove_taints, *later.remove_taints))
    earlier.ClearField("remove_taints")
    for key, effect in sorted(gone - _taint_identities(earlier.set_taints)):
        earlier.remove_taints.add(key=key, effect=effect)
    return earlier


def _times(message: Any) -> tuple[float, float]:
    """An outage's start and end, which identify it."""
    outage = Outage.of(message)
    return outage.start, outage.end


def _merge_outages(outages: Any) -> None:
    """Sort a repeated field of outages, and keep only the last of those with the same times."""
    if len(outages) > 1:
        outages.sort(key=_times)
        for index in reversed(range(len(outages) - 1)):
            if _times(outages[index]) == _times(outages[index + 1]):
                del outages[index]


def _taint_identities(taints: Iterable[Taint]) -> set[tuple[str, str]]:
    """The key and effect of each taint. A taint without an effect stands for all effects."""
    identities: set[tuple[str, str]] = set()
    for taint in taints:
        effects = [taint.effect] if taint.effect else EFFECTS
        identities |= {(taint.key, effect) for effect in effects}
    return identities


def _drop_taints(taints: Any, unwanted: Iterable[Taint]) -> None:
    identities = _taint_identities(unwanted)
    _drop(taints, lambda taint: (taint.key, taint.effect) in identities)


def _drop(repeated: Any, unwanted: Callable[[Any], bool]) -> None:
    """Delete the unwanted elements of a repeated field."""
    for index in reversed(range(len(repeated))):
        if unwanted(repeated[index]):
            del repeated[index]
