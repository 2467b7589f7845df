"""The rankings of recently tried shapes."""

from collections.abc import Hashable, Mapping
from random import Random

from podyard_service.engine.cache import Cache
from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.first_try import FirstTry
from podyard_service.engine.framework.interface import Context, Plugin, Unplaceable
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.rules import FamilyRules, PreparedRules
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Family, Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.distinct_nodes import DistinctNodes

_CACHED_CELLS = 2_000_000  # rankings times nodes


class _NoProfile(Plugin):
    """Parks a stored pod whose profile has since left the configuration."""

    name = "Profile"

    def filter(self, context: Context) -> None:
        raise Unplaceable(f"the server has no profile named {context.family.profile}")


_MISSING = Profile(filters=(_NoProfile(),), scorers=())


class RankingCache:
    """The one source of rankings, and so of prepared rules.

    Invariants:
    - All that it holds was made in the cluster's `rules_generation` that it last saw.
    - A shape that has been tried only once maps to None. Many shapes never come again, and their
      rankings would only take memory.
    """

    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile]) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self.has_extenders = any(profile.extenders for profile in profiles.values())
        self._start_afresh()

    def of(self, shape: Shape) -> Ranking:
        """The shape's current ranking. Raises PluginError.

        This may renew the cluster's columns, so do not use an earlier ranking or its rules again.
        """
        self._cluster.trim_caches()
        return self.without_trimming(shape)

    def without_trimming(self, shape: Shape) -> Ranking:
        """As `of`, for a caller that goes on using the rules of other shapes."""
        if self._rules_generation != self._cluster.rules_generation:
            self._start_afresh()
        shape = self._shared(shape)
        ranking = self._rankings.use(shape)
        if not ranking or not ranking.rules.family_rules.is_current():
            ranking = Ranking(PreparedRules(self._rules_of_family(shape), shape))
            if shape in self._rankings:
                self._rankings[shape] = ranking
            else:
                self._rankings[shape] = None
                if first_try := FirstTry.of(ranking.rules):
                    self._first_tries[shape.family, *shape.requests] = first_try
        return ranking

    def bind_if_new(self, shape: Shape, rng: Random) -> Bind | None:
        """The bind that the shape's ranking would pick, if `FirstTry` finds it. Raises PluginError.

        None says nothing about the shape, and leaves `rng` as it was.
        """
        cluster = self._cluster
        shape = shape.ranking_shape or shape
        if shape in self._rankings or cluster.nominees.by_row:
            return None
        cluster.trim_caches()
        first_try = self._first_tries.use((shape.family, *shape.requests))
        if not first_try or self._rules_generation != cluster.rules_generation:
            return None
        rules = first_try.rules
        if not rules.family_rules.is_current():
            return None
        if (best := first_try.best(shape, self._distinct)) is None:
            return None
        self._rankings[shape] = None
        return Bind.to(rules, best.item(int(rng.random() * len(best))))

    def forget(self, shape: Shape) -> None:
        """Drop what is cached for a shape on which a plugin has failed.

        For a gang that is every member's shape, since its try evaluates them all.
        """
        self._first_tries.clear()
        shapes = {shape}
        if shape.job and shape.job.is_gang:
            shapes.update(pod.shape for pod in shape.job.live_pods)
        for each in shapes:
            self._family_rules.pop(each.family, None)
            self._rankings.pop(self._shared(each), None)

    def _start_afresh(self) -> None:
        capacity = max(128, _CACHED_CELLS // max(self._cluster.size, 2000))
        self._rules_generation = self._cluster.rules_generation
        self._distinct = DistinctNodes(self._cluster)
        self._first_tries: Cache[Hashable, FirstTry] = Cache(capacity)  # by family and resources
        self._rankings: Cache[Shape, Ranking | None] = Cache(capacity)
        self._family_rules: Cache[Family, FamilyRules] = Cache(capacity)

    def _shared(self, shape: Shape) -> Shape:
        """The shape whose ranking serves this one.

        Jobs and queues share rankings. A queue matters only in which nominees count.
        """
        if shape.ranking_shape and (
            shape.queue_name == DEFAULT_QUEUE or not self._cluster.nominees.by_row
        ):
            return shape.ranking_shape
        return shape

    def _rules_of_family(self, shape: Shape) -> FamilyRules:
        family = shape.family
        rules = self._family_rules.use(family)
        if not rules or not rules.is_current():
            profile = self._profiles.get(family.profile, _MISSING)
            rules = self._family_rules[family] = FamilyRules(self._cluster, profile, shape)
        return rules
