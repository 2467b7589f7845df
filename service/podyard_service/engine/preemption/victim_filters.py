"""Weighs that say which bound pods a search for victims may take, or should spare."""

from dataclasses import dataclass
from typing import NamedTuple

from podyard_service.engine.model.job import Job
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.view import Weigh


class EvictionLimit(NamedTuple):
    """A disruption budget, or a gang's spare members, as a search for victims sees it."""

    pods: Weigh  # positive for the pods that it covers
    allowed: int  # each victim on a node beyond so many is a violation


@dataclass(frozen=True)
class OfQueues:
    """A weigh that is 1 for the pods of these queues."""

    queue_names: frozenset[str]

    def __call__(self, shape: Shape, /) -> int:
        return shape.queue_name in self.queue_names


@dataclass(frozen=True)
class OfJobs:
    """A weigh that is 1 for the pods of these jobs."""

    jobs: frozenset[Job]

    def __call__(self, shape: Shape, /) -> int:
        return shape.job in self.jobs


@dataclass(frozen=True)
class MinimumRun:
    """A weigh: the seconds for which a pod's queues keep it from being reclaimed."""

    queue_tree: QueueTree
    generation: int  # of the tree, since a weigh's results are cached

    def __call__(self, shape: Shape, /) -> int:
        return max(each.spec.min_run_seconds for each in self.queue_tree.queue_of(shape).path)


class Reclaimable:
    """A weigh that is 1 for the pods that `preemptor` may evict to get its queue's guarantee.

    The answers depend on what the queues use now, so an instance serves one search only.
    """

    def __init__(self, queue_tree: QueueTree, preemptor: Shape) -> None:
        self._queue_tree = queue_tree
        self._preemptor = preemptor
        self._known: dict[tuple[str, bool, frozenset[str]], bool] = {}

    def __call__(self, shape: Shape, /) -> int:
        key = shape.queue_name, shape.uses_gpus, frozenset(shape.requests)
        if key not in self._known:
            self._known[key] = self._queue_tree.may_reclaim(self._preemptor, shape)
        return self._known[key]
