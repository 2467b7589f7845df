"""Work, which is the pods that must start together, and a placement of it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.timeline import end_if_started


class Work:
    """A plain pod, an array's next task, or the members that a gang needs in order to start.

    It is valid only while the tree of queues is not configured anew.
    """

    def __init__(self, pods: Sequence[Pod], tree: QueueTree, excluded: Mask | None = None) -> None:
        """`excluded` are the nodes that are closed to it at any time, whatever room they have."""
        self.pods = pods
        self.first = first = pods[0]
        self.shape = first.shape  # all have its queue, priority and preemption policy
        self.job = job = first.shape.job
        self.excluded = excluded
        self.by_shape: dict[Shape, list[Pod]] = {}
        for pod in pods:
            self.by_shape.setdefault(pod.shape, []).append(pod)
        self.charge: Counter[str] = Counter()
        for shape, alike in self.by_shape.items():
            for resource, amount in charge_of(shape).items():
                self.charge[resource] += amount * len(alike)
        self.account = tree.account_of(first.shape)
        self.limits = [
            Limit(account, resource)
            for account in self.account.path
            for resource in account.limit
            if resource in self.charge
        ]
        self.is_gang = bool(job and job.gang_waiting and first.sub_queue)
        self.topology_key = job.spec.gang.topology_key if job and self.is_gang else ""
        self._longest = max(self.by_shape, key=lambda shape: end_if_started(shape, 0))

    def end(self, start: float) -> float:
        """The time by which all of it is gone, if it starts then."""
        return end_if_started(self._longest, start)

    def is_like(self, other: "Work") -> bool:
        """Whether the two fit in the same places, under the same limits."""
        if self.excluded is not None or other.excluded is not None or self.limits != other.limits:
            return False
        counts = [
            {shape: len(pods) for shape, pods in each.by_shape.items()} for each in (self, other)
        ]
        return counts[0] == counts[1]

    def is_owed(self, against: "Work | None" = None) -> bool:
        """Whether the guarantee of its queue, or of one above that, covers all of it.

        `against` other work, the queues that are above both do not count.
        """
        held = self.first.nominated is not None
        shared = against.account.path if against else ()
        own = (each for each in self.account.path if each not in shared)
        return any(each.within_guarantee(self.charge, held) for each in own)


class Placed(NamedTuple):
    """Pods of one shape on some nodes, where they are not bound."""

    shape: Shape  # for a share of a GPU, its flags name the device
    rows: Rows  # one for each pod
    end: float  # by when they are gone
    waiting_shape: Shape  # the shape that the pods have while they wait


Placement = Sequence[Placed]


def rows_of(placement: Placement) -> Rows:
    """The rows that a placement uses, in order."""
    return np.unique(np.concatenate([each.rows for each in placement]))


def counts_of(placement: Placement, size: int) -> dict[Shape, Numbers]:
    """How many pods of each waiting shape a placement has on each of `size` rows."""
    counts: dict[Shape, Numbers] = {}
    for each in placement:
        if each.waiting_shape not in counts:
            counts[each.waiting_shape] = np.zeros(size)
        np.add.at(counts[each.waiting_shape], each.rows, 1)
    return counts
