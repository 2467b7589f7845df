"""PodTopologySpread: keeps like pods evenly spread over zones, hosts or other domains."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from podyard.v1.constraints_pb2 import TopologySpreadConstraint
from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
    Scorer,
)
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.counts import Selected
from podyard_service.engine.state.view import View
from podyard_service.plugins.default_selector import default_selector
from podyard_service.plugins.domains import Domains
from podyard_service.plugins.node_affinity import nodes_allowed
from podyard_service.plugins.taint_toleration import TaintToleration

_HOSTNAME = "kubernetes.io/hostname"
_REASON = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = [
    TopologySpreadConstraint(topology_key=key, max_skew=skew, when_unsatisfiable="ScheduleAnyway")
    for key, skew in ((_HOSTNAME, 3), ("topology.kubernetes.io/zone", 5))
]


class PodTopologySpread(Plugin):
    """Filters by DoNotSchedule constraints, and scores by ScheduleAnyway constraints."""

    name = "PodTopologySpread"
    wakes_on = Event.NODE_LABELS | Event.NODE_TAINTS | Event.GROUPS
    by_family = True

    def __init__(self, defaults: Sequence[TopologySpreadConstraint] | None = None) -> None:
        """`defaults` are for pods with no constraint; None means kube-scheduler's own two."""
        self._defaults = defaults

    def filter(self, context: Context) -> Filter | None:
        constraints = self._constraints(context, "DoNotSchedule")
        return _Hard(context, constraints) if constraints else None

    def scorer(self, context: Context) -> Scorer | None:
        constraints = self._constraints(context, "ScheduleAnyway")
        lenient = self._defaults is None and not context.spec.topology_spread_constraints
        return _Soft(constraints, lenient) if constraints else None

    def _constraints(self, context: Context, action: str) -> list["_Constraint"]:
        """The pod's constraints with this `when_unsatisfiable`, or else the default ones."""
        if stated := context.spec.topology_spread_constraints:
            chosen = [each for each in stated if each.when_unsatisfiable == action]
            return [_Constraint(context, each, _selector(context, each)) for each in chosen]
        defaults = _SYSTEM_DEFAULTS if self._defaults is None else self._defaults
        chosen = [each for each in defaults if each.when_unsatisfiable == action]
        selector = default_selector(context) if chosen else None
        return [_Constraint(context, each, selector) for each in chosen] if selector else []


def _selector(context: Context, constraint: TopologySpreadConstraint) -> Selector | None:
    """The constraint's selector, narrowed by the pod's values for `match_label_keys`."""
    if not constraint.HasField("label_selector"):
        return None
    selector = Selector.of(constraint.label_selector)
    return selector.narrowed("In", constraint.match_label_keys, context.family.labels)


class _Constraint:
    """One constraint, prepared for one family.

    Invariants:
    - `factor` and `eligible` exist, and `sums` works, only after `confine`.
    - `factor` is `included` as numbers.
    """

    def __init__(
        self, context: Context, stated: TopologySpreadConstraint, selector: Selector | None
    ) -> None:
        cluster = context.cluster
        family = context.family
        self.max_skew = stated.max_skew
        self.min_domains = max(stated.min_domains, 1)
        self.domains = Domains.of(cluster, stated.topology_key)
        self.count = Selected(family.namespace, selector)
        self.itself = int(self.count.weigh(family))  # 1 if the pod matches its own selector
        # An empty selector counts no bound pod, although it does count nominees.
        self.parts = cluster.pod_counts.parts(Selected(family.namespace, selector or None))
        self.included = cluster.present
        if stated.node_affinity_policy != "Ignore":
            self.included = nodes_allowed(cluster, context.spec)
        if stated.node_taints_policy == "Honor":
            self.included = self.included & ~TaintToleration().rejected_nodes(cluster, family)

    def confine(self, nodes: Mask) -> None:
        """Count only the pods on these nodes, of those that the constraint's policies include."""
        self.included = self.included & nodes
        self.factor = self.included.astype(float)
        self.eligible = self.domains.sums(self.factor).nonzero()[0]  # the codes of its domains

    def sums(self) -> Numbers:
        """The matching pods in each domain, by code."""
        return self.domains.sums(self.parts.take() * self.factor)


