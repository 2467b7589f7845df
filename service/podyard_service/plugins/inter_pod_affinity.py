"""InterPodAffinity: places a pod near some pods and away from others."""

from collections.abc import Iterable

import numpy as np

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Scorer,
)
from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.counts import CountWithExceptions
from podyard_service.engine.state.view import View
from podyard_service.plugins.domains import Domains
from podyard_service.plugins.pod_terms import SelectedByTerms, term_owners_by_key


class InterPodAffinity(Plugin):
    """Filters and scores by the pod's own terms, and by other pods' terms that select it."""

    wakes_on = Event.NODE_LABELS | Event.GROUPS
    by_family = True

    def __init__(
        self,
        name: str = "InterPodAffinity",
        hard_weight: int = 1,
        scale: int = 100,
        from_zero: bool = False,
        needs_own_preferred_terms: bool = False,
    ) -> None:
        """`hard_weight` is what another pod's required affinity for this one adds to the score.

        Scores run from 0 to `scale`. With `from_zero` the range of the raw scores always includes
        0. With `needs_own_preferred_terms` a pod that has no preferred term is not scored.
        """
        self.name = name
        self._hard_weight = hard_weight
        self._scale = scale
        self._from_zero = from_zero
        self._needs_own_preferred_terms = needs_own_preferred_terms

    def filter(self, context: Context) -> Filter | None:
        required = [term for term in context.family.affinity_terms if not term.weight]
        owners = term_owners_by_key(context, lambda term: term.anti and not term.weight)
        if not required and not owners:
            return None
        counts = [_DomainCount(context, key, count) for key, count in owners.items()]
        return _Required(context, required, counts)

    def scorer(self, context: Context) -> Scorer | None:
        parts = []
        for term in context.family.affinity_terms:
            if term.weight:
                selected = SelectedByTerms.of(context.cluster.objects, [term])
                parts.append((self._weight_of(term), _DomainCount(context, term.key, selected)))
        if self._needs_own_preferred_terms and not parts:
            return None
        for key, owners in term_owners_by_key(context, self._weight_of).items():
            parts.append((1, _DomainCount(context, key, owners)))
        return _Preferred(parts, self._scale, self._from_zero) if parts else None

    def _weight_of(self, term: AffinityTerm) -> int:
        """What a term adds to the score for each pod that it pairs with."""
        if term.anti:
            return -term.weight
        return term.weight or self._hard_weight


class _DomainCount:
    """A count of pods, summed over each node's topology domain."""

    def __init__(self, context: Context, key: str, count: CountWithExceptions) -> None:
        self.count = count
        self.domains = Domains.of(context.cluster, key)
        self.parts = context.cluster.pod_counts.parts(count)

    def __call__(self, view: View) -> Numbers:
        sums = self.domains.around(self.parts, view)
        if view.hypothetical:
            sums = sums + view.added(self.count) * view.take(self.domains.labelled)
        return sums

    def anywhere(self) -> float:
        """The count over all nodes that are in some domain."""
        return float(self.parts.take() @ self.domains.labelled)


class _Required(Filter):
    """Checks the pod's required affinity and anti-affinity, then other pods' anti-affinity.

    `owners` count the pods whose required anti-affinity selects this pod. A node reports only the
    first of the three checks that it fails.
    """

    def __init__(
        self, context: Context, terms: list[AffinityTerm], owners: list[_DomainCount]
    ) -> None:
        objects = context.cluster.objects
        wanted = [term for term in terms if not term.anti]
        affinity = SelectedByTerms.of(objects, wanted)
        self._affinity = [_DomainCount(context, term.key, affinity) for term in wanted]
        self._matches_itself = affinity.weigh(context.family)
        self._anti_affinity = [
            _DomainCount(context, t.key, SelectedByTerms.of(objects, [t])) for t in terms if t.anti
        ]
        self._owners = owners
        self._has_terms = bool(terms)
        parts = *self._affinity, *self._anti_affinity, *owners
        self.heeds = {part.count for part in parts}
        self.monotone = not wanted
        local = terms and not wanted and all(part.domains.single for part in parts)
        self.reach = Reach.OWN_PODS if local else Reach.CLUSTER

    def check(self, view: View) -> Iterable[Rejection]:
        decided: Mask = np.zeros(view.size, bool)
        if self._affinity:
            decided = self._affinity_unmet(view)
            yield Rejection("node(s) didn't match pod affinity rules", decided, final=True)
        if self._anti_affinity:
            conflicting = _any_in_domain(self._anti_affinity, view) & ~decided
            yield Rejection("node(s) didn't match pod anti-affinity rules", conflicting)
            decided = decided | conflicting
        # kube-scheduler skips this filter, nominees and all, when no bound pod gives it work.
        if self._owners and (self._has_terms or any(each.anywhere() for each in self._owners)):
            excluded = _any_in_domain(self._owners, view) & ~decided
            yield Rejection("node(s) didn't satisfy existing pods anti-affinity rules", excluded)

    def detail(self, view: View) -> str:
        for part in self._affinity:
            if not view.take(part.domains.labelled)[0]:
                return f"has no label {part.domains.key}"
        for part in self._affinity:
            if not part(view)[0] and self._affinity_unmet(view)[0]:
                return f"{part.domains.name(view)} has no pod with {part.count}"
        for part in self._anti_affinity:
            if pods := int(part(view)[0]):
                return f"{part.domains.name(view)} has {pods} pod(s) with {part.count}"
        for part in self._owners:
            if part(view)[0]:
                return f"{part.domains.name(view)} has a pod whose anti-affinity selects this one"
        return ""

    def _affinity_unmet(self, view: View) -> Mask:
        """The nodes that fail the pod's required affinity."""
        affinity = self._affinity
        unmet: Mask = np.any([part(view) <= 0 for part in affinity], axis=0)
        if not self._matches_itself:
            return unmet
        # The first pod of a group that must stay together may go wherever the labels are.
        labelled = np.array([part.domains.labelled for part in affinity])
        others = affinity[0].parts.take() @ labelled.any(axis=0) + view.added(affinity[0].count)
        first: Mask = (others == 0) & view.take(np.logical_and.reduce(labelled))
        return unmet & ~first


def _any_in_domain(parts: list[_DomainCount], view: View) -> Mask:
    """The nodes in whose domain one of the counts finds a pod."""
    found = parts[0](view) > 0
    for part in parts[1:]:
        found |= part(view) > 0
    return found


class _Preferred(Scorer):
    """Scores by a weighted sum of counts, scaled to its range over the feasible nodes."""

    reach = Reach.CLUSTER

    def __init__(self, parts: list[tuple[int, _DomainCount]], scale: int, from_zero: bool) -> None:
        self._parts = parts
        self._scale = scale
        self._from_zero = from_zero

    def score(self, view: View) -> Numbers:
        raw = view.filled(0)
        for weight, part in self._parts:
            raw += weight * part(view)
        low, high = raw.min(), raw.max()
        if self._from_zero:
            low, high = min(low, 0), max(high, 0)
        scores: Numbers = np.floor(self._scale * ((raw - low) / max(high - low, 1)))
        return scores
