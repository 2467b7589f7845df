"""Disruption budgets: which pods each covers, and how many more may be evicted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from podyard.v1.objects_pb2 import PodDisruptionBudget, PodDisruptionBudgetStatus
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.counts import Selected


@dataclass(frozen=True)
class _Labelled(Selected):
    """The selected pods that have at least one label."""

    def weigh(self, family: Family) -> int:
        return bool(family.labels) and super().weigh(family)


class EvictionLimit(NamedTuple):
    """A disruption budget, as a search for victims sees it."""

    pods: Selected  # those that it covers
    allowed: int  # each victim beyond so many is a violation


class Budget(NamedTuple):
    """A PodDisruptionBudget, with its selector compiled."""

    message: PodDisruptionBudget
    healthy: Selected  # without terminating pods, whose evictions have already spent the budget

    @classmethod
    def of(cls, message: PodDisruptionBudget) -> "Budget":
        selector = Selector.of(message.spec.selector) if message.spec.HasField("selector") else None
        return cls(message=message, healthy=Selected(message.metadata.namespace, selector))


class DisruptionBudgets:
    """The cluster's budgets. Their status is computed from the pods whenever it is asked for."""

    def __init__(self, cluster: Cluster, *absent: Mapping[Family, int]) -> None:
        """`absent` count the pods that are expected and not bound."""
        self.use_stated_status = False  # whether each budget's stored status stands, as in a dump
        self._cluster = cluster
        self._absent = absent

    def all(self) -> list[Budget]:
        objects = self._cluster.objects
        return objects.derived(PodDisruptionBudget).get_or_build(
            "compiled", lambda: [Budget.of(each) for each in objects.all(PodDisruptionBudget)]
        )

    def status(self, budget: Budget, whole: bool = True) -> PodDisruptionBudgetStatus:
        """The budget's present status.

        Unless `whole`, `expected_pods` is right only where the limit depends on it.
        """
        if self.use_stated_status:
            return budget.message.status
        spec = budget.message.spec
        healthy = self._cluster.pod_counts.total(budget.healthy)
        expected = self._cluster.pod_counts.total(replace(budget.healthy, terminating=True))
        if whole or not spec.min_available.isdigit():
            for pods in self._absent:
                expected += sum(n for family, n in pods.items() if budget.healthy.weigh(family))
        if spec.max_unavailable:
            desired = max(expected - _scaled(spec.max_unavailable, expected), 0)
        else:
            desired = _scaled(spec.min_available, expected)
        return PodDisruptionBudgetStatus(
            disruptions_allowed=max(healthy - desired, 0),
            current_healthy=healthy,
            desired_healthy=desired,
            expected_pods=expected,
        )

    def eviction_limits(self, most: int) -> list[EvictionLimit]:
        """The budgets that `most` evictions could break, and what each allows.

        As in kube-scheduler, an empty selector covers nothing, and no budget covers a pod that has
        no labels.
        """
        limits = []
        for budget in self.all():
            pods = budget.healthy
            if pods.selector and (healthy := self._cluster.pod_counts.total(pods)):
                allowed = self.status(budget, whole=False).disruptions_allowed
                if allowed < min(most, healthy):
                    covered = _Labelled(pods.namespace, pods.selector)
                    limits.append(EvictionLimit(pods=covered, allowed=allowed))
        return limits


def _scaled(limit: str, expected: int) -> int:
    """A limit as a number of pods. A percentage of `expected` is rounded up."""
    if limit.endswith("%"):
        return -(-int(limit.removesuffix("%")) * expected // 100)
    return int(limit)
