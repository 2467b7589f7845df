"""The cost of a preemption, and a lower bound on it for each node, from resources alone."""

from enum import IntEnum

import numpy as np

from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.state.bound_pods import PRIORITY_OFFSET, BoundPodMatrix
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import View

_FIRST_SLOTS = 10


class Cost(IntEnum):
    """The rows of an array of costs, which has a column for each node.

    They are kube-scheduler's criteria, in its order: the first in which two nodes differ decides,
    and the lesser wins.
    """

    VIOLATIONS = 0  # victims that break a disruption budget; infinite where no eviction helps
    TOP_PRIORITY = 1  # the highest of the victims' priorities
    PRIORITY_SUM = 2  # the sum of their priorities, each with PRIORITY_OFFSET
    VICTIMS = 3  # how many they are
    AGE = 4  # minus the earliest start among those of the highest priority


def cost_bounds(rules: PreparedRules, bound_pods: BoundPodMatrix, rows: Rows | None) -> Numbers:
    """A lower bound on the costs of each of these rows, or of all rows for None.

    Finding every node's victims runs the filters many times, although most nodes cannot win. The
    bound needs no filter, only that victims must free what is lacking. So the most important
    victim is no less important than the pod at which the least important pods add up to that, and
    the victims are no fewer than if each were as large as the largest.
    """
    view = rules.everywhere if rows is None else View(rows)
    depth, width = bound_pods.ids.shape
    if not depth:
        return np.full((len(Cost), view.size), np.inf)
    with_nominees = rules.views_to_check(view)[0]
    slot = np.zeros(view.size, np.intp)  # the first up to which the pods free enough of everything
    allowed = ~view.take(rules.ruled_out)  # a spare row lacks everything, and would need all sums
    shortages = []
    for resource, amount in rules.needs().items():
        lacking = amount - view.take(rules.cluster.free(resource))
        lacking += with_nominees.added(Requested(resource))
        if np.count_nonzero((lacking > 0) & allowed):
            sums = bound_pods.sums(resource)
            lacking -= view.take(sums.terminating)
            cumulative = sums.cumulative if rows is None else sums.cumulative.take(rows, 1)
            np.maximum(slot, _slots_short(cumulative, lacking), out=slot)
            shortages.append((lacking, sums.largest))

    nodes = np.arange(width) if rows is None else rows
    cells = np.minimum(slot, depth - 1) * width + nodes  # that slot, in a flattened matrix
    victims = view.filled(0)
    for lacking, largest in shortages:
        np.maximum(victims, np.ceil(lacking / largest.take(cells)), out=victims)
    top_priority = bound_pods.priority.take(cells)
    of_other_victims = (victims - 1) * view.take(bound_pods.least_priority)

    costs = np.zeros((len(Cost), view.size))
    costs[Cost.TOP_PRIORITY] = top_priority
    costs[Cost.PRIORITY_SUM] = top_priority + PRIORITY_OFFSET + of_other_victims
    costs[Cost.VICTIMS] = victims
    costs[Cost.AGE] = -bound_pods.start.take(cells)
    # Where no resource is lacking, the bound says nothing.
    costs[Cost.TOP_PRIORITY :, (victims == 0).nonzero()[0]] = -np.inf
    impossible = (slot == depth) | (top_priority == np.inf)
    np.putmask(costs[Cost.VIOLATIONS], impossible, np.inf)
    return costs


def could_make_room(rules: PreparedRules, row: int) -> bool:
    """Whether one node would have what is needed without its lower and its terminating pods."""
    node, priority = rules.cluster.rows[row], rules.shape.priority
    if node is None or rules.ruled_out[row]:
        return False
    for resource, lacking in rules.lacking(row).items():
        for pod in node.pods:
            if pod.shape.priority < priority or pod.shape.family.flags.terminating:
                lacking -= pod.shape.requests.get(resource, 0)
                if lacking <= 0:
                    break
        else:
            return False
    return True


def at_most(costs: Numbers, limit: Numbers) -> Mask:
    """Which nodes cost no more than `limit`, by the first criterion in which they differ."""
    last, *earlier = reversed(Cost)
    within: Mask = costs[last] <= limit[last]
    for criterion in earlier:
        cost, bound = costs[criterion], limit[criterion]
        within = (cost < bound) | ((cost == bound) & within)
    return within


def _slots_short(cumulative: Numbers, lacking: Numbers) -> Rows:
    """For each node, at how many slots the cumulative sum is still less than what is lacking.

    The first few slots settle that for most nodes, so only the other nodes are read in full.
    """
    short = cumulative[:_FIRST_SLOTS] < lacking
    slots: Rows = np.add.reduce(short.view(np.uint8), 0, np.uint8).astype(np.intp)
    if len(deep := short[-1].nonzero()[0]):
        slots[deep] = np.count_nonzero(cumulative.take(deep, 1) < lacking[deep], axis=0)
    return slots
