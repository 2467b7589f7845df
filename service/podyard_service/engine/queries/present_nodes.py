"""Tells demand whether a shape waits for lack of nodes, or for something else."""

from collections.abc import Mapping

import numpy as np

from podyard_service.engine.errors import PluginError
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.rules import FamilyRules, PreparedRules
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.queries.placement_keys import constraints_of
from podyard_service.engine.state.cluster import Cluster


class PresentNodes:
    """Answers for the cluster as it is, during one query.

    It makes rules of its own, since a look into the `RankingCache` changes what that keeps.
    """

    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile]) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._new_node_may_help: dict[Family, bool] = {}
        self._room: dict[Shape, float] = {}

    def new_node_may_help(self, shape: Shape) -> bool:
        """False if its profile is gone, it names a present node, or it cannot use a claim."""
        family = shape.family
        if (helps := self._new_node_may_help.get(family)) is None:
            helps = self._new_node_may_help[family] = (
                family.profile in self._profiles
                and constraints_of(family).node_name not in self._cluster.nodes
                and not (family.claims and self._fails_prefilter(shape))
            )
        return helps

    def room_for(self, shape: Shape) -> float:
        """How many such pods the nodes that pass its filters have the resources for."""
        shape = shape.ranking_shape or shape
        if shape not in self._room:
            try:
                rules = self._rules(shape)
                rows = ~rules.unfit(rules.everywhere)
            except PluginError:
                return 0
            free = self._cluster.free
            copies = [free(name)[rows] // n for name, n in shape.requests.items() if n]
            self._room[shape] = float(np.minimum.reduce(copies).clip(0).sum())
        return self._room[shape]

    def _fails_prefilter(self, shape: Shape) -> bool:
        try:
            return bool(self._rules(shape).prefilter_failures)
        except PluginError:
            return False

    def _rules(self, shape: Shape) -> PreparedRules:
        profile = self._profiles[shape.family.profile]
        return PreparedRules(FamilyRules(self._cluster, profile, shape), shape)
