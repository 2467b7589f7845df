"""A profile's rules, prepared for one shape, and their plain evaluation with no cache."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.framework import Context, Event, Profile
from podyard_service.engine.pod import Verdict
from podyard_service.engine.requests import Amounts
from podyard_service.engine.shape import Shape
from podyard_service.engine.view import ALL


class Diagnosis(NamedTuple):
    """Why a shape fits nowhere, and what could change that."""

    verdict: Verdict
    wakes_on: Event
    needs: Amounts  # a node with less than this free is of no use


class Plan:
    """Valid until the cluster's layout changes."""

    def __init__(self, cluster: Cluster, profile: Profile, shape: Shape) -> None:
        self.cluster = cluster
        self.shape = shape
        context = Context(cluster, shape, shape.message().spec)
        self.filters = [
            (plugin, rule) for plugin in profile.filters if (rule := plugin.filter(context))
        ]
        self.scorers = [
            (plugin, weight, scorer)
            for plugin, weight in profile.scorers
            if (scorer := plugin.scorer(context))
        ]

    def diagnose(self) -> Diagnosis:
        """For a shape that fits nowhere."""
        passing = self.cluster.present
        reasons: Counter[str] = Counter()
        rejected_by: dict[str, None] = {}
        wakes_on = Event.NODE_SET
        needs: Amounts = {}
        for plugin, rule in self.filters:
            needs |= rule.needs or {}
            reached = passing
            for reason, nodes in rule.check(ALL):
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
