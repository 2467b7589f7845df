"""NodeAffinity: a node must have the labels that the pod requires, and should have the rest."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from podyard.v1 import constraints_pb2, pod_pb2
from podyard_service.engine.framework.hooks import NarrowsNodes
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    FixedFilter,
    Plugin,
    Rejection,
    Scorer,
    Unplaceable,
)
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.node_labels import (
    nodes_matching,
    nodes_named,
    nodes_of_term,
    nodes_selected,
)
from podyard_service.engine.state.view import View
from podyard_service.plugins.scaling import relative

_REQUIRED: Final = "required_during_scheduling_ignored_during_execution"


class NodeAffinity(Plugin):
    """Filters by node selector and required affinity, and scores by preferred affinity."""

    name = "NodeAffinity"
    wakes_on = Event.NODE_LABELS
    by_family = True

    def __init__(
        self, added: constraints_pb2.NodeAffinity | None = None, narrows: bool = True
    ) -> None:
        """`added` applies to every pod of the profile, besides the pod's own.

        With `narrows`, the nodes that a pod's terms do not name skip every other filter.
        """
        self._narrows = narrows
        self._added = added or constraints_pb2.NodeAffinity()

    def filter(self, context: Context) -> Filter | None:
        cluster = context.cluster
        spec = context.spec
        own = spec.affinity.node_affinity
        enforced = self._added.HasField(_REQUIRED)
        if not spec.node_selector and not own.HasField(_REQUIRED) and not enforced:
            return None
        rule = Selection(context)
        if enforced:
            rule.outside = ~nodes_selected(cluster, getattr(self._added, _REQUIRED))
        names = _only_names(getattr(own, _REQUIRED)) if self._narrows else None
        if names == set():
            raise Unplaceable("pod affinity terms conflict")
        if names:
            reason = "node(s) didn't satisfy plugin(s) [NodeAffinity]"
            rule.prefilter_rejection = Rejection(reason, ~nodes_named(cluster, names), final=True)
        return rule

    def scorer(self, context: Context) -> Scorer | None:
        terms = [
            *self._added.preferred_during_scheduling_ignored_during_execution,
            *context.spec.affinity.node_affinity.preferred_during_scheduling_ignored_during_execution,
        ]
        return relative(preference(context.cluster, terms), 100) if terms else None


class Selection(FixedFilter, NarrowsNodes):
    """Rejects the nodes that fail the pod's node selector or its required affinity."""

    outside: Mask | None = None  # what the profile's own affinity excludes

    def __init__(self, context: Context) -> None:
        reason = "node(s) didn't match Pod's node affinity/selector"
        super().__init__(reason, ~nodes_allowed(context.cluster, context.spec))
        self._context = context

    def check(self, view: View) -> Iterable[Rejection]:
        if self.outside is None:
            return super().check(view)
        outside = view.take(self.outside)
        (own,) = super().check(view)
        return (
            Rejection("node(s) didn't match scheduler-enforced node affinity", outside, final=True),
            own._replace(nodes=own.nodes & ~outside),
        )

    def detail(self, view: View) -> str:
        node = self._context.cluster.node_at(view.only_row())
        spec = self._context.spec

        def unmet(selector: Selector, values: dict[str, str]) -> list[str]:
            return sorted(
                f"{Selector([each])} (it has {values.get(each.key, 'no such label') or 'no value'})"
                for each in selector
                if not each.accepts(values.get(each.key))
            )

        required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        terms = [
            unmet(Selector.stated(term.match_expressions), node.labels)
            + unmet(Selector.stated(term.match_fields), {"metadata.name": node.name})
            for term in required.node_selector_terms
            if term.match_expressions or term.match_fields
        ]
        lacks = unmet(Selector.exactly(spec.node_selector), node.labels)
        if terms:
            nearest = min(terms, key=len)
            lacks.extend(nearest)
        return f"needs {', '.join(lacks)}" if lacks else ""


def nodes_allowed(cluster: Cluster, spec: pod_pb2.PodSpec) -> Mask:
    """The nodes that pass the pod's node selector and its required affinity."""
    mask = nodes_matching(cluster, Selector.exactly(spec.node_selector))
    affinity = spec.affinity.node_affinity
    if affinity.HasField(_REQUIRED):
        mask = mask & nodes_selected(cluster, getattr(affinity, _REQUIRED))
    return mask


def preference(
    cluster: Cluster, terms: Iterable[constraints_pb2.PreferredSchedulingTerm]
) -> Numbers:
    """For each node, the sum of the weights of the terms that it matches."""
    raw = np.zeros(cluster.size)
    for term in terms:
        raw += term.weight * nodes_of_term(cluster, term.preference)
    return raw


def _only_names(selector: constraints_pb2.NodeSelector) -> set[str] | None:
    """The names of the nodes that the terms allow, or None unless every term names some."""
    names: set[str] = set()
    for term in selector.node_selector_terms:
        listed = [set(each.values) for each in term.match_fields if each.operator == "In"]
        if not listed:
            return None
        names |= set.intersection(*listed)
    return names if selector.node_selector_terms else None
