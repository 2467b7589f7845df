"""How many pods would fit on each node by resources alone: a quick upper bound."""

from collections.abc import Callable

import numpy as np

from podyard_service.engine.model.charges import GPU, charge_of
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers


class Charged:
    """A weigh: one resource as queues count it, with GPUs in thousandths."""

    def __init__(self, resource: str) -> None:
        self.resource = resource

    def __call__(self, shape: Shape, /) -> int:
        return charge_of(shape).get(self.resource, 0)

    def __hash__(self) -> int:
        return hash(self.resource)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Charged) and other.resource == self.resource


def scaled(resource: str, column: Numbers) -> Numbers:
    """A column of the cluster's in the unit of Charged."""
    return column * 1000 if resource == GPU else column


def copies(shape: Shape, free: Callable[[str], Numbers]) -> Numbers:
    """`free` gives a resource's column, in the unit of Charged."""
    counts = [np.floor(free(resource) / amount) for resource, amount in charge_of(shape).items()]
    most: Numbers = np.maximum(np.minimum.reduce(counts), 0)
    return np.minimum(most, 1) if _one_to_a_node(shape) else most


def _one_to_a_node(shape: Shape) -> bool:
    family = shape.family
    return bool(family.ports) or any(
        term.anti
        and not term.weight
        and term.key == "kubernetes.io/hostname"
        and family.namespace in term.namespaces
        and term.selector is not None
        and term.selector.matches(family.labels)
        for term in family.affinity_terms
    )
