"""The third question: when will work fit, if every pod runs to its time limit?"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.charges import GPU, in_thousandths
from podyard_service.engine.planner.room import ANY_NUMBER
from podyard_service.engine.planner.search import Search
from podyard_service.engine.planner.stages import Stages
from podyard_service.engine.state.columns import Numbers, as_bits
from podyard_service.engine.state.copies import copies
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.limits import left_without
from podyard_service.engine.state.reservation import Members, Requirements, Reservation
from podyard_service.engine.state.timeline import UNLIMITED, Moment
from podyard_service.engine.state.work import Placement, Work


class Slot(NamedTuple):
    """When and where work fits."""

    moment: Moment
    placement: Placement  # empty if only limits were asked about


class Forecast:
    """The earliest start of some work, beside reservations that stay as they are.

    Room grows as pods end, so the start is found by bisection. A reservation or an outage takes
    room from the time at which the work would overlap it, so each such time begins a new bisection.
    Replicas with no time limit are taken never to end.

    It is valid until the cluster changes, and its methods raise PluginError.
    """

    def __init__(
        self, stages: Stages, work: Work, others: Sequence[Reservation], now: float
    ) -> None:
        self._stages = stages
        self._cluster = stages.cluster
        self._work = work
        self._others = others
        self._now = now
        self._nominees = stages.nominees_against(work, now)
        self._search: Search | None = None
        self._cluster.timeline.refresh()

    def earliest(self, on_nodes: bool = True, before: float = inf) -> Slot | None:
        """The first slot that starts before a time. Without `on_nodes`, only limits count."""

        @cache
        def slot_at(time: float) -> Slot | None:
            return self.at(Moment(time), on_nodes)

        times = self._times(min(before, UNLIMITED))
        for low, high in pairwise((-inf, *self._overlaps_from(), inf)):
            some = times[(low < times) & (times <= high)] if low > -inf or high < inf else times
            if len(some) and slot_at(float(some.max())):
                ordered = np.unique(some).tolist()
                first = bisect_left(ordered[:-1], True, key=lambda time: bool(slot_at(time)))
                return slot_at(ordered[first])
        return self.at(self._some_day(), on_nodes) if before > UNLIMITED else None

    def could_ever_fit(self) -> bool:
        """Whether it fits once the bound pods have ended, if nothing else is held."""
        alone = Forecast(self._stages, self._work, (), self._now)
        # Its affinity may need a pod that has no time limit.
        last_end = Moment(float(self._times(UNLIMITED).max()))
        return any(alone.at(moment) for moment in (self._some_day(), last_end))

    def at(self, moment: Moment, on_nodes: bool = True) -> Slot | None:
        """The slot that starts at a moment, if the work fits then."""
        work = self._work
        end = work.end(moment.time) if moment.is_known else inf
        others = [
            each for each in self._others if moment.time < each.end and not each.is_after(end)
        ]
        if work.limits and not self._is_within_limits(moment, others):
            return None
        if not on_nodes:
            return Slot(moment, ())
        if self._search is None:
            neighbours = [each.work for each in self._others if each.placement]
            self._search = Search(self._stages.room([work], neighbours))
        stage = self._stages.at(work, moment, self._nominees)
        stage.others = [*stage.others, *(pods for each in others for pods in each.placement)]
        if len(self._cluster.nodes) > 1:
            # With a known start, idle nodes are left for other work. With an unknown one, the nodes
            # with the least to wait for are likely to be ready first.
            stage.cost = self._idleness() if moment.is_known else -self._idleness()
        with self._search.room:
            placements = self._search.run([stage])
        return Slot(moment, placements[0]) if placements else None

    def _is_within_limits(self, moment: Moment, others: list[Reservation]) -> bool:
        work = self._work
        gone = self._cluster.timeline.gone_by(moment)
        nominees = self._stages.nominees(self._now)
        ended = [each for each in nominees if each.end <= moment.time or each.shape.job is work.job]
        for limit in work.limits:
            held = sum(
                each.work.charge[limit.resource] for each in others if limit in each.work.limits
            )
            if left_without(limit, gone, self._cluster, ended) - held < work.charge[limit.resource]:
                return False
        return True

    def _some_day(self) -> Moment:
        return Moment(UNLIMITED, since=self._cluster.pod_generation)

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
        starts = [each.moment.time for each in self._others if each.moment.is_known]
        starts += self._cluster.outages.starts()
        return sorted({start - duration for start in starts if start - duration >= self._now})

    def _idleness(self) -> Numbers:
        """For each node, the sum over the work's resources of the fraction that is free."""
        cluster = self._cluster
        fractions = [
            cluster.free(resource) / np.maximum(cluster.allocatable(resource), 1)
            for resource in self._work.charge
        ]
        idleness: Numbers = np.add.reduce(fractions)
        return idleness


def requirements_of(stages: Stages, work: Work) -> Requirements:
    """What the work's filters ask of nodes. Raises PluginError."""
    cluster = stages.cluster
    with stages.room([work]) as room:
        members = []
        for shape, pods in work.by_shape.items():
            rules = room.rules[shape]
            needs = in_thousandths(rules.needs())
            if share := shape.family.gpu_share:
                needs = needs | {GPU: share}
            most: Numbers = np.where(room.one_to_a_node(shape), 1.0, ANY_NUMBER)
            most[rules.ruled_out] = 0
            most = copies(needs, cluster.offered, most)
            members.append(Members(needs, len(pods), most))
        all_rules = room.rules.values()
        heeds = frozenset[Count]().union(*(rules.heeds() for rules in all_rules))
    nodes = as_bits(np.logical_or.reduce([each.most > 0 for each in members]))
    return Requirements(members, nodes, all(rules.needs_only for rules in all_rules), heeds)