def _fully_labelled(constraints: list[_Constraint]) -> Mask:
    """The nodes that have every constraint's topology key."""
    labelled: Mask = np.all([each.domains.labelled for each in constraints], axis=0)
    return labelled


class _Hard(Filter):
    """Rejects the nodes that lack a topology key, or where the pod would exceed `max_skew`."""

    reach = Reach.CLUSTER

    def __init__(self, context: Context, constraints: list[_Constraint]) -> None:
        self._constraints = constraints
        self.heeds = {each.count for each in constraints}
        labelled = _fully_labelled(constraints)
        for each in constraints:
            each.confine(labelled)

    def check(self, view: View) -> Iterable[Rejection]:
        unlabelled = np.zeros(view.size, bool)
        skewed = np.zeros(view.size, bool)
        for each in self._constraints:
            unlabelled |= ~(view.take(each.domains.labelled) | skewed)
            own, least = self._counts(each, view)
            skewed |= (own - least > each.max_skew - each.itself) & ~unlabelled
        yield Rejection(f"{_REASON} (missing required label)", unlabelled, final=True)
        yield Rejection(_REASON, skewed)

    def detail(self, view: View) -> str:
        for each in self._constraints:
            if not view.take(each.domains.labelled)[0]:
                return f"has no label {each.domains.key}"
            own, least = (int(np.max(number)) for number in self._counts(each, view))
            if own + each.itself - least > each.max_skew:
                return (
                    f"{each.domains.name(view)} would have {own + each.itself} matching pod(s) "
                    f"against the emptiest's {least}; maxSkew is {each.max_skew}"
                )
        return ""

    @staticmethod
    def _counts(constraint: _Constraint, view: View) -> tuple[Numbers, Numbers | float]:
        """The matching pods in each node's domain, and in the emptiest domain."""
        sums = constraint.sums()
        codes = view.take(constraint.domains.codes)
        own = sums[codes]
        eligible = sums[constraint.eligible]
        if view.hypothetical:
            own += view.added(constraint.count) * view.take(constraint.factor)
        if len(eligible) < constraint.min_domains:
            return own, 0
        if not view.hypothetical:
            return own, eligible.min()
        # A node's own changes move its own domain alone, so the two least sums tell the minimum.
        emptiest = eligible.argmin()
        first = eligible[emptiest]
        second = np.delete(eligible, emptiest).min(initial=np.inf)
        others = np.where(codes == constraint.eligible[emptiest], second, first)
        return own, np.where(view.take(constraint.included), np.minimum(own, others), first)


class _Soft(Scorer):
    """Prefers the nodes whose domains hold the fewest matching pods.

    With `lenient`, a node that lacks a key omits that term, instead of scoring 0.
    """

    reach = Reach.CLUSTER

    def __init__(self, constraints: list[_Constraint], lenient: bool) -> None:
        self._constraints = constraints
        self._scored = _fully_labelled(constraints) | lenient
        for each in constraints:
            each.confine(self._scored)

    def score(self, view: View) -> Numbers:
        scores = view.filled(0)
        scored = view.take(self._scored)
        if not scored.any():
            return scores
        nodes = View(scored.nonzero()[0] if view.rows is None else view.rows[scored])
        raw = nodes.filled(0)
        for each in self._constraints:
            counts, domains = self._counts(each, nodes)
            term = counts * math.log(domains + 2) + (each.max_skew - 1)
            raw += term * nodes.take(each.domains.labelled)
        raw = np.floor(raw + 0.5)
        high = raw.max()
        scores[scored] = np.floor(100 * (high + raw.min() - raw) / high) if high else 100
        return scores

    @staticmethod
    def _counts(constraint: _Constraint, nodes: View) -> tuple[Numbers, int]:
        """The pods in each node's domain, and how many domains the nodes are in."""
        domains = constraint.domains
        if domains.key == _HOSTNAME:
            return constraint.parts.take(nodes), nodes.size
        sums = constraint.sums()
        codes = nodes.take(domains.codes)
        seen = np.zeros(len(sums), bool)
        seen[codes] = True
        if blank := domains.values.get(""):  # no value and an empty one make one domain
            sums[blank] += sums[0]
            seen[0] &= not seen[blank]
        return sums[codes], int(seen.sum())
