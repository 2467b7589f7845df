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
    def weigh(self, family: Family) -> int:
        return bool(family.labels) and super().weigh(family)


class Budget(NamedTuple):
    message: PodDisruptionBudget
    healthy: Selected  # evictions in flight have already spent the budget

    @classmethod
    def of(cls, message: PodDisruptionBudget) -> "Budget":
        selector = Selector.of(message.spec.selector) if message.spec.HasField("selector") else None
        return cls(message, Selected(message.metadata.namespace, selector))


class DisruptionBudgets:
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
        """Unless `whole`, `expected_pods` is right only where the limit depends on it."""
        if self.use_stated_status:
            return budget.message.status
        spec, healthy = budget.message.spec, self._cluster.pod_counts.total(budget.healthy)
        expected = self._cluster.pod_counts.total(replace(budget.healthy, terminating=True))
        for pods in self._absent if whole or not spec.min_available.isdigit() else ():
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

    def binding(self, most: int) -> tuple[tuple[Selected, int], ...]:
        """For preemption: the budgets that `most` evictions could break, and what each allows.

        As in kube-scheduler, an empty selector covers nothing, and no budget covers a pod that has
        no labels.
        """
        found = []
        for budget in self.all():
            pods = budget.healthy
            if pods.selector and (healthy := self._cluster.pod_counts.total(pods)):
                allowed = self.status(budget, whole=False).disruptions_allowed
                if allowed < min(most, healthy):
                    found.append((_Labelled(pods.namespace, pods.selector), allowed))
        return tuple(found)


def _scaled(limit: str, expected: int) -> int:
    return -(-int(limit[:-1]) * expected // 100) if limit.endswith("%") else int(limit)
