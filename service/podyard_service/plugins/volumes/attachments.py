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
    """A volume, as its driver knows it."""

    driver: str
    id: str


# Finds the volumes that a family's pods use.
Resolve = Callable[[Storage, Family], Iterable[Attachment]]


class AttachedVolumes:
    """Counts the distinct volumes that each node's pods use. Get it through `of`.

    Distinct volumes are no sum over pods, and a claim's volume changes with other objects, so
    `PodCounts` cannot keep them. A row is counted again when it is next read after a change to its
    pods or to their claims.

    Invariants:
    - `_users`, `_columns`, `_wanted` and `shared` are totals of `_by_row`, and only `_recount`
      changes their counts.
    - `_by_row` is up to date after `_catch_up`.
    - `generation` rises whenever `used_by` or `shared` would answer differently.
    """

    def __init__(self, cluster: Cluster, resolve: Resolve) -> None:
        self.generation = 0
        self.shared: Counter[Attachment] = Counter()  # rows where two pods or nominees use it
        self._cluster = cluster
        self._storage = Storage.of(cluster.objects)
        self._resolve = resolve
        self._pod_generation: int | None = None
        self._resolved: WeakKeyDictionary[Family, frozenset[Attachment]] = WeakKeyDictionary()
        self._stale_rows: set[int] = set()
        # The users of each volume on a row: among its pods, and among its pods and nominees.
        self._by_row: dict[int, tuple[Counter[Attachment], Counter[Attachment]]] = {}
        self._users: dict[Attachment, dict[int, int]] = {}  # pods, by row
        self._wanted: Counter[Attachment] = Counter()  # rows where a pod or a nominee uses it
        self._columns: dict[str, Numbers] = {}

    @classmethod
    def of(cls, cluster: Cluster, resolve: Resolve) -> "AttachedVolumes":
        """The cluster's one instance for `resolve`, which should be a function of a module."""
        return cluster.objects.index(resolve, lambda: cls(cluster, resolve))

    def used_by(self, family: Family) -> frozenset[Attachment]:
        """The volumes that a pod of the family uses."""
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
        attached = view.take(self._column(driver)).copy()
        lacking = view.filled(0)
        repeats = isinstance(view.without_nominees(), OneMore)
        for volume in own:
            by_row = self._users.get(volume, {})
            users = np.zeros(self._cluster.size)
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
        """Take note that an object has been added, changed or deleted."""
        match message := new or old:
            case PersistentVolumeClaim():
                self._forget([claim_name(message)])
            case PersistentVolume():
                self._forget(self._storage.claims_naming(message.metadata.name))
            case StorageClass():
                self._pod_generation = None
                self._forget(())

    def _move(self, view: View, shared: "_Shared", attached: Numbers) -> None:
        """Add to `attached` what the view's moves do to the shared volumes."""
        moved: Counter[tuple[int, Attachment]] = Counter()
        for index, shape, sign in view.moves_of(shared):
            for volume in shared.volumes(shape):
                moved[index, volume] += sign
        for (index, volume), change in moved.items():
            row = index if view.rows is None else int(view.rows[index])
            users = self._users.get(volume, {}).get(row, 0)
            attached[index] += (users + change > 0) - (users > 0)

    def _forget(self, claims: Iterable[ClaimName]) -> None:
        """Resolve all families anew, and mark as stale the rows with these claims or a nominee."""
        pod_counts = self._cluster.pod_counts
        self.generation += 1
        self._resolved.clear()
        for family in pod_counts.families([("claim", *claim) for claim in claims]):
            self._stale_rows.update(pod_counts.rows(family))
        self._stale_rows.update(self._cluster.nominees.by_row)

    def _column(self, driver: str) -> Numbers:
        """The number of the driver's volumes on each row."""
        column = self._columns.get(driver, np.zeros(0))
        size = self._cluster.size
        if len(column) < size:
            column = self._columns[driver] = np.pad(column, (0, size - len(column)))
        return column

    def _catch_up(self) -> None:
        """Count the rows that have changed or are stale."""
        cluster = self._cluster
        changed = None
        if self._pod_generation is not None:
            changed = cluster.changed_since(self._pod_generation)
        stale = range(cluster.size) if changed is None else self._stale_rows.union(changed)
        for row in stale:
            self._recount(row)
        self._pod_generation = cluster.pod_generation
        self._stale_rows.clear()

    def _recount(self, row: int) -> None:
        """Count one row's volumes, and apply the difference to the totals."""
        node = self._cluster.rows[row]
        pods = node.pods if node else ()
        nominees = self._cluster.nominees.by_row.get(row, ())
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
    """Change a count, and drop it at 0."""
    counts[volume] += change
    if not counts[volume]:
        del counts[volume]


@dataclass(frozen=True)
class _Uses:
    """Weighs a pod as 1 if it uses the volume. `generation` keeps stale results from reuse."""

    attachments: AttachedVolumes
    generation: int
    volume: Attachment

    def __call__(self, shape: Shape, /) -> int:
        return self.volume in self.attachments.used_by(shape.family)


@dataclass(frozen=True)
class _Sole:
    """Weighs a pod by those of its volumes of a driver that it shares on no node.

    They come and go with the pod, and so add up.
    """

    attachments: AttachedVolumes
    generation: int
    driver: str

    def __call__(self, shape: Shape, /) -> int:
        volumes = self.attachments.used_by(shape.family)
        shared = self.attachments.shared
        return sum(each.driver == self.driver and each not in shared for each in volumes)


@dataclass(frozen=True)
class _Shared:
    """Weighs a pod by its shared volumes of a driver, which are followed pod by pod."""

    attachments: AttachedVolumes
    generation: int
    driver: str
    skipped: frozenset[Attachment]

    def volumes(self, shape: Shape) -> list[Attachment]:
        volumes = self.attachments.used_by(shape.family) - self.skipped
        shared = self.attachments.shared
        return [each for each in volumes if each.driver == self.driver and each in shared]

    def __call__(self, shape: Shape, /) -> int:
        return len(self.volumes(shape))
