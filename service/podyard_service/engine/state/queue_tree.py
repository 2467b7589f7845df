"""The tree of Queue objects, and what the pods of each queue use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from podyard.v1.objects_pb2 import Queue, QueueSpec
from podyard_service.engine.model.charges import Charge, charge_of, in_thousandths
from podyard_service.engine.model.past_use import Averages
from podyard_service.engine.model.queue import SHORT_FIRST, QueueUsage
from podyard_service.engine.model.resources import Amounts, amounts
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Shape

_UNDER_GUARANTEE = -2.0  # puts a queue before all that are not, whose keys lie from 0 to about 1


class QueueTree:
    """All queues with their usage, and what follows from it: limits, guarantees and fair share.

    Invariants, besides those of `QueueUsage`:
    - The default queue always exists. A pod whose queue is unknown counts toward it.
    - `configure` replaces every `QueueUsage`, so one is valid only while `generation` is unchanged.
    - A queue's `key` is current only after `refresh`. A bind merely marks it as stale.
    """

    def __init__(
        self, capacity: Callable[[], Mapping[str, float]], counted: Callable[[], Iterable[Shape]]
    ) -> None:
        """`counted` gives the shape of each pod that `count` has added and not subtracted."""
        self.by_name = {DEFAULT_QUEUE: QueueUsage(DEFAULT_QUEUE)}
        self.limited = False  # whether any queue has a limit, or one for its owners
        self.guaranteed = False  # whether any queue has a guarantee
        self.has_default_requests = False  # whether any queue has some
        self.generation = 0  # raised by each `configure`
        self._capacity = capacity
        self._counted = counted
        self._keyed_for: Mapping[str, float] | None = None  # the capacity that the keys are for
        self._stale: dict[QueueUsage, None] = {}  # the queues whose keys are out of date
        self.rekeyed: dict[QueueUsage, None] = {}  # the queues with new keys; its reader clears it

    def configure(self, objects: Iterable[Queue]) -> None:
        """Build the tree anew from these Queue objects, and carry over what the leaves use.

        That is all usage, because a queue that holds pods is a leaf, and stays one.
        """
        specs = {DEFAULT_QUEUE: QueueSpec()} | {each.metadata.name: each.spec for each in objects}
        old = self.by_name
        self.by_name = {name: QueueUsage(name) for name in specs}
        for name, queue in self.by_name.items():
            queue.spec = spec = specs[name]
            queue.weight = spec.weight or 1
            queue.guarantee = in_thousandths(amounts(spec.guarantee))
            queue.limit = in_thousandths(amounts(spec.limit))
            above = self.by_name.get(spec.parent)
            while above and above not in queue.path:
                queue.path.append(above)
                above = self.by_name.get(specs[above.name].parent)
            for each in reversed(queue.path):
                _inherit(queue, specs[each.name])
            if len(queue.path) > 1:
                queue.path[1].children.append(queue)
        deepest_first = sorted(self.by_name.values(), key=lambda each: -len(each.path))
        for queue in deepest_first:
            below: Amounts = {}
            for child in queue.children:
                _add(below, child.guarantee, 1)
            queue.guarantee |= {r: n for r, n in below.items() if n > queue.guarantee.get(r, 0)}
            if (earlier := old.get(queue.name)) and not earlier.children:
                for each in queue.path:
                    _add(each.used, earlier.used, 1)
                    _add(each.terminating, earlier.terminating, 1)
        self._configure_owners(old)
        self.limited = any(each.limit or each.owner_limit for each in self.by_name.values())
        self.guaranteed = any(each.guarantee for each in self.by_name.values())
        self.has_default_requests = any(spec.default_requests for spec in specs.values())
        self.generation += 1
        self._keyed_for = None
        self.rekeyed.clear()

    def queue_of(self, shape: Shape) -> QueueUsage:
        return self.by_name.get(shape.queue_name) or self.by_name[DEFAULT_QUEUE]

    def account_of(self, shape: Shape) -> QueueUsage:
        """The owner's part of the shape's queue, or the queue if it does not tell owners apart."""
        queue = self.by_name.get(shape.queue_name) or self.by_name[DEFAULT_QUEUE]
        return queue if queue.owners is None else self.owner_in(queue, shape.owner)

    def owner_in(self, queue: QueueUsage, owner: str) -> QueueUsage:
        """An owner's part of a queue that tells its owners apart."""
        assert queue.owners is not None
        account = queue.owners.get(owner)
        if account is None:
            account = queue.owners[owner] = QueueUsage(queue.name, owner)
            account.path += queue.path
            account.spec = queue.spec
            account.limit = queue.owner_limit
            account.half_life = queue.half_life
            account.short_first = queue.short_first
            account.shares_among_owners = queue.shares_among_owners
        return account

    def count(self, shape: Shape, sign: int) -> None:
        """Add (1) or subtract (-1) one pod's charge in its account and in all queues above that."""
        charge = charge_of(shape)
        for queue in self.account_of(shape).path:
            _add(queue.used, charge, sign)
            if shape.family.flags.terminating:
                _add(queue.terminating, charge, sign)
            self._stale[queue] = None

    def dominant_share(self, queue: QueueUsage) -> float:
        """The largest fraction of any of the cluster's resources that the queue uses."""
        return _dominant_share(queue.used, self._capacity())

    def past_share(self, past: Averages) -> float:
        """The dominant share of past use. It is at most 1, even if the cluster has shrunk."""
        return min(_dominant_share(past, self._capacity()), 1.0)

    def set_past(self, queue: QueueUsage, past: Averages) -> None:
        """Have this count as the past use of a queue or an owner, until the next `configure`."""
        queue.past = past
        self._stale[queue] = None

    def refresh(self) -> None:
        """Bring the queues' and the owners' fair-share keys up to date.

        With a half-life, the share is the mean of the present and the past one. The past alone
        would not move within a step, so one queue would get all of an idle cluster. Under steady
        use the two are equal, so siblings with and without a half-life compare fairly.
        """
        capacity = self._capacity()
        if self._keyed_for is not capacity:
            self._keyed_for = capacity
            self._stale = dict.fromkeys(self.by_name.values())
            for queue in self.by_name.values():
                if queue.owners:
                    self._stale |= dict.fromkeys(queue.owners.values())
        while self._stale:
            queue, _ = self._stale.popitem()
            if queue.owner is not None and not queue.shares_among_owners:
                continue
            self.rekeyed[queue] = None
            share = _dominant_share(queue.used, capacity)
            if queue.half_life:
                share = (share + self.past_share(queue.past)) / 2
            queue.key = share / queue.weight
            if queue.guarantee and all(
                queue.used.get(r, 0) < n for r, n in queue.guarantee.items()
            ):
                queue.key += _UNDER_GUARANTEE

    def leaves(self, queue: QueueUsage) -> Iterator[QueueUsage]:
        """The queues without children at or below this one."""
        if not queue.children:
            yield queue
        for child in queue.children:
            yield from self.leaves(child)

    def _configure_owners(self, old: Mapping[str, QueueUsage]) -> None:
        """Give the leaves that tell their owners apart an account for each owner with a pod.

        That takes a pass over all pods, but only if a busy leaf did not tell them apart before.
        """
        uncounted = set()
        for name, queue in self.by_name.items():
            if queue.children or not (queue.shares_among_owners or queue.owner_limit):
                continue
            queue.owners = {}
            if name in old and (earlier := old[name].owners) is not None:
                for owner, usage in earlier.items():
                    if any(usage.used.values()):
                        account = self.owner_in(queue, owner)
                        account.used, account.terminating = usage.used, usage.terminating
            elif any(queue.used.values()):
                uncounted.add(queue)
        if uncounted:
            for shape, pods in Counter(self._counted()).items():
                if self.queue_of(shape) in uncounted:
                    account = self.account_of(shape)
                    _add(account.used, charge_of(shape), pods)
                    if shape.family.flags.terminating:
                        _add(account.terminating, charge_of(shape), pods)


def _inherit(queue: QueueUsage, spec: QueueSpec) -> None:
    """Give a queue what a spec on its path sets. The specs come from the top down."""
    queue.default_requests.update(spec.default_requests)
    if spec.HasField("usage_half_life_seconds"):
        queue.half_life = spec.usage_half_life_seconds
    if spec.HasField("share_among_owners"):
        queue.shares_among_owners = spec.share_among_owners
    if spec.order:
        queue.short_first = spec.order == SHORT_FIRST
    if spec.owner_limit:
        for resource, amount in in_thousandths(amounts(spec.owner_limit)).items():
            queue.owner_limit[resource] = min(amount, queue.owner_limit.get(resource, amount))


def _dominant_share(used: Mapping[str, float], capacity: Mapping[str, float]) -> float:
    most = 0.0
    for resource, amount in used.items():
        if (total := capacity.get(resource)) and amount > most * total:
            most = amount / total
    return most


def _add(total: Amounts, charge: Charge, times: int) -> None:
    for resource, amount in charge.items():
        total[resource] = total.get(resource, 0) + times * amount
