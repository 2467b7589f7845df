"""Numbers for shapes, so that a sum over many pods is a lookup in an array."""

from collections.abc import Hashable

import numpy as np

from podyard_service.engine.cache import Cache
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.view import Weigh

_CACHED_WEIGHS = 256


class ShapeIds:
    """Gives each shape an id from 1 up, and says what a pod of each id weighs. Id 0 is no pod.

    Jobs that are alike share an id, so a weigh must not read a shape's job or its time limit.

    Invariants:
    - `shapes[id - 1]` is a shape with that id. It may be of pods that have left since.
    - An entry of `_weights` may lack the newest ids.
    """

    def __init__(self) -> None:
        self.shapes: list[Shape] = []
        self.has_failed = False  # a weigh has raised, perhaps on a shape that no pod has any more
        self._ids: dict[Hashable, int] = {}
        self._weights: Cache[Weigh, Numbers] = Cache(_CACHED_WEIGHS)

    def of(self, shape: Shape) -> int:
        key = shape.ranking_shape or shape, shape.queue_name
        id = self._ids.get(key)
        if id is None:
            if shape.job:  # which must be freed when it is removed
                jobless = shape.scheduling_class._replace(job=None)
                shape = Shape(shape.family, shape.resources, jobless, shape.ranking_shape)
            self.shapes.append(shape)
            id = self._ids[key] = len(self.shapes)
        return id

    def weights(self, weigh: Weigh) -> Numbers:
        """What a pod weighs, by id."""
        known = self._weights.get_or_build(weigh, lambda: np.zeros(1))
        if len(known) <= len(self.shapes):
            try:
                known = np.append(known, _weigh_all(weigh, self.shapes[len(known) - 1 :]))
            except Exception:
                self.has_failed = True
                raise
            self._weights[weigh] = known
        return known

    def is_worn_out(self, slots: int) -> bool:
        """Whether a table with so many slots should number its shapes afresh."""
        return self.has_failed or len(self.shapes) > 2 * slots + 1024


def _weigh_all(weigh: Weigh, shapes: list[Shape]) -> Numbers:
    """Each shape's weight. A Count is asked only once for each family."""
    if isinstance(weigh, Count):
        families: set[Family] = {shape.family for shape in shapes}
        by_family = {family: weigh.weigh(family) for family in families}
        return np.array([by_family[shape.family] for shape in shapes], float)
    return np.array([weigh(shape) for shape in shapes], float)
