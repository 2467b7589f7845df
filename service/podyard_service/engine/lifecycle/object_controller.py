"""Objects other than pods, jobs and nodes being applied and deleted."""

from collections.abc import Iterable, Mapping, Sequence
from random import Random

from podyard._internal.kinds import OBJECT_KINDS, ApiObject
from podyard.v1 import object_service_pb2 as rpc
from podyard.v1.volumes_pb2 import PersistentVolume, PersistentVolumeClaim
from podyard_service.engine.errors import Invalid, NotFound
from podyard_service.engine.lifecycle.object_kinds import hooks_by_kind, users_of
from podyard_service.engine.model.changes import Changes, ObjectChange
from podyard_service.engine.model.identity import new_uid
from podyard_service.engine.model.objects import Key, copied
from podyard_service.engine.model.timestamps import set_time
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.volumes.claims import ClaimBinder
from podyard_service.engine.volumes.storage_updates import reconcile


class ObjectController:
    """Carries out the engine's commands about objects. `Cluster.objects` holds the objects.

    What is particular to a kind is in `object_kinds.py`, and the binding of claims in `volumes/`.

    Invariants:
    - An object keeps its uid and its creation time for as long as it exists.
    - Every change but `load` goes through `_set`, which records it in `Changes`.
    """

    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        unfinished_jobs: Mapping[str, int],
        changes: Changes,
        rng: Random,
    ) -> None:
        self._hooks = hooks_by_kind(cluster, queue, unfinished_jobs)
        self._cluster = cluster
        self._objects = cluster.objects
        self._queue = queue
        self._changes = changes
        self._rng = rng

    def find(self, key: Key) -> ApiObject:
        """The object with this key. Raises NotFound."""
        message = self._objects.at(key)
        if message is None:
            raise NotFound(f"{key} not found")
        return message

    def apply(
        self, messages: Sequence[ApiObject], now: float, dry_run: bool
    ) -> list[rpc.ApplyOutcome.ValueType]:
        """Create or replace objects, all or none. Each message names a different object."""
        self.check_together(messages)
        outcomes, changed = [], []
        for index, given in enumerate(messages):
            key = Key.of(given)
            message, old = copied(given), self._objects.at(key)
            try:
                reconcile(message, old)
            except Invalid as error:
                raise error.within(f"objects[{index}].{OBJECT_KINDS[key.kind].field}") from None
            if old is not None:
                _keep_identity(message, old)
            if message == old:
                outcomes.append(rpc.APPLY_OUTCOME_UNCHANGED)
                continue
            outcomes.append(rpc.APPLY_OUTCOME_CREATED if old is None else rpc.APPLY_OUTCOME_UPDATED)
            changed.append(message)
        if not dry_run:
            for message in changed:
                self._store_and_wake(message, now)
            self._binder(now).settle(changed)
            for kind in dict.fromkeys(Key.of(each).kind for each in changed):
                self._hooks[kind].after_change()
        return outcomes

    def check_together(self, messages: Sequence[ApiObject]) -> None:
        """Raise a RequestError if the objects conflict with each other or with stored ones."""
        for kind, hooks in self._hooks.items():
            if own := [each for each in messages if type(each).__name__ == kind]:
                hooks.check_apply(own)

    def delete(self, key: Key, now: float) -> None:
        message, hooks = self.find(key), self._hooks[key.kind]
        hooks.check_delete(message)
        self._binder(now).release(message)
        self._set(key, None)
        self._wake(key)
        hooks.after_change()

    def load(self, messages: Iterable[ApiObject]) -> None:
        """Add objects as they are, from the database or a dump, without recording `Changes`."""
        for message in messages:
            self._objects.set(Key.of(message), message)
        for hooks in self._hooks.values():
            hooks.after_change()

    def store_with_bind(self, message: ApiObject, now: float) -> None:
        """Store an object that a filter has reserved for a pod that was just bound.

        Waking every pod that waits for storage at each bind would be quadratic. A volume that is
        taken helps nobody, and a claim that is now bound helps only if another pod shares it.
        """
        if isinstance(message, PersistentVolumeClaim):
            may_help = users_of(message, self._cluster, self._queue) > 1
        else:
            may_help = not isinstance(message, PersistentVolume)
        key = self._store(message, now)
        if may_help:
            self._wake(key)
        else:
            self._queue.nominator.revalidate_all()  # a nominee may have counted on it

    def forget_node(self, name: str, now: float) -> None:
        """Free the claims that were waiting for a volume on a node that has been deleted."""
        self._binder(now).unpin(name)

    def _binder(self, now: float) -> ClaimBinder:
        return ClaimBinder(self._objects, lambda message: self._store_and_wake(message, now))

    def _store_and_wake(self, message: ApiObject, now: float) -> None:
        self._wake(self._store(message, now))

    def _store(self, message: ApiObject, now: float) -> Key:
        if not message.metadata.uid:
            message.metadata.uid = new_uid(self._rng, now)
            set_time(message.metadata.creation_timestamp, now)
        key = Key.of(message)
        self._set(key, message)
        return key

    def _set(self, key: Key, message: ApiObject | None) -> None:
        earlier = self._changes.objects.get(key)
        before = earlier.before if earlier else self._objects.at(key)
        self._changes.objects[key] = ObjectChange(before, message)
        self._objects.set(key, message)

    def _wake(self, key: Key) -> None:
        if event := self._hooks[key.kind].event:
            self._queue.wake(event)


def _keep_identity(new: ApiObject, old: ApiObject) -> None:
    new.metadata.uid = old.metadata.uid
    new.metadata.revision = old.metadata.revision
    new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
