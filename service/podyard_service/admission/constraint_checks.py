"""Checks of taints, tolerations, affinity and spreading, by Kubernetes' rules."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from podyard.v1 import constraints_pb2 as constraints
from podyard.v1 import node_pb2
from podyard.v1.pod_pb2 import PodSpec
from podyard_service.admission import checks
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.selectors import integer
from podyard_service.engine.model.taints import EFFECTS, NO_EXECUTE

_T = TypeVar("_T")
_PodTerm = constraints.PodAffinityTerm | constraints.TopologySpreadConstraint
_REQUIRED = "required_during_scheduling_ignored_during_execution"
_PREFERRED = "preferred_during_scheduling_ignored_during_execution"
_MAX_NODE_CONDITIONS = 1000  # a term can name only one node
_MAX_POD_CONDITIONS = 200  # each may be tested against every kind of pod that is bound
_POLICIES = ("", "Honor", "Ignore")


def each_of(
    field: str, items: Sequence[_T], most: int = checks.MAX_TERMS
) -> Iterator[tuple[str, _T]]:
    """Check a list's length, and return its items, each with its path."""
    checks.at_most(field, items, most)
    return ((f"{field}[{index}]", item) for index, item in enumerate(items))


def taints(field: str, items: Sequence[node_pb2.Taint], removal: bool = False) -> None:
    """Check taints, and clear their times. In a `removal`, the effect may be empty."""
    seen = set()
    for at, taint in each_of(field, items, checks.MAX_LABELS):
        taint.ClearField("time_added")
        checks.key(f"{at}.key", taint.key)
        checks.label_value(f"{at}.value", taint.value)
        checks.one_of(f"{at}.effect", taint.effect, ("", *EFFECTS) if removal else EFFECTS)
        if (taint.key, taint.effect) in seen:
            raise Invalid(at, "has the key and effect of an earlier taint")
        seen.add((taint.key, taint.effect))


def tolerations(field: str, items: Sequence[constraints.Toleration]) -> None:
    for at, each in each_of(field, items, checks.MAX_LABELS):
        checks.one_of(f"{at}.operator", each.operator, ("", "Equal", "Exists"))
        checks.one_of(f"{at}.effect", each.effect, ("", *EFFECTS))
        checks.label_value(f"{at}.value", each.value)
        if each.key:
            checks.key(f"{at}.key", each.key)
        elif each.operator != "Exists":
            raise Invalid(f"{at}.operator", "must be Exists when there is no key")
        if each.operator == "Exists" and each.value:
            raise Invalid(f"{at}.value", "must be empty with Exists")
        if each.HasField("toleration_seconds") and each.effect != NO_EXECUTE:
            raise Invalid(f"{at}.effect", "must be NoExecute with toleration_seconds")


def affinity(field: str, message: constraints.Affinity) -> None:
    node_affinity(f"{field}.node_affinity", message.node_affinity)
    for name in ("pod_affinity", "pod_anti_affinity"):
        terms = getattr(message, name)
        for at, term in each_of(f"{field}.{name}.{_REQUIRED}", getattr(terms, _REQUIRED)):
            _pod_term(at, term)
        for at, preferred in each_of(f"{field}.{name}.{_PREFERRED}", getattr(terms, _PREFERRED)):
            checks.between(f"{at}.weight", preferred.weight, 1, 100)
            _pod_term(f"{at}.pod_affinity_term", preferred.pod_affinity_term)


def node_affinity(field: str, message: constraints.NodeAffinity) -> None:
    if message.HasField("required_during_scheduling_ignored_during_execution"):
        node_selector(f"{field}.{_REQUIRED}", getattr(message, _REQUIRED))
    preferred_terms = getattr(message, _PREFERRED)
    _count_conditions(
        f"{field}.{_PREFERRED}", [preferred.preference for preferred in preferred_terms]
    )
    for at, preferred in each_of(f"{field}.{_PREFERRED}", preferred_terms):
        checks.between(f"{at}.weight", preferred.weight, 1, 100)
        _node_term(f"{at}.preference", preferred.preference)


def node_selector(field: str, message: constraints.NodeSelector) -> None:
    field = f"{field}.node_selector_terms"
    terms = message.node_selector_terms
    if not terms:
        raise Invalid(field, "is empty")
    for at, term in each_of(field, terms, _MAX_NODE_CONDITIONS):
        _node_term(at, term)
    _count_conditions(field, terms)


