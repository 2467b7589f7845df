"""The binding of claims that need not wait for a pod, as Kubernetes' volume controller does it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from podyard._internal.kinds import ApiObject
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim, StorageClass
from podyard_service.engine.errors import WrongState
from podyard_service.engine.model.objects import Key, Objects, copied
from podyard_service.engine.volumes.storage import (
    SELECTED_NODE,
    ClaimName,
    Storage,
    bound_pair,
    claim_name,
    claimant,
    could_hold,
    is_free,
    is_held_for,
)

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class ClaimBinder:
    """Binds claims to volumes, and releases volumes, as objects are applied and deleted."""

    def __init__(self, objects: Objects, store: Callable[[ApiObject], None]) -> None:
        """`store` puts a changed copy among the objects."""
        self._objects = objects
        self._storage = Storage.of(objects)
        self._store = store

    def settle(self, changed: Sequence[ApiObject]) -> None:
        """Bind what these objects, which were just stored, allow to be bound."""
        storage = self._storage
        names = [claim_name(each) for each in changed if isinstance(each, PersistentVolumeClaim)]
        volumes = [each for each in changed if isinstance(each, PersistentVolume)]
        for volume in volumes:
            if holder := claimant(volume):
                names.append(holder)
            names += storage.claims_naming(volume.metadata.name)
        if any(isinstance(each, StorageClass) for each in changed):
            names += (name for group in storage.unbound.values() for name in group)

        # Claims and volumes that name each other go first, so that no other claim comes between.
        for claim in self._pending(names):
            if intended := self._intended(claim):
                self._bind(intended, claim)
        self._give_default_class(names)
        for claim in self._pending(names):
            self._bind_smallest(claim)
        for class_name in dict.fromkeys(each.spec.storage_class_name for each in volumes):
            if not storage.waits_for_consumer(class_name):
                for claim in self._pending(list(storage.unbound.get(class_name, ()))):
                    if not storage.pool(class_name).volumes:
                        break
                    self._bind_smallest(claim)

    def release(self, message: ApiObject) -> None:
        """Prepare for an object's deletion: a bound claim releases its volume.

        Raises WrongState for a bound volume, which must stay.
        """
        if isinstance(message, PersistentVolume) and message.status.phase == "Bound":
            claim = "/".join(claimant(message) or ())
            raise WrongState(f"{Key.of(message)} is bound to claim {claim}; delete that first")
        if isinstance(message, PersistentVolumeClaim) and message.status.phase == "Bound":
            volume = self._storage.volume(message.spec.volume_name)
            assert volume
            released = copied(volume)
            released.status.phase = "Released"
            self._store(released)

    def unpin(self, node: str) -> None:
        """Let the claims that wait for a volume on a node that has left choose another node."""
        names = [name for group in self._storage.unbound.values() for name in group]
        for claim in self._pending(names):
            if claim.metadata.annotations.get(SELECTED_NODE) == node:
                freed = copied(claim)
                del freed.metadata.annotations[SELECTED_NODE]
                self._store(freed)

    def _pending(self, names: Iterable[ClaimName]) -> Iterator[PersistentVolumeClaim]:
        """Those of the named claims that are pending.

        Each is looked up only when it is reached, so it is never an outdated copy.
        """
        claims = filter(None, map(self._storage.claim, names))
        return (claim for claim in claims if claim.status.phase in ("", "Pending"))

    def _intended(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that the claim names, or that is reserved for it, if the two may be bound."""
        spec = claim.spec
        if not spec.volume_name:
            return next((v for v in self._storage.held_for(claim) if _satisfies(v, claim)), None)
        volume = self._storage.volume(spec.volume_name)
        if volume is None or is_held_for(volume, claim):
            return volume
        same_class = spec.storage_class_name == volume.spec.storage_class_name
        suits = _satisfies(volume, claim) and (
            same_class or not spec.HasField("storage_class_name")
        )
        return volume if suits and is_free(volume) else None

    def _give_default_class(self, names: Iterable[ClaimName]) -> None:
        """Give the default storage class to the pending claims that name no class and no volume."""
        for claim in self._pending(names):
            if not claim.spec.HasField("storage_class_name") and not claim.spec.volume_name:
                derived = self._objects.derived(StorageClass)
                default = derived.get_or_build("default", self._default_class)
                if not default:
                    return
                classed = copied(claim)
                classed.spec.storage_class_name = default
                self._store(classed)

    def _default_class(self) -> str | None:
        """The name of the default storage class. Of several, the newest counts."""
        defaults = [
            (-each.metadata.creation_timestamp.ToMicroseconds(), each.metadata.name)
            for each in self._objects.all(StorageClass)
            if each.metadata.annotations.get(DEFAULT_CLASS) == "true"
        ]
        _, name = min(defaults, default=(0, None))
        return name

    def _bind_smallest(self, claim: PersistentVolumeClaim) -> None:
        """Bind the smallest free volume that suits, unless the claim names one or awaits a pod."""
        if not claim.spec.volume_name and not self._storage.waits_for_pod(claim):
            pool = self._storage.pool(claim.spec.storage_class_name)
            if len(slots := pool.suiting(claim)):
                self._bind(pool.volumes[slots[0]], claim)

    def _bind(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> None:
        for message in bound_pair(volume, claim):
            self._store(message)


def settle_unstated(objects: Objects) -> None:
    """Bind a snapshot's claims that state no phase, as if they had just been applied."""
    claims = [each for each in objects.all(PersistentVolumeClaim) if not each.status.phase]
    binder = ClaimBinder(objects, lambda message: objects.set(Key.of(message), message))
    binder.settle(sorted(claims, key=claim_name))


def _satisfies(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the volume has the claim's size, volume mode and access modes."""
    return could_hold(volume, claim) and {*claim.spec.access_modes} <= {*volume.spec.access_modes}
