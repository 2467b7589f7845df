"""VolumeBinding: the node must reach the pod's bound volumes, and have one for each other claim."""

from collections.abc import Iterable, Iterator

import numpy as np

from podyard._internal.kinds import ApiObject
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim, StorageClass
from podyard_service.engine.framework.hooks import ReservesObjects
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Unplaceable,
)
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.selectors import Requirement, Selector
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.node_labels import nodes_matching, nodes_named
from podyard_service.engine.state.view import View
from podyard_service.engine.volumes.storage import (
    NO_PROVISIONER,
    SELECTED_NODE,
    Storage,
    bound_pair,
    is_bound,
)
from podyard_service.engine.volumes.volume_pool import stated_size
from podyard_service.plugins.volumes.matching import match_claims, nodes_reaching
from podyard_service.plugins.volumes.pod_claims import claims_of

_UNMATCHED = "node(s) didn't find available persistent volumes to bind"
_MISSING = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class VolumeBinding(Plugin):
    """Filters nodes by the pod's claims, and binds the waiting claims along with the pod."""

    name = "VolumeBinding"
    wakes_on = Event.NODE_LABELS | Event.STORAGE
    by_family = True
    _out_of_reach = "node(s) didn't match PersistentVolume's node affinity"

    def filter(self, context: Context) -> Filter | None:
        if not context.family.claims:
            return None
        claims = list(map(_usable, claims_of(context)))
        storage = Storage.of(context.cluster.objects)
        if not all(is_bound(claim) or storage.waits_for_pod(claim) for claim in claims):
            raise Unplaceable("pod has unbound immediate PersistentVolumeClaims")
        return _Binding(context.cluster, claims, self._out_of_reach)


class CheckVolumeBinding(VolumeBinding):
    """VolumeBinding under the name and the wording of the classic profile."""

    name = "CheckVolumeBinding"
    _out_of_reach = "node(s) had volume node affinity conflict"


def _usable(claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    """Return the claim, or raise Unplaceable if it is lost or being deleted."""
    subject = f'persistentvolumeclaim "{claim.metadata.name}"'
    if claim.status.phase == "Lost":
        volume = claim.spec.volume_name
        raise Unplaceable(f'{subject} bound to non-existent persistentvolume "{volume}"')
    if claim.metadata.HasField("deletion_timestamp"):
        raise Unplaceable(f"{subject} is being deleted")
    return claim


class _Binding(Filter, ReservesObjects):
    """Rejects the nodes on which some claim cannot be served, and reserves volumes on a bind."""

    reach = Reach.NODE

    def __init__(
        self, cluster: Cluster, claims: list[PersistentVolumeClaim], out_of_reach: str
    ) -> None:
        self._cluster = cluster
        self._storage = storage = Storage.of(cluster.objects)
        # Each is a reason, the nodes where it applies, and the claim that it is about.
        self._faults: list[tuple[str, Mask, PersistentVolumeClaim]] = []
        reached = cluster.present
        for claim in filter(is_bound, claims):
            volume = storage.volume(claim.spec.volume_name)
            if volume is None:
                self._faults.append((_MISSING, reached, claim))
                break
            near = nodes_reaching(cluster, volume.spec.node_affinity)
            self._faults.append((out_of_reach, ~near, claim))
            reached = reached & near

        waiting = [claim for claim in claims if not is_bound(claim)]
        self._matches = match_claims(cluster, [each for each in waiting if not _selected(each)])
        for match in self._matches:
            served = match.found | _provisioned(cluster, storage.class_of(match.claim))
            self._faults.append((_UNMATCHED, ~served, match.claim))
        for claim in filter(_selected, waiting):
            pinned = nodes_named(cluster, [_selected(claim)])
            served = pinned & _provisioned(cluster, storage.class_of(claim))
            self._faults.append((_UNMATCHED, ~served, claim))

    def check(self, view: View) -> Iterable[Rejection]:
        rejected: dict[str, Mask] = {}
        for reason, nodes, _ in self._faults:
            rejected[reason] = rejected[reason] | nodes if reason in rejected else nodes
        return (Rejection(why, view.take(nodes), final=True) for why, nodes in rejected.items())

    def reserve(self, row: int) -> Iterator[ApiObject]:
        for match in self._matches:
            if volume := match.volume_at(row):
                yield from bound_pair(volume, match.claim)
            else:
                claim = copied(match.claim)
                claim.metadata.annotations[SELECTED_NODE] = self._cluster.node_at(row).name
                yield claim

    def detail(self, view: View) -> str:
        row = view.only_row()
        return "; ".join(
            f"claim {claim.metadata.name} {self._problem(claim, row)}"
            for _, nodes, claim in self._faults
            if nodes[row]
        )

    def _problem(self, claim: PersistentVolumeClaim, row: int) -> str:
        """Why the claim cannot be served on the row's node, for Explain."""
        if name := claim.spec.volume_name:
            volume = self._storage.volume(name)
            return f"has volume {name}, which {_needs(volume) if volume else 'does not exist'}"
        selected = _selected(claim)
        class_name = claim.spec.storage_class_name
        if selected and selected != self._cluster.node_at(row).name:
            return f"is pinned to node {selected}"
        source = self._storage.class_of(claim)
        creation = f"class {class_name} creates none{' here' if _provisions(source) else ''}"
        if selected:
            return f"waits for a new volume, but {creation}"
        for volume in self._storage.held_for(claim):
            if not nodes_reaching(self._cluster, volume.spec.node_affinity)[row]:
                return f"has volume {volume.metadata.name} reserved, which {_needs(volume)}"
        wanted = [stated_size(claim), *claim.spec.access_modes]
        if claim.spec.volume_mode == "Block":
            wanted.append("Block")
        if selector := Selector.of(claim.spec.selector):
            wanted.append(f"with {selector}")
        return f"needs {' '.join(wanted)}, but no such volume is left here and {creation}"


def _selected(claim: PersistentVolumeClaim) -> str:
    """The node for which the claim's volume is being provisioned, or ""."""
    return claim.metadata.annotations.get(SELECTED_NODE, "")


def _needs(volume: PersistentVolume) -> str:
    """A volume's node affinity in words, for Explain."""
    terms = (
        Selector.stated((*term.match_expressions, *term.match_fields))
        for term in volume.spec.node_affinity.required.node_selector_terms
    )
    return f"needs {' or '.join(map(str, filter(None, terms))) or 'a node that cannot exist'}"


def _provisions(source: StorageClass | None) -> bool:
    """Whether the class can have volumes created."""
    return source is not None and source.provisioner not in ("", NO_PROVISIONER)


def _provisioned(cluster: Cluster, source: StorageClass | None) -> Mask:
    """The nodes for which the class can have a volume created."""
    allowed = np.zeros(cluster.size, bool)
    if source is None or not _provisions(source):
        return allowed
    for term in source.allowed_topologies:
        labels = term.match_label_expressions
        if selector := Selector(Requirement(e.key, "In", frozenset(e.values)) for e in labels):
            allowed |= nodes_matching(cluster, selector)
    return allowed if source.allowed_topologies else cluster.present
