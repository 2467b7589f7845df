"""Demand: the work that new nodes would start, as an autoscaler wants to know it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from operator import attrgetter, itemgetter

from podyard_service.engine.jobs.gangs import min_members_of
from podyard_service.engine.jobs.status import blocking_reason
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.model.status_reason import NO_REASON, Reason, StatusReason
from podyard_service.engine.parts import Parts
from podyard_service.engine.queries.placement_keys import PlacementKeys, constraints_of
from podyard_service.engine.queries.present_nodes import PresentNodes
from podyard_service.engine.slices import Slice, Sliced, in_batches
from podyard_service.engine.state.queue_tree import QueueTree

_Limit = tuple[QueueUsage, str]  # a queue, and a resource that it limits


@dataclass(slots=True)
class Demand:
    """Waiting pods that placement treats alike. It may be read after the engine has gone on."""

    shape: Shape  # of the first of them
    count: int
    since: float  # when the first of them began to wait
    status_reason: StatusReason
    job: Job | None  # None unless all are tasks of one job
    labels: Mapping[str, str]  # those that all of them have
    at_once: int = 0  # how many of them a gang needs in order to start
    domain: str = ""  # to which a gang that has started is confined

    @classmethod
    def of(cls, shape: Shape, count: int, since: float, status_reason: StatusReason) -> "Demand":
        return cls(shape, count, since, status_reason, shape.job, shape.family.labels)

    def absorb(self, other: "Demand") -> None:
        """Count the pods of another demand here too."""
        self.count += other.count
        self.at_once += other.at_once
        self.since = min(self.since, other.since)
        if other.job is not self.job:
            self.job = None
        if other.labels is not self.labels:
            self.labels = dict(self.labels.items() & other.labels.items())


def demand_of(parts: Parts, step: Slice) -> Sliced[list[Demand]]:
    """All demand, in order of rank. It visits each parked task, but no parked plain pod."""
    ranked: list[tuple[int, Demand]] = []
    for lots in _parked(parts):
        ranked += lots
        if not step.has_time():
            yield
    by_work: dict[Job | Shape, list[Demand]] = {}  # a job's demands are judged together
    families: set[Family] = set()
    for _, demand in sorted(ranked, key=itemgetter(0)):
        by_work.setdefault(demand.job or demand.shape, []).append(demand)
        families.add(demand.shape.family)
        constraints_of(demand.shape.family)  # it is slow the first time
        if not step.has_time():
            yield
    keys = PlacementKeys(parts.cluster, parts.profiles, families)
    nodes = PresentNodes(parts.cluster, parts.profiles)
    tree = parts.cluster.queue_tree
    room = _RoomUnderLimits(tree)
    merged: dict[Hashable, Demand] = {}
    for work, parked in by_work.items():
        if not step.has_time():
            yield
        job = work if isinstance(work, Job) and _has_own_entries(work) else None
        demands = _startable(parts, job, _by_shape(parked), keys, nodes)
        if tree.limited:
            demands = room.grant(demands)
        if job and job.is_gang:
            demands = _lacking_room(job, demands, nodes)
        for demand in demands:
            shape = demand.shape
            requests = frozenset(shape.requests.items())
            key = job, keys.of(shape.family), requests, shape.priority, shape.queue_name
            if (entry := merged.setdefault(key, demand)) is not demand:
                entry.absorb(demand)
    return list(merged.values())


def _has_own_entries(job: Job) -> bool:
    """Whether a job is told apart in the answer. One of a single task counts as a plain pod."""
    return job.size > 1 or job.is_gang


def _parked(parts: Parts) -> Iterator[Iterable[tuple[int, Demand]]]:
    """The parked pods that no node can take, and that are not nominated, in lots with their ranks.

    Each item takes little time, and the engine may go on between two.
    """
    for _, pods, diagnosis in list(parts.queue.parked_groups()):
        if not (first := pods.first()):
            continue
        reason = diagnosis.status_reason if diagnosis else first.status_reason
        if first.nominated or reason.reason is not Reason.UNSCHEDULABLE:
            continue
        if first.shape.job:
            yield from (_parked_tasks(some, reason) for some in in_batches(list(pods), 2000))
            continue
        since = _waiting_since(first)
        if first.attempts:  # it is the first by rank, but may have come back only now
            since = min(since, _waiting_since(next(iter(pods))))
        yield [(first.rank, Demand.of(first.shape, len(pods), since, reason))]


def _parked_tasks(pods: Iterable[Pod], reason: StatusReason) -> Iterator[tuple[int, Demand]]:
    """One parked group's tasks, whose jobs are alike. The jobs of a single task make one lot."""
    lots: dict[Shape | None, list[Pod]] = {}
    is_blocked = cache(blocking_reason)
    for pod in pods:
        if pod.sub_queue and (job := pod.shape.job) and not is_blocked(job):
            lots.setdefault(pod.shape if _has_own_entries(job) else None, []).append(pod)
    for shape, lot in lots.items():
        first = min(lot, key=attrgetter("rank"))
        demand = Demand.of(first.shape, len(lot), min(map(_waiting_since, lot)), reason)
        if shape is None and len(lot) > 1:
            demand.job = None
        yield first.rank, demand


