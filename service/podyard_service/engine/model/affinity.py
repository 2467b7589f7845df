"""A pod's affinity and anti-affinity terms, as values."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from podyard.v1 import constraints_pb2, pod_pb2
from podyard_service.engine.model.selectors import Selector


class AffinityTerm(NamedTuple):
    """One term of inter-pod affinity or anti-affinity, with its selectors compiled."""

    anti: bool  # whether it is a term of anti-affinity
    weight: int  # 0 for a required term
    key: str  # the topology key
    selector: Selector | None  # None matches no pod
    namespaces: frozenset[str]
    namespace_selector: Selector | None

    def exceptions(self) -> list[tuple[str, str]]:
        """The labels that the "NotIn" requirements of its selector name."""
        return self.selector.exceptions() if self.selector else []

    def with_exceptions(self, labels: frozenset[Hashable]) -> "AffinityTerm":
        """The term with only those of its exceptions that are among `labels`."""
        if not self.selector or not any(each.operator == "NotIn" for each in self.selector):
            return self
        return self._replace(selector=self.selector.with_exceptions(labels))

    def base(self) -> "AffinityTerm":
        """The term with no exceptions. Pods that each except their own label share it."""
        return self.with_exceptions(frozenset())


def terms_of(pod: pod_pb2.Pod) -> Iterator[AffinityTerm]:
    """All of a pod's terms, required and preferred."""
    affinity = pod.spec.affinity
    for anti, terms in ((False, affinity.pod_affinity), (True, affinity.pod_anti_affinity)):
        for term in terms.required_during_scheduling_ignored_during_execution:
            yield _compiled(pod, anti, 0, term)
        for preferred in terms.preferred_during_scheduling_ignored_during_execution:
            yield _compiled(pod, anti, preferred.weight, preferred.pod_affinity_term)


def _compiled(
    pod: pod_pb2.Pod, anti: bool, weight: int, term: constraints_pb2.PodAffinityTerm
) -> AffinityTerm:
    """A term as a value, with the pod's own labels and namespace filled in where it means them."""
    selector = namespace_selector = None
    if term.HasField("label_selector"):
        selector = (
            Selector.of(term.label_selector)
            .narrowed("In", term.match_label_keys, pod.metadata.labels)
            .narrowed("NotIn", term.mismatch_label_keys, pod.metadata.labels)
        )
    namespaces = frozenset(term.namespaces)
    if term.HasField("namespace_selector"):
        namespace_selector = Selector.of(term.namespace_selector)
    elif not namespaces:
        namespaces = frozenset((pod.metadata.namespace,))
    return AffinityTerm(
        anti=anti,
        weight=weight,
        key=term.topology_key,
        selector=selector,
        namespaces=namespaces,
        namespace_selector=namespace_selector,
    )
