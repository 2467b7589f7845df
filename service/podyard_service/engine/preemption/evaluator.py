"""Where a pod that fits nowhere could go by evicting pods of lower priority, and which ones."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from podyard_service.engine.framework.rules import Plan
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.disruption_budgets import Budgets
from podyard_service.engine.preemption.victim_filters import Members
from podyard_service.engine.preemption.victim_search import Choice, Limits, Search
from podyard_service.engine.state.bound_pods import Residents
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode, Weigh

_CACHED_SEARCHES = 48


class Preemption:
    """Priority counts within a queue. Between queues, only a guarantee evicts."""

    def __init__(
        self,
        cluster: Cluster,
        budgets: Budgets,
        ask_again: Callable[[float], None] = lambda at: None,
    ) -> None:
        self.residents = Residents(cluster)
        self._cluster = cluster
        self._budgets = budgets
        self._ask_again = ask_again
        self._recent: dict[tuple[Shape, str, int], Search] = {}

    def has_chance(self, plan: Plan, shape: Shape) -> bool:
        shares = self._cluster.shares
        return plan.may_preempt and (
            self._cluster.holds_lower(shape.priority)
            or (shares.guaranteed and shares.is_owed(shape))
        )

    def search(self, plan: Plan, shape: Shape) -> Search | None:
        """By priority, for a shape that fits nowhere. None if it has nobody to evict."""
        if not plan.may_preempt or not self._cluster.holds_lower(shape.priority):
            return None
        self.residents.refresh()
        key = plan.shape, shape.queue, self._cluster.shares.version
        search = self._recent.pop(key, None)
        if search is None or search.plan is not plan:
            search = Search(plan, self.residents, shape)
        search.update(self._limits())
        self._recent[key] = search
        if len(self._recent) > _CACHED_SEARCHES:
            del self._recent[next(iter(self._recent))]
        return search

    def choose(
        self, plan: Plan, shape: Shape, rng: Random, now: float, barred: Mask | None = None
    ) -> Choice | None:
        """Taking back what others have borrowed comes before evicting its own queue's pods."""
        shares = self._cluster.shares
        owed = plan.may_preempt and shares.guaranteed and shares.is_owed(shape)
        if owed and (choice := self._reclaim(plan, shape, now, barred)):
            return choice
        search = self.search(plan, shape)
        rows = search.best(barred) if search else ()
        return search.choice(int(rows[rng.randrange(len(rows))])) if search and len(rows) else None

    def _reclaim(self, plan: Plan, shape: Shape, now: float, barred: Mask | None) -> Choice | None:
        self.residents.refresh()
        search = Search(plan, self.residents, shape, reclaim_at=now)
        search.update(self._limits())
        for row in search.ranked(search.candidates(barred)).tolist():
            if self._all_borrow(shape, (choice := search.choice(row)).victims):
                return choice
        if search.spared_until is not None:
            self._ask_again(search.spared_until)
        return None

    def _all_borrow(self, shape: Shape, victims: list[Pod]) -> bool:
        """Each must still be beyond its queue's guarantee once the others are gone."""
        shares, gone = self._cluster.shares, []
        for victim in victims:
            if not shares.may_reclaim(shape, victim.shape):
                break
            shares.count(victim.shape, -1)
            gone.append(victim)
        for victim in gone:
            shares.count(victim.shape, 1)
        return len(gone) == len(victims)

    def _limits(self) -> Limits:
        """A gang's members beyond its spare ones are protected as a budget would protect them."""
        most = len(self.residents.ids)
        limits: list[tuple[Weigh, int]] = [*self._budgets.binding(most)]
        spare = {
            job: job.present + job.status.succeeded - job.minimum for job in self._cluster.gangs
        }
        limits += [(Members(frozenset([job])), n) for job, n in spare.items() if 0 < n < most]
        if fixed := frozenset(job for job, n in spare.items() if n <= 0):
            limits.append((Members(fixed), 0))
        return tuple(limits)


def counts_as_gone(resident: Shape, shape: Shape) -> bool:
    """Whether a pod of `shape` may wait for the resident's exit, and so need evict nobody."""
    return resident.family.marks.leaving and (
        resident.priority < shape.priority or resident.queue != shape.queue
    )


def can_be_met(plan: Plan, nominee: Pod) -> bool:
    """Nominees that stand behind it in line cannot oust it, or two might oust each other."""
    assert nominee.nominated
    others = plan.cluster.nominees.by_row[nominee.nominated.row]
    behind = [pod for pod in others if pod.rank >= nominee.rank]
    return fits_after(plan, nominee.shape, nominee.nominated, (), behind)


def fits_after(
    plan: Plan, shape: Shape, node: Node, victims: Iterable[Pod], ignored: Sequence[Pod] = ()
) -> bool:
    """Whether the pod would fit once the victims, and the lower pods that are exiting, are gone."""
    exiting = (pod for pod in node.pods if counts_as_gone(pod.shape, shape))
    gone = [pod.shape for pod in {*exiting, *victims}]
    return bool(gone) and not plan.unfit(OneNode(node.row, gone), ignored=ignored)[0]
