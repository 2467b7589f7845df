"""The free volumes of one storage class, as columns, smallest first."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from podyard.quantity import parse_quantity
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim
from podyard_service.engine.model.selectors import Requirement, Selector
from podyard_service.engine.state.columns import Mask, Rows


def stated_size(message: PersistentVolume | PersistentVolumeClaim) -> str:
    """A volume's capacity or a claim's request, as it was written."""
    if isinstance(message, PersistentVolume):
        return message.spec.capacity.get("storage", "0")
    return message.spec.resources.requests.get("storage", "0")


def size_of(message: PersistentVolume | PersistentVolumeClaim) -> int:
    """A volume's capacity or a claim's request, in bytes."""
    return parse_quantity("storage", stated_size(message))


def mode_of(message: PersistentVolume | PersistentVolumeClaim) -> str:
    """The volume mode: Filesystem or Block."""
    return message.spec.volume_mode or "Filesystem"


class Pool:
    """The free volumes of one storage class, arranged for matching claims against all at once.

    Each bind takes a volume, so matching volumes one by one in Python would be quadratic. So what
    volumes have in common gets a code, and a claim is matched against columns of codes.

    Invariants:
    - `volumes`, `_order` and the three columns run in parallel, sorted by size and then by name.
    - A slot is an index into them, and holds until the pool changes.
    - A code is never dropped or reused. Once the pool is `overgrown`, its owner builds a new one.
    """

    def __init__(self, volumes: Iterable[PersistentVolume] = ()) -> None:
        self.volumes: list[PersistentVolume] = []
        self.affinities: list[bytes] = []  # serialised, by code; it only grows
        self._order: list[tuple[int, str]] = []  # each slot's size and name
        self._affinity_codes: dict[bytes, int] = {}
        self._mode_codes: dict[tuple[str, frozenset[str]], int] = {}
        self._label_codes: dict[frozenset[tuple[str, str]], int] = {}
        self._codes_by_label: dict[tuple[str, str | None], array[int]] = {}  # None: any value
        # The columns: each slot's three codes.
        self._affinity = array("q")
        self._modes = array("q")
        self._labels = array("q")
        for volume in volumes:
            self.add(volume)

    @property
    def overgrown(self) -> bool:
        """Whether most codes are of volumes that have left."""
        return max(len(self.affinities), len(self._label_codes)) > 4 * len(self.volumes) + 64

    def add(self, volume: PersistentVolume) -> None:
        rank = size_of(volume), volume.metadata.name
        slot = bisect_left(self._order, rank)
        self._order.insert(slot, rank)
        self.volumes.insert(slot, volume)
        modes = mode_of(volume), frozenset(volume.spec.access_modes)
        self._modes.insert(slot, self._mode_codes.setdefault(modes, len(self._mode_codes)))
        self._affinity.insert(slot, self._affinity_code(volume))
        self._labels.insert(slot, self._label_code(volume))

    def remove(self, volume: PersistentVolume) -> None:
        slot = bisect_left(self._order, (size_of(volume), volume.metadata.name))
        for column in (self._order, self.volumes, self._modes, self._affinity, self._labels):
            del column[slot]

    def suiting(self, claim: PersistentVolumeClaim) -> Rows:
        """The slots of the volumes that have the claim's size, modes and labels, smallest first."""
        mode, wanted = mode_of(claim), set(claim.spec.access_modes)
        modes = np.array([own == mode and wanted <= access for own, access in self._mode_codes])
        if not modes.any():
            return np.zeros(0, np.intp)
        suits = modes[np.array(self._modes)]
        suits[: bisect_left(self._order, (size_of(claim), ""))] = False
        for requirement in Selector.of(claim.spec.selector):
            suits &= self._meeting(requirement)[np.array(self._labels)]
        return np.flatnonzero(suits)

    def affinity_codes(self, slots: Rows) -> Rows:
        """For each of these slots, the index of its node affinity in `affinities`."""
        return np.array(self._affinity, np.intp)[slots]

    def _meeting(self, requirement: Requirement) -> Mask:
        """By code, the sets of labels that meet a requirement."""
        found = np.zeros(len(self._label_codes), bool)
        for value in requirement.values or (None,):
            if codes := self._codes_by_label.get((requirement.key, value)):
                found[np.array(codes)] = True
        return found if requirement.operator in ("In", "Exists") else ~found

    def _affinity_code(self, volume: PersistentVolume) -> int:
        data = volume.spec.node_affinity.SerializeToString()
        if data not in self._affinity_codes:
            self._affinity_codes[data] = len(self.affinities)
            self.affinities.append(data)
        return self._affinity_codes[data]

    def _label_code(self, volume: PersistentVolume) -> int:
        labels = frozenset(volume.metadata.labels.items())
        if labels not in self._label_codes:
            code = self._label_codes[labels] = len(self._label_codes)
            for key, value in labels:
                for label in ((key, value), (key, None)):
                    self._codes_by_label.setdefault(label, array("q")).append(code)
        return self._label_codes[labels]
