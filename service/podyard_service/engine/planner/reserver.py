"""Gives a job that must wait a reservation, if it is the first in line for its pool."""

import logging
from operator import attrgetter

from podyard_service.engine.errors import PluginError
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.planner.context import PlannerContext
from podyard_service.engine.planner.forecast import Forecast, PlannedStart, requirements_of
from podyard_service.engine.planner.plan import Plan
from podyard_service.engine.planner.waiting_work import next_work_of
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.precedence import replaces
from podyard_service.engine.state.reservation import Pool, Reservation, WaitsFor
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.turns import Turns
from podyard_service.engine.state.work import Work

_log = logging.getLogger(__name__)


class Reserver:
    """Makes reservations, after a job's try has failed."""

    def __init__(
        self,
        context: PlannerContext,
        reservations: Reservations,
        plan: Plan,
        turns: Turns,
        queue: SchedulingQueue,
        pods: PodIndex,
    ) -> None:
        self._context = context
        self._cluster = context.cluster
        self._reservations = reservations
        self._plan = plan
        self._turns = turns
        self._queue = queue
        self._pods = pods
        # Who has overridden others: a pod's arrival, and the limit that it waited for.
        self._overriders: set[tuple[int, Limit | None]] = set()
        self._cleared_at = 0.0
        self._cleared_in = 0  # the queue's generation

    def reserve(self, work: Work, limit: Limit | None, now: float) -> Pool | None:
        """Hold room for a job whose try has failed, under `limit` or else on nodes, if it may.

        Returns the pool whose reservation the job must wait for, or None if there is none to wait
        for: mostly because it has a reservation, or could never fit.
        """
        job = work.job
        assert job
        own = self._reservations.by_job.get(job)
        if own and own.nodes and self._is_obstructed(own.start, now):
            self._plan.release(job)
        elif own and (own.nodes or limit in own.waited_for):
            return None
        try:
            return self._reserve(job, limit, now)
        except PluginError:
            _log.exception("a plugin failed on job %s", job)
            return None

    def _reserve(self, job: Job, limit: Limit | None, now: float) -> Pool | None:
        """As `reserve`, for a job that holds no room of this kind yet."""
        reservations = self._reservations
        work = next_work_of(job, self._context)
        if not work:
            return None
        requirements = requirements_of(self._context, work)
        if not requirements.nodes:
            return None  # no node could ever hold it
        pool = Pool(0, limit) if limit else Pool(requirements.nodes)
        overridden = self._overridden_by(work, limit, now)
        if work.first.due_ms / 1000 > now or not reservations.is_vacant(pool, overridden):
            return pool
        own = reservations.by_job.get(job)
        seniority = self._plan.next_seniority() * (-1 if overridden else 1)
        limits = [*(own.waited_for if own else ()), *([limit] if limit else ())]
        reservation = Reservation(job, work, pool.nodes, limits, now, requirements, seniority)
        others = self._plan.to_plan_around(reservation)
        forecast = Forecast(self._context, work, others, now)
        if limit and not forecast.could_ever_fit():
            return None
        planned = forecast.earliest(on_nodes=not limit)
        if not planned:
            pool = pool._replace(waits_for=WaitsFor.ANY_OVERLAP)
            return pool if not reservations.is_vacant(pool) and forecast.could_ever_fit() else None
        if planned.start >= UNLIMITED:
            waits_for = pool._replace(waits_for=WaitsFor.ANY_START)
            if not reservations.is_vacant(waits_for, overridden):
                return waits_for
        if not limit and self._is_obstructed(planned.start, now):
            # If room that another job holds is in its way, it must be in line when that is let go.
            pool = pool._replace(waits_for=WaitsFor.ANY_OVERLAP)
            return None if reservations.is_vacant(pool) else pool
        if overridden:
            self._overriders.add((work.first.arrival, limit))
        self._make(reservation, planned, others, overridden, now)
        return None

    def _overridden_by(self, work: Work, limit: Limit | None, now: float) -> set[Reservation]:
        """The reservations that give way to a new one for the work.

        Overriding is not transitive, so jobs could displace each other without end. A job therefore
        overrides again only in a later step, and after some pod has moved.
        """
        if now != self._cleared_at and self._queue.generation != self._cleared_in:
            self._cleared_at, self._cleared_in = now, self._queue.generation
            self._overriders.clear()
        if (work.first.arrival, limit) in self._overriders:
            return set()
        return set(self._reservations.overridden_by(work, self._reservations.near(work)))

    def _make(
        self,
        reservation: Reservation,
        planned: PlannedStart,
        others: list[Reservation],
        overridden: set[Reservation],
        now: float,
    ) -> None:
        """Add a reservation, in place of its job's old one and of those that it replaces."""
        work, reservations = reservation.work, self._reservations
        in_line = self._queue.parked.next_in_line()
        self._plan.release(reservation.job)
        reservation.yields_to = self._queues_with_pods_ahead(work)
        reservation.made_at, reservation.last_arrival = now, self._pods.last_arrival
        for each in sorted(overridden, key=attrgetter("keep_order")):
            if each.work.shape.queue_name == work.shape.queue_name and replaces(reservation, each):
                self._plan.give_up(each.job)
        if reservation.nodes and reservations.is_full():
            rivals = (each for each in reservations.on_nodes if each in overridden)
            self._plan.give_up(max(rivals, key=attrgetter("keep_order")).job)
        reservations.add(reservation)
        self._plan.settle(reservation, planned, others, now)
        self._queue.parked.note_passed_over(reservation, in_line)
        self._queue.parked.note_served(work.shape, reservation.end)

    def _is_obstructed(self, start: float, now: float) -> bool:
        """Whether a job whose try has just failed is foreseen to fit, with no pod to wait for.

        Then something is in its way that a forecast cannot see, such as an extender.
        """
        timeline = self._cluster.timeline
        timeline.refresh()
        return start <= now and not timeline.gone_by(now).any()

    def _queues_with_pods_ahead(self, work: Work) -> frozenset[str]:
        """The other queues that have parked plain pods, and whose turn comes first."""
        tree = self._cluster.queue_tree
        if len(tree.by_name) == 1:
            return frozenset()
        own = tree.queue_of(work.shape)
        others = (tree.by_name[name] for name in self._queue.parked.queues_of_plain_pods())
        return frozenset(
            each.name
            for each in others
            if each is not own and self._turns.first([each, own]) is each
        )
