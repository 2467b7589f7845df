"""A profile's rules, prepared for one shape, and their plain evaluation with no cache."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from podyard_service.engine.framework.gpu_devices import GPU_DEVICES
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Scorer,
    Unplaceable,
)
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.framework.taint_eviction import TAINT_EVICTION
from podyard_service.engine.model.pod import Pod, StatusReason
from podyard_service.engine.model.resources import Amounts
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, packed
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.nominees import WithNominees
from podyard_service.engine.state.view import View


class Diagnosis(NamedTuple):
    """Why a shape fits nowhere, and what could change that."""

    status_reason: StatusReason
    wakes_on: Event
    heeds: frozenset[Count]  # pods whose coming or going could help on other nodes
    needs: Amounts  # a node with less than this free is of no use
    preempts: bool  # ... unless pods of lower priority hold the rest
    copies: int = 1  # how many times `needs` the whole cluster must have free
    excluded_nodes: bytes = (
        b""  # packed: the nodes where no exit helps, until one of `wakes_on` happens
    )


class FamilyRules:
    """The rules that a family's shapes share."""

    def __init__(self, cluster: Cluster, profile: Profile, shape: Shape) -> None:
        self.cluster = cluster
        self.profile = profile
        self.pod = shape.family.message()
        self._labels = shape.family.labels
        self._terms_seen = len(cluster.pod_counts.selectors)
        self.everywhere = View(None, cluster.size)
        self.filter_order = (*profile.filters, GPU_DEVICES, TAINT_EVICTION)
        self.by_shape = (
            [plugin for plugin in self.filter_order if not plugin.by_family],
            [each for each in profile.scorers if not each[0].by_family],
        )
        self.shared = RuleSet(~cluster.present, np.zeros(cluster.size))
        self.shared.add(
            self,
            shape,
            [plugin for plugin in self.filter_order if plugin.by_family],
            [each for each in profile.scorers if each[0].by_family],
        )

    def is_current(self) -> bool:
        """False once a pod has come whose affinity may select the family, which is a new rule."""
        selectors = self.cluster.pod_counts.selectors
        while self._terms_seen < len(selectors):
            if selectors[self._terms_seen].matches(self._labels):
                return False
            self._terms_seen += 1
        return True


class RuleSet:
    def __init__(self, excluded: Mask, base: Numbers) -> None:
        self.ruled_out = excluded  # by the filters of Reach.NODE
        self.static_scores = base  # the weighted sum of the scores of Reach.NODE
        self.filters: dict[Plugin, Filter] = {}
        self.scorers: dict[Plugin, tuple[int, Scorer]] = {}
        self.prefilter_failures: dict[Plugin, str] = {}

    def add(
        self,
        family_rules: FamilyRules,
        shape: Shape,
        filters: list[Plugin],
        scorers: list[tuple[Plugin, int]],
    ) -> None:
        context = Context(family_rules.cluster, shape, family_rules.pod)
        for plugin in filters:
            try:
                rule = plugin.filter(context)
            except Unplaceable as cause:
                self.prefilter_failures[plugin] = str(cause)
                self.ruled_out = np.ones_like(self.ruled_out)
                continue
            if rule:
                self.filters[plugin] = rule
                if rule.reach is Reach.NODE:
                    for rejection in rule.check(family_rules.everywhere):
                        self.ruled_out = self.ruled_out | rejection.nodes
        for plugin, weight in () if self.prefilter_failures else scorers:
            if scorer := plugin.scorer(context):
                self.scorers[plugin] = weight, scorer
                if scorer.reach is Reach.NODE:
                    self.static_scores = self.static_scores + weight * scorer.score(
                        family_rules.everywhere
                    )


