"""BalancedResourceAllocation: prefers nodes whose CPU, memory and disks would be equally full."""

from collections.abc import Callable, Sequence

import numpy as np

from podyard_service.engine.framework.interface import Context, Plugin, Reach, Scorer
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View
from podyard_service.plugins.classic.requested import cpu_and_memory
from podyard_service.plugins.volumes import MaxPDVolumeCount

_Pressure = Callable[[View], tuple[Numbers, Numbers]]


class BalancedResourceAllocation(Plugin):
    """Scores nodes from 0 to 10 by the balance of CPU, memory and perhaps attached disks."""

    name = "BalancedResourceAllocation"

    def __init__(self, limits: Sequence[MaxPDVolumeCount] = ()) -> None:
        """The last of `limits` that concerns the pod gives the third fraction."""
        self._limits = limits

    def scorer(self, context: Context) -> Scorer:
        pressures = (each.pressure(context) for each in reversed(self._limits))
        return _Balance(context, next(filter(None, pressures), None))


class _Balance(Scorer):
    """Scores by the gap between two fractions in use, or by the variance of three.

    The operations keep kube-scheduler's order, since the result is cut to a whole number.
    """

    reach = Reach.OWN_PODS

    def __init__(self, context: Context, pressure: _Pressure | None) -> None:
        self._shape = context.shape
        self._usages = cpu_and_memory(context.cluster)
        self._pressure = pressure

    def score(self, view: View) -> Numbers:
        cpu, memory = (
            np.where(view.take(usage.offered), usage.fraction(view, self._shape), 1.0)
            for usage in self._usages
        )
        gap = np.abs(cpu - memory)
        fullest = np.maximum(cpu, memory)
        if self._pressure:
            new, room = self._pressure(view)
            disks = new / np.maximum(room, 1)
            mean = (cpu + memory + disks) / 3
            variance = ((cpu - mean) ** 2 + (memory - mean) ** 2 + (disks - mean) ** 2) / 3
            gap = np.where(room > 0, variance, gap)
            fullest = np.maximum(fullest, disks * (room > 0))
        return np.where(fullest < 1, np.floor((1 - gap) * 10), 0.0)
