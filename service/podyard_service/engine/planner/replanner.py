"""Keeps the reservations true as jobs, nodes and pods change."""

import logging
from collections import Counter
from operator import attrgetter

from podyard_service.engine.errors import PluginError
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.planner.context import PlannerContext, by_start
from podyard_service.engine.planner.forecast import Forecast, PlannedStart, lacking, requirements_of
from podyard_service.engine.planner.plan import Plan
from podyard_service.engine.planner.search import Search
from podyard_service.engine.planner.waiting_work import next_work_of
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import Reservations, connected
from podyard_service.engine.state.timeline import UNLIMITED

_MOST_ROUNDS = 16
_keep_order = attrgetter("keep_order")
_log = logging.getLogger(__name__)


class Replanner:
    """Brings starts forward when pods leave early, and puts off those that can no longer be kept.

    A start is put off only when the job no longer fits then, because work has overridden the
    reservation or nodes have changed. If no later start is found, the reservation is dropped.

    Invariants, once `catch_up` has run:
    - Each reservation is for its job's next work, and all of them can be kept together.
    """

    def __init__(
        self,
        context: PlannerContext,
        reservations: Reservations,
        plan: Plan,
        queue: SchedulingQueue,
        job_controller: JobController,
    ) -> None:
        self._context = context
        self._cluster = context.cluster
        self._reservations = reservations
        self._plan = plan
        self._queue = queue
        self._job_controller = job_controller

    @property
    def has_work(self) -> bool:
        return bool(
            self._job_controller.changed_holders
            or self._plan.in_doubt
            or self._queue.reservation_events
        )

    def catch_up(self, now: float) -> None:
        """Follow changes to jobs, nodes and pods, until none is left. Reconcile the jobs first.

        A forecast can count on room that the check of all reservations together then denies. So a
        start is brought forward only so often, or it could go back and forth without end.
        """
        brought_forward: Counter[Reservation] = Counter()
        while self.has_work:
            self._follow_changes(brought_forward, now)
            self._job_controller.reconcile(now)

    def _follow_changes(self, brought_forward: Counter[Reservation], now: float) -> None:
        reservations, events = self._reservations, self._queue.reservation_events
        holders = self._job_controller.changed_holders
        while holders:
            self._follow_job(holders.popitem()[0], renew=False)
        if events.cluster_changed:
            for job in list(reservations.by_job):
                self._follow_job(job, renew=True)
        eased = dict.fromkeys(connected(events.rows, reservations.on_nodes))
        for account in events.accounts:
            for resource in account.limit:
                eased.update(dict.fromkeys(reservations.under(Limit(account, resource))))
        eased.update(self._plan.in_doubt)
        events.clear()
        self._check_those_in_doubt(now)
        for each in sorted(eased, key=_keep_order):
            if reservations.by_job.get(each.job) is each:
                self._queue.reservation_eased(each)
                if each.start > now and brought_forward[each] < _MOST_ROUNDS:
                    brought_forward[each] += 1
                    self._bring_forward(each, now)

    def _follow_job(self, job: Job, renew: bool) -> None:
        """Keep a reservation in line with its job, or take up one that was stored.

        With `renew`, the job's requirements are read again even if its work looks the same.
        """
        old = self._reservations.by_job.get(job)
        if not job.has_reservation:
            return
        try:
            work = next_work_of(job, self._context)
            if work and old and not renew and work.is_like(old.work):
                old.work = work
                return
            requirements = work and requirements_of(self._context, work)
        except PluginError:
            _log.exception("a plugin failed on job %s", job)
            work = requirements = None
        if work and old and work.shape.priority < old.work.shape.priority:
            work = None  # it has a new place in line, and others may now be ahead
        names = [each.name for each in old.waited_for] if old else job.progress.reserved_limits
        limits = [each for each in work.limits if each.name in names] if work else []
        on_nodes = old.nodes if old else not names
        if not work or not requirements or not requirements.nodes or not (on_nodes or limits):
            self._plan.give_up(job)
            return
        nodes = requirements.nodes if on_nodes else 0
        if old:
            self._queue.parked.reservation_changed(old)
            self._reservations.remove(old)
            old.work, old.requirements = work, requirements
            old.nodes, old.waited_for = nodes, limits
        else:
            start, seniority = job.progress.reserved_start, job.progress.reserved_seniority
            old = Reservation(job, work, nodes, limits, start, requirements, seniority)
            old.has_promised = old.has_known_start
        self._plan.add_in_doubt(old)

    def _check_those_in_doubt(self, now: float) -> None:
        """Keep each start that can be kept, the senior ones first, and find the others new ones.

        Those that are not in doubt come before all, since work that has overridden one reservation
        may have moved another onto its nodes.
        """
        while self._plan.in_doubt:
            first = next(iter(self._plan.in_doubt))
            rivals = connected(first.nodes, self._reservations.on_nodes) or [first]
            rivals.sort(key=lambda each: (each in self._plan.in_doubt, each.keep_order))
            broken = [each for each in rivals if each in self._plan.in_doubt]
            for each in rivals:
                self._plan.in_doubt.pop(each, None)
            broken = [each for each in broken if not self._is_within_limits(each, now)]
            if first.nodes and (broken or not self._all_fit(rivals, now)):
                kept: list[Reservation] = []
                for each in rivals:
                    fits = each not in broken and self._all_fit([*kept, each], now)
                    (kept if fits else broken).append(each)
            broken = sorted(set(broken), key=_keep_order)
            for each in broken:
                self._plan.note_eased(each)
            for index, each in enumerate(broken):
                self._plan_anew(each, broken[index:], now)

    def _is_within_limits(self, reservation: Reservation, now: float) -> bool:
        """Whether a reservation's limits leave room at its start.

        One that holds no nodes must also be able to fit on some.
        """
        work, start = reservation.work, reservation.start
        others = [
            each
            for each in self._plan.to_plan_around(reservation)
            if each.start <= start and each.keep_order < reservation.keep_order
        ]
        forecast = Forecast(self._context, work, others, now)
        try:
            if not reservation.nodes and not forecast.could_ever_fit():
                return False
        except PluginError:
            _log.exception("a plugin failed on job %s", reservation.job)
            return False
        return forecast.at(start, on_nodes=False) is not None

    def _all_fit(self, reservations: list[Reservation], now: float) -> bool:
        """Whether the jobs all fit at their starts. If so, they get the nodes that show it."""
        ordered = by_start(reservations)
        try:
            with self._context.room(each.work for each in ordered) as room:
                stages = [self._context.reserved_stage(each, now) for each in ordered]
                placements = Search(room).run(stages)
        except PluginError:
            _log.exception("a plugin failed on a job that has a reservation")
            return False
        if placements:
            self._plan.move(dict(zip(ordered, placements, strict=True)))
        return bool(placements)

    def _bring_forward(self, reservation: Reservation, now: float) -> None:
        """Give a reservation an earlier start if there is one, or nodes that are free sooner."""
        others = self._plan.to_plan_around(reservation)
        try:
            forecast = Forecast(self._context, reservation.work, others, now)
            planned = forecast.earliest(bool(reservation.nodes), before=reservation.start)
            if not planned and reservation.nodes and not reservation.has_known_start:
                planned = self._with_less_to_wait_for(reservation, forecast)
        except PluginError:
            _log.exception("a plugin failed on job %s", reservation.job)
            self._plan.give_up(reservation.job)
            return
        if planned and self._demote_if_start_unknown(reservation, planned):
            self._bring_forward(reservation, now)
        elif planned:
            self._plan.settle(reservation, planned, others, now)

    def _plan_anew(self, reservation: Reservation, ignored: list[Reservation], now: float) -> None:
        """Give a reservation whose start cannot be kept a new one, or drop it if there is none."""
        others = [each for each in self._plan.to_plan_around(reservation) if each not in ignored]
        try:
            forecast = Forecast(self._context, reservation.work, others, now)
            planned = forecast.earliest(bool(reservation.nodes))
            if planned and not reservation.nodes and not forecast.could_ever_fit():
                planned = None
        except PluginError:
            _log.exception("a plugin failed on job %s", reservation.job)
            planned = None
        if not planned:
            self._plan.give_up(reservation.job)
        elif self._demote_if_start_unknown(reservation, planned):
            self._plan_anew(reservation, ignored, now)
        else:
            self._plan.settle(reservation, planned, others, now)

    def _demote_if_start_unknown(self, reservation: Reservation, planned: PlannedStart) -> bool:
        """Make a reservation the most junior if its start is unknown and a later one's is known.

        Its room is held at once, which must not break the starts that were promised since. One that
        overrode others keeps its place. Returns whether it must now be planned around those.
        """
        if planned.start < UNLIMITED or reservation.overrode_others:
            return False
        near = self._reservations.near(reservation.work)
        if not any(
            each.has_known_start and reservation.seniority < each.seniority for each in near
        ):
            return False
        reservation.seniority = self._plan.next_seniority()
        return True

    def _with_less_to_wait_for(
        self, reservation: Reservation, forecast: Forecast
    ) -> PlannedStart | None:
        """Other nodes for a reservation with an unknown start, if more of their room is free.

        Any of the pods in its way may run for good, so it must take what comes free elsewhere.
        """
        cluster = self._cluster
        planned = forecast.at(UNLIMITED) if len(cluster.nodes) > 1 else None
        if planned and lacking(planned.placement, cluster) < lacking(
            reservation.placement, cluster
        ):
            self._queue.reservation_eased(reservation)
            return planned
        return None
