"""The least that room for a pod could cost on each node, from its resources alone."""

import numpy as np

from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.state.bound_pods import PRIORITY_OFFSET, BoundPodMatrix
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import View

_FIRST_SLOTS = 10


def least_costs(rules: PreparedRules, bound_pods: BoundPodMatrix, rows: Rows | None) -> Numbers:
    """In the order of a Search's criteria, none is more than the true cost. None means all rows.

    Victims must free what is lacking. So the first of them is no less important than the pod at
    which the least important add up to that, and they are no fewer than if all were the largest.
    """
    view = rules.everywhere if rows is None else View(rows)
    depth, width = bound_pods.ids.shape
    if not depth:
        return np.full((5, view.size), np.inf)
    nominated = rules.views_to_check(view)[0]
    slot, lacks = np.zeros(view.size, np.intp), []
    for resource, amount in rules.needs().items():
        lacking = amount - view.take(rules.cluster.free(resource))
        lacking += nominated.added(Requested(resource))
        if lacking.max(initial=0) > 0:
            sums = bound_pods.sums(resource)
            lacking -= view.take(sums.exiting)
            running = sums.running if rows is None else sums.running.take(rows, 1)
            np.maximum(slot, _slots_short(running, lacking), out=slot)
            lacks.append((lacking, sums.largest))
    cells = np.minimum(slot, depth - 1) * width + (np.arange(width) if rows is None else rows)
    count = view.filled(0)
    for lacking, largest in lacks:
        np.maximum(count, np.ceil(lacking / largest.take(cells)), out=count)
    costs = np.zeros((5, view.size))
    costs[1], costs[3], costs[4] = (
        bound_pods.priority.take(cells),
        count,
        bound_pods.start.take(cells),
    )
    costs[4] *= -1
    impossible = (slot == depth) | (costs[1] == np.inf)
    costs[2] = costs[1] + PRIORITY_OFFSET + (count - 1) * view.take(bound_pods.least_priority)
    costs[1:, (count == 0).nonzero()[0]] = -np.inf
    np.putmask(costs[0], impossible, np.inf)
    return costs


def _slots_short(running: Numbers, lacking: Numbers) -> Rows:
    """How many slots fall short. The first few settle it for most nodes."""
    short = running[:_FIRST_SLOTS] < lacking
    slots: Rows = np.add.reduce(short.view(np.uint8), 0, np.uint8).astype(np.intp)
    if len(deep := short[-1].nonzero()[0]):
        slots[deep] = np.count_nonzero(running.take(deep, 1) < lacking[deep], axis=0)
    return slots


def at_most(costs: Numbers, limit: Numbers) -> Mask:
    """Which columns come no later than `limit`, by the first criterion in which they differ."""
    within: Mask = costs[-1] <= limit[-1]
    for criterion, bound in zip(costs[-2::-1], limit[-2::-1], strict=True):
        within = (criterion < bound) | ((criterion == bound) & within)
    return within
