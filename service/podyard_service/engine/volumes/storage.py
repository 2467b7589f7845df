"""What volumes, claims and storage classes mean, and an index of which refers to which."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from podyard._internal.kinds import ApiObject
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim, StorageClass
from podyard_service.engine.model.objects import WAIT_FOR_CONSUMER, Objects, copied
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.counts import Anchors, Count
from podyard_service.engine.volumes.volume_pool import Pool, mode_of, size_of

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
NO_PROVISIONER = "kubernetes.io/no-provisioner"

ClaimName = tuple[str, str]  # the namespace, and the name

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V", bound=Hashable)


def claim_name(claim: PersistentVolumeClaim) -> ClaimName:
    return claim.metadata.namespace, claim.metadata.name


def claimant(volume: PersistentVolume) -> ClaimName | None:
    """The claim that the volume is reserved for, is bound to, or was released by."""
    ref = volume.spec.claim_ref
    return (ref.namespace or "default", ref.name) if volume.spec.HasField("claim_ref") else None


def is_free(volume: PersistentVolume) -> bool:
    """Whether any claim may take the volume."""
    return claimant(volume) is None and volume.status.phase in ("", "Available")


def is_retired(volume: PersistentVolume) -> bool:
    """Whether the volume is Released or Failed, so that no claim may take it."""
    return volume.status.phase in ("Released", "Failed")


def is_held_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the volume is reserved for this claim or bound to it. A missing uid matches any."""
    wanted, actual = volume.spec.claim_ref.uid, claim.metadata.uid
    same = wanted == actual or not wanted or not actual
    return same and claimant(volume) == claim_name(claim) and not is_retired(volume)


def is_bound(claim: PersistentVolumeClaim) -> bool:
    """Whether the claim has its volume. One that names it and states no phase counts as bound."""
    return bool(claim.spec.volume_name) and (
        claim.status.phase != "Pending" or BIND_COMPLETED in claim.metadata.annotations
    )


def could_hold(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the volume has the claim's size and volume mode.

    No more is asked of a volume that was set aside for the claim.
    """
    return size_of(volume) >= size_of(claim) and mode_of(volume) == mode_of(claim)


def bound_pair(
    volume: PersistentVolume, claim: PersistentVolumeClaim
) -> tuple[PersistentVolume, PersistentVolumeClaim]:
    """Copies of a volume and a claim that are bound to each other."""
    volume, claim = copied(volume), copied(claim)
    ref = volume.spec.claim_ref
    ref.namespace, ref.name = claim_name(claim)
    ref.uid = claim.metadata.uid
    claim.spec.volume_name = volume.metadata.name
    volume.status.phase = claim.status.phase = "Bound"
    return volume, claim


@dataclass(frozen=True)
class ClaimUsers(Count):
    """The count of the pods that use one claim."""

    claim: ClaimName

    def weigh(self, family: Family) -> int:
        return self.claim in family.claims

    def anchors(self) -> Anchors:
        return [("claim", *self.claim)]


class Storage:
    """An index of the volumes and claims among the cluster's objects. Get it through `of`.

    Invariants, which `Objects` keeps by calling `note` for every change:
    - `unbound` holds exactly the claims that are not bound.
    - Each free volume is in the pool of its class, and no pool is empty.
    - `_volumes_by_claim` follows the volumes' `claim_ref`, and `_claims_by_volume` the claims'
      `volume_name`, whether or not the object that is named exists.
    """

    def __init__(self, objects: Objects) -> None:
        self.unbound: dict[str, dict[ClaimName, None]] = {}  # by class
        self._objects = objects
        self._pools: dict[str, Pool] = {}
        self._volumes_by_claim: dict[ClaimName, dict[str, None]] = {}
        self._claims_by_volume: dict[str, dict[ClaimName, None]] = {}
        for volume in sorted(objects.all(PersistentVolume), key=size_of):
            self.note(None, volume)
        for claim in objects.all(PersistentVolumeClaim):
            self.note(None, claim)

    @classmethod
    def of(cls, objects: Objects) -> "Storage":
        """The one index of these objects, which is built on first use."""
        return objects.index("storage", lambda: cls(objects))

    def claim(self, name: ClaimName) -> PersistentVolumeClaim | None:
        namespace, own_name = name
        return self._objects.get(PersistentVolumeClaim, own_name, namespace)

    def volume(self, name: str) -> PersistentVolume | None:
        return self._objects.get(PersistentVolume, name)

    def class_of(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        return self._objects.get(StorageClass, claim.spec.storage_class_name)

    def waits_for_pod(self, claim: PersistentVolumeClaim) -> bool:
        """Whether the claim's volume is to be chosen together with its first pod's node."""
        return not claim.spec.volume_name and self.waits_for_consumer(claim.spec.storage_class_name)

    def waits_for_consumer(self, class_name: str) -> bool:
        """Whether the storage class binds a claim only once a pod uses it."""
        found = self._objects.get(StorageClass, class_name)
        return bool(found and found.volume_binding_mode == WAIT_FOR_CONSUMER)

    def pool(self, class_name: str) -> Pool:
        """The free volumes of a storage class."""
        return self._pools.get(class_name) or Pool()

    def held_for(self, claim: PersistentVolumeClaim) -> Iterator[PersistentVolume]:
        """The volumes that are reserved for the claim or bound to it, in order of name."""
        for name in sorted(self._volumes_by_claim.get(claim_name(claim), ())):
            if (volume := self.volume(name)) and is_held_for(volume, claim):
                yield volume

    def claims_naming(self, volume: str) -> list[ClaimName]:
        """The claims whose `volume_name` is this volume's, in order of name."""
        return sorted(self._claims_by_volume.get(volume, ()))

    def note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        """Follow an object that has been created, replaced or removed."""
        self._note_object(old, present=False)
        self._note_object(new, present=True)

    def _note_object(self, message: ApiObject | None, present: bool) -> None:
        if isinstance(message, PersistentVolume):
            self._note_volume(message, present)
        elif isinstance(message, PersistentVolumeClaim):
            self._note_claim(message, present)

    def _note_claim(self, claim: PersistentVolumeClaim, present: bool) -> None:
        name = claim_name(claim)
        if claim.spec.volume_name:
            _set_link(self._claims_by_volume, claim.spec.volume_name, name, present)
        if not is_bound(claim):
            _set_link(self.unbound, claim.spec.storage_class_name, name, present)

    def _note_volume(self, volume: PersistentVolume, present: bool) -> None:
        class_name = volume.spec.storage_class_name
        if claim := claimant(volume):
            _set_link(self._volumes_by_claim, claim, volume.metadata.name, present)
        elif is_free(volume) and present:
            if class_name not in self._pools:
                self._pools[class_name] = Pool()
            self._pools[class_name].add(volume)
        elif is_free(volume):
            pool = self._pools[class_name]
            pool.remove(volume)
            if not pool.volumes:
                del self._pools[class_name]
            elif pool.overgrown:
                self._pools[class_name] = Pool(pool.volumes)


def _set_link(links: dict[_K, dict[_V, None]], key: _K, value: _V, present: bool) -> None:
    """Add `value` under `key`, or remove it. A key goes with its last value."""
    if present:
        links.setdefault(key, {})[value] = None
    else:
        del links[key][value]
        if not links[key]:
            del links[key]
