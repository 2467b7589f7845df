"""A reservation: room that is held for a waiting job from some time on, and what it leaves over."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.charges import Charge, Charged, charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.state.capacity import Slack, pods_that_fit, slack_of
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows, as_bits, mask_of, padded
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.work import Placement, Work, rows_of


class WaitsFor(IntEnum):
    """Which of its pool's reservations a job must wait for, before it can have one."""

    KNOWN_START = 0  # one whose start is unknown does not keep a job that could be promised one
    ANY_START = 1  # its own start would be unknown too
    ANY_OVERLAP = 2  # it does not fit beside them at any time


class Pool(NamedTuple):
    """The room that a job competes for: the nodes that could ever run it, or else one limit."""

    nodes: int  # as bits; 0 with a limit
    limit: Limit | None = None
    waits_for: WaitsFor = WaitsFor.KNOWN_START


class Members(NamedTuple):
    """The pods of one shape in a job's work, as far as arithmetic on resources sees them."""

    needs: Charge
    wanted: int
    most: Numbers  # how many each node could hold if it were empty


class Requirements(NamedTuple):
    """What a job's filters ask of nodes. It is kept so that no other pod's try need run them."""

    members: list[Members]
    nodes: int  # as bits: those that could ever hold a member
    needs_only: bool  # the `needs` are all that they ask of a node's own pods
    heeds: frozenset[Count]  # the pods that matter to them on other nodes too


