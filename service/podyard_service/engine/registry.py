"""Objects being applied and deleted."""

from collections.abc import Sequence
from random import Random

from podyard.v1 import object_service_pb2 as rpc
from podyard.v1.objects_pb2 import PriorityClass
from podyard_service.engine.changes import Changes, ObjectChange
from podyard_service.engine.cluster import Cluster
from podyard_service.engine.framework import Event
from podyard_service.engine.identity import new_uid
from podyard_service.engine.objects import Described, Key, copied
from podyard_service.engine.queues import Queues
from podyard_service.engine.refusals import Invalid, NotFound

_STORAGE = ("CSINode", "PersistentVolume", "PersistentVolumeClaim", "StorageClass")
_GROUPS = ("Namespace", "ReplicaSet", "ReplicationController", "Service", "StatefulSet")
_EVENTS = dict.fromkeys(_STORAGE, Event.STORAGE) | dict.fromkeys(_GROUPS, Event.GROUPS)


class Registry:
    def __init__(self, cluster: Cluster, queues: Queues, changes: Changes, rng: Random) -> None:
        self._objects = cluster.objects
        self._queues = queues
        self._changes = changes
        self._rng = rng

    def find(self, key: Key) -> Described:
        message = self._objects.at(key)
        if message is None:
            raise NotFound(f"{key} not found")
        return message

    def apply(
        self, messages: Sequence[Described], now: float, dry_run: bool = False
    ) -> list[rpc.ApplyOutcome.ValueType]:
        """All or none. The messages are admitted, and each names a different object."""
        self._check_default_class(messages)
        outcomes = []
        for message in map(copied, messages):
            old = self._objects.at(Key.of(message))
            if old is None:
                outcomes.append(rpc.APPLY_OUTCOME_CREATED)
            else:
                _keep_identity(message, old)
                same = message == old
                outcomes.append(rpc.APPLY_OUTCOME_UNCHANGED if same else rpc.APPLY_OUTCOME_UPDATED)
            if not dry_run and message != old:
                self.put(message, now)
        return outcomes

    def delete(self, key: Key, now: float) -> None:
        self.find(key)
        self._set(key, None)

    def put(self, message: Described, now: float) -> None:
        """Keeps the message."""
        if not message.metadata.uid:
            message.metadata.uid = new_uid(self._rng, now)
            message.metadata.creation_timestamp.FromMicroseconds(int(now * 1e6))
        self._set(Key.of(message), message)

    def _set(self, key: Key, message: Described | None) -> None:
        earlier = self._changes.objects.get(key)
        before = earlier.before if earlier else self._objects.at(key)
        self._changes.objects[key] = ObjectChange(before, message)
        self._objects.set(key, message)
        if event := _EVENTS.get(key.kind):
            self._queues.wake(event)

    def _check_default_class(self, messages: Sequence[Described]) -> None:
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


def _keep_identity(new: Described, old: Described) -> None:
    new.metadata.uid, new.metadata.revision = old.metadata.uid, old.metadata.revision
    new.metadata.creation_timestamp.CopyFrom(old.metadata.creation_timestamp)
