"""The first question: does work fit now, under its limits and without delaying a reservation?"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from podyard_service.engine.errors import PluginError
from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.planner.context import PlannerContext, by_start
from podyard_service.engine.planner.room import Room, selects
from podyard_service.engine.planner.search import Search, Stage, required_affinity
from podyard_service.engine.state.capacity import pods_that_fit
from podyard_service.engine.state.columns import Mask, Numbers, Rows, as_bits, mask_of
from podyard_service.engine.state.counts import try_weigh
from podyard_service.engine.state.limits import charge_under, held_at_start
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import connected
from podyard_service.engine.state.work import Placed, Placement, Work, counts_of, rows_of

_LAST_RESORT = 1e9  # the cost of a node that is to be avoided

_log = logging.getLogger(__name__)


class FitResult(NamedTuple):
    """Where work can go."""

    placement: Placement
    domain: Mask  # the nodes among which it was found
    moves: Mapping[Reservation, Placement]  # where reservations must go instead


class AssumedGone(NamedTuple):
    """Bound pods that would be evicted, or are terminating already."""

    slots: Mask
    gone_by: Numbers  # for every slot: by when its pod would be gone
    start: float  # by when all of them are


class OverLimit(NamedTuple):
    """A limit that work would pass, and the reservation that holds the rest of it, if one does."""

    limit: Limit
    reservation: Reservation | None = None


def is_linked(work: Work, reservation: Reservation) -> bool:
    """Whether affinity or spreading lets work delay a reserved job from any node."""
    heeds = reservation.requirements.heeds
    for family in {shape.family for shape in work.by_shape}:
        if any(try_weigh(count.weigh, family) != 0 for count in heeds) or any(
            term.anti and selects(term, other.family, surely=False)
            for term in family.affinity_terms
            for other in reservation.work.by_shape
        ):
            return True
    return False


class Fit:
    """One piece of work against the cluster as it is, and the reservations that it must respect.

    Work delays no reservation if it ends before that starts, or if the job still fits then, on any
    nodes. A search shows that by placing the work, and then each such job at its start.

    It is valid until the cluster changes, and its methods raise PluginError.
    """

    def __init__(
        self,
        context: PlannerContext,
        work: Work,
        respected: Sequence[Reservation],
        avoid: set[int],
        now: float,
    ) -> None:
        self.work = work
        self.respected = respected
        self.gave_up = False  # a search has run out of its budget
        self.held_up_by: Reservation | None = None  # the last search failed only because of this
        self.limits_passed: set[Limit] = set()  # all that `over_limit` has named
        self._avoid = avoid  # rows that are a last resort
        self._context = context
        self._cluster = context.cluster
        self._now = now
        self._searches: dict[bool, Search] = {}  # without and with the reserved jobs' rules

    @property
    def has_searched(self) -> bool:
        """Whether a placement on nodes was looked for, and not only room under limits."""
        return bool(self._searches)

    # Limits.

    def over_limit(self, assumed: AssumedGone | None = None, start: float = 0) -> OverLimit | None:
        """The first limit that the work would pass, now or at the start of a reservation."""
        if over := self._first_limit_passed(assumed, start):
            self.limits_passed.add(over.limit)
        return over

    def _first_limit_passed(self, assumed: AssumedGone | None, start: float) -> OverLimit | None:
        work = self.work
        for limit in work.limits:
            if self.left_under(limit, assumed.slots if assumed else None) < 0:
                return OverLimit(limit)
        end = work.end(assumed.start if assumed else max(start, self._now))
        for limit in work.limits:
            holders = [each for each in self.respected if limit in each.limits]
            for each in holders:
                if not each.is_after(end):
                    left = self.left_under(limit, self._gone_at(each, assumed), each.held_from)
                    if left < held_at_start(limit, each, holders):
                        return OverLimit(limit, each)
        return None

    def left_under(self, limit: Limit, gone: Mask | None = None, time: float = -inf) -> float:
        """What a limit leaves beside the work, without these pods and nominees that end by then.

        As on nodes, a nominee of lower priority does not count. Nor do the work's own count twice.
        """
        cluster, left = self._cluster, limit.left - self.work.charge[limit.resource]
        if gone is not None:
            left += int(cluster.timeline.against(limit) @ gone)
        if cluster.nominees.by_row:
            counted = [each for each in self._nominees if each.end > time]
            left += charge_under(limit, self._context.nominees(self._now), cluster)
            left -= charge_under(limit, counted, cluster)
        return left

    # Nodes.

    def outlasted(self, start: float) -> list[Reservation]:
        """The reservations of nodes whose jobs are to start while the work would still run."""
        end = self.work.end(start)
        return [each for each in self.respected if each.nodes and not each.is_after(end)]

    def count_outlasted(self, start: float) -> int:
        """How many reservations, and nodes with outages, the work would run into from then."""
        end, outages = self.work.end(start), self._cluster.outages
        closed = outages.overlapping(self._now, end) if outages else None
        reservations = sum(not each.is_after(end) for each in self.respected)
        return reservations + (0 if closed is None else int(closed.sum()))

    def contested(self, start: float) -> dict[Reservation, Rows]:
        """For each reservation, the rows on which the work might delay it. On others it cannot."""
        found = {each: self._contested_rows(each) for each in self.outlasted(start)}
        return {each: rows for each, rows in found.items() if len(rows)}

    def search(
        self,
        assumed: AssumedGone | None = None,
        cost: Numbers | None = None,
        first_choice: Mapping[Shape, Numbers] | None = None,
        preferred_keys: Sequence[str] = (),
    ) -> FitResult | None:
        """A placement, or None. It does not look at limits."""
        work, start, size = self.work, assumed.start if assumed else self._now, self._cluster.size
        self.held_up_by = None
        contested = self.contested(start)
        reserved = (np.intersect1d(rows, each.rows) for each, rows in contested.items())
        avoid = self._avoid.union(*(rows.tolist() for rows in reserved))
        if avoid:
            avoided = mask_of(list(avoid), size)
            cost = (0 if cost is None else cost) + _LAST_RESORT * avoided
            # Victims should make room for the work itself, rather than for a job that it displaces.
            first_choice = {shape: n * ~avoided for shape, n in (first_choice or {}).items()}
        search = self._search(False)
        stage = Stage(
            work,
            gone=assumed.slots if assumed else np.zeros_like(search.room.gone),
            others=self._nominees,
            nodes=self._context.open_nodes(work, self._now, work.end(start)),
            start=start,
            end=work.end(start),
            first_choice=first_choice or {},
            cost=cost,
            avoid=avoid,
            preferred_keys=preferred_keys,
        )
        alone = self._run(search, [stage])
        if alone is None:
            return None
        used = mask_of(rows_of(alone[0]), size)
        clash = next((each for each, rows in contested.items() if used[rows].any()), None)
        if clash is None:
            return FitResult(alone[0], search.domain, {})
        found = self._search_with_reservations(stage, assumed)
        self.held_up_by = None if found else clash
        return found

    def has_its_neighbours(self, placement: Placement, gone: Mask) -> bool:
        """Whether the placement's affinity is met by bound pods other than these.

        A nominee may never come, so it is no reason to evict anything.
        """
        work, now, size = self.work, self._now, self._cluster.size
        if not any(required_affinity(shape.family) for shape in work.by_shape):
            return True
        stage = Stage(work, gone, (), mask_of(rows_of(placement), size), now, work.end(now))
        stage.first_choice = counts_of(placement, size)
        return self._run(self._search(False), [stage]) is not None

    def room_left(self, placement: Placement, gone: Mask | None = None) -> Room:
        """The room with these pods gone and the placement made. Use it in a `with` block."""
        room = self._search(False).room
        room.become(
            np.zeros_like(room.gone) if gone is None else gone, [*self._nominees, *placement]
        )
        return room

    def _search_with_reservations(
        self, stage: Stage, assumed: AssumedGone | None
    ) -> FitResult | None:
        if not assumed and not self._cap_by_spare_room(stage):
            return None
        if assumed:
            # Where room is held already, more victims would go for the reserved job's sake.
            for each, rows in self.contested(assumed.start).items():
                if not each.has_known_start or each.start <= self._now:
                    held = np.intersect1d(rows, each.rows)
                    stage.nodes = stage.nodes & ~mask_of(held, self._cluster.size)
        movable = self._movable
        try:
            search = self._search(True)
            stages = [self._context.reserved_stage(each, self._now, self.work) for each in movable]
            for each, later in zip(movable, stages, strict=True):
                later.gone = self._gone_at(each, assumed)
                seniors = (held for held in self._fixed if held.keep_order < each.keep_order)
                later.others = [*later.others, *_pods_of(seniors)]
            stage.others = [*stage.others, *_pods_of(self._fixed)]
            placements = self._run(search, [stage, *stages])
        except PluginError:
            # The work's own rules have just run, and it may not even have the plugin that failed.
            _log.exception("a plugin failed on a job that has a reservation")
            return None
        if placements is None:
            return None
        return FitResult(
            placements[0], search.domain, dict(zip(movable, placements[1:], strict=True))
        )

    def _cap_by_spare_room(self, stage: Stage) -> bool:
        """Bound the work by what reservations can spare. False if that is too little for it."""
        cluster, most, first_choice = self._cluster, {}, {}
        with self.room_left((), stage.gone) as room:
            for shape, pods in self.work.by_shape.items():
                needs, fitting = charge_of(shape), room.openings(shape).most * stage.nodes
                harmless = fitting
                for each in self.outlasted(self._now):
                    spare = each.spare(cluster)
                    bounded = {
                        r: n
                        for r, n in needs.items()
                        if r in spare and self._is_constrained_by(shape, r)
                    }
                    fitting = pods_that_fit(bounded, spare.__getitem__, fitting)
                    if len(pods) > 1 and bounded and each.has_known_start:
                        free_of_cost, total = each.room_for(bounded, fitting, cluster)
                        harmless = np.minimum(harmless, free_of_cost)
                        if total < len(pods):
                            return False
                if fitting.sum() < len(pods):
                    return False
                most[shape], first_choice[shape] = fitting, harmless
        stage.most = most
        if len(self.work.pods) > 1:
            stage.first_choice = first_choice
        return True

    def _is_constrained_by(self, shape: Shape, resource: str) -> bool:
        """Whether the shape's filters heed a resource, which a profile may tell them to ignore."""
        return resource == GPU or resource in self._search(False).room.rules[shape].needs()

    def _contested_rows(self, reservation: Reservation) -> Rows:
        """The rows on which the work might delay one reservation.

        That is all rows if affinity or spreading links the two, and else the reserved ones. For one
        pod beside a placement that has its nodes to itself, it is only those with too little left.
        """
        cluster = self._cluster
        if is_linked(self.work, reservation):
            return np.flatnonzero(cluster.present)
        if (
            len(self.work.pods) > 1
            or not reservation.requirements.needs_only
            or self.work.shape.family.gpu_share
            or any(each.row_bits & reservation.row_bits for each in self._others(reservation))
        ):
            return reservation.rows
        cluster.timeline.refresh()
        short = reservation.rows_short_of(self.work.charge, cluster)
        if not cluster.nominees.by_row:
            return short
        return np.union1d(short, np.intersect1d(reservation.rows, list(cluster.nominees.by_row)))

    def _others(self, reservation: Reservation) -> list[Reservation]:
        return [each for each in self.respected if each is not reservation]

    def _gone_at(self, reservation: Reservation, assumed: AssumedGone | None) -> Mask:
        self._cluster.timeline.refresh()
        gone = self._cluster.timeline.gone_by(reservation.held_from)
        if assumed:
            # A job that its limits would let start by now waits for nodes, and has no promise.
            promised = reservation.nodes or reservation.start > self._now
            by = max(reservation.start, self._now) if promised else inf
            gone |= assumed.slots & (assumed.gone_by <= by)
        return gone

    @cached_property
    def _nominees(self) -> Placement:
        return self._context.nominees_against(self.work, self._now)

    @cached_property
    def _movable(self) -> list[Reservation]:
        """The reservations that may have to move, in order of start."""
        return by_start(each for each in self._connected if each.has_known_start)

    @cached_property
    def _fixed(self) -> list[Reservation]:
        """The reservations whose room is held from now on, and which do not move."""
        return [each for each in self._connected if not each.has_known_start]

    @cached_property
    def _connected(self) -> list[Reservation]:
        """The reservations that the work could displace, and those that they could in turn."""
        rules = self._search(False).room.rules.values()
        allowed = ~np.logical_and.reduce([each.ruled_out for each in rules])
        nodes = as_bits(allowed)
        for each, rows in self.contested(inf).items():
            if allowed[rows].any():  # affinity can link it to a reservation in another pool
                nodes |= each.nodes
        return connected(nodes, self.respected)

    def _search(self, with_reserved: bool) -> Search:
        if with_reserved not in self._searches:
            rivals = [each.work for each in self._connected] if with_reserved else []
            self._searches[with_reserved] = Search(self._context.room([self.work, *rivals]))
        return self._searches[with_reserved]

    def _run(self, search: Search, stages: list[Stage]) -> list[list[Placed]] | None:
        with search.room:
            placements = search.run(stages)
        self.gave_up |= placements is None and search.gave_up
        return placements


def _pods_of(reservations: Iterable[Reservation]) -> list[Placed]:
    return [pods for each in reservations for pods in each.placement]
