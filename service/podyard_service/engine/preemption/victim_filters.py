"""Weighs that say which bound pods a search may take, or should spare."""

from dataclasses import dataclass

from podyard_service.engine.model.job import Job
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import QueueTree


@dataclass(frozen=True)
class OfQueues:
    queue_names: frozenset[str]

    def __call__(self, shape: Shape, /) -> int:
        return shape.queue_name in self.queue_names


@dataclass(frozen=True)
class Members:
    jobs: frozenset[Job]

    def __call__(self, shape: Shape, /) -> int:
        return shape.job in self.jobs


@dataclass(frozen=True)
class MinimumRun:
    queue_tree: QueueTree
    version: int  # of the tree, since results are kept

    def __call__(self, shape: Shape, /) -> int:
        return max(each.spec.min_run_seconds for each in self.queue_tree.queue_of(shape).path)


class Lent:
    """The pods that `taker` may reclaim from. It holds for one search only."""

    def __init__(self, queue_tree: QueueTree, taker: Shape) -> None:
        self._queue_tree = queue_tree
        self._taker = taker
        self._known: dict[tuple[str, bool, frozenset[str]], bool] = {}

    def __call__(self, shape: Shape, /) -> int:
        key = shape.queue_name, shape.uses_gpus, frozenset(shape.requests)
        if key not in self._known:
            self._known[key] = self._queue_tree.may_reclaim(self._taker, shape)
        return self._known[key]
