"""Objects being applied and deleted."""

from collections.abc import Mapping, Sequence
from random import Random

from podyard._internal.kinds import OBJECT_KINDS, ApiObject
from podyard.v1 import object_service_pb2 as rpc
from podyard.v1.objects_pb2 import PriorityClass, Queue
from podyard.v1.volumes_pb2 import PersistentVolumeClaim
from podyard_service.engine.errors import Invalid, NotFound, WrongState
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.changes import Changes, ObjectChange
from podyard_service.engine.model.identity import new_uid
from podyard_service.engine.model.objects import Key, copied
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_rules import check_removal, check_tree
from podyard_service.engine.volumes.claims import ClaimBinder
from podyard_service.engine.volumes.storage import ClaimUsers, claim_name
from podyard_service.engine.volumes.storage_updates import reconcile

_STORAGE = ("CSINode", "PersistentVolume", "PersistentVolumeClaim", "StorageClass")
_GROUPS = ("Namespace", "ReplicaSet", "ReplicationController", "Service", "StatefulSet")
_EVENTS = dict.fromkeys(_STORAGE, Event.STORAGE) | dict.fromkeys(_GROUPS, Event.GROUPS)


class ObjectController:
    def __init__(
        self,
        cluster: Cluster,
        queue: SchedulingQueue,
        jobs: Mapping[str, int],
        changes: Changes,
        rng: Random,
    ) -> None:
        """`jobs` counts the unfinished ones of each queue."""
        self._jobs = jobs
        self._cluster = cluster
        self._objects = cluster.objects
        self._queue = queue
        self._changes = changes
        self._rng = rng

    def find(self, key: Key) -> ApiObject:
        message = self._objects.at(key)
        if message is None:
            raise NotFound(f"{key} not found")
        return message

    def apply(
        self, messages: Sequence[ApiObject], now: float, dry_run: bool = False
    ) -> list[rpc.ApplyOutcome.ValueType]:
        """All or none. The messages are admitted, and each names a different object."""
        self._check_default_class(messages)
        if applied := [each for each in messages if isinstance(each, Queue)]:
            check_tree(applied, self._cluster.queue_tree, self._busy)
        outcomes, changed = [], []
        for index, message in enumerate(map(copied, messages)):
            key = Key.of(message)
            old = self._objects.at(key)
            try:
                reconcile(message, old)
            except Invalid as error:
                raise error.within(f"objects[{index}].{OBJECT_KINDS[key.kind].field}") from None
            if old is None:
                outcomes.append(rpc.APPLY_OUTCOME_CREATED)
            else:
                _keep_identity(message, old)
                same = message == old
                outcomes.append(rpc.APPLY_OUTCOME_UNCHANGED if same else rpc.APPLY_OUTCOME_UPDATED)
            if message != old:
                changed.append(message)
        if not dry_run:
            for message in changed:
                self._store(message, now)
            self._binder(now).settle(changed)
            if any(isinstance(each, Queue) for each in changed):
                self.rebuild_queue_tree()
        return outcomes

    def delete(self, key: Key, now: float) -> None:
        message = self.find(key)
        if isinstance(message, PersistentVolumeClaim) and (users := self._users(message)):
            raise WrongState(f"{key} is used by {users} unfinished pod(s); end them first")
        if isinstance(message, Queue):
            check_removal(key.name, self._cluster.queue_tree, self._busy)
        self._binder(now).let_go(message)
        self._set(key, None)
        self._wake(key.kind)
        if isinstance(message, Queue):
            self.rebuild_queue_tree()

    def rebuild_queue_tree(self) -> None:
        self._cluster.queue_tree.configure(self._objects.all(Queue))
        self._queue.wake(Event.NODE_SET)

    def _busy(self, queue: str) -> bool:
        share, tenant = (
            self._cluster.queue_tree.by_name.get(queue),
            self._queue.tenants.by_queue.get(queue),
        )
        holds = share and not share.children and share.used.get("pods")
        return bool(holds or (tenant and tenant.length) or self._jobs.get(queue))

    def put(self, message: ApiObject, now: float) -> None:
        """Keeps a message that a filter has reserved for a pod that was just bound.

        Waking every pod that waits for storage at each bind would be quadratic. A volume that is
        taken helps nobody, and a claim that is settled helps only if another pod shares it.
        """
        shared = isinstance(message, PersistentVolumeClaim) and self._users(message) > 1
        key = self._keep(message, now)
        if shared or key.kind not in ("PersistentVolume", "PersistentVolumeClaim"):
            self._wake(key.kind)
        else:
            self._queue.wake(Event(0))  # a nominee may have counted on it

    def forget_node(self, name: str, now: float) -> None:
        self._binder(now).unpin(name)

    def _binder(self, now: float) -> ClaimBinder:
        return ClaimBinder(self._objects, lambda message: self._store(message, now))

    def _users(self, claim: PersistentVolumeClaim) -> int:
        name = claim_name(claim)
        return self._queue.waiting_by_claim[name] + self._cluster.pod_counts.total(ClaimUsers(name))

    def _store(self, message: ApiObject, now: float) -> None:
        self._wake(self._keep(message, now).kind)

    def _keep(self, message: ApiObject, now: float) -> Key:
        if not message.metadata.uid:
            message.metadata.uid = new_uid(self._rng, now)
            message.metadata.creation_timestamp.FromMicroseconds(int(now * 1e6))
        self._set(key := Key.of(message), message)
        return key

    def _set(self, key: Key, message: ApiObject | None) -> None:
        earlier = self._changes.objects.get(key)
        before = earlier.before if earlier else self._objects.at(key)
        self._changes.objects[key] = ObjectChange(before, message)
        self._objects.set(key, message)

    def _wake(self, kind: str) -> None:
        if event := _EVENTS.get(kind):
            self._queue.wake(event)

    def _check_default_class(self, messages: Sequence[ApiObject]) -> None:
        applied = [each for each in messages if isinstance(each, PriorityClass)]
        classes = {
            each.metadata.name: each for each in (*self._objects.all(PriorityClass), *applied)
        }
        defaults = sorted(name for name, each in classes.items() if each.global_default)
        if len(defaults) > 1:
            raise Invalid(
                "objects",
                f"only one PriorityClass can be the default, not {' and '.join(defaults)}",
            )


def _keep_identity(new: ApiObject, old: ApiObject) -> None:
    new.metadata.uid, new.metadata.revision = old.metadata.uid, old.metadata.revision
    new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
