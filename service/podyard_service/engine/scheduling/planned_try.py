"""The decision for work that the planner has a say on."""

from collections.abc import Collection, Mapping, Sequence
from random import Random

import numpy as np

from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.planner.binds import (
    bind_as_placed,
    bind_by_score,
    members_of,
    with_neighbouring_ranks,
)
from podyard_service.engine.planner.context import PlannerContext, last_deadline
from podyard_service.engine.planner.evictable import Evictable
from podyard_service.engine.planner.exclusions import (
    NodeExclusion,
    of_nominations,
    of_outages,
    of_reservations,
    union,
)
from podyard_service.engine.planner.fit import AssumedGone, Fit, FitResult
from podyard_service.engine.planner.nominated import Nominated
from podyard_service.engine.planner.trial import Trial
from podyard_service.engine.planner.victims import Preemption, VictimChoice
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator, counts_as_gone
from podyard_service.engine.scheduling.decisions import Nomination, PlannedWait, Start, Withdraw
from podyard_service.engine.scheduling.waiting_reasons import diagnose_work, with_remark
from podyard_service.engine.state.columns import mask_of
from podyard_service.engine.state.counts import Count, try_weigh
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import Reservations, pools_of
from podyard_service.engine.state.work import Work


class PlannedTry:
    """One try of a gang, of a job's task, or of a pod beside reservations, limits or guarantees.

    Where none of those is in a single pod's way, it gets kube-scheduler's decision. It changes
    nothing but `rng`, and its methods raise PluginError.
    """

    def __init__(
        self,
        context: PlannerContext,
        reservations: Reservations,
        preemption: PreemptionEvaluator,
        budgets: DisruptionBudgets,
        pods: Sequence[Pod],
        exclusions: list[NodeExclusion],
        avoid: set[int],
        no_reclaim_for: Pod | None,
        rng: Random,
        now: float,
    ) -> None:
        """The rows in `avoid` are a last resort. With `no_reclaim_for`, it does not reclaim."""
        self._context = context
        self._cluster = context.cluster
        self._preemption = preemption
        self._budgets = budgets
        self._exclusions = exclusions
        self._avoid = avoid
        self._no_reclaim_for = no_reclaim_for
        self._rng = rng
        self._now = now
        self.work = work = Work(pods, self._cluster.queue_tree, union(exclusions))
        self._near: list[Reservation] = reservations.near(work) if reservations else []
        self.may_delay: list[Reservation] = []
        if self._near:
            self.may_delay = reservations.may_be_delayed_by(work, self._near, now)
        self.fit = self._fit([each for each in self._near if each not in self.may_delay])
        self._retry_at: float | None = None
        self._looked_for_victims = False

    def decide(self) -> Start | PlannedWait | Withdraw:
        work = self.work
        nominees = sum(pod.nominated is not None for pod in work.pods)
        if 0 < nominees < len(work.pods):
            return Withdraw()
        nominated = Nominated(self._context, work, self._now) if nominees else None
        if nominated and (binds := nominated.binds()):
            return Start(self._in_rank_order(binds), {}, self._touched(self._near, binds))
        # Even work that may override a reservation goes elsewhere if it can.
        if self.may_delay and (start := self._start(self._fit(self._near), [])):
            return start
        if start := self._start(self.fit, self.may_delay):
            return start
        if nominated and not nominated.holds():
            return Withdraw()
        return self.wait(None if nominated else self._preempt())

    def wait(self, nomination: Nomination | None = None) -> PlannedWait:
        over_limit = self.fit.over_limit()
        diagnosis = diagnose_work(self._context, self.fit, over_limit, self.exclusions)
        if self._no_reclaim_for and self.work.is_owed():
            why = f"it reclaims no more while pod {self._no_reclaim_for}, which outranks it, waits"
            diagnosis = with_remark(diagnosis, why)
        own = self.work.job and self.work.job.has_reservation
        if own or self.may_delay or nomination or self.work.first.nominated or self.work.is_owed():
            diagnosis = diagnosis._replace(overrides=True)
        # Work that waits out its victims' grace periods ends later than if it started now, so an
        # outage or a reservation may be in its way although the diagnosis names neither.
        if self._looked_for_victims and self._cluster.outages:
            diagnosis = diagnosis._replace(wakes_on=diagnosis.wakes_on | Event.NODE_TAINTS)
        if self._looked_for_victims and self.fit.respected and not nomination:
            diagnosis = diagnosis._replace(behind_reservation=True)
        counts: frozenset[Count] = frozenset()
        if nomination or self.work.first.nominated:
            for shape in self.work.by_shape:
                counts |= self._context.rankings.of(shape).rules.invalidating_counts()
        # A reservation may be able to move to the node that one nominee leaves, but not another's.
        pod_specific = bool(self.work.first.nominated) and diagnosis.behind_reservation
        pod_specific |= any(each.pod_specific for each in self._exclusions)
        return PlannedWait(
            self.work,
            diagnosis,
            nomination,
            pod_specific=pod_specific and not nomination,
            invalidating_counts=counts,
            retry_at=self._retry_at,
        )

    def exclusions(self) -> list[NodeExclusion]:
        """The nodes that are closed to one of the work's pods, unless reservations can be moved."""
        exclusions = self._exclusions_at(self.fit, self._now)
        if not self._may_spoil_nomination():
            return exclusions
        shape = self.work.shape
        near = mask_of(self._context.rankings.of(shape).feasible_scores()[0], self._cluster.size)
        with self.fit.room_left(()) as room:
            near &= ~room.openings(shape).feasible
        return [*exclusions, of_nominations(near)]

    # Starting now.

    def _start(self, fit: Fit, may_delay: list[Reservation]) -> Start | None:
        if fit.work.limits and fit.over_limit():
            return None
        found, binds = self._place_gang(fit) if self.work.is_gang else self._place_pod(fit)
        if not binds:
            return None
        moves = found.moves if found else {}
        return Start(self._in_rank_order(binds), moves, self._touched(may_delay, binds, moves))

    def _touched(
        self,
        reservations: list[Reservation],
        places: Mapping[Pod, Bind | Candidate],
        moved: Collection[Reservation] = (),
    ) -> list[Reservation]:
        """Those of the reservations that the work could bear on, from these nodes or by its moves.

        Only those are put in doubt, so that their jobs cannot move at the expense of the others.
        """
        if not reservations:
            return []
        work, rows = self.work, sum({1 << each.node.row for each in places.values()})
        rows |= pools_of(moved)
        has_terms = any(shape.family.affinity_terms for shape in work.by_shape)
        return [
            each
            for each in reservations
            if each.is_touched_by(work, rows) or has_terms or each.requirements.heeds
        ]

    def _place_pod(self, fit: Fit) -> tuple[FitResult | None, dict[Pod, Bind] | None]:
        pod, size = self.work.first, self._cluster.size
        ranking = self._context.rankings.of(pod.shape)
        if not len(ranking.best()):
            return None, None
        near_nominee = self._may_spoil_nomination()
        if not near_nominee:
            excluded = union(self._exclusions_at(fit, self._now))
            row = ranking.pick(self._rng, self._avoid, excluded)
            if row is not None:
                return None, {pod: Bind.to(ranking.rules, row)}
            if not fit.contested(self._now):
                return None, None
        rows, totals = ranking.feasible_scores()
        cost = np.zeros(size)
        cost[rows] = -totals
        found = fit.search(cost=cost)
        return found, found and bind_as_placed(self._context, self.work, found.placement, self._now)

    def _place_gang(self, fit: Fit) -> tuple[FitResult | None, dict[Pod, Bind] | None]:
        work, context = self.work, self._context
        found = fit.search()
        if not found:
            return None, None
        found = self._with_preferred_topology(fit, found, None)
        if not found.moves and not self._may_spoil_nomination():
            excluded = union(self._exclusions_at(fit, self._now))
            excluded = ~found.domain if excluded is None else excluded | ~found.domain
            if binds := bind_by_score(context, work, excluded, self._avoid, self._rng, self._now):
                return None, binds
        return found, bind_as_placed(context, work, found.placement, self._now)

    def _with_preferred_topology(
        self, fit: Fit, found: FitResult, assumed: AssumedGone | None
    ) -> FitResult:
        job = self.work.job
        keys = job.spec.gang.preferred_topology_keys if job and self.work.is_gang else ()
        return (keys and fit.search(assumed, preferred_keys=keys)) or found

    def _may_spoil_nomination(self) -> bool:
        """Whether the work could keep a nominee from its node by going to another."""
        if not self._context.guards_nominations():
            return False
        by_count = self._context.nominator.by_count
        return any(
            any(term.anti and not term.weight for term in family.affinity_terms)
            or any(by_count.subscribers_of(family))
            for family in {shape.family for shape in self.work.by_shape}
        )

    # Preempting.

    def _preempt(self) -> Nomination | None:
        work, cluster, fit = self.work, self._cluster, self.fit
        rules = self._context.rankings.of(work.shape).rules
        owed = cluster.queue_tree.guaranteed and work.is_owed() and not self._no_reclaim_for
        if not rules.may_preempt or not (owed or cluster.has_pod_below(work.shape.priority)):
            return None
        self._looked_for_victims = True
        evictable = Evictable(cluster, self._budgets, work, owed, self._now) if owed else None
        if evictable:
            self._retry_at = evictable.safe_until
        if not (evictable and evictable.borrowed.any()) and self._is_kube_case():
            excluded = union(self._exclusions_at(fit, self._now))
            candidate = self._preemption.choose(rules, work.shape, self._rng, excluded)
            if candidate and (nomination := self._as_kube_would(candidate)):
                return nomination
            if not (candidate or owed or fit.contested(self._now) or self._heeds_a_gang(rules)):
                return None
        evictable = evictable or Evictable(cluster, self._budgets, work, owed, self._now)
        preemption = VictimChoice(cluster, fit, evictable).choose()
        if preemption and self._has_volumes_after(preemption):
            return self._nomination(preemption)
        return None

    def _has_volumes_after(self, preemption: Preemption) -> bool:
        """Whether all members would get their volumes, which a search checks only one by one."""
        work = self.work
        if not work.is_gang or not any(shape.family.claims for shape in work.by_shape):
            return True
        with Trial(self._cluster, self._context.catalog, self._now) as trial:
            for pod in (*preemption.victims, *preemption.awaited):
                trial.remove_pod(pod)
            return bool(bind_as_placed(self._context, work, preemption.found.placement, self._now))

    def _is_kube_case(self) -> bool:
        """Whether it is one pod for which only the pods of one node can be in the way."""
        work = self.work
        if work.is_gang or self.fit.over_limit() or self._may_spoil_nomination():
            return False
        return not (work.job and self._context.rankings.of(work.shape).rules.cluster_filters)

    def _heeds_a_gang(self, rules: PreparedRules) -> bool:
        """Whether a gang's members on other nodes, which would go with it, may be in the way."""
        gangs = self._cluster.gangs
        if not gangs or not rules.cluster_filters:
            return False
        families = {pod.shape.family for job in gangs for pod in job.live_pods}
        return any(try_weigh(count.weigh, each) for count in rules.heeds() for each in families)

    def _as_kube_would(self, candidate: Candidate) -> Nomination | None:
        """kube-scheduler's choice, unless it kills a gang or its wait delays a reservation."""
        pod, victims, now = self.work.first, candidate.victims, self._now
        if any(each.shape.job and each.shape.job.is_gang for each in victims):
            return None
        awaited = [each for each in candidate.node.pods if counts_as_gone(each.shape, pod.shape)]
        graces = (now + each.template.parsed.grace for each in victims)
        start = max(now, last_deadline(awaited), *graces)
        excluded = union(self._exclusions_at(self.fit, start))
        if (excluded is not None and excluded[candidate.node.row]) or self.fit.over_limit(
            start=start
        ):
            return None
        candidates = {pod: candidate}
        return Nomination(candidates, start, [], {}, self._touched(self.may_delay, candidates))

    def _nomination(self, preemption: Preemption) -> Nomination:
        """Each victim is put down to a member that gets its node, or else to the first."""
        work, cluster = self.work, self._cluster
        found = self._with_preferred_topology(self.fit, preemption.found, preemption.assumed)
        rows = {pod: row for pod, row, _ in members_of(work, found.placement)}
        rows = with_neighbouring_ranks(cluster, work, rows, rows)
        candidates = {pod: Candidate(cluster.node_at(row), [], 0) for pod, row in rows.items()}
        by_node = {each.node: each for each in candidates.values()}
        for victim in preemption.victims:
            assert victim.node
            by_node.get(victim.node, candidates[work.first]).victims.append(victim)
        start = preemption.assumed.start
        displaced = self._touched(self.may_delay, candidates, found.moves)
        return Nomination(candidates, start, preemption.awaited, found.moves, displaced)

    def _fit(self, respected: list[Reservation]) -> Fit:
        return Fit(self._context, self.work, respected, self._avoid, self._now)

    def _exclusions_at(self, fit: Fit, start: float) -> list[NodeExclusion]:
        exclusions = self._exclusions
        if self._cluster.outages:
            exclusions = exclusions + of_outages(self._cluster, self._now, self.work.end(start))
        if fit.respected:
            exclusions = exclusions + of_reservations(self._cluster, fit.contested(start))
        return exclusions

    def _in_rank_order(self, binds: dict[Pod, Bind]) -> dict[Pod, Bind]:
        if len(binds) == 1:
            return binds
        rows = {pod: bind.node.row for pod, bind in binds.items()}
        return with_neighbouring_ranks(self._cluster, self.work, binds, rows)
