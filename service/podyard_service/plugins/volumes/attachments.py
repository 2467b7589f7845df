"""How many distinct volumes of each driver every node has attached, or would have."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from podyard._internal.kinds import ApiObject
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim, StorageClass
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import OneMore, View
from podyard_service.engine.volumes.storage import ClaimName, Storage, claim_name


class Attachment(NamedTuple):
    driver: str
    id: str


Resolve = Callable[[Storage, Family], Iterable[Attachment]]


class AttachedVolumes:
    """Distinct volumes are no sum over pods, and a claim's volume changes with other objects.

    So the census cannot keep them. The ledger counts a row again when it is next read after a
    change to the row's pods or to their claims. Get it through `of`.
    """

    def __init__(self, cluster: Cluster, resolve: Resolve) -> None:
        self.generation = 0  # raised whenever `used_by` or `shared` would answer differently
        self.shared: Counter[Attachment] = Counter()  # rows where two pods or nominees use it
        self._cluster = cluster
        self._storage = Storage.of(cluster.objects)
        self._resolve = resolve
        self._pod_generation: int | None = None
        self._resolved: WeakKeyDictionary[Family, frozenset[Attachment]] = WeakKeyDictionary()
        self._stale_rows: set[int] = set()
        self._by_row: dict[int, tuple[Counter[Attachment], Counter[Attachment]]] = {}
        self._users: dict[Attachment, dict[int, int]] = {}  # pods, by row
        self._wanted: Counter[Attachment] = Counter()  # rows where a pod or a nominee uses it
        self._columns: dict[str, Numbers] = {}

    @classmethod
    def of(cls, cluster: Cluster, resolve: Resolve) -> "AttachedVolumes":
        """Kept under `resolve`, which should therefore be a function of a module."""
        return cluster.objects.index(resolve, lambda: cls(cluster, resolve))

    def used_by(self, family: Family) -> frozenset[Attachment]:
        if not family.volumes:
            return frozenset()
        if family not in self._resolved:
            self._resolved[family] = frozenset(self._resolve(self._storage, family))
        return self._resolved[family]

    def count(self, view: View, driver: str, own: frozenset[Attachment]) -> tuple[Numbers, Numbers]:
        """How many of the driver's volumes in `own` each node lacks, and how many it has in all.

        A pod that the view adds is a nominee, or uses only `own`.
        """
        self._catch_up()
        attached, lacking = view.take(self._column(driver)).copy(), view.filled(0)
        repeats = isinstance(view.without_nominees(), OneMore)
        for volume in own:
            users, by_row = np.zeros(self._cluster.size), self._users.get(volume, {})
            users[list(by_row)] = list(by_row.values())
            users = after = view.take(users)
            if view.hypothetical and (repeats or volume in self._wanted):
                after = users + view.added(_Uses(self, self.generation, volume))
                attached += np.sign(after) - np.sign(users)
                if volume not in self.shared:
                    attached -= after - users  # the sum below includes it
            lacking += after == 0
        if view.hypothetical:
            attached += view.added(_Sole(self, self.generation, driver))
            if self.shared:
                skipped = frozenset(volume for volume in own if volume in self.shared)
                self._move(view, _Shared(self, self.generation, driver, skipped), attached)
        return lacking, attached

    def note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        match message := new or old:
            case PersistentVolumeClaim():
                self._forget([claim_name(message)])
            case PersistentVolume():
                self._forget(self._storage.naming(message.metadata.name))
            case StorageClass():
                self._pod_generation = None
                self._forget(())

    def _move(self, view: View, shared: "_Shared", attached: Numbers) -> None:
        moved: Counter[tuple[int, Attachment]] = Counter()
        for index, shape, sign in view.moves_of(shared):
            for volume in shared.volumes(shape):
                moved[index, volume] += sign
        for (index, volume), change in moved.items():
            row = index if view.rows is None else int(view.rows[index])
            users = self._users.get(volume, {}).get(row, 0)
            attached[index] += (users + change > 0) - (users > 0)

    def _forget(self, claims: Iterable[ClaimName]) -> None:
        pod_counts = self._cluster.pod_counts
        self.generation += 1
        self._resolved.clear()
        for family in pod_counts.families([("claim", *claim) for claim in claims]):
            self._stale_rows.update(pod_counts.rows(family))
        self._stale_rows.update(self._cluster.nominees.by_row)

    def _column(self, driver: str) -> Numbers:
        column, size = self._columns.get(driver, np.zeros(0)), self._cluster.size
        if len(column) < size:
            column = self._columns[driver] = np.pad(column, (0, size - len(column)))
        return column

    def _catch_up(self) -> None:
        cluster = self._cluster
        changed = (
            None if self._pod_generation is None else cluster.changed_since(self._pod_generation)
        )
        for row in range(cluster.size) if changed is None else self._stale_rows.union(changed):
            self._recount(row)
        self._pod_generation = cluster.pod_generation
        self._stale_rows.clear()

    def _recount(self, row: int) -> None:
        node = self._cluster.rows[row]
        pods, nominees = node.pods if node else (), self._cluster.nominees.by_row.get(row, ())
        held = Counter(volume for pod in pods for volume in self.used_by(pod.shape.family))
        wanted = held + Counter(v for pod in nominees for v in self.used_by(pod.shape.family))
        was_held, was_wanted = self._by_row.pop(row, (Counter(), Counter()))
        if wanted:
            self._by_row[row] = held, wanted
        for volume in was_held.keys() - held.keys():
            self._column(volume.driver)[row] -= 1
            del self._users[volume][row]
            if not self._users[volume]:
                del self._users[volume]
        for volume, users in held.items():
            if volume not in was_held:
                self._column(volume.driver)[row] += 1
            self._users.setdefault(volume, {})[row] = users
        for volume in wanted.keys() | was_wanted.keys():
            _add(self._wanted, volume, (volume in wanted) - (volume in was_wanted))
            if change := (wanted[volume] > 1) - (was_wanted[volume] > 1):
                _add(self.shared, volume, change)
                self.generation += 1


def _add(counts: Counter[Attachment], volume: Attachment, change: int) -> None:
    counts[volume] += change
    if not counts[volume]:
        del counts[volume]


@dataclass(frozen=True)
class _Uses:
    """1 for a pod that uses the volume. The edition keeps stale results from being reused."""

    attachments: AttachedVolumes
    generation: int
    volume: Attachment

    def __call__(self, shape: Shape, /) -> int:
        return self.volume in self.attachments.used_by(shape.family)


@dataclass(frozen=True)
class _Sole:
    """A pod's volumes that it shares on no node. They come and go with it, and so add up."""

    attachments: AttachedVolumes
    generation: int
    driver: str

    def __call__(self, shape: Shape, /) -> int:
        volumes, shared = self.attachments.used_by(shape.family), self.attachments.shared
        return sum(each.driver == self.driver and each not in shared for each in volumes)


@dataclass(frozen=True)
class _Shared:
    """Its other volumes, which are followed pod by pod."""

    attachments: AttachedVolumes
    generation: int
    driver: str
    skipped: frozenset[Attachment]

    def volumes(self, shape: Shape) -> list[Attachment]:
        volumes, shared = (
            self.attachments.used_by(shape.family) - self.skipped,
            self.attachments.shared,
        )
        return [each for each in volumes if each.driver == self.driver and each in shared]

    def __call__(self, shape: Shape, /) -> int:
        return len(self.volumes(shape))
