"""The tree of Queue objects, and what the pods of each hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from podyard.v1.objects_pb2 import Queue, QueueSpec
from podyard_service.engine.model.charges import Charge, charge_of, in_thousandths
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.resources import Amounts, amounts
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Shape

_UNDER_GUARANTEE = -2.0  # puts a queue before all that are not, whose keys lie from 0 to about 1


class QueueTree:
    def __init__(self, capacity: Callable[[], Mapping[str, float]]) -> None:
        self.by_name = {DEFAULT_QUEUE: QueueUsage(DEFAULT_QUEUE)}
        self.limited = self.guaranteed = False  # whether any queue is
        self.generation = 0  # of the tree
        self._capacity = capacity
        self._keyed_for: Mapping[str, float] | None = None
        self._stale: dict[QueueUsage, None] = {}
        self.rekeyed: dict[QueueUsage, None] = {}  # since its reader last cleared this

    def configure(self, objects: Iterable[Queue]) -> None:
        """A queue that holds pods is a leaf, and stays one."""
        specs = {DEFAULT_QUEUE: QueueSpec()} | {each.metadata.name: each.spec for each in objects}
        old, self.by_name = self.by_name, {name: QueueUsage(name) for name in specs}
        for name, share in self.by_name.items():
            share.spec = spec = specs[name]
            share.weight = spec.weight or 1
            share.guarantee = in_thousandths(amounts(spec.guarantee))
            share.limit = in_thousandths(amounts(spec.limit))
            while (above := self.by_name.get(specs[share.path[-1].name].parent)) and (
                above not in share.path
            ):
                share.path.append(above)
            if len(share.path) > 1:
                share.path[1].children.append(share)
        for share in sorted(self.by_name.values(), key=lambda each: -len(each.path)):
            below: Amounts = {}
            for child in share.children:
                _add(below, child.guarantee, 1)
            share.guarantee |= {r: n for r, n in below.items() if n > share.guarantee.get(r, 0)}
            if (earlier := old.get(share.name)) and not earlier.children:
                for each in share.path:
                    _add(each.used, earlier.used, 1)
                    _add(each.terminating, earlier.terminating, 1)
        self.limited = any(each.limit for each in self.by_name.values())
        self.guaranteed = any(each.guarantee for each in self.by_name.values())
        self.generation += 1
        self._keyed_for = None
        self.rekeyed.clear()

    def queue_of(self, shape: Shape) -> QueueUsage:
        return self.by_name.get(shape.queue_name) or self.by_name[DEFAULT_QUEUE]

    def count(self, shape: Shape, sign: int) -> None:
        charge = charge_of(shape)
        for share in self.queue_of(shape).path:
            _add(share.used, charge, sign)
            if shape.family.flags.terminating:
                _add(share.terminating, charge, sign)
            self._stale[share] = None

    def over_limit(self, shape: Shape, charge: Charge) -> tuple[QueueUsage, str] | None:
        """The queue and the resource whose limit this much more would pass."""
        for share in self.queue_of(shape).path:
            for resource, limit in share.limit.items():
                if resource in charge and share.used.get(resource, 0) + charge[resource] > limit:
                    return share, resource
        return None

    def may_reclaim(self, taker: Shape, victim: Shape) -> bool:
        """Below where their paths part, the taker is owed the room and the victim borrows it.

        So a victim that comes back is not owed its room, and reclaims settle.
        """
        own, other = self._apart(taker, victim)
        charge = charge_of(victim)
        return (
            bool(own and other)
            and own[-1].within_guarantee(charge_of(taker), held=False)
            and not any(each.within_guarantee(charge, held=True) for each in other)
        )

    def is_owed(self, shape: Shape) -> bool:
        charge = charge_of(shape)
        return any(each.within_guarantee(charge, held=False) for each in self.queue_of(shape).path)

    def precedes(self, one: Shape, other: Shape) -> bool:
        """Whether the first one's queue, which is not the other's, is served first."""
        self.refresh()
        own, theirs = self._apart(one, other)
        return bool(own and theirs) and own[-1].key < theirs[-1].key

    def dominant_share(self, share: QueueUsage) -> float:
        return _dominant(share.used, self._capacity())

    def refresh(self) -> None:
        """Bring the keys up to date."""
        capacity = self._capacity()
        if self._keyed_for is not capacity:
            self._keyed_for, self._stale = capacity, dict.fromkeys(self.by_name.values())
        while self._stale:
            share = self._stale.popitem()[0]
            self.rekeyed[share] = None
            share.key = _dominant(share.used, capacity) / share.weight
            if share.guarantee and all(
                share.used.get(r, 0) < n for r, n in share.guarantee.items()
            ):
                share.key += _UNDER_GUARANTEE

    def leaves(self, share: QueueUsage) -> Iterator[QueueUsage]:
        if not share.children:
            yield share
        for child in share.children:
            yield from self.leaves(child)

    def _apart(self, one: Shape, other: Shape) -> tuple[list[QueueUsage], list[QueueUsage]]:
        first, second = self.queue_of(one).path, self.queue_of(other).path
        return [s for s in first if s not in second], [s for s in second if s not in first]


def _dominant(used: Amounts, capacity: Mapping[str, float]) -> float:
    most = 0.0
    for resource, amount in used.items():
        if (total := capacity.get(resource)) and amount > most * total:
            most = amount / total
    return most


def _add(total: Amounts, charge: Charge, sign: int) -> None:
    for resource, amount in charge.items():
        total[resource] = total.get(resource, 0) + sign * amount
