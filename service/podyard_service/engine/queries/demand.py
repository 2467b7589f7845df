"""The work that waits for lack of nodes, by shape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from podyard_service.engine.core import Engine
from podyard_service.engine.jobs.controller import holdup
from podyard_service.engine.jobs.gangs import min_members_of
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.model.status_reason import NO_REASON, StatusReason
from podyard_service.engine.state.queue_tree import QueueTree


@dataclass(slots=True)
class Demand:
    """Later steps change nothing that is read from it."""

    shape: Shape
    count: int
    since: float
    status_reason: StatusReason
    at_once: int = 0  # how many of them a gang needs in order to start
    domain: str = ""  # to which a gang under way is confined


def demand_of(engine: Engine) -> list[Demand]:
    """In order of rank. It visits each parked shape, not each pod, and changes nothing."""
    demands: dict[Shape, Demand] = {}
    together: dict[Job | Shape, list[Demand]] = {}
    lines = [
        each for tenant in engine.queue.tenants.by_queue.values() for each in tenant.parked.groups()
    ]
    lines.sort(key=lambda each: each[0].rank)
    for head, line, diagnosis in lines:
        shape, status_reason = (
            head.shape,
            diagnosis.status_reason if diagnosis else head.status_reason,
        )
        if head.nominated or status_reason.reason != "Unschedulable":
            continue
        since = _waiting_since(head)
        if head.attempts:  # it is the first by rank, but may have come back only now
            since = min(since, _waiting_since(next(iter(line))))
        if demand := demands.get(shape):
            demand.count += len(line)
            demand.since = min(demand.since, since)
        else:
            demand = demands[shape] = Demand(shape, len(line), since, status_reason)
            together.setdefault(shape.job or shape, []).append(demand)
    found, allowance = [], _Allowance(engine.cluster.queue_tree)
    for owner, group in together.items():
        if isinstance(owner, Job):
            if holdup(owner):
                continue
            if owner.is_gang:
                _mark_gang(owner, group)
            else:
                _add_unmade(engine, owner, group)
        found += allowance.grant(group) if engine.cluster.queue_tree.limited else group
    return found


def _waiting_since(pod: Pod) -> float:
    return (pod.attempts[-1].ended_at if pod.attempts else None) or pod.created_at


def _mark_gang(job: Job, demands: list[Demand]) -> None:
    if job.gang_started:
        for demand in demands:
            demand.domain = job.status.rendezvous.domain
    elif len(job.ready_pods) == len(job.live_pods) and (
        len(demands) == 1 or job.min_members == job.size
    ):
        for demand in demands:
            demand.at_once = min(demand.count, job.min_members)
    else:
        core = Counter(pod.shape for pod in min_members_of(job) if not pod.nominated)
        for demand in demands:
            demand.at_once = min(demand.count, core[demand.shape])


def _add_unmade(engine: Engine, job: Job, demands: list[Demand]) -> None:
    """An array has one pod in line. The tasks behind it would start too, if there were room."""
    cap = job.spec.parallelism
    by_shape, since = (
        {demand.shape: demand for demand in demands},
        min(demand.since for demand in demands),
    )
    for index, count in job.uncreated(max(cap - len(job.live_pods), 0) if cap else job.size):
        template, scheduling_class = job.task(index)
        shape = engine.pods.catalog.shape(
            template.parsed.family, template.resources, scheduling_class
        )
        if shape not in by_shape:
            by_shape[shape] = Demand(shape, 0, since, NO_REASON)
            demands.append(by_shape[shape])
        by_shape[shape].count += count


class _Allowance:
    """What is left under the queues' limits. A node for anything beyond it would stand idle."""

    def __init__(self, queue_tree: QueueTree) -> None:
        self._queue_tree = queue_tree
        self._granted: Counter[tuple[QueueUsage, str]] = Counter()

    def grant(self, demands: list[Demand]) -> list[Demand]:
        """Cut down one job's wants, or one shape's. A gang gets its minimum or nothing."""
        core: Counter[tuple[QueueUsage, str]] = Counter()
        for demand in demands:
            for limit, amount in self._charges(demand.shape) if demand.at_once else ():
                core[limit] += amount * demand.at_once
        if core:
            if any(amount > self._left(*limit) for limit, amount in core.items()):
                return []
            self._granted.update(core)
        for demand in demands:
            more, charges = demand.count - demand.at_once, list(self._charges(demand.shape))
            for limit, amount in charges:
                more = min(more, self._left(*limit) // amount)
            for limit, amount in charges:
                self._granted[limit] += amount * more
            demand.count = demand.at_once + more
        return [demand for demand in demands if demand.count]

    def _charges(self, shape: Shape) -> Iterator[tuple[tuple[QueueUsage, str], int]]:
        charge = charge_of(shape)
        for share in self._queue_tree.queue_of(shape).path:
            for resource in share.limit:
                if amount := charge.get(resource):
                    yield (share, resource), amount

    def _left(self, share: QueueUsage, resource: str) -> int:
        taken = share.used.get(resource, 0) + self._granted[share, resource]
        return max(share.limit[resource] - taken, 0)
