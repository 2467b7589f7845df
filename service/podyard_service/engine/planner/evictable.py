"""Which bound pods some work may evict, and which of them it should rather spare."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.shape import Shape
from podyard_service.engine.planner.borrowing import Borrowing
from podyard_service.engine.planner.fit import AssumedGone
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.work import Work

_PRIORITIES = 2.0**33  # wider than their range
_BEFORE_ALL = 1e12  # later than any deadline, by more than that range


class _MinimumRun(NamedTuple):
    """A weigh: the seconds for which a pod's queues keep it from being reclaimed."""

    tree: QueueTree

    def __call__(self, shape: Shape, /) -> int:
        return max(each.spec.min_run_seconds for each in self.tree.queue_of(shape).path)


class Evictable:
    """The slots of the timeline whose room some work may have. It is valid until pods change.

    Priority counts within a queue. Between queues, only a guarantee evicts. Pods that are
    terminating already count too, since waiting for them costs no eviction.
    """

    def __init__(
        self, cluster: Cluster, budgets: DisruptionBudgets, work: Work, owed: bool, now: float
    ) -> None:
        """With `owed`, the work may also have what other queues have borrowed."""
        self._timeline = timeline = cluster.timeline
        self._budgets = budgets
        self._now = now
        timeline.refresh()
        own = timeline.below(cluster.queue_tree.queue_of(work.shape))
        lower = own & (timeline.priority < work.shape.priority)
        self.terminating: Mask = timeline.terminating()
        self.borrowed: Mask = np.zeros_like(own)
        self.safe_until: float | None = None  # when the next minimum run time of a borrower ends
        if owed:
            self._find_borrowed(cluster, work, (timeline.ids > 0) & ~own & ~self.terminating)
        self.slots: Mask = lower | self.borrowed
        if owed or lower.any():
            self.slots |= self.terminating & ~own
        # By the gangs' arrivals.
        self._members_above_minimum = {
            job.arrival: job.staying + job.status.succeeded - job.min_members
            for job in cluster.gangs
        }
        self._elastic = [gang for gang, spare in self._members_above_minimum.items() if spare > 0]
        self.gone_by = np.where(
            self.terminating, timeline.end, np.minimum(timeline.end, now + timeline.grace)
        )

    def tiers(self) -> Numbers:
        """For each slot: a number that is greater for a pod that should rather be spared.

        Terminating pods go first, by deadline. Then comes what is borrowed, and then the work's own
        queue. Within each, gangs go after lone pods, and then priority decides. Whatever would
        break a disruption budget goes last.
        """
        timeline = self._timeline
        kills_gang = self._needed_by_gangs()
        kinds = 2 * ~self.borrowed + kills_gang  # from 0 to 3

        def as_tiers() -> Numbers:
            tiers: Numbers = kinds * _PRIORITIES + timeline.priority
            return tiers

        for limit in self._budgets.eviction_limits(len(timeline.pods)):
            covered = np.flatnonzero(self.slots & (timeline.weights(limit.pods) > 0))
            protected = self.in_order(covered, as_tiers())[limit.allowed :]
            kinds[protected] |= 4
            kinds[kills_gang & np.isin(timeline.gang, timeline.gang[protected])] |= 4
        tiers = as_tiers()
        tiers[self.terminating] = timeline.end[self.terminating] - _BEFORE_ALL
        return tiers

    def in_order(self, slots: Rows, tiers: Numbers) -> Rows:
        """The slots in the order in which their pods should go.

        That is by tier, then the smallest gangs, then the youngest. A gang's members stay together.
        """
        timeline = self._timeline
        gang = timeline.gang[slots]
        start = np.where(self.deaths[slots] > 1, timeline.bound_at[slots], timeline.start[slots])
        keys = -timeline.arrival[slots], -gang, -start, self.deaths[slots], tiers[slots]
        return slots[np.lexsort(keys)]

    @cached_property
    def deaths(self) -> Rows:
        """For each slot: how many pods would go if its pod were evicted."""
        deaths = np.ones(len(self.slots), np.intp)
        whole = (self._timeline.gang > 0) & ~self.of_elastic_gangs() & ~self.terminating
        gangs = self._timeline.gang[whole]
        _, gang_of, sizes = np.unique(gangs, return_inverse=True, return_counts=True)
        deaths[whole] = sizes[gang_of]
        return deaths

    def of_elastic_gangs(self) -> Mask:
        """The slots of the gangs that can lose a member."""
        return np.isin(self._timeline.gang, self._elastic)

    def victims(self, chosen: Mask, tiers: Numbers, taken: Mask | None = None) -> list[Rows]:
        """The chosen slots in order, as victims: each a pod, or the members that a gang needs.

        The members that a gang can lose go one by one. The slots in `taken` have gone before.
        """
        gangs = self._timeline.gang * ~self.terminating
        can_lose = Counter(self._members_above_minimum)
        if taken is not None:
            can_lose.subtract(gangs[taken].tolist())
        slots = self.in_order(np.flatnonzero(chosen), tiers)
        victims: dict[float, list[int]] = {}
        for slot, gang in zip(slots.tolist(), gangs[slots].tolist(), strict=True):
            alone = not gang or can_lose[gang] > 0
            can_lose[gang] -= 1
            victims.setdefault(-1 - slot if alone else gang, []).append(slot)
        return [np.array(each) for each in victims.values()]

    def _needed_by_gangs(self) -> Mask:
        """The slots of gangs' members, but for as many of the youngest as each gang can lose."""
        timeline = self._timeline
        needed = (timeline.gang > 0) & ~self.terminating
        can_lose = Counter(self._members_above_minimum)
        elastic = np.flatnonzero(needed & self.of_elastic_gangs())
        for slot in self.in_order(elastic, timeline.priority).tolist():
            needed[slot] = can_lose[timeline.gang[slot]] <= 0
            can_lose[timeline.gang[slot]] -= 1
        return needed

    def whole(self, chosen: Mask) -> Mask:
        """The chosen slots, with all members of the gangs that would not survive their loss."""
        gang = self._timeline.gang
        if not self._members_above_minimum:
            return chosen
        gangs, lost = np.unique(gang[chosen & ~self.terminating], return_counts=True)
        above = self._members_above_minimum
        dead = [g for g, n in zip(gangs.tolist(), lost, strict=True) if n > above.get(g, n)]
        return chosen | (np.isin(gang, dead) & ~self.terminating) if dead else chosen

    def assumed_gone(self, chosen: Mask) -> AssumedGone:
        slots = self.whole(chosen)
        return AssumedGone(
            slots, self.gone_by, float(self.gone_by.max(where=slots, initial=self._now))
        )

    def _find_borrowed(self, cluster: Cluster, work: Work, others: Mask) -> None:
        timeline = self._timeline
        borrowed = Borrowing(cluster, work).borrowers(others)
        safe_until = timeline.bound_at + timeline.weights(_MinimumRun(cluster.queue_tree))
        safe = borrowed & (safe_until > self._now)
        if safe.any():
            self.safe_until = float(safe_until[safe].min())
        self.borrowed = borrowed & ~safe
