"""When a reclaim would only hand the room to a pod that is then reclaimed in turn."""

from collections.abc import Sequence

from podyard.v1 import pod_pb2
from podyard_service.engine.model.pod import KEPT_VICTIMS, Pod
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue


def would_lose_reclaim_to(pods: Sequence[Pod], queue: SchedulingQueue) -> Pod | None:
    """The waiting pod because of which these pods must not reclaim again, if there is one.

    Small work reclaims its queue's guarantee. Larger work of that queue takes the room by priority,
    now borrows, and is reclaimed by another queue, where the same happens. That would never end.
    So work that has evicted one victim twice does not reclaim while a higher pod of its queue waits
    that was itself reclaimed.
    """
    victims = [name for pod in pods for name in pod.victims]
    forgotten = any(len(pod.victims) == KEPT_VICTIMS for pod in pods)
    if len(set(victims)) == len(victims) and not forgotten:
        return None
    own = pods[0].shape
    for other, _, _ in queue.parked_groups():
        outranks = other.shape.queue_name == own.queue_name and other.shape.priority > own.priority
        if outranks and _was_reclaimed(other):
            return other
    return None


def _was_reclaimed(pod: Pod) -> bool:
    """Whether a waiting pod, or another member of its gang, lost its last attempt to a reclaim."""
    job = pod.shape.job
    pods = job.live_pods if job and job.gang_waiting else [pod]
    return any(each.attempts[-1].cause == pod_pb2.CAUSE_RECLAIMED for each in pods if each.attempts)
