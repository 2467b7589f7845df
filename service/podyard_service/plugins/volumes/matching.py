"""For every node at once: the volume that each of a pod's waiting claims would take there."""

from array import array
from collections.abc import Sequence

import numpy as np

from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim, VolumeNodeAffinity
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.node_labels import label_column, nodes_selected
from podyard_service.engine.volumes.storage import Storage, could_hold
from podyard_service.engine.volumes.volume_pool import Pool, size_of

_NONE = np.iinfo(np.intp).max


def nodes_reaching(cluster: Cluster, affinity: VolumeNodeAffinity) -> Mask:
    """The nodes that can use a volume with this affinity."""
    if not affinity.HasField("required"):
        return cluster.present
    return nodes_selected(cluster, affinity.required)


class Match:
    """The volume that one claim would take on each node."""

    def __init__(
        self, claim: PersistentVolumeClaim, volumes: Sequence[PersistentVolume], slots: Rows
    ) -> None:
        self.claim = claim
        self.volumes = volumes
        self.slots = slots  # for each node, an index into `volumes`
        self.found: Mask = slots != _NONE

    def volume_at(self, row: int) -> PersistentVolume | None:
        return self.volumes[int(self.slots[row])] if self.found[row] else None


def match_claims(cluster: Cluster, claims: Sequence[PersistentVolumeClaim]) -> list[Match]:
    """Match each claim with volumes, on all nodes at once.

    The smallest claim chooses first, and takes the smallest volume that is left.
    """
    storage = Storage.of(cluster.objects)
    matches: list[Match] = []
    for claim in sorted(claims, key=size_of):
        held = [
            volume
            for volume in storage.held_for(claim)
            if could_hold(volume, claim)
            and volume.spec.storage_class_name == claim.spec.storage_class_name
        ]
        if held:
            reached = nodes_reaching(cluster, held[0].spec.node_affinity)
            matches.append(Match(claim, held, np.where(reached, 0, _NONE)))
        else:
            pool = storage.pool(claim.spec.storage_class_name)
            taken = [each.slots for each in matches if each.volumes is pool.volumes]
            matches.append(Match(claim, pool.volumes, _smallest(cluster, pool, claim, taken)))
    return matches


def _smallest(
    cluster: Cluster, pool: Pool, claim: PersistentVolumeClaim, taken: list[Rows]
) -> Rows:
    """For each node, the slot of the smallest volume in the pool that suits and is not `taken`.

    Pairing every volume with every node that reaches it could take millions of pairs. But volumes
    of one affinity are reached by the same nodes, so of those only the smallest can win, and one
    more for each claim that chose before.
    """
    best = np.full(cluster.size, _NONE, np.intp)
    slots = pool.suiting(claim)
    if not len(slots):
        return best
    codes = pool.affinity_codes(slots)
    pairs = cluster.derived.get_or_build(pool, lambda: _AffinityNodes(cluster, pool))
    for _ in range(len(taken) + 1):
        leaders = np.full(len(pool.affinities), _NONE, np.intp)
        np.minimum.at(leaders, codes, slots)
        rows, offered = pairs.spread(leaders)
        for earlier in taken:
            offered[earlier[rows] == offered] = _NONE
        np.minimum.at(best, rows, offered)
        others = leaders[codes] != slots
        slots, codes = slots[others], codes[others]
    return best


class _AffinityNodes:
    """Every pair of a pool's affinity and a node that meets it. Valid until nodes change.

    Invariants:
    - `_codes` and `_rows` are equally long, and hold the pairs of the pool's first `_known`
      affinities.
    """

    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._cluster = cluster
        self._pool = pool
        self._known = 0
        self._codes = array("q")
        self._rows = array("q")

    def spread(self, by_code: Rows) -> tuple[Rows, Rows]:
        """For each pair: its row, and its affinity's element of `by_code`."""
        affinities = self._pool.affinities
        for code in range(self._known, len(affinities)):
            rows = self._rows_meeting(VolumeNodeAffinity.FromString(affinities[code]))
            self._rows.extend(rows)
            self._codes.extend([code] * len(rows))
        self._known = len(affinities)
        return np.array(self._rows, np.intp), by_code[np.array(self._codes, np.intp)]

    def _rows_meeting(self, affinity: VolumeNodeAffinity) -> list[int]:
        """The rows of the nodes that meet an affinity.

        A local volume names values of one label, which are looked up with no pass over nodes.
        """
        cluster = self._cluster
        terms = affinity.required.node_selector_terms
        if len(terms) == 1 and len(terms[0].match_expressions) == 1 and not terms[0].match_fields:
            only = terms[0].match_expressions[0]
            if only.operator == "In":
                by_value = cluster.derived.get_or_build(
                    (_rows_by, only.key), lambda: _rows_by(cluster, only.key)
                )
                return [row for value in only.values for row in by_value.get(value, ())]
        rows: list[int] = np.flatnonzero(nodes_reaching(cluster, affinity)).tolist()
        return rows


def _rows_by(cluster: Cluster, key: str) -> dict[str | None, list[int]]:
    """The rows that have each value of a label."""
    column = label_column(cluster, key)
    rows: list[list[int]] = [[] for _ in column.values]
    for row, code in enumerate(column.codes.tolist()):
        rows[code].append(row)
    return dict(zip(column.values, rows, strict=True))
