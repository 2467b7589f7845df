"""Demand: the work that waits for lack of nodes, by shape, as an autoscaler wants to know it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from podyard_service.engine.jobs.controller import blocking_reason
from podyard_service.engine.jobs.gangs import min_members_of
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.model.status_reason import NO_REASON, Reason, StatusReason
from podyard_service.engine.parts import Parts
from podyard_service.engine.state.queue_tree import QueueTree

_Limit = tuple[QueueUsage, str]  # a queue, and a resource that it limits


@dataclass(slots=True)
class Demand:
    """The waiting pods of one shape. It may be read after the engine has gone on."""

    shape: Shape
    count: int
    since: float  # when the first of them began to wait
    status_reason: StatusReason
    at_once: int = 0  # how many of them a gang needs in order to start
    domain: str = ""  # to which a gang that has started is confined


def demand_of(parts: Parts) -> list[Demand]:
    """All demand, in order of rank. It visits each parked shape, not each pod."""
    by_work: dict[Job | Shape, list[Demand]] = {}  # a job's demands are judged together
    for demand in _parked_shapes(parts):
        by_work.setdefault(demand.shape.job or demand.shape, []).append(demand)
    tree = parts.cluster.queue_tree
    allowance = _Allowance(tree)
    found = []
    for work, demands in by_work.items():
        if isinstance(work, Job):
            if blocking_reason(work):
                continue
            if work.is_gang:
                _describe_gang(work, demands)
            else:
                _add_uncreated(parts, work, demands)
        found += allowance.grant(demands) if tree.limited else demands
    return found


def _parked_shapes(parts: Parts) -> list[Demand]:
    """The parked pods that no node can take, and that are not nominated."""
    demands: dict[Shape, Demand] = {}
    for first, pods, diagnosis in sorted(parts.queue.parked_groups(), key=lambda g: g.first.rank):
        reason = diagnosis.status_reason if diagnosis else first.status_reason
        if first.nominated or reason.reason is not Reason.UNSCHEDULABLE:
            continue
        since = _waiting_since(first)
        if first.attempts:  # it is the first by rank, but may have come back only now
            since = min(since, _waiting_since(next(iter(pods))))
        if demand := demands.get(first.shape):
            demand.count += len(pods)
            demand.since = min(demand.since, since)
        else:
            demands[first.shape] = Demand(first.shape, len(pods), since, reason)
    return list(demands.values())


def _waiting_since(pod: Pod) -> float:
    ended_at = pod.attempts[-1].ended_at if pod.attempts else None
    return ended_at or pod.created_at


def _describe_gang(job: Job, demands: list[Demand]) -> None:
    """Fill in `domain` for a gang that has started, and `at_once` for one that has not."""
    if job.gang_started:
        for demand in demands:
            demand.domain = job.status.rendezvous.domain
        return
    all_ready = len(job.ready_pods) == len(job.live_pods)
    if all_ready and (len(demands) == 1 or job.min_members == job.size):
        for demand in demands:  # this needs no look at the members
            demand.at_once = min(demand.count, job.min_members)
    else:
        needed = Counter(pod.shape for pod in min_members_of(job) if not pod.nominated)
        for demand in demands:
            demand.at_once = min(demand.count, needed[demand.shape])


def _add_uncreated(parts: Parts, job: Job, demands: list[Demand]) -> None:
    """Add an array's tasks that have no pod yet, but would start too if there were room."""
    most = job.size
    if job.spec.parallelism:
        most = max(job.spec.parallelism - len(job.live_pods), 0)
    by_shape = {demand.shape: demand for demand in demands}
    since = min(demand.since for demand in demands)
    for index, count in job.uncreated(most):
        template, scheduling_class = job.task(index)
        shape = parts.catalog.shape(template.parsed.family, template.resources, scheduling_class)
        if shape not in by_shape:
            by_shape[shape] = Demand(shape, 0, since, NO_REASON)
            demands.append(by_shape[shape])
        by_shape[shape].count += count


class _Allowance:
    """What is left under the queues' limits. A node for anything beyond it would stand idle."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._granted: Counter[_Limit] = Counter()

    def grant(self, demands: list[Demand]) -> list[Demand]:
        """Cut one job's demands, or one shape's, to fit. A gang gets its minimum or nothing."""
        minimum: Counter[_Limit] = Counter()
        for demand in demands:
            if demand.at_once:
                for limit, amount in self._charges(demand.shape):
                    minimum[limit] += amount * demand.at_once
        if any(amount > self._left(limit) for limit, amount in minimum.items()):
            return []
        self._granted.update(minimum)
        for demand in demands:
            charges = list(self._charges(demand.shape))
            more = demand.count - demand.at_once
            for limit, amount in charges:
                more = min(more, self._left(limit) // amount)
            for limit, amount in charges:
                self._granted[limit] += amount * more
            demand.count = demand.at_once + more
        return [demand for demand in demands if demand.count]

    def _charges(self, shape: Shape) -> Iterator[tuple[_Limit, int]]:
        """What one pod counts against each limit that applies to it."""
        charge = charge_of(shape)
        for queue in self._tree.account_of(shape).path:
            for resource in queue.limit:
                if amount := charge.get(resource):
                    yield (queue, resource), amount

    def _left(self, limit: _Limit) -> int:
        queue, resource = limit
        taken = queue.used.get(resource, 0) + self._granted[limit]
        return max(queue.limit[resource] - taken, 0)
