"""A pod's charge: its requests as queues count them, with GPUs in thousandths.

That unit lets a share of a GPU and a whole one add up.
"""

from collections.abc import Mapping
from typing import NamedTuple

from podyard_service.engine.model.resources import Amounts
from podyard_service.engine.model.shape import Shape

GPU = "nvidia.com/gpu"
GPU_MODEL_LABEL = "nvidia.com/gpu.product"
WHOLE_GPU = 1000  # in thousandths

Charge = Mapping[str, int]


def in_thousandths(amounts: Amounts) -> Amounts:
    """The same amounts, with GPUs in thousandths."""
    if GPU not in amounts:
        return amounts
    return amounts | {GPU: amounts[GPU] * WHOLE_GPU}


def charge_of(shape: Shape) -> Charge:
    if share := shape.family.gpu_share:
        return shape.requests | {GPU: share}
    return in_thousandths(shape.requests)


class Charged(NamedTuple):
    """A weigh: a pod's charge in one resource."""

    resource: str

    def __call__(self, shape: Shape, /) -> int:
        return charge_of(shape).get(self.resource, 0)
