"""The rankings of recently tried shapes."""

from collections.abc import Mapping

from podyard_service.engine.framework.interface import Context, Plugin, Unplaceable
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.rules import FamilyRules, PreparedRules
from podyard_service.engine.model.shape import DEFAULT_QUEUE, Family, Shape
from podyard_service.engine.state.cluster import Cluster

_CACHED_CELLS = 2_000_000  # rankings times nodes


class _NoProfile(Plugin):
    """For a stored pod whose profile has since left the configuration."""

    name = "Profile"

    def filter(self, context: Context) -> None:
        raise Unplaceable(f"the server has no profile named {context.family.profile}")


_MISSING = Profile((_NoProfile(),), ())


class RankingCache:
    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile]) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._rules_generation = -1
        self._capacity = 0
        self._recent: dict[Shape, Ranking | None] = {}
        self._by_family: dict[Family, FamilyRules] = {}

    def of(self, shape: Shape) -> Ranking:
        """It makes every ranking that was returned before unfit for further use."""
        cluster, recent = self._cluster, self._recent
        shape = self._shared(shape)
        cluster.trim_caches()
        if self._rules_generation != cluster.rules_generation:
            self._rules_generation = cluster.rules_generation
            self._capacity = max(128, _CACHED_CELLS // max(cluster.size, 2000))
            recent.clear()
            self._by_family.clear()
        # Many shapes come only once, so a ranking is kept from a shape's second try on.
        known = shape in recent
        ranking = recent.pop(shape, None)
        if not ranking or not ranking.rules.family_rules.is_current():
            ranking = Ranking(PreparedRules(self._rules_of_family(shape), shape))
        recent[shape] = ranking if known else None
        if len(recent) > self._capacity:
            del recent[next(iter(recent))]
        return ranking

    def forget(self, shape: Shape) -> None:
        self._by_family.pop(shape.family, None)
        self._recent.pop(self._shared(shape), None)

    def _shared(self, shape: Shape) -> Shape:
        """Jobs and queues share rankings. A queue matters only in which nominees count."""
        if shape.plain and (shape.queue_name == DEFAULT_QUEUE or not self._cluster.nominees.by_row):
            return shape.plain
        return shape

    def _rules_of_family(self, shape: Shape) -> FamilyRules:
        by_family, family = self._by_family, shape.family
        family_rules = by_family.pop(family, None)
        if not family_rules or not family_rules.is_current():
            family_rules = FamilyRules(
                self._cluster, self._profiles.get(family.profile, _MISSING), shape
            )
        by_family[family] = family_rules
        if len(by_family) > self._capacity:
            del by_family[next(iter(by_family))]
        return family_rules
