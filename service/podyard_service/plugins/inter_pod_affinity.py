"""InterPodAffinity: near some pods and away from others, by this pod's terms and by theirs."""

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
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.view import View
from podyard_service.plugins.domains import Domains
from podyard_service.plugins.pod_terms import Targets, bearers_by_key


class InterPodAffinity(Plugin):
    wakes_on = Event.NODE_LABELS | Event.GROUPS
    by_family = True

    def __init__(
        self,
        name: str = "InterPodAffinity",
        hard_weight: int = 1,
        scale: int = 100,
        from_zero: bool = False,
        own_wishes_needed: bool = False,
    ) -> None:
        """`hard_weight` is what another pod's required affinity for this one adds to the score.

        With `from_zero` the range of the raw scores always includes 0. With `own_wishes_needed` a
        pod that has no preferred term is not scored.
        """
        self.name = name
        self._hard_weight = hard_weight
        self._scale = scale
        self._from_zero = from_zero
        self._own_wishes_needed = own_wishes_needed

    def filter(self, context: Context) -> Filter | None:
        required = [term for term in context.family.terms if not term.weight]
        bearers = bearers_by_key(context, lambda term: term.anti and not term.weight)
        if not required and not bearers:
            return None
        return _Required(context, required, [_Near(context, *each) for each in bearers.items()])

    def scorer(self, context: Context) -> Scorer | None:
        objects = context.cluster.objects
        parts = [
            (self._worth(term), _Near(context, term.key, Targets.of(objects, [term])))
            for term in context.family.terms
            if term.weight
        ]
        if self._own_wishes_needed and not parts:
            return None
        parts += [
            (1, _Near(context, *each)) for each in bearers_by_key(context, self._worth).items()
        ]
        return _Preferred(parts, self._scale, self._from_zero) if parts else None

    def _worth(self, term: AffinityTerm) -> int:
        return -term.weight if term.anti else term.weight or self._hard_weight


class _Near:
    """A count, summed over each node's domain."""

    def __init__(self, context: Context, key: str, count: Count) -> None:
        self.count = count
        self.domains = Domains.of(context.cluster, key)
        self.column = context.cluster.pod_counts.column(count)

    def __call__(self, view: View) -> Numbers:
        near = self.domains.around(self.column, view)
        if view.hypothetical:
            near = near + view.added(self.count) * view.take(self.domains.labelled)
        return near

    def anywhere(self) -> float:
        return float(self.column @ self.domains.labelled)


class _Required(Filter):
    def __init__(self, context: Context, terms: list[AffinityTerm], bearers: list[_Near]) -> None:
        objects = context.cluster.objects
        wanted = [term for term in terms if not term.anti]
        friends = Targets.of(objects, wanted)
        self._friends = [_Near(context, term.key, friends) for term in wanted]
        self._is_own_friend = friends.weigh(context.family)
        self._foes = [_Near(context, t.key, Targets.of(objects, [t])) for t in terms if t.anti]
        self._bearers = bearers
        self._has_terms = bool(terms)
        parts = *self._friends, *self._foes, *bearers
        self.heeds = {part.count for part in parts}
        self.monotone = not wanted
        local = terms and not wanted and all(part.domains.single for part in parts)
        self.reach = Reach.OWN_PODS if local else Reach.CLUSTER

    def check(self, view: View) -> Iterable[Rejection]:
        decided: Mask = np.zeros(view.size, bool)
        if self._friends:
            decided = self._friendless(view)
            yield Rejection("node(s) didn't match pod affinity rules", decided, final=True)
        if self._foes:
            hostile = _any_near(self._foes, view) & ~decided
            yield Rejection("node(s) didn't match pod anti-affinity rules", hostile)
            decided = decided | hostile
        # kube-scheduler skips this filter, nominees and all, when no bound pod gives it work.
        if self._bearers and (self._has_terms or any(each.anywhere() for each in self._bearers)):
            shunned = _any_near(self._bearers, view) & ~decided
            yield Rejection("node(s) didn't satisfy existing pods anti-affinity rules", shunned)

    def detail(self, view: View) -> str:
        for near in self._friends:
            if not view.take(near.domains.labelled)[0]:
                return f"has no label {near.domains.key}"
        for near in self._friends:
            if not near(view)[0] and self._friendless(view)[0]:
                return f"{near.domains.name(view)} has no pod with {near.count}"
        for near in self._foes:
            if pods := int(near(view)[0]):
                return f"{near.domains.name(view)} has {pods} pod(s) with {near.count}"
        for near in self._bearers:
            if near(view)[0]:
                return f"{near.domains.name(view)} has a pod whose anti-affinity selects this one"
        return ""

    def _friendless(self, view: View) -> Mask:
        friends = self._friends
        lonely: Mask = np.any([near(view) <= 0 for near in friends], axis=0)
        if not self._is_own_friend:
            return lonely
        # The first pod of a group that must stay together may go wherever the labels are.
        labelled = np.array([near.domains.labelled for near in friends])
        others = friends[0].column @ labelled.any(axis=0) + view.added(friends[0].count)
        first: Mask = (others == 0) & view.take(np.logical_and.reduce(labelled))
        return lonely & ~first


def _any_near(parts: list[_Near], view: View) -> Mask:
    found = parts[0](view) > 0
    for near in parts[1:]:
        found |= near(view) > 0
    return found


class _Preferred(Scorer):
    reach = Reach.CLUSTER

    def __init__(self, parts: list[tuple[int, _Near]], scale: int, from_zero: bool) -> None:
        self._parts = parts
        self._scale = scale
        self._from_zero = from_zero

    def score(self, view: View) -> Numbers:
        raw = view.filled(0)
        for weight, near in self._parts:
            raw += weight * near(view)
        low, high = raw.min(), raw.max()
        if self._from_zero:
            low, high = min(low, 0), max(high, 0)
        scores: Numbers = np.floor(self._scale * ((raw - low) / max(high - low, 1)))
        return scores
