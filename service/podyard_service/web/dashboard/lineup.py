"""How long the three queues are, and who is first in each. No look visits all their pods."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from podyard_service.api.access.auth import Caller
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.queue.pod_heap import PodHeap
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.web.dashboard.access import Json, told

_SHOWN = 5
_MOST_SEEN = 20_000  # shapes, families or pods that one pass counts
_MOST_PASSED = 2_000  # entries at the front of a queue that are searched for the caller's pods


def lineup(queues: SchedulingQueue, caller: Caller) -> Json:
    """A submitter's counts are of its own namespaces, and None if finding them takes too long."""

    def own(pod: Pod) -> bool:
        return caller.has_namespace(pod.shape.namespace)

    wings = queues.tenants.by_queue.values()
    groups = (each for wing in wings for each in wing.parked.groups())
    parked = [line for head, line, _ in islice(groups, _MOST_SEEN) if own(head)]
    whole = next(groups, None) is None
    benched = [
        p for p in islice(queues.extender_queue.members, _MOST_PASSED) if p.sub_queue == "active"
    ]
    first = {
        SubQueue.ACTIVE: _by_rank([wing.active for wing in wings], own, benched),
        SubQueue.BACKOFF: _first(queues.backoff.front(_MOST_PASSED), own),
        SubQueue.UNSCHEDULABLE: _by_rank(parked, own),
    }
    if caller.is_submitter:
        counts = _own_counts(queues, caller, parked if whole else None)
    else:
        counts = queues.lengths()
    return {
        queue: {"count": counts.get(queue), "first": [pod_row(pod, caller) for pod in pods]}
        for queue, pods in first.items()
    }


def pod_row(pod: Pod, caller: Caller) -> Json:
    return {
        "namespace": pod.shape.namespace,
        "name": pod.name,
        "priority": pod.shape.priority,
        "requests": dict(pod.shape.requests),
        "phase": pod.phase,
        "node": pod.node.name if pod.node else "",
        "nominated": pod.nominated.name if pod.nominated else "",
        "created": pod.created_at,
        "until": pod.backoff_until,
        "message": told(caller, pod.status_reason.message),
    }


def _own_counts(
    queues: SchedulingQueue, caller: Caller, parked: list[PodHeap] | None
) -> dict[SubQueue, int]:
    own, pausing = caller.namespaces, queues.backoff
    counts = {}
    if parked is not None:
        counts[SubQueue.UNSCHEDULABLE] = sum(map(len, parked))
    if len(pausing) <= _MOST_SEEN:
        counts[SubQueue.BACKOFF] = sum(pod.shape.namespace in own for pod in pausing)
    if len(counts) == 2 and len(queues.waiting_by_family) <= _MOST_SEEN:
        waiting = sum(
            pods for family, pods in queues.waiting_by_family.items() if family.namespace in own
        )
        counts[SubQueue.ACTIVE] = waiting - sum(counts.values())
    return counts


def _by_rank(
    lines: list[PodHeap], own: Callable[[Pod], bool], more: Sequence[Pod] = ()
) -> list[Pod]:
    def rank(pod: Pod) -> int:
        return pod.rank

    def head(line: PodHeap) -> int:
        pod = line.head()
        return pod.rank if pod else 0

    leading = heapq.nsmallest(10 * _SHOWN, filter(None, lines), key=head)
    fronts = (line.front(_MOST_PASSED) for line in leading)
    return _first(heapq.merge(*fronts, sorted(more, key=rank), key=rank), own)


def _first(pods: Iterable[Pod], own: Callable[[Pod], bool]) -> list[Pod]:
    found: dict[Pod, None] = {}  # a pod that left and came back is in a heap twice
    for pod in filter(own, islice(pods, _MOST_PASSED)):
        found[pod] = None
        if len(found) == _SHOWN:
            break
    return list(found)
