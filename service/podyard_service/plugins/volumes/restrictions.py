"""VolumeRestrictions: disks that a node's pods cannot share, and claims for one pod alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
)
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.counts import Anchors, Count
from podyard_service.engine.state.view import View
from podyard_service.engine.volumes.storage import ClaimName, ClaimUsers, claim_name
from podyard_service.plugins.volumes.pod_claims import claims_of

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)


class VolumeRestrictions(Plugin):
    """Filters by conflicts between disks, and by claims with the ReadWriteOncePod mode."""

    name = "VolumeRestrictions"
    wakes_on = Event.ROOM_FREED | Event.STORAGE
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        if not context.family.volumes:
            return None
        claims = claims_of(context)
        sole = [claim_name(each) for each in claims if "ReadWriteOncePod" in each.spec.access_modes]
        disks = _disk_filter(context)
        return _Exclusive(context, sole, disks) if sole else disks


class NoDiskConflict(Plugin):
    """The classic filter, which checks only conflicts between disks."""

    name = "NoDiskConflict"
    wakes_on = Event.ROOM_FREED
    by_family = True

    def filter(self, context: Context) -> Filter | None:
        return _disk_filter(context) if context.family.volumes else None


class _Mount(NamedTuple):
    """A pod's use of a disk that it names directly, with no claim."""

    source: str  # the field of Volume
    disk: str
    shareable: bool

    def clashes(self, other: "_Mount") -> bool:
        """Whether the two mounts cannot be on one node."""
        same_disk = self.source == other.source and self.disk == other.disk
        return same_disk and not (self.shareable and other.shareable)


def _mounts(family: Family) -> Iterator[_Mount]:
    for volume in family.volumes:
        match source := volume.WhichOneof("source"):
            case "aws_elastic_block_store":
                yield _Mount(source, volume.aws_elastic_block_store.volume_id, False)
            case "gce_persistent_disk":
                disk = volume.gce_persistent_disk
                yield _Mount(source, disk.pd_name, disk.read_only)
            case "iscsi":
                yield _Mount(source, volume.iscsi.iqn, volume.iscsi.read_only)
            case "rbd":
                rbd = volume.rbd
                for monitor in rbd.monitors:
                    name = f"{rbd.pool or 'rbd'}/{rbd.image} at {monitor}"
                    yield _Mount(source, name, rbd.read_only)


@dataclass(frozen=True)
class _ConflictingPods(Count):
    """Counts the pods with a mount that clashes with one of `mounts`."""

    mounts: frozenset[_Mount]

    def weigh(self, family: Family) -> int:
        return any(own.clashes(other) for other in _mounts(family) for own in self.mounts)

    def anchors(self) -> Anchors:
        return {mount.source for mount in self.mounts}


class _Disks(Filter):
    """Rejects the nodes on which another pod holds one of the pod's disks."""

    reach = Reach.OWN_PODS
    monotone = True

    def __init__(self, context: Context, conflicting: _ConflictingPods) -> None:
        self.conflicting = conflicting
        self._cluster = context.cluster
        self._column = context.cluster.pod_counts.column(conflicting)

    def check(self, view: View) -> Iterable[Rejection]:
        yield Rejection(
            "node(s) had no available disk", view.total(self._column, self.conflicting) > 0
        )

    def detail(self, view: View) -> str:
        row = view.only_row()
        pods = *self._cluster.node_at(row).pods, *self._cluster.nominees.by_row.get(row, ())
        return ", ".join(
            f"disk {own.disk} is held by {pod}"
            for own in sorted(self.conflicting.mounts)
            for pod in pods
            if any(map(own.clashes, _mounts(pod.shape.family)))
        )


def _disk_filter(context: Context) -> _Disks | None:
    mounts = frozenset(_mounts(context.family))
    return _Disks(context, _ConflictingPods(mounts)) if mounts else None


class _Exclusive(Filter):
    """Rejects every node while another pod uses one of the pod's ReadWriteOncePod claims.

    The check of `disks`, if there is one, comes first.
    """

    reach = Reach.CLUSTER
    monotone = True

    def __init__(self, context: Context, claims: list[ClaimName], disks: _Disks | None) -> None:
        self._cluster = context.cluster
        self._users = [ClaimUsers(claim) for claim in claims]
        self._disks = disks
        self.heeds = (*self._users, disks.conflicting) if disks else self._users

    def check(self, view: View) -> Iterable[Rejection]:
        clash = np.zeros(view.size, bool)
        if self._disks:
            (rejection,) = self._disks.check(view)
            clash = rejection.nodes
            yield rejection
        # kube-scheduler counts a claim in use once, however many pods use it. With none in use
        # and no disk to check, it skips this filter, nominees and all.
        taken = sum(self._cluster.pod_counts.total(users) > 0 for users in self._users)
        seen = view if taken or self._disks else view.without_nominees()
        conflicts = view.filled(taken)
        for users in self._users:
            conflicts += seen.added(users)
        yield Rejection(_IN_USE, (conflicts > 0) & ~clash)

    def detail(self, view: View) -> str:
        if self._disks and (detail := self._disks.detail(view)):
            return detail
        cluster = self._cluster
        nominees = cluster.nominees.by_row.get(view.only_row(), ())
        parts = []
        for users in self._users:
            _, name = users.claim
            families = cluster.pod_counts.families(users.anchors())
            rows = {row for each in families for row in cluster.pod_counts.rows(each)}
            bound = (pod for row in sorted(rows) for pod in cluster.node_at(row).pods)
            for pod in (*bound, *nominees):
                if users(pod.shape) and (node := pod.node or pod.nominated):
                    parts.append(f"claim {name} is held by {pod} on node {node.name}")
        return ", ".join(parts)
