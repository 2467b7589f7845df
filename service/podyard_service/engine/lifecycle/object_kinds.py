"""What the engine does for each kind of object, beyond storing it."""

from collections.abc import Mapping, Sequence
from typing import Any

from podyard.v1.objects_pb2 import PriorityClass, Queue
from podyard.v1.volumes_pb2 import PersistentVolumeClaim
from podyard_service.engine.errors import Invalid, WrongState
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.objects import Key
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_rules import check_removal, check_tree
from podyard_service.engine.volumes.storage import ClaimUsers, claim_name


class KindHooks:
    """The hooks of one kind. This base serves a kind that plugins only read."""

    def __init__(self, event: Event | None = None) -> None:
        self.event = event  # with which a change to one of its objects wakes parked pods

    def check_apply(self, messages: Sequence[Any]) -> None:
        """Raise a RequestError if these objects cannot be applied together."""

    def check_delete(self, message: Any) -> None:
        """Raise a RequestError if this object must stay."""

    def after_change(self) -> None:
        """Update what is worked out from the kind's objects, once some have changed."""


def hooks_by_kind(
    cluster: Cluster, queue: SchedulingQueue, unfinished_jobs: Mapping[str, int]
) -> dict[str, KindHooks]:
    """One entry for each of `OBJECT_KINDS`. `unfinished_jobs` counts them by queue."""
    return {
        "PriorityClass": _PriorityClasses(cluster),
        "Queue": _Queues(cluster, queue, unfinished_jobs),
        "PodDisruptionBudget": KindHooks(),  # a budget ranks victims, and never makes a pod fit
        "Namespace": KindHooks(Event.GROUPS),
        "ReplicaSet": KindHooks(Event.GROUPS),
        "ReplicationController": KindHooks(Event.GROUPS),
        "Service": KindHooks(Event.GROUPS),
        "StatefulSet": KindHooks(Event.GROUPS),
        "CSINode": KindHooks(Event.STORAGE),
        "PersistentVolume": KindHooks(Event.STORAGE),
        "PersistentVolumeClaim": _Claims(cluster, queue),
        "StorageClass": KindHooks(Event.STORAGE),
    }


def users_of(claim: PersistentVolumeClaim, cluster: Cluster, queue: SchedulingQueue) -> int:
    """How many unfinished pods name the claim."""
    name = claim_name(claim)
    return queue.waiting_by_claim[name] + cluster.pod_counts.total(ClaimUsers(name))


class _PriorityClasses(KindHooks):
    """At most one PriorityClass is the default."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._objects = cluster.objects

    def check_apply(self, messages: Sequence[PriorityClass]) -> None:
        stored = self._objects.all(PriorityClass)
        classes = {each.metadata.name: each for each in (*stored, *messages)}
        defaults = sorted(name for name, each in classes.items() if each.global_default)
        if len(defaults) > 1:
            raise Invalid(
                "objects",
                f"only one PriorityClass can be the default, not {' and '.join(defaults)}",
            )


class _Queues(KindHooks):
    """Queues form a tree, and one with unfinished work stays a leaf of it."""

    def __init__(
        self, cluster: Cluster, queue: SchedulingQueue, unfinished_jobs: Mapping[str, int]
    ) -> None:
        super().__init__()
        self._cluster = cluster
        self._queue = queue
        self._unfinished_jobs = unfinished_jobs

    def check_apply(self, messages: Sequence[Queue]) -> None:
        check_tree(messages, self._cluster.queue_tree, self._has_work)

    def check_delete(self, message: Queue) -> None:
        check_removal(message.metadata.name, self._cluster.queue_tree, self._has_work)

    def after_change(self) -> None:
        self._cluster.queue_tree.configure(self._cluster.objects.all(Queue))
        self._queue.follow_queues()

    def _has_work(self, name: str) -> bool:
        """Whether the queue has unfinished pods or jobs of its own."""
        usage = self._cluster.queue_tree.by_name.get(name)
        holds_nodes = usage and not usage.children and usage.used.get("pods")
        return bool(holds_nodes or self._queue.length_of(name) or self._unfinished_jobs.get(name))


class _Claims(KindHooks):
    """A claim stays for as long as an unfinished pod names it."""

    def __init__(self, cluster: Cluster, queue: SchedulingQueue) -> None:
        super().__init__(Event.STORAGE)
        self._cluster = cluster
        self._queue = queue

    def check_delete(self, message: PersistentVolumeClaim) -> None:
        if users := users_of(message, self._cluster, self._queue):
            key = Key.of(message)
            raise WrongState(f"{key} is used by {users} unfinished pod(s); end them first")
