"""What is known of each group of parked pods, as columns with one slot for each group."""

from collections.abc import Callable, Hashable
from math import inf
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import Limit, QueueUsage
from podyard_service.engine.queue.ruled_out_nodes import RuledOutNodeSets
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.reservation import Pool
from podyard_service.engine.state.timeline import end_if_started

NEVER_PREEMPTS = -(2**31)  # no priority is below this

_V = TypeVar("_V", bound=Hashable)
_Integers = NDArray[np.int64]


class CodedColumn(Generic[_V]):
    """A column of objects, held as codes so that it can be compared at once. Code 0 is None.

    Invariants:
    - `values[code]` has that code. It may be in no slot any more, until the codes are renumbered.
    """

    def __init__(self) -> None:
        self.codes: Rows = np.zeros(0, np.intp)
        self.values: list[_V | None] = [None]
        self.numbering = 0  # raised whenever the codes are renumbered
        self._code_of: dict[_V | None, int] = {None: 0}
        self._most = 64

    def code(self, value: _V | None) -> int:
        """The value's code, or -1 if no slot has had it."""
        return self._code_of.get(value, -1)

    def set(self, slot: int | Rows, value: _V | None) -> None:
        if value not in self._code_of:
            if len(self.values) >= self._most:
                self._renumber()
            self._code_of[value] = len(self.values)
            self.values.append(value)
        self.codes[slot] = self._code_of[value]

    def at(self, slot: int) -> _V | None:
        return self.values[self.codes.item(slot)]

    def among(self, slots: Rows) -> list[_V]:
        """The distinct values of these slots."""
        used = np.flatnonzero(np.bincount(self.codes[slots])).tolist()
        return [value for code in used if (value := self.values[code]) is not None]

    def where(self, test: Callable[[_V], bool]) -> Mask:
        """The slots whose value passes a test."""
        return np.array([value is not None and test(value) for value in self.values])[self.codes]

    def _renumber(self) -> None:
        used, codes = np.unique(np.append(0, self.codes), return_inverse=True)
        self.codes = codes[1:]
        self.values = [self.values[code] for code in used]
        self._code_of = {value: code for code, value in enumerate(self.values)}
        self._most = 2 * len(used) + 64
        self.numbering += 1


class GroupColumns:
    """The columns. `ParkedPods` writes most, and `Waitlist` its own three.

    `WakeFilter` reads them, and also sets `behind_reservation`.

    Invariants:
    - A spare slot wakes on nothing, and has no limit and no pool.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

        # Of the group's first pod.
        self.queue: CodedColumn[QueueUsage] = CodedColumn()
        self.account: CodedColumn[QueueUsage] = CodedColumn()
        self.priority: _Integers = np.zeros(0, np.int64)
        self.position: _Integers = np.zeros(0, np.int64)
        self.arrival: _Integers = np.zeros(0, np.int64)
        self.due_at: Numbers = np.zeros(0)  # from when it may have a reservation
        self.duration: Numbers = np.zeros(0)
        self.is_job: Mask = np.zeros(0, bool)

        # What its last diagnosis says could help it.
        self.wakes_on: _Integers = np.zeros(0, np.int64)  # Events
        self.needs: dict[str, Numbers] = {}  # by resource: what a node must have free
        self.gang_needs: dict[str, Numbers] = {}  # the same for the whole cluster
        self.is_gang: Mask = np.zeros(0, bool)
        self.preempts_below: _Integers = np.zeros(0, np.int64)  # it may evict lower priorities
        self.spans_nodes: Mask = np.zeros(0, bool)  # a filter of Reach.CLUSTER is among its causes
        self.ruled_out = RuledOutNodeSets()
        self.limit: CodedColumn[Limit] = CodedColumn()  # the one that is in its way
        self.limit_wanted: Numbers = np.zeros(0)
        self.behind_reservation: Mask = np.zeros(0, bool)
        self.overrides: Mask = np.zeros(0, bool)

        # For `Waitlist`.
        self.pool: CodedColumn[Pool] = CodedColumn()
        self.overdue_at: Numbers = np.zeros(0)
        self.served_until: Numbers = np.zeros(0)  # it does not become overdue before this

    def describe(self, slot: int, pod: Pod) -> None:
        """Record what all pods of a group have in common."""
        tree, shape = self._cluster.queue_tree, pod.shape
        self.queue.set(slot, tree.queue_of(shape))
        account = tree.account_of(shape)
        self.account.set(slot, account)
        unlimited = 0.0 if shape.max_duration else account.unlimited_served_until
        self.served_until[slot] = max(account.served_until, unlimited)
        self.priority[slot] = shape.priority
        self.is_job[slot] = shape.job is not None

    def set_first(self, slot: int, pod: Pod) -> None:
        self.position[slot] = pod.position
        self.arrival[slot] = pod.arrival
        self.due_at[slot] = pod.due_ms / 1000
        self.duration[slot] = end_if_started(pod.shape, 0)

    def set_diagnosis(self, slot: int, pod: Pod, diagnosis: Diagnosis) -> None:
        wakes_on = diagnosis.wakes_on
        if Event.ROOM_FREED in wakes_on:
            # A pod that waits for room must also wake when a node's capacity grows.
            wakes_on |= Event.NODE_CAPACITY
        self.wakes_on[slot] = wakes_on
        self.is_gang[slot] = diagnosis.gang_needs is not None
        preempts = diagnosis.preempts and not pod.nominated
        self.preempts_below[slot] = pod.shape.priority if preempts else NEVER_PREEMPTS
        self.spans_nodes[slot] = bool(diagnosis.heeds)
        self.ruled_out.set(slot, diagnosis.ruled_out)
        for resource in diagnosis.needs:
            if resource not in self.needs and self._cluster.offers(resource):
                self.needs[resource], self.gang_needs[resource] = np.zeros((2, len(self.is_gang)))
        for resource, column in self.needs.items():
            column[slot] = diagnosis.needs.get(resource, 0)
            self.gang_needs[resource][slot] = (diagnosis.gang_needs or {}).get(resource, 0)
        limit, self.limit_wanted[slot] = diagnosis.limit or (None, 0)
        self.limit.set(slot, limit)
        self.behind_reservation[slot] = diagnosis.behind_reservation
        self.overrides[slot] = diagnosis.overrides

    def clear(self, slot: int) -> None:
        self.wakes_on[slot] = 0
        self.ruled_out.set(slot, b"")
        self.limit.set(slot, None)
        self.pool.set(slot, None)
        self.behind_reservation[slot] = self.is_job[slot] = False
        self.overdue_at[slot] = inf

    def grow(self, extra: int) -> None:
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                setattr(self, name, np.pad(column, (0, extra)))
            elif isinstance(column, CodedColumn):
                column.codes = np.pad(column.codes, (0, extra))
        for by_resource in (self.needs, self.gang_needs):
            for resource, needs in by_resource.items():
                by_resource[resource] = np.pad(needs, (0, extra))
        self.ruled_out.grow(extra)
        self.overdue_at[-extra:] = inf
