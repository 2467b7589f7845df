"""How long the three sub-queues are, and which pods are first in each, without a full scan."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from podyard_service.engine.heap import Heap
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue

_FIRST_PODS = 5
_MOST_COUNTED = 20_000  # shapes, families or pods that one pass counts
_MOST_SEARCHED = 2_000  # entries at the front of a sub-queue that are searched for visible pods

_Namespaces = Collection[str] | None  # None for all


class SubQueueSummary(NamedTuple):
    """One sub-queue at a glance."""

    length: int | None  # None if counting the pods of some namespaces would take too long
    first: list[Pod]


def summarise(queue: SchedulingQueue, namespaces: _Namespaces) -> dict[SubQueue, SubQueueSummary]:
    """Each sub-queue, as far as its pods are in these namespaces."""
    groups = queue.parked_groups()
    parked = [
        group.pods for group in islice(groups, _MOST_COUNTED) if _is_in(group.first, namespaces)
    ]
    has_all_parked = next(groups, None) is None
    members = islice(queue.extender_queue.members, _MOST_SEARCHED)
    asking = sorted((pod for pod in members if pod.sub_queue is SubQueue.ACTIVE), key=_rank)
    fronts = {
        SubQueue.ACTIVE: _by_rank(queue.active_heaps(), asking),
        SubQueue.BACKOFF: queue.backoff.front(_MOST_SEARCHED),
        SubQueue.UNSCHEDULABLE: _by_rank(parked),
    }
    if namespaces is None:
        lengths = queue.lengths()
    else:
        lengths = _lengths_within(queue, namespaces, parked if has_all_parked else None)
    summaries = {}
    for sub_queue, front in fronts.items():
        visible = (pod for pod in islice(front, _MOST_SEARCHED) if _is_in(pod, namespaces))
        first = list(islice(visible, _FIRST_PODS))
        summaries[sub_queue] = SubQueueSummary(lengths.get(sub_queue), first)
    return summaries


def _lengths_within(
    queue: SchedulingQueue, namespaces: Collection[str], parked: list[Heap[int, Pod]] | None
) -> dict[SubQueue, int]:
    """The lengths that can be counted quickly. `parked` has all groups of these namespaces."""
    lengths = {}
    if parked is not None:
        lengths[SubQueue.UNSCHEDULABLE] = sum(map(len, parked))
    if len(queue.backoff) <= _MOST_COUNTED:
        lengths[SubQueue.BACKOFF] = sum(_is_in(pod, namespaces) for pod in queue.backoff)
    families = queue.waiting_by_family
    if len(lengths) == 2 and len(families) <= _MOST_COUNTED:
        waiting = sum(pods for family, pods in families.items() if family.namespace in namespaces)
        lengths[SubQueue.ACTIVE] = waiting - sum(lengths.values())
    return lengths


def _by_rank(heaps: list[Heap[int, Pod]], more: Sequence[Pod] = ()) -> Iterable[Pod]:
    """The fronts of the leading heaps, merged with `more`, which is in order of rank."""
    ranked = [(first.rank, heap) for heap in heaps if (first := heap.first())]
    leading = heapq.nsmallest(10 * _FIRST_PODS, ranked)
    return heapq.merge(*(heap.front(_MOST_SEARCHED) for _, heap in leading), more, key=_rank)


def _rank(pod: Pod) -> int:
    return pod.rank


def _is_in(pod: Pod, namespaces: _Namespaces) -> bool:
    return namespaces is None or pod.shape.namespace in namespaces
