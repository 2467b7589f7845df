"""Queues in the order of their tree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from podyard.v1.objects_pb2 import OwnerStatus, Queue, QueueStatus
from podyard_cli.showing.summaries import joined


def tree(queues: Iterable[Queue], top: str = "") -> Iterator[tuple[int, Queue]]:
    """Each queue with its depth, before its children.

    With `top`, only that queue and those below it.
    """
    by_name = {queue.metadata.name: queue for queue in queues}
    children: defaultdict[str, list[str]] = defaultdict(list)
    for name, queue in sorted(by_name.items(), reverse=True):
        children[queue.spec.parent if queue.spec.parent in by_name else ""].append(name)
    roots = [top] if top else children[""]
    stack = [(0, name) for name in roots]
    while stack:
        depth, name = stack.pop()
        yield depth, by_name[name]
        stack += ((depth + 1, child) for child in children[name])


def queue_cells(queue: Queue) -> dict[str, str]:
    spec = queue.spec
    status = queue.status
    return {
        "PARENT": spec.parent,
        "WEIGHT": str(spec.weight or 1),
        "GUARANTEE": joined(spec.guarantee),
        "LIMIT": joined(spec.limit),
        "USED": joined(status.used),
        "SHARE": f"{status.dominant_share:.1%}",
        "PAST": past_share_text(status),
        "WAITING": str(status.waiting_pods),
    }


def past_share_text(status: QueueStatus | OwnerStatus) -> str:
    """The past share as a percentage, or nothing if past use does not count."""
    return f"{status.past_share:.1%}" if status.HasField("past_share") else ""
