"""The work that waits for lack of nodes, by shape."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from podyard_service.engine.core import Engine
from podyard_service.engine.jobs.controller import holdup
from podyard_service.engine.jobs.gangs import core_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import NO_VERDICT, Pod, Verdict
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import Share, Shares, charge_of


@dataclass(slots=True)
class Want:
    """Later steps change nothing that is read from it."""

    shape: Shape
    count: int
    since: float
    verdict: Verdict
    at_once: int = 0  # how many of them a gang needs in order to start
    domain: str = ""  # to which a gang under way is confined


def shortfall(engine: Engine) -> list[Want]:
    """In order of rank. It visits each parked shape, not each pod, and changes nothing."""
    wants: dict[Shape, Want] = {}
    together: dict[Job | Shape, list[Want]] = {}
    lines = [each for wing in engine.queues.wings.by_queue.values() for each in wing.parked.lines()]
    lines.sort(key=lambda each: each[0].rank)
    for head, line, diagnosis in lines:
        shape, verdict = head.shape, diagnosis.verdict if diagnosis else head.verdict
        if head.nominated or verdict.reason != "Unschedulable":
            continue
        since = _waiting_since(head)
        if head.attempts:  # it is the first by rank, but may have come back only now
            since = min(since, _waiting_since(next(iter(line))))
        if want := wants.get(shape):
            want.count += len(line)
            want.since = min(want.since, since)
        else:
            want = wants[shape] = Want(shape, len(line), since, verdict)
            together.setdefault(shape.job or shape, []).append(want)
    found, allowance = [], _Allowance(engine.cluster.shares)
    for owner, group in together.items():
        if isinstance(owner, Job):
            if holdup(owner):
                continue
            if owner.is_gang:
                _mark_gang(owner, group)
            else:
                _add_unmade(engine, owner, group)
        found += allowance.grant(group) if engine.cluster.shares.limited else group
    return found


def _waiting_since(pod: Pod) -> float:
    return (pod.attempts[-1].ended_at if pod.attempts else None) or pod.created_at


def _mark_gang(job: Job, wants: list[Want]) -> None:
    if job.under_way:
        for want in wants:
            want.domain = job.status.rendezvous.domain
    elif len(job.ready) == len(job.live) and (len(wants) == 1 or job.minimum == job.size):
        for want in wants:
            want.at_once = min(want.count, job.minimum)
    else:
        core = Counter(pod.shape for pod in core_of(job) if not pod.nominated)
        for want in wants:
            want.at_once = min(want.count, core[want.shape])


def _add_unmade(engine: Engine, job: Job, wants: list[Want]) -> None:
    """An array has one pod in line. The tasks behind it would start too, if there were room."""
    cap = job.spec.parallelism
    by_shape, since = {want.shape: want for want in wants}, min(want.since for want in wants)
    for index, count in job.unmade(max(cap - len(job.live), 0) if cap else job.size):
        template, standing = job.task(index)
        shape = engine.pods.catalog.shape(template.frame.family, template.demand, standing)
        if shape not in by_shape:
            by_shape[shape] = Want(shape, 0, since, NO_VERDICT)
            wants.append(by_shape[shape])
        by_shape[shape].count += count


class _Allowance:
    """What is left under the queues' limits. A node for anything beyond it would stand idle."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._granted: Counter[tuple[Share, str]] = Counter()

    def grant(self, wants: list[Want]) -> list[Want]:
        """Cut down one job's wants, or one shape's. A gang gets its minimum or nothing."""
        core: Counter[tuple[Share, str]] = Counter()
        for want in wants:
            for limit, amount in self._charges(want.shape) if want.at_once else ():
                core[limit] += amount * want.at_once
        if core:
            if any(amount > self._left(*limit) for limit, amount in core.items()):
                return []
            self._granted.update(core)
        for want in wants:
            more, charges = want.count - want.at_once, list(self._charges(want.shape))
            for limit, amount in charges:
                more = min(more, self._left(*limit) // amount)
            for limit, amount in charges:
                self._granted[limit] += amount * more
            want.count = want.at_once + more
        return [want for want in wants if want.count]

    def _charges(self, shape: Shape) -> Iterator[tuple[tuple[Share, str], int]]:
        charge = charge_of(shape)
        for share in self._shares.of(shape).path:
            for resource in share.limit:
                if amount := charge.get(resource):
                    yield (share, resource), amount

    def _left(self, share: Share, resource: str) -> int:
        taken = share.used.get(resource, 0) + self._granted[share, resource]
        return max(share.limit[resource] - taken, 0)
