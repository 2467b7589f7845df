"""activeQ and unschedulableQ, divided by Queue object, and which queue's turn it is."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Shape
from podyard_service.engine.queue.parked import ParkedPods
from podyard_service.engine.state.cluster import Cluster

_Turn = tuple[float, int]  # a queue's fair-share key, and a rising number that breaks ties


class TenantQueue:
    """The waiting pods of one Queue object, which is called a tenant in this folder."""

    def __init__(self, cluster: Cluster) -> None:
        self.active: Heap[int, Pod] = Heap()  # its activeQ, by rank
        self.parked = ParkedPods(cluster)  # its unschedulableQ
        self.length = 0  # all its waiting pods, those in backoffQ included

    def head(self) -> Pod | None:
        """The tenant's next pod. A parked pod that is woken keeps its rank against activeQ."""
        active, woken = self.active.first(), self.parked.head()
        if active and woken:
            return active if active.rank < woken.rank else woken
        return active or woken


class FairShareQueue:
    """All tenants' waiting pods. `head` gives the next pod of the tenant whose turn it is.

    From the top of the tree of queues down, the turn goes to the sibling with the least weighted
    share. Asking thousands of queues for each pod would be slow. So only contenders take part:
    whatever could give a queue a pod to try makes it one, and it drops out when it has none.

    Invariants:
    - A tenant with a pod to try is in `_to_enter`, or contends, as do the queues above it.
    - Each contender is in its parent's heap, under its turn in `_turns`.
    - A tenant with parked pods is in `_parking`.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.by_queue = {DEFAULT_QUEUE: TenantQueue(cluster)}
        self._cluster = cluster
        self._tree = cluster.queue_tree
        self._tree_generation = -1
        self._contenders: dict[QueueUsage | None, Heap[_Turn, QueueUsage]] = defaultdict(Heap)
        self._turns: dict[QueueUsage, _Turn] = {}
        self._tie_breakers = itertools.count()
        self._to_enter: set[str] = set()  # the tenants that are to become contenders
        self._parking: dict[str, TenantQueue] = {}  # the tenants that may have parked pods
        self._unswept: list[str] = []  # the tenants that the present sweep has yet to finish

    def of(self, shape: Shape) -> TenantQueue:
        """The shape's tenant, for a caller that may give it a pod to try."""
        self._to_enter.add(shape.queue_name)
        return self.by_queue.get(shape.queue_name) or self._new_tenant(shape.queue_name)

    def parked(self, shape: Shape) -> ParkedPods:
        """The unschedulableQ of the shape's tenant, for a caller that may change it."""
        tenant = self._parking[shape.queue_name] = self.of(shape)
        return tenant.parked

    def wake(self, events: Event, queue_names: Iterable[str] | None = None) -> None:
        """Wake the pods that wait for one of these events, in some tenants or in all."""
        names: Iterable[str] = self._parking
        if queue_names is not None:
            names = self._parking.keys() & queue_names
        for name in names:
            self._parking[name].parked.wake(events)
            self._to_enter.add(name)

    def wake_for_room_on(self, rows: list[int]) -> None:
        """Wake the pods that wait for room and could have it on one of these rows."""
        for name, tenant in self._parking.items():
            self._to_enter.add(name)
            tenant.parked.room_freed(*rows)

    def nodes_changed(self, joined: int | None) -> None:
        """Note that a node has joined at this row or, with None, that one has left."""
        for name, tenant in self._parking.items():
            self._to_enter.add(name)
            tenant.parked.nodes_changed(joined)

    def pod_moved(self, shape: Shape, row: int, freed: bool) -> None:
        """Note that a pod came to this row or left it, and wake the parked pods that may gain."""
        if not self._parking:
            return
        for name, tenant in list(self._parking.items()):
            if not tenant.parked:
                del self._parking[name]
            elif tenant.parked.pod_moved(shape.family) or freed:
                self._to_enter.add(name)
                if freed:
                    tenant.parked.room_freed(row)
        if freed and self._tree.limited:
            for queue in self._tree.queue_of(shape).path:
                if queue.limit:
                    self.wake(Event.QUEUE_LIMIT, [each.name for each in self._tree.leaves(queue)])

    def sweep(self, shapes: int) -> bool:
        """Wake about so many more parked shapes. Returns whether any are still to come."""
        self._unswept = self._unswept or list(self._parking)
        if self._unswept:
            name = self._unswept[-1]
            tenant = self._parking.get(name)
            self._to_enter.add(name)
            if not tenant or not tenant.parked.sweep(shapes):
                self._unswept.pop()
        return bool(self._unswept)

    def head(self) -> Pod | None:
        """The next pod of the tenant whose turn it is."""
        if len(self.by_queue) == 1:
            return self.by_queue[DEFAULT_QUEUE].head()
        self._update_contenders()
        while queue := self._contenders[None].first():
            while child := self._contenders[queue].first():
                queue = child
            if (tenant := self.by_queue.get(queue.name)) and (pod := tenant.head()):
                return pod
            self._drop_out(queue)
        return None

    def _update_contenders(self) -> None:
        """Follow changes to the tree and to the queues' keys, and let `_to_enter` in."""
        tree = self._tree
        if self._tree_generation != tree.generation:
            self._tree_generation = tree.generation
            self._contenders.clear()
            self._turns.clear()
            for name in self.by_queue.keys() - tree.by_name.keys():
                del self.by_queue[name]
            self._to_enter.update(self.by_queue)
        tree.refresh()
        for queue in tree.rekeyed:
            if queue in self._turns:
                self._drop_out(queue)
                self._enter(queue)
        tree.rekeyed.clear()
        for name in sorted(self._to_enter):
            if leaf := tree.by_name.get(name):
                for queue in leaf.path:
                    if queue not in self._turns:
                        self._enter(queue)
        self._to_enter.clear()

    def _enter(self, queue: QueueUsage) -> None:
        turn = self._turns[queue] = queue.key, next(self._tie_breakers)
        self._contenders[queue.parent].add(turn, queue)

    def _drop_out(self, queue: QueueUsage) -> None:
        self._contenders[queue.parent].remove(self._turns.pop(queue))

    def _new_tenant(self, name: str) -> TenantQueue:
        self._to_enter.add(DEFAULT_QUEUE)  # while it was the only tenant, it did not contend
        tenant = self.by_queue[name] = TenantQueue(self._cluster)
        return tenant
