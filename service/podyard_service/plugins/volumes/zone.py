"""VolumeZone: a bound volume's zone and region labels confine its pods."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from podyard.v1.volumes_pb2 import PersistentVolumeClaim
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    FixedFilter,
    Plugin,
    Unplaceable,
)
from podyard_service.engine.model.node import Node
from podyard_service.engine.state.node_classes import node_classes
from podyard_service.engine.state.view import View
from podyard_service.engine.volumes.storage import Storage
from podyard_service.plugins.volumes.pod_claims import claims_of

_ZONE = "topology.kubernetes.io/zone"
_REGION = "topology.kubernetes.io/region"
# Each key, and the one that is read in its place on a node that lacks it.
_KEYS = {
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    _ZONE: _ZONE,
    _REGION: _REGION,
}

_Location = tuple[tuple[str, str], ...]  # a node's zone and region labels
_NOWHERE: _Location = ()


class VolumeZone(Plugin):
    """Filters nodes by the zone and region labels of the pod's bound volumes."""

    name = "VolumeZone"
    wakes_on = Event.NODE_LABELS | Event.STORAGE
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.family.claims:
            return None
        storage = Storage.of(context.cluster.objects)
        areas = [area for claim in claims_of(context) for area in _areas(storage, claim)]
        return _Confined(context, areas) if areas else None


class NoVolumeZoneConflict(VolumeZone):
    """VolumeZone under the name of the classic profile."""

    name = "NoVolumeZoneConflict"


class _Area(NamedTuple):
    """The values of one zone or region label at which a volume can be used."""

    volume: str
    key: str
    values: tuple[str, ...]

    def value_at(self, location: _Location) -> str | None:
        labels = dict(location)
        return labels.get(self.key, labels.get(_KEYS[self.key]))

    def excludes(self, location: _Location) -> bool:
        """Whether a node there cannot use the volume. A node with no such labels at all can."""
        return bool(location) and self.value_at(location) not in self.values


class _Confined(FixedFilter):
    """Rejects the nodes that are outside one of the areas."""

    def __init__(self, context: Context, areas: list[_Area]) -> None:
        nodes = node_classes(context.cluster, _location, _NOWHERE)
        rejected = np.logical_or.reduce([nodes.where(area.excludes) for area in areas])
        super().__init__("node(s) had no available volume zone", rejected)
        self._cluster = context.cluster
        self._areas = areas

    def detail(self, view: View) -> str:
        location = _location(self._cluster.node_at(view.only_row()))
        return ", ".join(
            f"volume {area.volume} needs {area.key}={' or '.join(area.values)} "
            f"(it has {area.value_at(location) or 'no such label'})"
            for area in self._areas
            if area.excludes(location)
        )


def _areas(storage: Storage, claim: PersistentVolumeClaim) -> Iterator[_Area]:
    """The areas of a claim's volume, or none if the claim waits for its pod.

    Raises Unplaceable if any other claim has no volume.
    """
    name = claim.spec.volume_name
    class_name = claim.spec.storage_class_name
    if storage.waits_for_pod(claim):
        return
    if not name and not class_name:
        raise Unplaceable("PersistentVolumeClaim had no pv name and storageClass name")
    if not name and not storage.class_of(claim):
        raise Unplaceable(f'storageclass.storage.k8s.io "{class_name}" not found')
    if not name:
        raise Unplaceable("PersistentVolume had no name")
    volume = storage.volume(name)
    if volume is None:
        raise Unplaceable(f'persistentvolume "{name}" not found')
    for key in _KEYS:
        values = tuple(volume.metadata.labels.get(key, "").split("__"))
        if all(values):
            yield _Area(name, key, values)


def _location(node: Node) -> _Location:
    return tuple((key, node.labels[key]) for key in _KEYS if key in node.labels)
