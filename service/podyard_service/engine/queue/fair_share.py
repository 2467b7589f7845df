"""activeQ and unschedulableQ, divided by Queue object, and whose turn it is."""

import heapq
import itertools
from collections.abc import Iterable

from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Shape
from podyard_service.engine.queue.parked import Parked
from podyard_service.engine.queue.pod_heap import Line
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.queue_tree import Share

_Turn = tuple[float, int, Share]  # its key when it was entered, and a number that breaks ties


class Wing:
    """The waiting pods of one queue."""

    def __init__(self, cluster: Cluster) -> None:
        self.active = Line()
        self.parked = Parked(cluster)
        self.length = 0  # those in backoffQ included

    def head(self) -> Pod | None:
        """A woken pod keeps its rank against those in activeQ."""
        active, woken = self.active.head(), self.parked.head()
        return woken if woken and not (active and active.rank < woken.rank) else active


class Wings:
    """From the top of the tree down, the turn goes to the sibling with the least weighted share.

    Only queues that may have a pod to try take part: whatever could give a queue one enters it, and
    it drops out when it turns out to have none.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.by_queue = {DEFAULT_QUEUE: Wing(cluster)}
        self._cluster = cluster
        self._shares = cluster.shares
        self._version = -1
        self._turns: dict[Share | None, list[_Turn]] = {}  # a heap for each parent
        self._entered: dict[Share, _Turn] = {}  # the one that counts, of those in the heaps
        self._numbers = itertools.count()
        self._stirred: set[str] = set()  # yet to be entered
        self._parking: dict[str, Wing] = {}  # those that may have parked pods
        self._unswept: list[str] = []

    def of(self, shape: Shape) -> Wing:
        """The caller may give it something to try."""
        self._stirred.add(shape.queue)
        return self.by_queue.get(shape.queue) or self._open(shape.queue)

    def parked(self, shape: Shape) -> Parked:
        wing = self._parking[shape.queue] = self.of(shape)
        return wing.parked

    def wake(self, events: Event, queues: Iterable[str] | None = None) -> None:
        for name in self._parking if queues is None else self._parking.keys() & queues:
            self._parking[name].parked.wake(events)
            self._stirred.add(name)

    def nodes_changed(self, joined: int | None) -> None:
        for name, wing in self._parking.items():
            self._stirred.add(name)
            wing.parked.nodes_changed(joined)

    def sweep(self, shapes: int) -> bool:
        """Wake about so many more. Returns whether any are still to come."""
        self._unswept = self._unswept or list(self._parking)
        if self._unswept:
            wing = self._parking.get(name := self._unswept[-1])
            self._stirred.add(name)
            if not wing or not wing.parked.sweep(shapes):
                self._unswept.pop()
        return bool(self._unswept)

    def moved(self, shape: Shape, row: int, freed: bool) -> None:
        for name, wing in list(self._parking.items()) if self._parking else ():
            if not wing.parked:
                del self._parking[name]
            elif wing.parked.moved(shape.family) or freed:
                self._stirred.add(name)
                if freed:
                    wing.parked.room_freed(row)
        if freed and self._shares.limited:
            for share in self._shares.of(shape).path:
                if share.limit:
                    self.wake(Event.QUEUE_LIMIT, [each.name for each in self._shares.leaves(share)])

    def offer(self, rows: list[int]) -> None:
        """These nodes may be open to pods that they were closed to."""
        for name, wing in self._parking.items():
            self._stirred.add(name)
            wing.parked.room_freed(*rows)

    def head(self) -> Pod | None:
        if len(self.by_queue) == 1:
            return self.by_queue[DEFAULT_QUEUE].head()
        self._enter()
        while share := self._first(None):
            while below := self._first(share):
                share = below
            if (wing := self.by_queue.get(share.name)) and (pod := wing.head()):
                return pod
            del self._entered[share]
        return None

    def _first(self, parent: Share | None) -> Share | None:
        turns = self._turns.get(parent)
        while turns:
            if self._entered.get(turns[0][2]) is turns[0]:
                return turns[0][2]
            heapq.heappop(turns)
        return None

    def _enter(self) -> None:
        shares, entered = self._shares, self._entered
        if self._version != shares.version:
            self._version, self._turns = shares.version, {}
            entered.clear()
            for name in self.by_queue.keys() - shares.by_name.keys():
                del self.by_queue[name]
            self._stirred.update(self.by_queue)
        shares.refresh()
        for share in shares.rekeyed:
            if share in entered:
                self._push(share)
        shares.rekeyed.clear()
        if self._stirred:
            for name in sorted(self._stirred):
                for share in shares.by_name[name].path if name in shares.by_name else ():
                    if share not in entered:
                        self._push(share)
            self._stirred.clear()

    def _push(self, share: Share) -> None:
        turns = self._turns.setdefault(share.path[1] if len(share.path) > 1 else None, [])
        turn = self._entered[share] = share.key, next(self._numbers), share
        heapq.heappush(turns, turn)
        if len(turns) > 2 * len(self._entered) + 64:
            turns[:] = sorted(each for each in turns if self._entered.get(each[2]) is each)

    def _open(self, queue: str) -> Wing:
        self._stirred.add(DEFAULT_QUEUE)
        wing = self.by_queue[queue] = Wing(self._cluster)
        return wing
