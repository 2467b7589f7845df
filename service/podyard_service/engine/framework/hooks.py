"""Further hooks, which only built-in plugins have. A plugin or a rule opts in by a base class.

They are no attributes of `Plugin`, `Filter` and `Scorer`, so that they can change between releases
and cannot clash with the attributes of an installed plugin.
"""

from collections.abc import Iterable

from podyard._internal.kinds import ApiObject
from podyard_service.engine.framework.interface import Rejection
from podyard_service.engine.model.resources import Amounts
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View


class NeedsResources:
    """A filter that rejects every node that has less than `needs` free.

    That lets the engine rule out wake-ups and preemptions without running the filter.
    """

    needs: Amounts
    needs_only = True  # it rejects no other node


class AlikeForAllSizes:
    """A plugin that reads of a shape only its family and its amounts, so `FirstTry` can serve it.

    Shapes of one family that request the same resources get the same kinds of rule from it. The
    `needs` of its filter are the shape's requests for some of those resources.
    """


class ScoresAnySize:
    """A scorer of Reach.OWN_PODS that also serves other shapes that request the same resources."""

    def score_size(self, view: View, shape: Shape) -> Numbers:
        """What `score` would give for that shape.

        It reads nodes only through the view's `take` and `added`, from columns that shapes share.
        """
        raise NotImplementedError


class NarrowsNodes:
    """A filter with a rejection that comes before every other filter's, as a PreFilter's does."""

    prefilter_rejection: Rejection | None = None


class ReservesObjects:
    """A filter that changes objects when its pod is bound, as kube-scheduler's Reserve does."""

    def reserve(self, row: int) -> Iterable[ApiObject]:
        """Changed copies of objects, to be stored in the commit that binds the pod to this row."""
        raise NotImplementedError


class PicksDevice:
    """A scorer that also chooses the GPU for a pod that takes a share of one."""

    def device(self, row: int) -> int | None:
        """The GPU's index on the row's node; or -1 for any unused GPU; or None for no wish."""
        raise NotImplementedError


class ReadsGpuDemand:
    """A plugin whose scorer reads `Cluster.gpu_demand`, which its profile's pods then feed."""
