"""Counts for inter-pod affinity: the pods that terms select, and the pods that have terms."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from podyard.v1.objects_pb2 import Namespace
from podyard_service.engine.framework.interface import Context
from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.counts import Anchors, Count, CountWithExceptions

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
class SelectedByTerms(CountWithExceptions):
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
        if len(self.terms) == 1:  # by far the most common, and run for every bound family
            return self.terms[0].selects(family)
        return all(each.selects(family) for each in self.terms)

    def anchors(self) -> Anchors:
        selector = self.terms[0].term.selector
        return () if selector is None else selector.anchors()

    def exceptions(self) -> Iterable[Hashable]:
        return [label for each in self.terms for label in each.term.exceptions()]

    def with_exceptions(self, traits: frozenset[Hashable]) -> Count:
        terms = (_Resolved(term.with_exceptions(traits), declared) for term, declared in self.terms)
        return SelectedByTerms(tuple(terms))

    def __str__(self) -> str:
        return " and ".join(dict.fromkeys(str(each.term.selector) for each in self.terms))


@dataclass(frozen=True)
class TermOwners(CountWithExceptions):
    """Counts the pods that have terms with some bases. Each such term of a pod adds its weight.

    A term does not count if one of its exceptions is in `excepted`.
    """

    weights: frozenset[tuple[AffinityTerm, int]]  # by base term
    excepted: frozenset[tuple[AffinityTerm, str, str]]  # each a base term, a key and a value

    def weigh(self, family: Family) -> int:
        return sum(
            weight
            for term, its_base in zip(family.affinity_terms, family.base_terms, strict=True)
            for base, weight in self.weights
            if base == its_base and not self._is_excepted(term, base)
        )

    def anchors(self) -> Anchors:
        return [base for base, _ in self.weights]

    def exceptions(self) -> Iterable[Hashable]:
        return self.excepted

    def with_exceptions(self, traits: frozenset[Hashable]) -> Count:
        return TermOwners(self.weights, self.excepted & traits)

    def _is_excepted(self, term: AffinityTerm, base: AffinityTerm) -> bool:
        return any(
            operator == "NotIn" and key == its_key and value in values
            for each, key, value in self.excepted
            if each == base
            for its_key, operator, values in term.selector or ()
        )


def term_owners_by_key(
    context: Context, weight_of: Callable[[AffinityTerm], int]
) -> dict[str, TermOwners]:
    """By topology key: the pods with a term that selects the context's pod.

    A term selects it if the term's base does, and the term excepts none of the pod's labels. Terms
    for which `weight_of` gives 0 are left out.
    """
    family = context.family
    found: dict[str, list[AffinityTerm]] = {}
    labels = _labels(context.cluster.objects, family.namespace)
    for base in context.cluster.pod_counts.terms_near(family):
        in_scope = family.namespace in base.namespaces or (
            base.namespace_selector is not None and base.namespace_selector.matches(labels)
        )
        matches = base.selector is not None and base.selector.matches(family.labels)
        if in_scope and matches and weight_of(base):
            found.setdefault(base.key, []).append(base)

    def owners(bases: list[AffinityTerm]) -> TermOwners:
        excepted = (
            (base, key, family.labels[key])
            for base in bases
            for key, operator, _ in base.selector or ()
            if operator == "NotIn" and key in family.labels
        )
        return TermOwners(frozenset((base, weight_of(base)) for base in bases), frozenset(excepted))

    return {key: owners(bases) for key, bases in found.items()}


def _labels(objects: Objects, namespace: str) -> dict[str, str]:
    """A namespace's labels, including the one that Kubernetes gives every namespace."""
    declared = objects.get(Namespace, namespace)
    return {**(declared.metadata.labels if declared else {}), _NAME_LABEL: namespace}
