"""The scheduling cycle: take the next pod, decide what becomes of it, and apply that."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain, islice

from podyard_service.engine.errors import PluginError
from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.model.changes import Changes, TryResult
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.planner.plan import Plan
from podyard_service.engine.planner.replanner import Replanner
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.scheduling.applier import Applier
from podyard_service.engine.scheduling.decider import Decider
from podyard_service.engine.scheduling.decisions import (
    Decision,
    Failure,
    JoinParked,
    PlannedWait,
    Start,
    Wait,
    Withdraw,
)

# The decisions that the metrics count.
_RESULTS: dict[type, TryResult] = {
    Bind: TryResult.SCHEDULED,
    Start: TryResult.SCHEDULED,
    Wait: TryResult.UNSCHEDULABLE,
    Withdraw: TryResult.UNSCHEDULABLE,
    JoinParked: TryResult.UNSCHEDULABLE,
    PlannedWait: TryResult.UNSCHEDULABLE,
    Failure: TryResult.ERROR,
}

_OUT_OF_TURN = 32  # tries in one run

_log = logging.getLogger(__name__)


class SchedulingCycle:
    """Tries waiting pods one at a time, as kube-scheduler does."""

    def __init__(
        self,
        queue: SchedulingQueue,
        rankings: RankingCache,
        decider: Decider,
        applier: Applier,
        job_controller: JobController,
        plan: Plan,
        replanner: Replanner,
        changes: Changes,
    ) -> None:
        self._queue = queue
        self._rankings = rankings
        self._decider = decider
        self._applier = applier
        self._job_controller = job_controller
        self._plan = plan
        self._replanner = replanner
        self._changes = changes
        self.trying: Pod | None = None  # the pod of the try under way, or of the last
        self._tried: set[Shape] = set()  # in the last run, if that was cut short

    def run(
        self, now: float, proceed: Callable[[], bool], begin: Callable[[], None], share_tries: bool
    ) -> None:
        """Try pods until none is left or, after a try, `proceed` says no.

        Fair share divides room, not the cycle's time, and a try that fails changes no turn. So with
        `share_tries`, a few pods of the queues that had no turn in the last run go first.
        """
        self._queue.parked.advance(now)
        self._plan.wake_at_reserved_starts(now)
        self._reconcile_jobs(now)
        pods: Iterator[Pod] = iter(self._queue.head, None)
        if share_tries and self._tried:
            pods = chain(islice(self._queue.passed_over(self._tried), _OUT_OF_TURN), pods)
        tried: set[Shape] = set()
        begin()
        for pod in pods:
            tried.add(pod.shape)
            self.trying = pod
            self._try(pod, now)
            if self._job_controller.dirty_jobs:
                self._job_controller.reconcile_dirty(now)
            if self._replanner.has_work:
                self._reconcile_jobs(now)
            if not proceed():
                break
        else:
            tried.clear()
        self._tried, self.trying = tried, None
        self._queue.reasons.run(now)
        self._reconcile_jobs(now)

    def _try(self, pod: Pod, now: float) -> None:
        """One try: decide, count and apply."""
        decision: Decision | None
        try:
            decision = self._decider.decide(pod, now)
        except PluginError as error:
            _log.exception("a plugin failed on pod %s", pod)
            self._rankings.forget(pod.shape)
            decision = Failure(f"a plugin failed: {error}")
        job = pod.shape.job
        pods = job.min_members if job and job.gang_waiting else 1
        self._changes.tries.append((pod.shape.family.profile, _RESULTS.get(type(decision)), pods))
        if decision is not None:
            self._applier.apply(pod, decision, now)

    def _reconcile_jobs(self, now: float) -> None:
        self._job_controller.reconcile(now)
        if self._replanner.has_work:
            self._replanner.catch_up(now)
