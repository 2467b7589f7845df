"""Resources as the simulator counts them: GPUs in thousandths, and no count of pods."""

from collections import Counter
from collections.abc import Iterable, Mapping

from podyard_service.engine.model.charges import GPU, in_thousandths
from podyard_service.engine.model.node import Node

_FIRST = ("cpu", "memory", GPU)


def capacity_of(nodes: Iterable[Node]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for node in nodes:
        total.update(in_thousandths(node.allocatable))
    order = dict.fromkeys([*_FIRST, *sorted(total)])
    return {name: total[name] for name in order if total[name] > 0 and name != "pods"}


def fractions(used: Mapping[str, float], capacity: Mapping[str, int]) -> dict[str, float]:
    """The used part of each resource, under the names that results use."""
    return {
        "gpu" if name == GPU else name: used.get(name, 0) / amount
        for name, amount in capacity.items()
    }