def spread(field: str, items: Sequence[constraints.TopologySpreadConstraint]) -> None:
    """Check topology spread constraints."""
    seen = set()
    for at, each in each_of(field, items):
        checks.between(f"{at}.max_skew", each.max_skew, 1, 2**31 - 1)
        checks.key(f"{at}.topology_key", each.topology_key)
        action = each.when_unsatisfiable
        checks.one_of(f"{at}.when_unsatisfiable", action, ("DoNotSchedule", "ScheduleAnyway"))
        checks.one_of(f"{at}.node_affinity_policy", each.node_affinity_policy, _POLICIES)
        checks.one_of(f"{at}.node_taints_policy", each.node_taints_policy, _POLICIES)
        checks.selector(f"{at}.label_selector", each.label_selector)
        _label_keys(
            f"{at}.match_label_keys", each.match_label_keys, each.HasField("label_selector")
        )
        if each.HasField("min_domains"):
            checks.between(f"{at}.min_domains", each.min_domains, 1, 2**31 - 1)
            if action != "DoNotSchedule":
                raise Invalid(f"{at}.min_domains", "needs when_unsatisfiable: DoNotSchedule")
        if (each.topology_key, action) in seen:
            raise Invalid(at, "has the key and action of an earlier constraint")
        seen.add((each.topology_key, action))


def pod_terms(spec: PodSpec) -> Iterator[_PodTerm]:
    """All of a pod's terms that select other pods: of affinity, anti-affinity and spreading."""
    for terms in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        yield from getattr(terms, _REQUIRED)
        yield from (each.pod_affinity_term for each in getattr(terms, _PREFERRED))
    yield from spec.topology_spread_constraints


def count_pod_conditions(field: str, spec: PodSpec) -> None:
    """Check the number of conditions in all of a pod's terms that select other pods."""
    selectors = ((each.label_selector, each.match_label_keys) for each in pod_terms(spec))
    total = sum(
        max(len(selector.match_labels) + len(selector.match_expressions) + len(keys), 1)
        for selector, keys in selectors
    )
    if total > _MAX_POD_CONDITIONS:
        raise Invalid(
            field,
            f"has {total} conditions on other pods, in its affinity and spreading; "
            f"the limit is {_MAX_POD_CONDITIONS}",
        )


def keeps_one_to_a_node(spec: PodSpec) -> bool:
    """Whether a pod has a required anti-affinity among the pods of each node."""
    terms = getattr(spec.affinity.pod_anti_affinity, _REQUIRED)
    return any(each.topology_key == "kubernetes.io/hostname" for each in terms)


def _count_conditions(field: str, terms: Sequence[constraints.NodeSelectorTerm]) -> None:
    """Check the number of conditions in all the terms together."""
    total = sum(len(term.match_expressions) + len(term.match_fields) for term in terms)
    if total > _MAX_NODE_CONDITIONS:
        raise Invalid(field, f"holds {total} conditions; the limit is {_MAX_NODE_CONDITIONS}")


def _node_term(field: str, term: constraints.NodeSelectorTerm) -> None:
    for at, each in each_of(f"{field}.match_expressions", term.match_expressions):
        checks.one_of(f"{at}.operator", each.operator, (*checks.OPERATORS, "Gt", "Lt"))
        if each.operator in checks.OPERATORS:
            checks.requirement(at, each)
            continue
        checks.key(f"{at}.key", each.key)
        if len(each.values) != 1 or integer(each.values[0]) is None:
            raise Invalid(f"{at}.values", "Gt and Lt need one whole number")
    for at, each in each_of(f"{field}.match_fields", term.match_fields):
        checks.one_of(f"{at}.key", each.key, ("metadata.name",))
        checks.one_of(f"{at}.operator", each.operator, ("In", "NotIn"))
        if len(each.values) != 1:
            raise Invalid(f"{at}.values", "must be one name")
        checks.name(f"{at}.values", each.values[0])


def _pod_term(field: str, term: constraints.PodAffinityTerm) -> None:
    checks.key(f"{field}.topology_key", term.topology_key)
    checks.selector(f"{field}.label_selector", term.label_selector)
    checks.selector(f"{field}.namespace_selector", term.namespace_selector)
    checks.at_most(f"{field}.namespaces", term.namespaces, checks.MAX_LABELS)
    for namespace in term.namespaces:
        checks.short_name(f"{field}.namespaces", namespace)
    selects = term.HasField("label_selector")
    _label_keys(f"{field}.match_label_keys", term.match_label_keys, selects)
    _label_keys(f"{field}.mismatch_label_keys", term.mismatch_label_keys, selects)
    if set(term.match_label_keys) & set(term.mismatch_label_keys):
        raise Invalid(f"{field}.mismatch_label_keys", "shares a key with match_label_keys")


def _label_keys(field: str, keys: Sequence[str], has_selector: bool) -> None:
    """Check a term's match_label_keys or mismatch_label_keys."""
    checks.at_most(field, keys, checks.MAX_TERMS)
    for key in keys:
        checks.key(field, key)
    if keys and not has_selector:
        raise Invalid(field, "needs a label_selector, which may be empty")
