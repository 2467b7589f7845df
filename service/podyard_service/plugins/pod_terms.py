"""Counts for inter-pod affinity: the pods that terms select, and the pods that have terms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from podyard.v1.objects_pb2 import Namespace
from podyard_service.engine.framework.interface import Context
from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.counts import Anchors, Count

_NAME_LABEL = "kubernetes.io/metadata.name"


class _Resolved(NamedTuple):
    """An affinity term, with what its namespace selector says of each Namespace object.

    A Count must not read the cluster, so the answers are part of its value.
    """

    term: AffinityTerm
    declared: frozenset[tuple[str, bool]]  # each Namespace's name, and whether it matches

    def selects(self, family: Family) -> bool:
        term = self.term
        namespace = family.namespace
        if term.selector is None or not term.selector.matches(family.labels):
            return False
        if namespace in term.namespaces or term.namespace_selector is None:
            return namespace in term.namespaces
        # kube-scheduler also tries the selector on no labels at all.
        if term.namespace_selector.matches({}) or (namespace, True) in self.declared:
            return True
        return (namespace, False) not in self.declared and term.namespace_selector.matches(
            {_NAME_LABEL: namespace}
        )


@dataclass(frozen=True)
class SelectedByTerms(Count):
    """Counts the pods that every one of some terms selects."""

    terms: tuple[_Resolved, ...]

    @classmethod
    def of(cls, objects: Objects, terms: Iterable[AffinityTerm]) -> "SelectedByTerms":
        """The count for these terms, under the Namespace objects as they are now."""

        def resolved(term: AffinityTerm) -> _Resolved:
            selector = term.namespace_selector
            matches = set()
            if selector:
                for namespace in objects.all(Namespace):
                    name = namespace.metadata.name
                    matches.add((name, selector.matches(_labels(objects, name))))
            return _Resolved(term._replace(anti=False, weight=0, key=""), frozenset(matches))

        return cls(tuple(map(resolved, terms)))

    def weigh(self, family: Family) -> int:
        return all(each.selects(family) for each in self.terms)

    def anchors(self) -> Anchors:
        selector = self.terms[0].term.selector
        return () if selector is None else selector.anchors()

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(str(each.term.selector) for each in self.terms))


@dataclass(frozen=True)
class TermOwners(Count):
    """Counts the pods that have some terms. Each such term of a pod adds its weight."""

    weights: frozenset[tuple[AffinityTerm, int]]

    def weigh(self, family: Family) -> int:
        return sum(weight * family.affinity_terms.count(term) for term, weight in self.weights)

    def anchors(self) -> Anchors:
        return [term for term, _ in self.weights]


def term_owners_by_key(
    context: Context, weight_of: Callable[[AffinityTerm], int]
) -> dict[str, TermOwners]:
    """By topology key: the pods with a term that selects the context's pod.

    Terms for which `weight_of` gives 0 are left out.
    """
    family = context.family
    found: dict[str, set[tuple[AffinityTerm, int]]] = {}
    labels = _labels(context.cluster.objects, family.namespace)
    for term in context.cluster.pod_counts.terms_near(family):
        in_scope = family.namespace in term.namespaces or (
            term.namespace_selector is not None and term.namespace_selector.matches(labels)
        )
        matches = term.selector is not None and term.selector.matches(family.labels)
        if in_scope and matches and weight_of(term):
            found.setdefault(term.key, set()).add((term, weight_of(term)))
    return {key: TermOwners(frozenset(weights)) for key, weights in found.items()}


def _labels(objects: Objects, namespace: str) -> dict[str, str]:
    """A namespace's labels, including the one that Kubernetes gives every namespace."""
    declared = objects.get(Namespace, namespace)
    return {**(declared.metadata.labels if declared else {}), _NAME_LABEL: namespace}