def _by_shape(demands: list[Demand]) -> list[Demand]:
    """One demand for each shape. A shape may be parked in several groups."""
    found: dict[Shape, Demand] = {}
    for demand in demands:
        if (earlier := found.setdefault(demand.shape, demand)) is not demand:
            earlier.absorb(demand)
    return list(found.values())


def _startable(
    parts: Parts, job: Job | None, demands: list[Demand], keys: PlacementKeys, nodes: PresentNodes
) -> list[Demand]:
    """What new nodes would start of one job's parked pods and later tasks, or of one shape's."""
    helped = [demand for demand in demands if nodes.new_node_may_help(demand.shape)]
    if job and job.is_gang:
        _describe_gang(job, demands)
        if sum(each.at_once for each in helped) < sum(each.at_once for each in demands):
            return []
    elif job and len(helped) == len(demands):
        _add_uncreated(parts, job, helped, keys)
    return helped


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


def _lacking_room(job: Job, demands: list[Demand], nodes: PresentNodes) -> list[Demand]:
    """A gang's demands, without the members that have room and only wait for the others.

    With a topology key all stay, since they may have to move to the new nodes' domain.
    """
    if len(demands) < 2 or job.spec.gang.topology_key:
        return demands
    return [each for each in demands if nodes.room_for(each.shape) < each.count] or demands


def _add_uncreated(parts: Parts, job: Job, demands: list[Demand], keys: PlacementKeys) -> None:
    """Add an array's tasks that have no pod yet, but would start too if there were room.

    Tasks start in order. So a later group counts only if nodes for it would take all the tasks
    ahead of it too. Any other node would stand idle until those have started.
    """
    most = job.size
    if job.spec.parallelism:
        most = max(job.spec.parallelism - len(job.live_pods), 0)
    by_shape = {demand.shape: demand for demand in demands}
    since = min(demand.since for demand in demands)
    for index, count in job.uncreated(most):
        template, scheduling_class = job.task(index)
        shape = parts.catalog.shape(template.parsed.family, template.resources, scheduling_class)
        if shape not in by_shape:
            if not all(_covers(shape, ahead, keys) for ahead in by_shape):
                return
            by_shape[shape] = Demand.of(shape, 0, since, NO_REASON)
            demands.append(by_shape[shape])
        by_shape[shape].count += count


def _covers(shape: Shape, other: Shape, keys: PlacementKeys) -> bool:
    """Whether every node that can take a pod of `shape` can take one of `other` instead."""
    return keys.of(shape.family) == keys.of(other.family) and all(
        amount <= shape.requests.get(resource, 0) for resource, amount in other.requests.items()
    )


class _RoomUnderLimits:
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