class PreparedRules(RuleSet):
    """Valid until the cluster's layout changes, and while its basis is current."""

    def __init__(self, family_rules: FamilyRules, shape: Shape) -> None:
        shared = family_rules.shared
        super().__init__(shared.ruled_out, shared.static_scores)
        self.family_rules = family_rules
        self.cluster = family_rules.cluster
        self.profile = family_rules.profile
        self.filter_order = family_rules.filter_order
        self.everywhere = family_rules.everywhere
        self.shape = shape
        self.filters |= shared.filters
        self.scorers |= shared.scorers
        self.prefilter_failures |= shared.prefilter_failures
        self.add(family_rules, shape, *family_rules.by_shape)
        self.own_pods_filters = [
            rule for rule in self.filters.values() if rule.reach is Reach.OWN_PODS
        ]
        self.cluster_filters = [
            rule for rule in self.filters.values() if rule.reach is Reach.CLUSTER
        ]

    @property
    def may_preempt(self) -> bool:
        return self.shape.preempts and self.profile.preempts

    def heeds(self) -> frozenset[Count]:
        return frozenset(count for rule in self.cluster_filters for count in rule.heeds)

    def needs(self) -> Amounts:
        return {
            name: amount
            for rule in self.own_pods_filters
            for name, amount in (rule.needs or {}).items()
        }

    def invalidating_counts(self) -> frozenset[Count]:
        """The pods that could spoil its nomination although they pass their own filters."""
        local = (
            c
            for rule in self.own_pods_filters
            if rule.heeds is not Filter.heeds
            for c in rule.heeds
        )
        return self.heeds().union(local)

    def views_to_check(self, view: View, ignored: Collection[Pod] = ()) -> list[View]:
        """A node must pass with its nominees of no lower priority, and then without them."""
        nominees = self.cluster.nominees
        if not nominees.by_row:
            return [view]
        return [WithNominees(view, nominees, self.shape, ignored), view]

    def unfit(
        self,
        view: View,
        filters: Iterable[Filter] | None = None,
        ignored: Collection[Pod] = (),
        bare: bool = False,
    ) -> Mask:
        """The nodes that are barred, or that one of `filters` rejects: by default, any filter.

        With `bare`, no nominee counts.
        """
        unfit = view.take(self.ruled_out)
        passes = [view] if bare else self.views_to_check(view, ignored)
        for rule in (*self.own_pods_filters, *self.cluster_filters) if filters is None else filters:
            for each in passes[:1] if rule.monotone else passes:
                for rejection in rule.check(each):
                    unfit = unfit | rejection.nodes
        return unfit

    def rejections(self, view: View) -> Iterator[tuple[Plugin, Rejection]]:
        """Each rejection, cut down to the nodes that report it."""
        reached = passing = view.take(self.cluster.present)
        filters = [(each, self.filters[each]) for each in self.filter_order if each in self.filters]
        for plugin, rule in filters:
            if rule.ahead:
                yield plugin, rule.ahead._replace(nodes=view.take(rule.ahead.nodes) & reached)
                reached = passing = reached & ~view.take(rule.ahead.nodes)
        for each in self.views_to_check(view):
            for plugin, rule in filters:
                if not passing.any() and not self.profile.reports_all:
                    return
                for reason, nodes, final in rule.check(each):
                    yield plugin, Rejection(reason, nodes & reached, final)
                    passing = passing & ~nodes
                if not self.profile.reports_all:
                    reached = passing
            reached = passing

    def diagnose(self, further: Mapping[str, int] | None = None) -> Diagnosis:
        """For a shape that fits nowhere. `further` counts reasons from outside the filters."""
        reasons = Counter(further)
        causes = dict.fromkeys(
            [each for each in self.filter_order if each in self.prefilter_failures][:1]
        )
        closed = np.zeros(self.cluster.size, bool)
        for plugin, (reason, nodes, _) in () if causes else self.rejections(self.everywhere):
            if count := int(np.count_nonzero(nodes)):
                reasons[reason] += count
                causes[plugin] = None
                if self.filters[plugin].reach is Reach.NODE:
                    closed |= nodes
        parts = sorted(f"{count} {reason}" for reason, count in reasons.items())
        text = ", ".join(parts) or ", ".join(
            self.prefilter_failures.get(each, "") for each in causes
        )
        message = f"0/{len(self.cluster.nodes)} nodes are available: {text}."
        if not self.cluster.nodes:
            message = "no nodes available to schedule pods"
        status_reason = StatusReason(
            "Unschedulable", message, tuple(plugin.name for plugin in causes)
        )

        # With the victims gone a later filter may be the one that objects, so all of them count.
        if self.may_preempt and self.cluster.holds_lower(self.shape.priority):
            causes |= dict.fromkeys(self.filters)
        wakes_on = Event.NODE_SET
        heeds: set[Count] = set()
        for plugin in causes:
            wakes_on |= plugin.wakes_on
            if (rule := self.filters.get(plugin)) and rule.reach is Reach.CLUSTER:
                heeds.update(rule.heeds)
            elif rule and rule.reach is Reach.OWN_PODS:
                wakes_on |= Event.ROOM_FREED
        return Diagnosis(
            status_reason,
            wakes_on,
            frozenset(heeds),
            self.needs(),
            self.may_preempt,
            1,
            packed(closed),
        )
