"""How evenly tenants share the cluster at one moment."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from math import fsum, prod

from podyard_service.engine.model.queue import QueueUsage


def entitlements(queues: Mapping[str, QueueUsage], active: Collection[str]) -> dict[str, float]:
    """Each queue's part of the cluster by weight, among the branches that have work."""
    paths = {name: queues[name].path if name in queues else [] for name in active}
    weights: dict[str, int] = defaultdict(int)
    for queue in {queue for path in paths.values() for queue in path}:
        weights[queue.spec.parent] += queue.weight
    return {
        name: prod(queue.weight / weights[queue.spec.parent] for queue in path)
        for name, path in paths.items()
    }


def fairness(shares: Mapping[str, float], waiting: Collection[str]) -> float | None:
    """Jain's index over the tenants that wait, and those that hold more than one of them.

    A tenant that has all it wants with less than the others is no sign of unfairness. None if
    there is no contest.
    """
    if len(shares) < 2 or not waiting or not any(shares.values()):
        return None
    least = min(shares[tenant] for tenant in waiting)
    rivals = [share for tenant, share in shares.items() if tenant in waiting or share > least]
    return fsum(rivals) ** 2 / (len(rivals) * fsum(share**2 for share in rivals))
