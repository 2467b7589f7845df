"""activeQ and unschedulableQ, divided by Queue object, and whose turn it is."""

import heapq
import itertools
from collections.abc import Iterable

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Shape
from podyard_service.engine.queue.parked import ParkedPods
from podyard_service.engine.queue.pod_heap import PodHeap
from podyard_service.engine.state.cluster import Cluster

_Turn = tuple[float, int, QueueUsage]  # its key when it was entered, and a number that breaks ties


class TenantQueue:
    """The waiting pods of one queue."""

    def __init__(self, cluster: Cluster) -> None:
        self.active = PodHeap()
        self.parked = ParkedPods(cluster)
        self.length = 0  # those in backoffQ included

    def head(self) -> Pod | None:
        """A woken pod keeps its rank against those in activeQ."""
        active, woken = self.active.head(), self.parked.head()
        return woken if woken and not (active and active.rank < woken.rank) else active


class FairShareQueue:
    """From the top of the tree down, the turn goes to the sibling with the least weighted share.

    Only queues that may have a pod to try take part: whatever could give a queue one enters it, and
    it drops out when it turns out to have none.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.by_queue = {DEFAULT_QUEUE: TenantQueue(cluster)}
        self._cluster = cluster
        self._queue_tree = cluster.queue_tree
        self._version = -1
        self._turns: dict[QueueUsage | None, list[_Turn]] = {}  # a heap for each parent
        self._entered: dict[QueueUsage, _Turn] = {}  # the one that counts, of those in the heaps
        self._numbers = itertools.count()
        self._to_enter: set[str] = set()  # yet to be entered
        self._parking: dict[str, TenantQueue] = {}  # those that may have parked pods
        self._unswept: list[str] = []

    def of(self, shape: Shape) -> TenantQueue:
        """The caller may give it something to try."""
        self._to_enter.add(shape.queue_name)
        return self.by_queue.get(shape.queue_name) or self._open(shape.queue_name)

    def parked(self, shape: Shape) -> ParkedPods:
        tenant = self._parking[shape.queue_name] = self.of(shape)
        return tenant.parked

    def wake(self, events: Event, queue_names: Iterable[str] | None = None) -> None:
        for name in self._parking if queue_names is None else self._parking.keys() & queue_names:
            self._parking[name].parked.wake(events)
            self._to_enter.add(name)

    def nodes_changed(self, joined: int | None) -> None:
        for name, tenant in self._parking.items():
            self._to_enter.add(name)
            tenant.parked.nodes_changed(joined)

    def sweep(self, shapes: int) -> bool:
        """Wake about so many more. Returns whether any are still to come."""
        self._unswept = self._unswept or list(self._parking)
        if self._unswept:
            tenant = self._parking.get(name := self._unswept[-1])
            self._to_enter.add(name)
            if not tenant or not tenant.parked.sweep(shapes):
                self._unswept.pop()
        return bool(self._unswept)

    def moved(self, shape: Shape, row: int, freed: bool) -> None:
        for name, tenant in list(self._parking.items()) if self._parking else ():
            if not tenant.parked:
                del self._parking[name]
            elif tenant.parked.moved(shape.family) or freed:
                self._to_enter.add(name)
                if freed:
                    tenant.parked.room_freed(row)
        if freed and self._queue_tree.limited:
            for share in self._queue_tree.queue_of(shape).path:
                if share.limit:
                    self.wake(
                        Event.QUEUE_LIMIT, [each.name for each in self._queue_tree.leaves(share)]
                    )

    def wake_for_nodes(self, rows: list[int]) -> None:
        """These nodes may be open to pods that they were closed to."""
        for name, tenant in self._parking.items():
            self._to_enter.add(name)
            tenant.parked.room_freed(*rows)

    def head(self) -> Pod | None:
        if len(self.by_queue) == 1:
            return self.by_queue[DEFAULT_QUEUE].head()
        self._enter()
        while share := self._first(None):
            while below := self._first(share):
                share = below
            if (tenant := self.by_queue.get(share.name)) and (pod := tenant.head()):
                return pod
            del self._entered[share]
        return None

    def _first(self, parent: QueueUsage | None) -> QueueUsage | None:
        turns = self._turns.get(parent)
        while turns:
            if self._entered.get(turns[0][2]) is turns[0]:
                return turns[0][2]
            heapq.heappop(turns)
        return None

    def _enter(self) -> None:
        queue_tree, entered = self._queue_tree, self._entered
        if self._version != queue_tree.generation:
            self._version, self._turns = queue_tree.generation, {}
            entered.clear()
            for name in self.by_queue.keys() - queue_tree.by_name.keys():
                del self.by_queue[name]
            self._to_enter.update(self.by_queue)
        queue_tree.refresh()
        for share in queue_tree.rekeyed:
            if share in entered:
                self._push(share)
        queue_tree.rekeyed.clear()
        if self._to_enter:
            for name in sorted(self._to_enter):
                for share in queue_tree.by_name[name].path if name in queue_tree.by_name else ():
                    if share not in entered:
                        self._push(share)
            self._to_enter.clear()

    def _push(self, share: QueueUsage) -> None:
        turns = self._turns.setdefault(share.path[1] if len(share.path) > 1 else None, [])
        turn = self._entered[share] = share.key, next(self._numbers), share
        heapq.heappush(turns, turn)
        if len(turns) > 2 * len(self._entered) + 64:
            turns[:] = sorted(each for each in turns if self._entered.get(each[2]) is each)

    def _open(self, queue: str) -> TenantQueue:
        self._to_enter.add(DEFAULT_QUEUE)
        tenant = self.by_queue[queue] = TenantQueue(self._cluster)
        return tenant
