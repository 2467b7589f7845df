"""A profile's rules, prepared for one shape, and their plain evaluation with no cache."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from podyard_service.engine.cluster import Cluster, Mask, Numbers
from podyard_service.engine.framework import Context, Event, Filter, Plugin, Profile, Reach, Scorer
from podyard_service.engine.pod import Verdict
from podyard_service.engine.requests import Amounts
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import View


class Diagnosis(NamedTuple):
    """Why a shape fits nowhere, and what could change that."""

    verdict: Verdict
    wakes_on: Event
    needs: Amounts  # a node with less than this free is of no use


class Basis:
    """The rules that a family's shapes share, with those that read only nodes already applied."""

    def __init__(self, cluster: Cluster, profile: Profile, shape: Shape) -> None:
        self.cluster = cluster
        self.profile = profile
        self.spec = shape.family.message().spec
        self.everywhere = View(None, cluster.size)
        self.rules = Rules(~cluster.present, np.zeros(cluster.size))
        self.rules.add(self, shape, by_family=True)


class Rules:
    def __init__(self, barred: Mask, base: Numbers) -> None:
        self.barred = barred
        self.base = base
        self.filters: dict[Plugin, Filter] = {}
        self.scorers: dict[Plugin, tuple[int, Scorer]] = {}

    def add(self, basis: Basis, shape: Shape, by_family: bool) -> None:
        context = Context(basis.cluster, shape, basis.spec)
        for plugin in basis.profile.filters:
            if plugin.by_family is by_family and (rule := plugin.filter(context)):
                self.filters[plugin] = rule
                if rule.reach is Reach.NODE:
                    for rejection in rule.check(basis.everywhere):
                        self.barred = self.barred | rejection.nodes
        for plugin, weight in basis.profile.scorers:
            if plugin.by_family is by_family and (scorer := plugin.scorer(context)):
                self.scorers[plugin] = weight, scorer
                if scorer.reach is Reach.NODE:
                    self.base = self.base + weight * scorer.score(basis.everywhere)


class Plan(Rules):
    """Valid until the cluster's layout changes."""

    def __init__(self, basis: Basis, shape: Shape) -> None:
        shared = basis.rules
        super().__init__(shared.barred, shared.base)
        self.cluster = basis.cluster
        self.profile = basis.profile
        self.everywhere = basis.everywhere
        self.shape = shape
        self.filters |= shared.filters
        self.scorers |= shared.scorers
        self.add(basis, shape, by_family=False)

    def diagnose(self) -> Diagnosis:
        """For a shape that fits nowhere."""
        passing = self.cluster.present
        reasons: Counter[str] = Counter()
        rejected_by: dict[str, None] = {}
        wakes_on = Event.NODE_SET
        needs: Amounts = {}
        for plugin in self.profile.filters:
            if (rule := self.filters.get(plugin)) is None:
                continue
            needs |= rule.needs or {}
            reached = passing
            for reason, nodes in rule.check(self.everywhere):
                if count := int(np.count_nonzero(nodes & reached)):
                    reasons[reason] += count
                    rejected_by[plugin.name] = None
                    wakes_on |= plugin.wakes_on
                    passing = passing & ~nodes
        message = _summary(len(self.cluster.nodes), reasons)
        return Diagnosis(Verdict("Unschedulable", message, tuple(rejected_by)), wakes_on, needs)


def _summary(nodes: int, reasons: Counter[str]) -> str:
    if not nodes:
        return "no nodes available to schedule pods"
    parts = sorted(f"{count} {reason}" for reason, count in reasons.items())
    return f"0/{nodes} nodes are available: {', '.join(parts)}."
