"""The best nodes for a shape that is new only in its size, with no rules or ranking of its own."""

from functools import cached_property

import numpy as np

from podyard_service.engine.framework.hooks import AlikeForAllSizes, ScoresAnySize
from podyard_service.engine.framework.interface import Reach
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.distinct_nodes import DistinctNodes


class FirstTry:
    """One shape's rules, put to use for all shapes of its family that request the same resources.

    When each pod has its own size, a ranking is never used twice. Making its rules and scoring all
    nodes is then most of a pod's cost. So an earlier shape's scorers are asked about the new size,
    and only for the distinct nodes.

    Invariants:
    - It is valid as long as its rules are.
    """

    def __init__(self, rules: PreparedRules, scorers: list[tuple[int, ScoresAnySize]]) -> None:
        self.rules = rules
        self._scorers = scorers
        self._free = [(resource, rules.cluster.free(resource)) for resource in rules.needs()]

    @classmethod
    def of(cls, rules: PreparedRules) -> "FirstTry | None":
        """None unless all rules that depend on pods or on the pod's size read only resources."""
        if rules.cluster_filters or not rules.needs_only:
            return None
        family_rules = rules.family_rules
        scoring = (plugin for plugin, _ in family_rules.scoring_by_shape)
        for plugin in (*family_rules.filtering_by_shape, *scoring):
            if not isinstance(plugin, AlikeForAllSizes):
                return None
        scorers: list[tuple[int, ScoresAnySize]] = []
        for weight, scorer in rules.scorers.values():
            if isinstance(scorer, ScoresAnySize):
                scorers.append((weight, scorer))
            elif scorer.reach is not Reach.NODE:
                return None
        return cls(rules, scorers)

    def best(self, shape: Shape, distinct: DistinctNodes) -> Rows | None:
        """What `Ranking.best` would give while there is no nominee. None if it takes a ranking.

        Mostly some node has both the best score for its resources and the best score of Reach.NODE.
        The best rows are then those that have both, and no row's total need be added up.
        """
        if not distinct.catch_up():
            return None
        scores = np.zeros(distinct.size)
        for resource, free in self._free:
            scores[distinct.take(free) < float(shape.requests[resource])] = -np.inf
        if scores[scores.argmax()] < 0 and distinct.is_current:
            return None  # it fits nowhere
        for weight, scorer in self._scorers:
            part = scorer.score_size(distinct, shape)
            scores += part if weight == 1 else weight * part
        if not distinct.is_current:
            return None
        both = distinct.by_row(scores == scores[scores.argmax()])
        both &= self._favoured
        if len(rows := both.nonzero()[0]):
            return rows
        totals = distinct.by_row(scores) + self.rules.static_scores
        totals[self.rules.ruled_out] = -np.inf
        top = totals.max(initial=-np.inf)
        return (totals == top).nonzero()[0] if top > -np.inf else None

    @cached_property
    def _favoured(self) -> Mask:
        """The nodes that have the best score of Reach.NODE, of all that are not ruled out."""
        allowed, scores = ~self.rules.ruled_out, self.rules.static_scores
        favoured: Mask = allowed & (scores == scores.max(initial=-np.inf, where=allowed))
        return favoured
