"""Tells which waiting pods placement treats alike, although their families differ."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from podyard.v1.objects_pb2 import ReplicaSet, ReplicationController, Service, StatefulSet
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.objects import Objects
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.cluster import Cluster

_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet")  # the owners that rules read


class Constraints(NamedTuple):
    """What a family asks of nodes and of other pods."""

    data: bytes  # the family's message, without its labels and the owners that no rule reads
    selectors: tuple[Selector, ...]  # of its affinity terms and its spread constraints
    node_name: str


# Parsing a family costs more than all else that demand does with it, and a family never changes.
_constraints: WeakKeyDictionary[Family, Constraints] = WeakKeyDictionary()


def constraints_of(family: Family) -> Constraints:
    if (known := _constraints.get(family)) is not None:
        return known
    pod = family.message()
    pod.metadata.ClearField("labels")
    owners = pod.metadata.owner_references
    for index in reversed(range(len(owners))):
        if owners[index].kind not in _CONTROLLERS:
            del owners[index]
    selectors = [term.selector for term in family.affinity_terms if term.selector]
    for spread in pod.spec.topology_spread_constraints:
        selector = Selector.of(spread.label_selector)
        selectors.append(selector.narrowed("In", spread.match_label_keys, family.labels))
    data = pod.SerializeToString(deterministic=True)
    known = _constraints[family] = Constraints(data, tuple(selectors), pod.spec.node_name)
    return known


class PlacementKeys:
    """Gives families equal keys if they differ only in labels that no selector tells apart.

    The selectors are those of the waiting families, of bound and nominated pods, and of Services
    and controllers. An extender may read any label, so under a profile that has one all count.
    """

    def __init__(
        self, cluster: Cluster, profiles: Mapping[str, Profile], waiting: Iterable[Family]
    ) -> None:
        self._extended = {name for name, profile in profiles.items() if profile.extenders}
        self._named_values: dict[str, set[str]] = defaultdict(set)  # by the label's key
        self._tested_keys: set[str] = set()  # a selector asks whether a pod has these at all
        self._keys: dict[Family, Hashable] = {}
        selectors = set(_selectors_of_groups(cluster.objects))
        nominated = (pod.shape.family for pod in cluster.nominees)
        for family in (*cluster.pod_counts.families_with_terms(), *nominated):
            selectors.update(term.selector for term in family.affinity_terms if term.selector)
        for family in waiting:
            selectors.update(constraints_of(family).selectors)
        for selector in selectors:
            for key, operator, values in selector:
                if operator in ("In", "NotIn"):
                    self._named_values[key] |= values
                else:
                    self._tested_keys.add(key)

    def of(self, family: Family) -> Hashable:
        if (key := self._keys.get(family)) is None:
            key = self._keys[family] = constraints_of(family).data, self._labels_read(family)
        return key

    def _labels_read(self, family: Family) -> frozenset[tuple[str, str]]:
        if family.profile in self._extended:
            return frozenset(family.labels.items())
        return frozenset(
            (key, value)
            for key, value in family.labels.items()
            if key in self._tested_keys or value in self._named_values.get(key, ())
        )


def _selectors_of_groups(objects: Objects) -> Iterator[Selector]:
    """The selectors of all Services and controllers, by which pods are spread by default."""
    yield from (Selector.exactly(each.spec.selector) for each in objects.all(Service))
    yield from (Selector.exactly(each.spec.selector) for each in objects.all(ReplicationController))
    yield from (Selector.of(each.spec.selector) for each in objects.all(ReplicaSet))
    yield from (Selector.of(each.spec.selector) for each in objects.all(StatefulSet))
