"""Every node's pods as matrices, and a view of nodes without some of those pods.

A matrix has a column for each node and a row for each slot. A node's pods fill its slots from the
least important to the most, and terminating pods come before all others. As everywhere else, a
variable named `row` holds a node's index in the cluster, which here selects a matrix's column.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.shape_ids import ShapeIds
from podyard_service.engine.state.timeline import start_of
from podyard_service.engine.state.view import Move, View, Weigh

PRIORITY_OFFSET = 2**31  # makes every priority count as positive in a sum

_LEAP_CELLS = 50_000  # nodes times slots squared, up to which pods are reprieved in runs


class RequestSums(NamedTuple):
    """What the bound pods request of one resource, in the forms that bound a preemption's cost."""

    cumulative: Numbers  # by slot and node: the sum up to the slot, without terminating pods
    largest: Numbers  # by slot and node: the largest of at most the slot's priority, and at least 1
    terminating: Numbers  # by node: the sum over its terminating pods


class BoundPodMatrix:
    """The bound pods' shapes, priorities and starts, by slot and node.

    Sorting each node's pods for each preemption would loop over all pods in Python, and keeping
    them sorted would slow every bind. So the matrices are kept between uses, and their only
    reader, preemption, calls `refresh`, which loads the nodes that have changed.

    Invariants, once `refresh` has run:
    - All matrices have one extent: a column for each of the cluster's rows, and at least as many
      slots as the fullest node has pods.
    - A node's pods fill its first slots, in the order of `pods[row]`. Each other slot has id 0 and
      an infinite priority, is not terminating, and holds times that mean nothing.
    - Each entry of `_sums` is current.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pod_generation: int | None = None  # None has the next refresh load every node
        self._clear(0)

    def refresh(self) -> None:
        """Bring the matrices up to date with the pods that have come and gone."""
        cluster = self._cluster
        changed = None
        if self._pod_generation is not None:
            changed = cluster.changed_since(self._pod_generation)
        self._pod_generation = cluster.pod_generation
        if changed is None or self.shape_ids.is_worn_out(self.ids.size):
            self._clear(cluster.size)
            changed = list(range(cluster.size))
        rows = list(set(changed))
        for row in rows:
            node = cluster.rows[row]
            self._load(row, node.pods if node else ())
        self._grow(0)
        if rows:
            for resource, sums in self._sums.items():
                fresh = self._add_up(resource, rows)
                sums.cumulative[:, rows] = fresh.cumulative
                sums.largest[:, rows] = fresh.largest
                sums.terminating[rows] = fresh.terminating

    def sums(self, resource: str) -> RequestSums:
        """The sums of one resource. `refresh` keeps them up from the first call on."""
        if resource not in self._sums:
            self._sums[resource] = self._add_up(resource, slice(None))
        return self._sums[resource]

    def weights(self, weigh: Weigh) -> Numbers:
        """What a pod weighs, by the id of its shape. An empty slot weighs nothing."""
        return self.shape_ids.weights(weigh)

    def _add_up(self, resource: str, rows: list[int] | slice) -> RequestSums:
        requests = self.weights(Requested(resource)).take(self.ids[:, rows])
        staying = requests * ~self.terminating[:, rows]
        # The largest up to each slot. All slots of one priority then get that of their last slot.
        largest = np.maximum.accumulate(np.maximum(staying, 1))
        priority = self.priority[:, rows]
        largest[:-1][priority[:-1] == priority[1:]] = np.inf
        return RequestSums(
            cumulative=staying.cumsum(axis=0),
            largest=np.minimum.accumulate(largest[::-1])[::-1].copy(),
            terminating=(requests - staying).sum(axis=0),
        )

    def _clear(self, size: int) -> None:
        self.pods: dict[int, Sequence[Pod]] = {}  # by the node's row, in order of slot
        self.shape_ids = ShapeIds()
        self.ids: Rows = np.zeros((0, size), np.intp)  # of the pods' shapes
        self.priority: Numbers = np.zeros((0, size))
        self.start: Numbers = np.zeros((0, size))  # as `start_of` gives it
        self.terminating: Mask = np.zeros((0, size), bool)
        self.least_priority: Numbers = np.zeros(size)  # by node, with PRIORITY_OFFSET
        self._sums: dict[str, RequestSums] = {}

    def _load(self, row: int, unordered: Iterable[Pod]) -> None:
        """Write one node's pods into its column of each matrix."""
        # A dry run's pods share an arrival, so the order of their binds breaks ties.
        pods = self.pods[row] = sorted(unordered, key=_importance, reverse=True)[::-1]
        count = len(pods)
        self._grow(count)
        priorities = [pod.shape.priority for pod in pods]
        self.least_priority[row] = min(priorities, default=0) + PRIORITY_OFFSET

        filled = slice(count), row
        self.ids[filled] = [self.shape_ids.of(pod.shape) for pod in pods]
        self.priority[filled] = priorities
        self.start[filled] = [start_of(pod) for pod in pods]
        self.terminating[filled] = [pod.shape.family.flags.terminating for pod in pods]

        if count < len(self.ids):
            empty = slice(count, None), row
            self.ids[empty] = 0
            self.priority[empty] = np.inf
            self.terminating[empty] = False

    def _grow(self, slots: int) -> None:
        """Make room for this many slots, and for all of the cluster's rows."""
        depth, width = self.ids.shape
        if slots > depth or width < self._cluster.size:
            more_nodes = 0, self._cluster.size - width
            padding = (0, max(slots - depth, 0)), more_nodes
            self.ids = np.pad(self.ids, padding)
            self.priority = np.pad(self.priority, padding, constant_values=np.inf)
            self.start = np.pad(self.start, padding)
            self.terminating = np.pad(self.terminating, padding)
            self.least_priority = np.pad(self.least_priority, more_nodes)
            self._sums.clear()


