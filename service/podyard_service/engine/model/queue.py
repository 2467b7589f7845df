"""A Queue object in the engine: its place in the tree of queues, and what its pods use."""

from __future__ import annotations

from typing import NamedTuple

from podyard.v1.objects_pb2 import QueueSpec
from podyard_service.engine.model.charges import Charge
from podyard_service.engine.model.past_use import Averages
from podyard_service.engine.model.resources import Amounts

ARRIVAL, SHORT_FIRST = ORDERS = "Arrival", "ShortFirst"

_DEFAULT_RECLAIM_GRACE_SECONDS = 600


class Limit(NamedTuple):
    """A queue's or an owner's limit on one resource."""

    account: QueueUsage
    resource: str

    @property
    def name(self) -> str:
        """What tells it from other limits, also in another tree of queues or after a restart."""
        return f"{self.resource} of {self.account}"

    @property
    def left(self) -> int:
        """What the bound and nominated pods leave of it. It is negative if they pass it."""
        return self.account.limit[self.resource] - self.account.used.get(self.resource, 0)


class QueueUsage:
    """One Queue object's entitlements and present use. All amounts are charges.

    With `owner`, it is that owner's part of a leaf instead. It then has the leaf's name, spec and
    settings, the owner limit as its `limit`, and no guarantee. Its `path` goes on with the leaf's,
    but it is not one of the leaf's `children`.

    Invariants, which `QueueTree` keeps:
    - `used` is the sum over the bound and nominated pods of this queue and all queues below it.
    - `terminating` is the part of `used` whose pods have been told to stop.
    - `guarantee` is at least the sum of the children's guarantees.
    """

    def __init__(self, name: str, owner: str | None = None) -> None:
        self.name = name
        self.owner = owner
        self.spec = QueueSpec()
        self.path: list[QueueUsage] = [self]  # from this queue up to the top of the tree
        self.children: list[QueueUsage] = []
        self.guarantee: Amounts = {}
        self.limit: Amounts = {}
        self.weight = 1
        self.default_requests: dict[str, str] = {}  # quantities, with those that it inherits
        self.half_life = 0  # of past use, in seconds; 0 if that does not count
        self.short_first = False  # whether its order is ShortFirst
        self.shares_among_owners = False
        self.owner_limit: Amounts = {}  # the least of its own and of those above it
        # By name, and made on demand. None unless it is a leaf that tells its owners apart.
        self.owners: dict[str, QueueUsage] | None = None
        self.used: Amounts = {}
        self.terminating: Amounts = {}
        self.past: Averages = {}  # its past use, as `PastUseLedger` last gave it
        self.served = 0  # greater if one of its pods was bound later; it breaks ties of `key`
        self.served_until = 0.0  # before this time, none of its jobs goes out of turn
        self.unlimited_served_until = 0.0  # nor, before this one, any with no time limit
        self.key = 0.0  # its fair-share sort key: among siblings, the least is served first

    def __str__(self) -> str:
        queue = f"queue {self.name}"
        return queue if self.owner is None else f"owner {self.owner} in {queue}"

    @property
    def parent(self) -> QueueUsage | None:
        return self.path[1] if len(self.path) > 1 else None

    @property
    def reclaim_grace(self) -> int:
        """The most seconds that its pods get to stop when their room is owed to another queue."""
        for each in self.path:
            if each.spec.HasField("reclaim_grace_period_seconds"):
                return each.spec.reclaim_grace_period_seconds
        return _DEFAULT_RECLAIM_GRACE_SECONDS

    @property
    def max_grace(self) -> int | None:
        """The least maximum grace period of this queue and those above, or None for no maximum."""
        specs = (each.spec for each in self.path if each.spec.HasField("max_grace_period_seconds"))
        return min((spec.max_grace_period_seconds for spec in specs), default=None)

    @property
    def has_guarantee_left(self) -> bool:
        """Whether its pods, but for the terminating ones, leave some of its guarantee unused."""
        return any(self.staying(resource) < amount for resource, amount in self.guarantee.items())

    def staying(self, resource: str) -> int:
        """What it uses of a resource, without its terminating pods."""
        return self.used.get(resource, 0) - self.terminating.get(resource, 0)

    def allowed_grace(self, grace: int) -> int:
        """A grace period, cut down to `max_grace`."""
        most = self.max_grace
        return grace if most is None else min(grace, most)

    def within_guarantee(self, charge: Charge, held: bool) -> bool:
        """Whether the guarantee covers a pod of this charge, once terminating pods have gone.

        With `held`, that pod is counted in `used` already.
        """
        guaranteed = [resource for resource in self.guarantee if resource in charge]
        for resource in guaranteed:
            total = self.staying(resource)
            if not held:
                total += charge[resource]
            if total > self.guarantee[resource]:
                return False
        return bool(guaranteed)
