"""How a queue and its owners fare, as the API shows it."""

from collections.abc import Iterator

from podyard.quantity import format_quantity
from podyard.v1.objects_pb2 import OwnerStatus, QueueStatus
from podyard_service.engine.model.charges import GPU, WHOLE_GPU
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.parts import Parts


def queue_status(parts: Parts, queue: QueueUsage, now: float | None) -> QueueStatus:
    """A queue's status without its owners. It has the past share only if `now` is given."""
    tree = parts.cluster.queue_tree
    return QueueStatus(
        used=_quantities(queue),
        dominant_share=tree.dominant_share(queue),
        waiting_pods=sum(parts.queue.length_of(each.name) for each in tree.leaves(queue)),
        past_share=None if now is None else _past_share(parts, queue, now),
    )


def owner_statuses(parts: Parts, queue: QueueUsage, now: float) -> Iterator[OwnerStatus]:
    """The status of each owner who has present or past use in a queue that tells owners apart."""
    for owner, account in (queue.owners or {}).items():
        used, past_share = _quantities(account), _past_share(parts, account, now)
        if used or past_share:
            share = parts.cluster.queue_tree.dominant_share(account)
            yield OwnerStatus(name=owner, used=used, dominant_share=share, past_share=past_share)


def _past_share(parts: Parts, usage: QueueUsage, now: float) -> float | None:
    if not usage.half_life:
        return None
    return parts.cluster.queue_tree.past_share(parts.past_use.of(usage, now))


def _quantities(usage: QueueUsage) -> dict[str, str]:
    return {
        name: f"{amount / WHOLE_GPU:g}" if name == GPU else format_quantity(name, amount)
        for name, amount in usage.used.items()
        if amount
    }