@dataclass(slots=True)
class _Weighed:
    """One weigh's results for a `WithoutPods`."""

    weights: Numbers  # by slot and node
    added: Numbers  # by node: minus the sum over the removed pods


class WithoutPods(View):
    """A view of nodes without the pods in `removed`, which can be put back a slot at a time.

    Invariants:
    - `removed` and `_ids` have one extent: some slots, by the view's nodes.
    - Each entry of `_weighed` agrees with `removed`, which only the view's methods may change.
    """

    hypothetical = True

    def __init__(self, rows: Rows, bound_pods: BoundPodMatrix, ids: Rows, removed: Mask) -> None:
        super().__init__(rows)
        self.removed = removed
        self._bound_pods = bound_pods
        self._ids = ids
        self._weighed: dict[Weigh, _Weighed] = {}

    def added(self, weigh: Weigh) -> Numbers:
        weighed = self._weighed.get(weigh)
        if weighed is None:
            weights = self._bound_pods.weights(weigh).take(self._ids)
            added = -(weights * self.removed).sum(axis=0)
            weighed = self._weighed[weigh] = _Weighed(weights, added)
        return weighed.added

    def moves(self) -> Iterator[Move]:
        return self._moves(self.removed)

    def moves_of(self, weigh: Weigh) -> Iterator[Move]:
        return self._moves(self.removed & (self._bound_pods.weights(weigh)[self._ids] != 0))

    def reprieve(self, contested: Mask, unfit: Callable[[View], Mask]) -> None:
        """Put back each contested pod in order of slot, unless its node would then be `unfit`."""
        if contested.size * len(contested) <= _LEAP_CELLS:
            self._reprieve_in_runs(contested.copy(), unfit)
            return
        for slot in np.flatnonzero(contested.any(axis=1)).tolist():
            self.toggle(slot, contested[slot], 1)
            self.toggle(slot, contested[slot] & unfit(self), -1)

    def toggle(self, slot: int, where: Mask, sign: int) -> None:
        """Put back (1) or remove again (-1) the slot's pods on some nodes."""
        self.removed[slot] ^= where
        factor = where * float(sign)
        for weighed in self._weighed.values():
            weighed.added += weighed.weights[slot] * factor

    def _moves(self, removed: Mask) -> Iterator[Move]:
        shapes = self._bound_pods.shape_ids.shapes
        for slot, index in zip(*removed.nonzero(), strict=True):
            yield Move(int(index), shapes[self._ids[slot, index] - 1], -1)

    def _reprieve_in_runs(self, pending: Mask, unfit: Callable[[View], Mask]) -> None:
        """Reprieve pods on a few nodes, and settle a run of slots with each call of `unfit`.

        A call for each slot is nearly all overhead when the nodes are few. So each call gets a view
        with a copy of the node for every pending pod, and two kinds of call take turns. The first
        asks about each pod with those before it put back too, which settles them up to the first
        that does not fit. The second asks about each pod alone, which settles them up to the first
        that does.
        """
        assert self.rows is not None
        slot_numbers = np.arange(len(pending))[:, None]
        together = True
        while True:
            slots, nodes = pending.nonzero()
            if not len(slots):
                break
            if together:
                put_back = pending.take(nodes, 1) & (slot_numbers <= slots)
            else:
                put_back = slot_numbers == slots
            removed = self.removed.take(nodes, 1) & ~put_back
            ids = self._ids.take(nodes, 1)
            copies = WithoutPods(self.rows[nodes], self._bound_pods, ids, removed)
            fits = np.zeros_like(pending)
            fits[slots, nodes] = ~unfit(copies)

            ends_run = pending & (fits != together)
            settled = pending & (ends_run.cumsum(axis=0) <= ends_run)  # the run, and its end
            self.removed ^= settled & fits
            pending ^= settled
            together = not together
        self._weighed.clear()


def _importance(pod: Pod) -> tuple[bool, int, float, int]:
    """The sort key of a node's pods. The least is the first to be evicted."""
    shape = pod.shape
    return not shape.family.flags.terminating, shape.priority, -start_of(pod), -pod.arrival