@dataclass(eq=False)
class Reservation:
    """Room for a job's work from `start` on: under its limits, and on the nodes of `placement`.

    A job that waits for a limit holds nothing else. With a known start, the placement is only a
    proof that the work will fit, and moves so that other work can use its nodes. With an unknown
    start the room is held from now on, since the job may fit at any moment.
    """

    job: Job
    work: Work
    nodes: int  # as bits: its pool of nodes; 0 while it waits only for limits
    waited_for: list[Limit]  # the limits under which it came first in line
    start: float  # UNLIMITED if it takes the exit of a pod that has no time limit
    requirements: Requirements
    seniority: int  # less for an older one; negative if it overrode others, the last the least
    yields_to: frozenset[str] = frozenset()  # the other queues whose plain pods were ahead of it
    made_at: float = 0
    last_arrival: int = 0  # of any pod, when it was made
    has_promised: bool = False  # it has had a known start that was still to come
    placement: Placement = ()
    rows: Rows = field(default_factory=lambda: np.zeros(0, np.intp))
    row_bits: int = 0
    _amounts: dict[str, Numbers] = field(default_factory=dict)  # by resource, for each of `rows`
    _spare: dict[str, Numbers] = field(default_factory=dict)
    _spare_as_of: tuple[object, ...] = ()

    @property
    def limits(self) -> list[Limit]:
        """Those under which it holds room."""
        return self.work.limits if self.nodes else self.waited_for

    @property
    def has_known_start(self) -> bool:
        return self.start < UNLIMITED

    @property
    def held_from(self) -> float:
        """The time from which other work must leave it room."""
        return self.start if self.has_known_start else -inf

    @property
    def end(self) -> float:
        """By when its work is gone. With an unknown start, no time is late enough."""
        return self.work.end(self.start) if self.has_known_start else inf

    @property
    def overrode_others(self) -> bool:
        return self.seniority < 0

    @property
    def keep_order(self) -> tuple[bool, int]:
        """The least is kept where two cannot both be."""
        return not self.nodes, self.seniority

    def is_after(self, end: float) -> bool:
        """Whether it surely starts only once work with this end is gone."""
        return end <= self.held_from

    def is_touched_by(self, work: Work, rows: int) -> bool:
        """Whether work on these rows, given as bits, could bear on it."""
        shares_limit = any(limit in self.limits for limit in work.limits)
        return shares_limit or bool(self.nodes & rows)

    def place(self, placement: Placement) -> None:
        self.placement = placement
        self._spare_as_of = ()
        if not placement:
            return
        self.rows = rows = rows_of(placement)
        self.row_bits = as_bits(mask_of(rows, rows[-1] + 1))
        self._amounts = {resource: np.zeros(len(rows)) for resource in self.work.charge}
        for each in placement:
            indexes = np.searchsorted(rows, each.rows)
            for resource, amount in charge_of(each.shape).items():
                np.add.at(self._amounts[resource], indexes, amount)

    def rows_short_of(self, charge: Charge, cluster: Cluster) -> Rows:
        """Its rows on which a pod of this charge could not run beside the placement."""
        short = np.zeros(len(self.rows), bool)
        for resource, amounts in self._amounts.items():
            if amount := charge.get(resource):
                left = self._free(resource, cluster)[self.rows] - amounts
                short |= (left < amount) & (amounts > 0)
        return self.rows[short]

    def spare(self, cluster: Cluster, evicted: Mask | None = None) -> dict[str, Numbers]:
        """The most of each resource that other work could keep on one node, wherever this goes.

        It is exact for members that are alike and need only resources, and else an upper bound.
        The pods in the timeline's `evicted` slots count as gone.
        """
        cluster.timeline.refresh()
        as_of = cluster.timeline.version, cluster.rules_generation, self.start
        if evicted is None and as_of == self._spare_as_of:
            return self._spare
        free = {each: self._free(each, cluster, evicted) for each in self.work.charge}
        spare: dict[str, Numbers] = {}
        for resource, kept in self._least_on_each_node(free, cluster):
            left = np.where(kept > 0, free[resource] - kept, inf)
            spare[resource] = np.minimum(left, spare[resource]) if resource in spare else left
        if evicted is None:
            self._spare, self._spare_as_of = spare, as_of
        return spare

    def room_for(
        self, needs: Charge, fitting_now: Numbers, cluster: Cluster
    ) -> tuple[Numbers, float]:
        """How many of the pods that fit now on each node cost it nothing, and a bound on all.

        Any further pod displaces members, and the work can give up only its slack.
        """
        members = max(self.requirements.members, key=lambda each: each.wanted)
        free = {each: self._free(each, cluster) for each in members.needs}
        fitting, slack = self._fitting(members, free, cluster)
        shared = {r: amount for r, amount in needs.items() if r in members.needs}
        if slack is None or not shared:
            return fitting_now, inf

        def left(resource: str) -> Numbers:
            return free[resource] - fitting * members.needs[resource]

        harmless = np.where(slack.nodes, pods_that_fit(shared, left, fitting_now), fitting_now)
        for_each = max(ceil(members.needs[r] / amount) for r, amount in shared.items())
        whole, parts = np.divmod(fitting_now - harmless, for_each)
        displaced = min(whole.sum(), slack.pods)
        largest_parts = np.sort(parts)[::-1][: int(slack.pods - displaced)]
        return harmless, harmless.sum() + displaced * for_each + largest_parts.sum()

    def _least_on_each_node(
        self, free: Mapping[str, Numbers], cluster: Cluster
    ) -> Iterator[tuple[str, Numbers]]:
        """Amounts of resources that every placement open to it takes on each node."""
        if not self.has_known_start:
            for resource, amounts in self._amounts.items():
                yield resource, np.bincount(self.rows, amounts, cluster.size).astype(float)
            return
        for members in self.requirements.members:
            fitting, slack = self._fitting(members, free, cluster)
            if slack:
                pods = (fitting - slack.pods) * slack.nodes
                yield from ((resource, pods * n) for resource, n in members.needs.items())

    def _fitting(
        self, members: Members, free: Mapping[str, Numbers], cluster: Cluster
    ) -> tuple[Numbers, Slack | None]:
        most = padded(members.most, cluster.size)
        fitting = pods_that_fit(members.needs, free.__getitem__, most)
        key = self.work.topology_key
        domains = label_column(cluster, key).codes if key else None
        return fitting, slack_of(fitting, members.wanted, domains)

    def _free(self, resource: str, cluster: Cluster, evicted: Mask | None = None) -> Numbers:
        """What the bound pods leave of each node once the room is held, as a charge."""
        timeline, time = cluster.timeline, self.held_from
        if evicted is None:
            staying = timeline.staying(resource, time, cluster.size)
        else:
            slots = ~(evicted | timeline.gone_by(time))
            staying = timeline.by_row(Charged(resource), slots, cluster.size)
        return cluster.offered(resource) - staying
