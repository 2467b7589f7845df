"""Preemption: the choice of a node and of victims for a pod that fits nowhere."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from podyard_service.engine.cache import Cache
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.victim_filters import EvictionLimit, OfJobs
from podyard_service.engine.preemption.victim_search import VictimSearch
from podyard_service.engine.state.bound_pods import BoundPodMatrix
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode

_CACHED_SEARCHES = 48


class PreemptionEvaluator:
    """Finds candidates for preemption, and evicts nothing. Its methods raise PluginError.

    Priority counts within a queue. Between queues, only a guarantee evicts.

    Invariants:
    - A cached search is used again only with the very rules that it was made for.
    - A search for pods to reclaim is never cached, since it depends on the time and on usage.
    """

    def __init__(
        self,
        cluster: Cluster,
        budgets: DisruptionBudgets,
        ask_again: Callable[[float], None] = lambda at: None,
    ) -> None:
        """`ask_again` gets the time at which a reclaim that has failed may succeed."""
        self.bound_pods = BoundPodMatrix(cluster)
        self._cluster = cluster
        self._budgets = budgets
        self._ask_again = ask_again
        self._searches: Cache[tuple[Shape, str, int], VictimSearch] = Cache(_CACHED_SEARCHES)

    def has_chance(self, rules: PreparedRules, shape: Shape) -> bool:
        """Whether the shape may preempt, and outranks some bound pod or is owed a guarantee."""
        queue_tree = self._cluster.queue_tree
        return rules.may_preempt and (
            self._cluster.has_pod_below(shape.priority)
            or (queue_tree.guaranteed and queue_tree.is_owed(shape))
        )

    def search(self, rules: PreparedRules, shape: Shape) -> VictimSearch | None:
        """The current search among pods of lower priority, or None if the shape can evict none."""
        if not rules.may_preempt or not self._cluster.has_pod_below(shape.priority):
            return None
        self.bound_pods.refresh()
        key = rules.shape, shape.queue_name, self._cluster.queue_tree.generation
        search = self._searches.get(key)
        if search is None or search.rules is not rules:
            search = self._searches[key] = VictimSearch(rules, self.bound_pods, shape)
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
        """The cheapest candidate for a shape that fits nowhere, or None. Ties fall at random.

        Reclaiming what other queues have borrowed comes before evicting pods of the shape's queue.
        """
        queue_tree = self._cluster.queue_tree
        owed = rules.may_preempt and queue_tree.guaranteed and queue_tree.is_owed(shape)
        if owed and (candidate := self._reclaim(rules, shape, now, excluded)):
            return candidate
        search = self.search(rules, shape)
        if search is None:
            return None
        rows = search.best(excluded)
        if not len(rows):
            return None
        return search.candidate(int(rows[rng.randrange(len(rows))]))

    def _reclaim(
        self, rules: PreparedRules, shape: Shape, now: float, excluded: Mask | None
    ) -> Candidate | None:
        """The cheapest candidate whose victims all run beyond their queues' guarantees."""
        self.bound_pods.refresh()
        search = VictimSearch(rules, self.bound_pods, shape, reclaim_at=now)
        search.update(self._limits())
        for row in search.ranked(search.candidate_rows(excluded)).tolist():
            candidate = search.candidate(row)
            if self._all_borrow(shape, candidate.victims):
                return candidate
        if search.spared_until is not None:
            self._ask_again(search.spared_until)
        return None

    def _all_borrow(self, shape: Shape, victims: list[Pod]) -> bool:
        """Whether each victim is still beyond its queue's guarantee once those before it go."""
        queue_tree = self._cluster.queue_tree
        gone = []
        for victim in victims:
            if not queue_tree.may_reclaim(shape, victim.shape):
                break
            queue_tree.count(victim.shape, -1)
            gone.append(victim)
        for victim in gone:
            queue_tree.count(victim.shape, 1)
        return len(gone) == len(victims)

    def _limits(self) -> tuple[EvictionLimit, ...]:
        """The limits that the victims on one node could break.

        A gang's members beyond its spare ones are protected as a budget would protect them.
        """
        most = len(self.bound_pods.ids)  # no node has more pods
        limits = self._budgets.eviction_limits(most)
        spare = {
            job: job.staying + job.status.succeeded - job.min_members for job in self._cluster.gangs
        }
        for job, allowed in spare.items():
            if 0 < allowed < most:
                limits.append(EvictionLimit(pods=OfJobs(frozenset([job])), allowed=allowed))
        if without_spares := frozenset(job for job, allowed in spare.items() if allowed <= 0):
            limits.append(EvictionLimit(pods=OfJobs(without_spares), allowed=0))
        return tuple(limits)


def counts_as_gone(bound: Shape, shape: Shape) -> bool:
    """Whether a pod of `shape` may wait for the bound pod's exit, and so need evict nobody."""
    return bound.family.flags.terminating and (
        bound.priority < shape.priority or bound.queue_name != shape.queue_name
    )


def nomination_holds(rules: PreparedRules, nominee: Pod) -> bool:
    """Whether the nominee will fit on its nominated node once the terminating pods are gone.

    Nominees that rank behind it do not count against it, or two might displace each other.
    """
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
    """Whether the pod would fit once the victims, and the pods that count as gone, have left."""
    terminating = (pod for pod in node.pods if counts_as_gone(pod.shape, shape))
    gone = [pod.shape for pod in {*terminating, *victims}]
    return bool(gone) and not rules.unfit(OneNode(node.row, gone), ignored=ignored)[0]
