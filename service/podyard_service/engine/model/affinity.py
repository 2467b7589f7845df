"""A pod's affinity and anti-affinity terms, as values."""

from collections.abc import Iterator
from typing import NamedTuple

from podyard.v1 import constraints_pb2, pod_pb2
from podyard_service.engine.model.selectors import Selector


class AffinityTerm(NamedTuple):
    anti: bool
    weight: int  # 0 for a required term
    key: str  # the topology key
    selector: Selector | None  # None matches no pod
    namespaces: frozenset[str]
    namespace_selector: Selector | None


def terms_of(pod: pod_pb2.Pod) -> Iterator[AffinityTerm]:
    affinity = pod.spec.affinity
    for anti, terms in ((False, affinity.pod_affinity), (True, affinity.pod_anti_affinity)):
        for term in terms.required_during_scheduling_ignored_during_execution:
            yield _compiled(pod, anti, 0, term)
        for wish in terms.preferred_during_scheduling_ignored_during_execution:
            yield _compiled(pod, anti, wish.weight, wish.pod_affinity_term)


def _compiled(
    pod: pod_pb2.Pod, anti: bool, weight: int, term: constraints_pb2.PodAffinityTerm
) -> AffinityTerm:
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
    return AffinityTerm(anti, weight, term.topology_key, selector, namespaces, namespace_selector)
