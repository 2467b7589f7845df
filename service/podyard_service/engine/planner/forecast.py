"""The third question: when will work fit, if every pod runs to its time limit?"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.charges import GPU, in_thousandths
from podyard_service.engine.planner.context import PlannerContext
from podyard_service.engine.planner.room import ANY_NUMBER
from podyard_service.engine.planner.search import Search, Stage
from podyard_service.engine.state.capacity import pods_that_fit
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers, as_bits
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.limits import charge_under
from podyard_service.engine.state.reservation import Members, Requirements, Reservation
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.work import Placement, Work


class PlannedStart(NamedTuple):
    """When and where work fits."""

    start: float  # UNLIMITED if it takes the exit of a pod that has no time limit
    placement: Placement  # empty if only limits were asked about


class Forecast:
    """The earliest start of some work, beside reservations that stay as they are.

    Room grows as pods end, so the start is found by bisection. A reservation or an outage takes
    room from the time at which the work would overlap it, so each such time begins a new bisection.
    Replicas with no time limit are taken never to end.

    It is valid until the cluster changes, and its methods raise PluginError.
    """

    def __init__(
        self, context: PlannerContext, work: Work, others: Sequence[Reservation], now: float
    ) -> None:
        self._context = context
        self._cluster = context.cluster
        self._work = work
        self._others = others
        self._now = now
        self._nominees = context.nominees_but_of([work], now)
        self._search: Search | None = None
        self._cluster.timeline.refresh()

    def earliest(self, on_nodes: bool = True, before: float = inf) -> PlannedStart | None:
        """The first start before a time. Without `on_nodes`, only limits count."""

        @cache
        def planned_at(time: float) -> PlannedStart | None:
            return self.at(time, on_nodes)

        times = self._times(min(before, UNLIMITED))
        for low, high in pairwise((-inf, *self._overlaps_from(), inf)):
            some = times[(low < times) & (times <= high)] if low > -inf or high < inf else times
            if len(some) and planned_at(float(some.max())):
                ordered = np.unique(some).tolist()
                first = bisect_left(ordered[:-1], True, key=lambda time: bool(planned_at(time)))
                return planned_at(ordered[first])
        return self.at(UNLIMITED, on_nodes) if before > UNLIMITED else None

    def could_ever_fit(self) -> bool:
        """Whether it fits once the bound pods have ended, if nothing else is held."""
        alone = Forecast(self._context, self._work, (), self._now)
        # Its affinity may need a pod that has no time limit.
        last_end = float(self._times(UNLIMITED).max())
        return any(alone.at(start) for start in (UNLIMITED, last_end))

    def at(self, start: float, on_nodes: bool = True) -> PlannedStart | None:
        """The placement for a start at a time, if the work fits then."""
        work = self._work
        end = work.end(start) if start < UNLIMITED else inf
        others = [each for each in self._others if start < each.end and not each.is_after(end)]
        if work.limits and not self._is_within_limits(start, others):
            return None
        if not on_nodes:
            return PlannedStart(start, ())
        if self._search is None:
            neighbours = [each.work for each in self._others if each.placement]
            self._search = Search(self._context.room([work], neighbours))
        stage = self._context.stage_at(work, start, self._nominees)
        stage.others = [*stage.others, *(pods for each in others for pods in each.placement)]
        if len(self._cluster.nodes) > 1:
            self._set_preferences(stage)
        with self._search.room:
            placements = self._search.run([stage])
        return PlannedStart(start, placements[0]) if placements else None

    def _is_within_limits(self, start: float, others: list[Reservation]) -> bool:
        work = self._work
        gone = self._cluster.timeline.gone_by(start)
        nominees = self._context.nominees(self._now)
        ended = [each for each in nominees if each.end <= start or each.shape.job is work.job]
        for limit in work.limits:
            held = sum(each.work.charge[limit.resource] for each in others if limit in each.limits)
            freed = self._cluster.timeline.against(limit) @ gone
            freed += charge_under(limit, ended, self._cluster)
            if limit.left + freed - held < work.charge[limit.resource]:
                return False
        return True

    def _times(self, before: float) -> Numbers:
        """Now, and the later times at which room is freed, in no order and with repeats."""
        cluster = self._cluster
        ends = [each.end for each in self._others] + [each.end for each in self._nominees]
        times = np.concatenate((cluster.timeline.end, [self._now, *ends, *cluster.outages.ends()]))
        soon: Numbers = times[(self._now <= times) & (times < before)]
        return soon

    def _overlaps_from(self) -> list[float]:
        """The last starts with which the work ends before a reservation or an outage begins."""
        duration = self._work.end(0)
        starts = [each.start for each in self._others if each.has_known_start]
        starts += self._cluster.outages.starts()
        return sorted({start - duration for start in starts if start - duration >= self._now})

    def _set_preferences(self, stage: Stage) -> None:
        """Say which nodes the stage would rather have.

        With a known start those are the busiest, which leaves idle nodes to other work. With an
        unknown start they are the idlest, so that it has the fewest pods to wait for.
        """
        cluster, work = self._cluster, self._work
        idleness = sum(
            cluster.free(resource) / np.maximum(cluster.allocatable(resource), 1)
            for resource in work.charge
        )
        stage.cost = np.asarray(idleness)
        if stage.start >= UNLIMITED:
            stage.cost = -stage.cost / len(work.charge)
            stage.first_choice = {
                shape: pods_that_fit(
                    shape.requests, cluster.free, np.full(cluster.size, ANY_NUMBER)
                )
                for shape in work.by_shape
            }


def lacking(placement: Placement, cluster: Cluster) -> float:
    """How much of a placement's room bound pods still hold: the sum of each resource's fraction."""
    wanted: dict[str, Numbers] = defaultdict(lambda: np.zeros(cluster.size))
    for each in placement:
        for resource, amount in each.shape.requests.items():
            np.add.at(wanted[resource], each.rows, amount)
    return sum(
        float(np.clip(amounts - cluster.free(resource), 0, amounts).sum() / amounts.sum())
        for resource, amounts in wanted.items()
    )


def requirements_of(context: PlannerContext, work: Work) -> Requirements:
    """What the work's filters ask of nodes. Raises PluginError."""
    cluster = context.cluster
    with context.room([work]) as room:
        members = []
        for shape, pods in work.by_shape.items():
            rules = room.rules[shape]
            needs = in_thousandths(rules.needs())
            if share := shape.family.gpu_share:
                needs = needs | {GPU: share}
            most: Numbers = np.where(room.one_to_a_node(shape), 1.0, ANY_NUMBER)
            most[rules.ruled_out] = 0
            most = pods_that_fit(needs, cluster.offered, most)
            members.append(Members(needs, len(pods), most))
        all_rules = room.rules.values()
        heeds = frozenset[Count]().union(*(rules.heeds() for rules in all_rules))
    nodes = as_bits(np.logical_or.reduce([each.most > 0 for each in members]))
    return Requirements(members, nodes, all(rules.needs_only for rules in all_rules), heeds)
