"""Preemption: the choice of a node and of victims for a pod that fits nowhere."""

from collections.abc import Iterable, Sequence
from random import Random

from podyard_service.engine.cache import Cache
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.preemption.disruption_budgets import DisruptionBudgets
from podyard_service.engine.preemption.victim_search import VictimSearch
from podyard_service.engine.state.bound_pods import BoundPodMatrix
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import OneNode

_CACHED_SEARCHES = 48


class PreemptionEvaluator:
    """kube-scheduler's preemption: one node, and pods of lower priority in the pod's own queue.

    It evicts nothing, and its methods raise PluginError. Gangs, limits, guarantees and
    reservations are the planner's, which has its own search for victims.

    Invariants:
    - A cached search is used again only with the very rules that it was made for.
    """

    def __init__(self, cluster: Cluster, budgets: DisruptionBudgets) -> None:
        self._bound_pods = BoundPodMatrix(cluster)
        self._cluster = cluster
        self._budgets = budgets
        self._searches: Cache[tuple[Shape, str, int], VictimSearch] = Cache(_CACHED_SEARCHES)

    def search(self, rules: PreparedRules, shape: Shape) -> VictimSearch | None:
        """The current search among pods of lower priority, or None if the shape can evict none."""
        if not rules.may_preempt or not self._cluster.has_pod_below(shape.priority):
            return None
        key = rules.shape, shape.queue_name, self._cluster.queue_tree.generation
        search = self._searches.use(key)
        if search is None or search.rules is not rules:
            search = self._searches[key] = VictimSearch(rules, self._bound_pods, shape)
        search.update(self._budgets)
        return search

    def choose(
        self, rules: PreparedRules, shape: Shape, rng: Random, excluded: Mask | None = None
    ) -> Candidate | None:
        """The cheapest candidate for a shape that fits nowhere, or None. Ties fall at random."""
        search = self.search(rules, shape)
        if search is None:
            return None
        rows = search.best(excluded)
        if not len(rows):
            return None
        return search.candidate(int(rows[rng.randrange(len(rows))]))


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
