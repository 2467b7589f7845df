"""Where a pod that fits nowhere could go by evicting pods of lower priority, and which ones."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from podyard_service.engine.cache import Cache
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.victim_filters import Members
from podyard_service.engine.preemption.victim_search import Limits, VictimSearch
from podyard_service.engine.state.bound_pods import BoundPodMatrix
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode, Weigh

_CACHED_SEARCHES = 48


class PreemptionEvaluator:
    """Priority counts within a queue. Between queues, only a guarantee evicts."""

    def __init__(
        self,
        cluster: Cluster,
        budgets: DisruptionBudgets,
        ask_again: Callable[[float], None] = lambda at: None,
    ) -> None:
        self.bound_pods = BoundPodMatrix(cluster)
        self._cluster = cluster
        self._budgets = budgets
        self._ask_again = ask_again
        self._recent: Cache[tuple[Shape, str, int], VictimSearch] = Cache(_CACHED_SEARCHES)

    def has_chance(self, rules: PreparedRules, shape: Shape) -> bool:
        queue_tree = self._cluster.queue_tree
        return rules.may_preempt and (
            self._cluster.holds_lower(shape.priority)
            or (queue_tree.guaranteed and queue_tree.is_owed(shape))
        )

    def search(self, rules: PreparedRules, shape: Shape) -> VictimSearch | None:
        """By priority, for a shape that fits nowhere. None if it has nobody to evict."""
        if not rules.may_preempt or not self._cluster.holds_lower(shape.priority):
            return None
        self.bound_pods.refresh()
        key = rules.shape, shape.queue_name, self._cluster.queue_tree.generation
        search = self._recent.get(key)
        if search is None or search.rules is not rules:
            search = self._recent[key] = VictimSearch(rules, self.bound_pods, shape)
        search.update(self._limits())
        return search

    def choose(
        self,
        rules: PreparedRules,
        shape: Shape,
        rng: Random,
        now: float,
        excluded: Mask | None = None,
    ) -> Candidate | None:
        """Taking back what others have borrowed comes before evicting its own queue's pods."""
        queue_tree = self._cluster.queue_tree
        owed = rules.may_preempt and queue_tree.guaranteed and queue_tree.is_owed(shape)
        if owed and (candidate := self._reclaim(rules, shape, now, excluded)):
            return candidate
        search = self.search(rules, shape)
        rows = search.best(excluded) if search else ()
        return (
            search.candidate(int(rows[rng.randrange(len(rows))])) if search and len(rows) else None
        )

    def _reclaim(
        self, rules: PreparedRules, shape: Shape, now: float, excluded: Mask | None
    ) -> Candidate | None:
        self.bound_pods.refresh()
        search = VictimSearch(rules, self.bound_pods, shape, reclaim_at=now)
        search.update(self._limits())
        for row in search.ranked(search.candidate_rows(excluded)).tolist():
            if self._all_borrow(shape, (candidate := search.candidate(row)).victims):
                return candidate
        if search.spared_until is not None:
            self._ask_again(search.spared_until)
        return None

    def _all_borrow(self, shape: Shape, victims: list[Pod]) -> bool:
        """Each must still be beyond its queue's guarantee once the others are gone."""
        queue_tree, gone = self._cluster.queue_tree, []
        for victim in victims:
            if not queue_tree.may_reclaim(shape, victim.shape):
                break
            queue_tree.count(victim.shape, -1)
            gone.append(victim)
        for victim in gone:
            queue_tree.count(victim.shape, 1)
        return len(gone) == len(victims)

    def _limits(self) -> Limits:
        """A gang's members beyond its spare ones are protected as a budget would protect them."""
        most = len(self.bound_pods.ids)
        limits: list[tuple[Weigh, int]] = [*self._budgets.binding(most)]
        spare = {
            job: job.staying + job.status.succeeded - job.min_members for job in self._cluster.gangs
        }
        limits += [(Members(frozenset([job])), n) for job, n in spare.items() if 0 < n < most]
        if fixed := frozenset(job for job, n in spare.items() if n <= 0):
            limits.append((Members(fixed), 0))
        return tuple(limits)


def counts_as_gone(bound: Shape, shape: Shape) -> bool:
    """Whether a pod of `shape` may wait for the resident's exit, and so need evict nobody."""
    return bound.family.flags.terminating and (
        bound.priority < shape.priority or bound.queue_name != shape.queue_name
    )


def can_be_met(rules: PreparedRules, nominee: Pod) -> bool:
    """Nominees that stand behind it in line cannot oust it, or two might oust each other."""
    assert nominee.nominated
    others = rules.cluster.nominees.by_row[nominee.nominated.row]
    behind = [pod for pod in others if pod.rank >= nominee.rank]
    return fits_after(rules, nominee.shape, nominee.nominated, (), behind)


def fits_after(
    rules: PreparedRules,
    shape: Shape,
    node: Node,
    victims: Iterable[Pod],
    ignored: Sequence[Pod] = (),
) -> bool:
    """Whether the pod would fit once the victims, and the lower pods that are exiting, are gone."""
    exiting = (pod for pod in node.pods if counts_as_gone(pod.shape, shape))
    gone = [pod.shape for pod in {*exiting, *victims}]
    return bool(gone) and not rules.unfit(OneNode(node.row, gone), ignored=ignored)[0]
