"""The second question: would work fit if pods that it may evict were gone, and which need go?"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.planner.borrowing import Borrowing
from podyard_service.engine.planner.evictable import Evictable
from podyard_service.engine.planner.fit import AssumedGone, Fit, FitResult
from podyard_service.engine.planner.room import Room
from podyard_service.engine.state.capacity import pods_that_fit, slack_of
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows, mask_of
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.work import counts_of, rows_of

_MOST_TRIALS = 2000  # of sets of victims, on a small cluster; each costs more on a large one
_PODS_PER_TRIAL = 5000  # so many bound pods cost as much as the rest of a trial
_MOST_DEPTH = 200


class Preemption(NamedTuple):
    """Where work can go once some pods are gone."""

    found: FitResult
    victims: list[Pod]  # to be evicted, the most important first
    awaited: list[Pod]  # those that are terminating already
    assumed: AssumedGone  # of both


class _Choice(NamedTuple):
    """Slots without whose pods the work fits, and where."""

    slots: Mask
    found: FitResult


class VictimChoice:
    """One search for victims, whatever is in the work's way: nodes, limits or reservations.

    It asks `Fit` about sets of absent pods. It starts with the least important tiers that are
    enough, and puts back every pod that can be spared. If what is left takes more from a queue than
    that has borrowed, it commits to some of those victims and searches again, with backtracking.
    It is exact unless it runs out of trials. Its methods raise PluginError.
    """

    def __init__(self, cluster: Cluster, fit: Fit, evictable: Evictable) -> None:
        self._cluster = cluster
        self._timeline = cluster.timeline
        self._fit = fit
        self._work = fit.work
        self._evictable = evictable
        self._trials = _MOST_TRIALS / (1 + len(self._timeline.pods) / _PODS_PER_TRIAL)
        self._overdrawn = np.zeros_like(evictable.slots)  # the pods of queues that had too little

    def choose(self) -> Preemption | None:
        evictable, timeline = self._evictable, self._timeline
        choices = (
            self._within_borrowed(candidates, [], _MOST_DEPTH)
            for candidates in self._ever_sooner_gone()
            if self._try(candidates)
        )
        choice = next(filter(None, choices), None)
        if choice is None:
            self._fit.gave_up |= self._trials < 0
            return None
        assumed = evictable.assumed_gone(choice.slots)
        leaving = assumed.slots | evictable.terminating
        if not assumed.slots.any() or not self._fit.has_its_neighbours(
            choice.found.placement, leaving
        ):
            return None
        victims = np.flatnonzero(assumed.slots & ~evictable.terminating)
        return Preemption(
            choice.found,
            victims=timeline.pods_at(evictable.in_order(victims, self._tiers)[::-1]),
            awaited=timeline.pods_at(assumed.slots & evictable.terminating),
            assumed=assumed,
        )

    @cached_property
    def _tiers(self) -> Numbers:
        return self._evictable.tiers()

    def _ever_sooner_gone(self) -> Iterator[Mask]:
        """Yield all candidates, and then only those that leave in time for each earlier deadline.

        More victims are not always better. The work starts when the slowest has gone, and may then
        run into a reservation or an outage that it would otherwise have ended before.
        """
        evictable, slots = self._evictable, self._evictable.slots
        while slots.any():
            yield slots
            starts = np.unique(evictable.gone_by[slots]).tolist()
            outlasted = self._fit.count_outlasted
            first_as_late = bisect_left(starts, outlasted(starts[-1]), key=outlasted)
            slots = slots & ~evictable.whole(slots & (evictable.gone_by >= starts[first_as_late]))

    # Taking no more than is borrowed.

    def _within_borrowed(self, candidates: Mask, taken: list[Rows], depth: int) -> _Choice | None:
        """The fewest victims among the candidates, with those in `taken` reclaimed already."""
        evictable, timeline = self._evictable, self._timeline
        if not evictable.borrowed.any():
            return self._fewest(candidates)
        if self._trials < 0 or not depth:
            return None
        borrowing, committed = Borrowing(self._cluster, self._work), self._mask(taken)
        for victim in taken:
            borrowing.take(timeline.pods_at(victim))
        if taken:
            open = candidates & evictable.borrowed & ~committed
            candidates = candidates & ~(open & ~borrowing.borrowers(open))
        choice = self._fewest(candidates)
        if choice is None:
            return None
        reclaimed = evictable.whole(choice.slots & evictable.borrowed) & ~committed
        allowed: list[Rows] = []
        refused: list[Rows] = []
        for victim in evictable.victims(reclaimed, self._tiers, committed):
            is_allowed = borrowing.take(timeline.pods_at(victim))
            (allowed if is_allowed else refused).append(victim)
        if not refused:
            return choice

        def branch(victim: Rows) -> Hashable:
            return borrowing.queues_of(timeline.pods_at(victim)[0])[-1]

        overdrawn = set(map(branch, refused))
        allowed = [victim for victim in allowed if branch(victim) in overdrawn]
        self._overdrawn |= np.isin(timeline.account, timeline.account[self._mask(refused)])
        choice = self._within_borrowed(
            candidates & ~self._mask(refused), taken + allowed, depth - 1
        )
        while not choice and allowed and self._trials >= 0:
            spared = self._like(allowed.pop()) & ~self._mask(taken + allowed)
            choice = self._within_borrowed(candidates & ~spared, taken + allowed, depth - 1)
        return choice

    def _like(self, victim: Rows) -> Mask:
        """The victim's slots, and those of lone pods whose eviction would do just the same."""
        timeline = self._timeline
        if timeline.gang[victim[0]]:
            return self._mask([victim])
        alike: Mask = timeline.gang == 0
        ends = [timeline.end, timeline.grace] if self._fit.respected else []
        for column in (timeline.row, timeline.ids, *ends):
            alike &= column == column[victim[0]]
        return alike

    # Sparing whoever can be spared.

    def _fewest(self, candidates: Mask) -> _Choice | None:
        """Victims from the candidates, of which none could be spared."""
        tiers = np.unique(self._tiers[candidates])
        enough = bisect_left(
            tiers[:-1].tolist(),
            True,
            key=lambda top: bool(self._try(candidates & (self._tiers <= top))),
        )
        if len(tiers):
            candidates = candidates & (self._tiers <= tiers[enough])
        choice = self._try(candidates, cheapest=True)
        if choice is None:
            return None
        choice = self._narrow(choice)
        terminating = candidates & self._evictable.terminating
        if len(self._work.pods) > 1 and (terminating & ~choice.slots).any():
            # A member may yet move to where they leave, and so spare a victim.
            choice = self._try(choice.slots | terminating, choice.found) or choice
        return self._reprieve(choice)

    def _narrow(self, choice: _Choice) -> _Choice:
        """Keep only the victims that are in the placement's way, if that is still enough."""
        timeline, candidates, placement = self._timeline, choice.slots, choice.found.placement
        on_nodes = candidates & mask_of(rows_of(placement), self._cluster.size)[timeline.row]
        near = on_nodes | self._enough_for_limits(candidates)
        with self._fit.room_left(()) as room:
            heeded = room.heeded
        for slots in (self._in_the_way(near, choice.found), near, near | (candidates & heeded)):
            if narrower := self._try(slots, choice.found):
                return narrower
        return choice

    def _enough_for_limits(self, candidates: Mask) -> Mask:
        """The least important pods that make up for what the work lacks under each limit."""
        enough = np.zeros_like(candidates)
        for limit in self._work.limits:
            if (lacking := -self._fit.left_under(limit)) > 0:
                charges = self._timeline.against(limit)
                slots = self._evictable.in_order(
                    np.flatnonzero(candidates & (charges > 0)), self._tiers
                )
                enough[slots[: np.searchsorted(charges[slots].cumsum(), lacking) + 1]] = True
        return enough

    def _in_the_way(self, slots: Mask, found: FitResult) -> Mask:
        """Those that remain when the most important are put back for as long as there is room.

        It looks only at resources and limits, with the placement fixed, and so needs no search.
        """
        work, timeline = self._work, self._timeline
        slots = self._evictable.whole(slots).copy()
        rows = rows_of(found.placement).tolist()
        left: dict[Hashable, float] = {}
        with self._fit.room_left(found.placement, slots) as room:
            for resource in {each for shape in work.by_shape for each in shape.requests}:
                free = room.free(resource)[rows].tolist()
                left.update(((row, resource), n) for row, n in zip(rows, free, strict=True))
        for limit in work.limits:
            left[limit] = self._fit.left_under(limit, slots)
        for victim in reversed(self._evictable.victims(slots, self._tiers)):
            uses: Counter[Hashable] = Counter()
            for slot, pod in zip(victim, timeline.pods_at(victim), strict=True):
                for resource, amount in pod.shape.requests.items():
                    uses[int(timeline.row[slot]), resource] += amount
                for limit in work.limits:
                    if limit.account in self._cluster.queue_tree.account_of(pod.shape).path:
                        uses[limit] += charge_of(pod.shape).get(limit.resource, 0)
            if all(left.get(key, amount) >= amount for key, amount in uses.items()):
                slots[victim] = False
                for key in uses.keys() & left.keys():
                    left[key] -= uses[key]
        return slots

    def _reprieve(self, choice: _Choice) -> _Choice:
        """Put back victims, the most important first, for as long as the work fits anywhere.

        Runs of them are tried at once, and halved where that fails. Fewer victims may be gone
        sooner, which can spare yet another, so it goes on until nothing changes.
        """
        while True:
            before, needed = choice, self._surely_needed(choice.slots)
            victims = self._evictable.victims(choice.slots, self._tiers)
            runs = [[each for each in reversed(victims) if not needed[each].any()]]
            # A gang that could lose members is first spared whole.
            gangs = self._timeline.gang * (choice.slots & self._evictable.of_elastic_gangs())
            runs += [[np.flatnonzero(gangs == gang)] for gang in np.unique(gangs) if gang]
            while runs and self._trials >= 0:
                run = runs.pop()
                if not choice.slots[self._mask(run)].any():
                    continue
                if fewer := self._try(choice.slots & ~self._mask(run), choice.found):
                    choice = fewer
                elif len(run) > 1:
                    runs += run[len(run) // 2 :], run[: len(run) // 2]
            if choice is before:
                return choice

    def _surely_needed(self, slots: Mask) -> Mask:
        """The slots whose pods alone would leave too little: of a limit, or for some members."""
        work, timeline, cluster = self._work, self._timeline, self._cluster
        gone, needed = self._evictable.whole(slots), np.zeros_like(slots)
        for limit in work.limits:
            left = self._fit.left_under(limit, gone)
            needed |= timeline.against(limit) > left
        shape, pods = max(work.by_shape.items(), key=lambda item: len(item[1]))
        key, rows = work.topology_key, timeline.row[gone]
        with self._fit.room_left((), gone) as room:
            fitting = room.openings(shape).most
            slack = slack_of(fitting, len(pods), label_column(cluster, key).codes if key else None)
            if slack:

                def with_pod(resource: str) -> Numbers:
                    return room.free(resource)[rows] - timeline.weights(Requested(resource))[gone]

                lost = fitting[rows] - pods_that_fit(
                    room.rules[shape].needs(), with_pod, fitting[rows]
                )
                needed[gone] |= lost * slack.nodes[rows] > slack.pods
            if len(work.by_shape) > 1:
                needed |= gone & self._needed_for_the_sum(room)
        return needed & ~self._evictable.of_elastic_gangs()

    def _needed_for_the_sum(self, room: Room) -> Mask:
        """The slots whose pods alone would leave less of a resource than all members need."""
        timeline = self._timeline
        needed = np.zeros(len(timeline.pods), bool)
        usable, total = np.zeros(room.size, bool), Counter[str]()
        for shape, pods in self._work.by_shape.items():
            usable |= room.openings(shape).most > 0
            total.update({each: n * len(pods) for each, n in room.rules[shape].needs().items()})
        for resource, amount in total.items():
            free = np.maximum(room.free(resource), 0) * usable
            taken = np.minimum(timeline.weights(Requested(resource)), free[timeline.row])
            needed |= taken > free.sum() - amount
        return needed

    # Asking whether the work fits.

    def _try(
        self, slots: Mask, near: FitResult | None = None, cheapest: bool = False
    ) -> _Choice | None:
        """Where the work fits without these pods: if it can, as in `near` or at the least cost."""
        self._trials -= 1
        assumed = self._evictable.assumed_gone(slots)
        if self._fit.over_limit(assumed):
            return None
        cost, first_choice = None, counts_of(near.placement, self._cluster.size) if near else {}
        if cheapest:
            cost, first_choice = self._costs(slots)
        found = self._fit.search(assumed, cost, first_choice)
        return _Choice(slots, found) if found else None

    def _costs(self, candidates: Mask) -> tuple[Numbers, dict[Shape, Numbers]]:
        """What each node costs, and how many members it takes without any eviction.

        The cost is the part of a member's needs that evictions must free, plus the part of a gang
        that would die in vain. Among nodes that are much alike in that, the one whose last victim
        is least important comes first, which keeps to few gangs too.
        """
        timeline, size = self._timeline, self._cluster.size
        lacking = np.zeros(size)
        with self._fit.room_left((), candidates & self._evictable.terminating) as room:
            free_of_cost = {shape: room.openings(shape).most for shape in self._work.by_shape}
            for shape in self._work.by_shape:
                for resource, amount in room.rules[shape].needs().items():
                    np.maximum(lacking, 1 - room.free(resource) / amount, out=lacking)
        slots = self._evictable.in_order(np.flatnonzero(candidates), self._tiers)
        rows, (importance, in_vain) = timeline.row[slots], np.zeros((2, size))
        np.maximum.at(importance, rows, np.linspace(0, 0.01, len(slots)))
        np.maximum.at(in_vain, rows, 1 - len(self._work.pods) / self._evictable.deaths[slots])
        overdrawn = np.bincount(timeline.row, candidates & self._overdrawn, size) > 0
        return lacking + in_vain + importance + 3 * overdrawn, free_of_cost

    def _mask(self, victims: Sequence[Rows]) -> Mask:
        slots = np.concatenate(victims) if victims else np.zeros(0, np.intp)
        return mask_of(slots, len(self._timeline.pods))
