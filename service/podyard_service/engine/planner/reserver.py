"""Makes reservations for jobs that must wait, and keeps them true as the cluster changes."""

import logging
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from math import inf
from operator import attrgetter

from podyard_service.engine.errors import PluginError
from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.lifecycle.pod_index import PodIndex
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.planner.context import PlannerContext, by_start
from podyard_service.engine.planner.forecast import Forecast, PlannedStart, lacking, requirements_of
from podyard_service.engine.planner.search import Search
from podyard_service.engine.planner.waiting_work import next_work_of
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.reservation import Pool, Reservation, WaitsFor
from podyard_service.engine.state.reservations import Reservations, connected
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.turns import Turns
from podyard_service.engine.state.work import Placement, Work

_keep_order = attrgetter("keep_order")
_log = logging.getLogger(__name__)


class Reserver:
    """The one writer of `Reservations`. Only the scheduling cycle calls it, never a query.

    A job keeps its reservation until it starts. The start is brought forward when pods leave early.
    It is put off only when the job no longer fits then: work has overridden it, or nodes changed.

    Invariants, once `catch_up` has run:
    - Each reservation is for its job's next work, and all of them can be kept together.
    - A job's `has_reservation` and stored `reserved_start` agree with its reservation.
    """

    def __init__(
        self,
        context: PlannerContext,
        reservations: Reservations,
        turns: Turns,
        queue: SchedulingQueue,
        pods: PodIndex,
        job_controller: JobController,
        changes: Changes,
    ) -> None:
        self._context = context
        self._cluster = context.cluster
        self._reservations = reservations
        self._turns = turns
        self._queue = queue
        self._pods = pods
        self._job_controller = job_controller
        self._changes = changes
        self._seniorities = count(1)
        self._in_doubt: dict[Reservation, None] = {}  # they may no longer hold
        self._next_start = inf  # no later than the next reserved start

    @property
    def has_work(self) -> bool:
        return bool(
            self._job_controller.changed_holders or self._in_doubt or self._queue.reservation_events
        )

    def due(self) -> float | None:
        """When `wake_those_due` may next have a job to wake."""
        return self._next_start if self._next_start < UNLIMITED and self._reservations else None

    def wake_those_due(self, now: float) -> None:
        """Have the jobs tried whose reserved starts have come, since no exit need mark that."""
        if now < self._next_start:
            return
        since, self._next_start = self._next_start, inf
        for each in self._reservations.by_job.values():
            if each.start > now:
                self._next_start = min(self._next_start, each.start)
            elif each.start >= since:
                self._job_controller.wake_pods(each.job)

    # The results of tries.

    def reserve(self, work: Work, limit: Limit | None, now: float) -> Pool | None:
        """Hold room for a job whose try has failed, under `limit` or else on nodes, if it may.

        Returns the pool whose reservation the job must wait for. None if it has one, or if it could
        never fit.
        """
        job = work.job
        assert job
        own = self._reservations.by_job.get(job)
        if own and own.nodes and self._is_obstructed(own.start, now):
            self.release(job)
        elif own and (own.nodes or limit in own.waited_for):
            return None
        try:
            return self._reserve(job, limit, now)
        except PluginError:
            _log.exception("a plugin failed on job %s", job)
            return None

    def release(self, job: Job) -> None:
        """Drop a job's reservation, if it has one."""
        if reservation := self._reservations.by_job.get(job):
            self._note_eased(reservation)
            self._reservations.remove(reservation)
            self._queue.parked.reservation_changed(reservation)
            self._in_doubt.pop(reservation, None)
        self._store(job, None)

    def release_unless_sooner(self, job: Job, start: float) -> None:
        """Drop the reservation of a job that is nominated, unless it promises an earlier start."""
        reservation = self._reservations.by_job.get(job)
        if reservation and not (reservation.nodes and reservation.start < start):
            self.release(job)

    def move(self, moves: Mapping[Reservation, Placement]) -> None:
        """Give reservations other nodes for the same starts."""
        for reservation, placement in moves.items():
            rows, left_behind = reservation.row_bits, reservation.rows
            reservation.place(placement)
            if reservation.row_bits != rows:
                self._queue.parked.reservation_changed(reservation)
                if self._context.rankings.has_extenders:  # their pods cannot move it themselves
                    self._queue.parked.room_freed(*left_behind.tolist())

    def doubt(self, reservations: Iterable[Reservation]) -> None:
        """Have reservations checked again, since work has taken room without regard to them."""
        self._in_doubt.update(dict.fromkeys(reservations))

    # Changes since.

    def catch_up(self, now: float) -> None:
        """Follow changes to jobs, nodes and pods. Reconcile the jobs before and after."""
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
        eased.update(self._in_doubt)
        events.clear()
        self._check_those_in_doubt(now)
        for each in sorted(eased, key=_keep_order):
            if reservations.by_job.get(each.job) is each:
                self._queue.parked.reservation_eased(each)
                if each.start > now:
                    self._forecast_again(each, now, before=each.start)

    def _follow_job(self, job: Job, renew: bool) -> None:
        """Keep a reservation in line with its job, or take up one that was stored."""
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
        limits = work.own_versions_of(old.waited_for) if work and old else []
        on_nodes = not old or old.nodes
        if not work or not requirements or not requirements.nodes or not (on_nodes or limits):
            self._give_up(job)
            return
        nodes = requirements.nodes if on_nodes else 0
        if old:
            self._queue.parked.reservation_changed(old)
            self._reservations.remove(old)
            old.work, old.requirements = work, requirements
            old.nodes, old.waited_for = nodes, limits
        else:
            start = job.progress.reserved_start
            old = Reservation(job, work, nodes, [], start, requirements, next(self._seniorities))
            old.has_promised = old.has_known_start
        self._reservations.add(old)
        self._queue.parked.reservation_changed(old)
        self._in_doubt[old] = None
        self._next_start = min(self._next_start, old.start)

    def _check_those_in_doubt(self, now: float) -> None:
        """Keep each start that can be kept, the senior ones first, and find the others new ones.

        Those that are not in doubt come before all, since work that has overridden one reservation
        may have moved another onto its nodes.
        """
        while self._in_doubt:
            first = next(iter(self._in_doubt))
            rivals = connected(first.nodes, self._reservations.on_nodes) or [first]
            rivals.sort(key=lambda each: (each in self._in_doubt, each.keep_order))
            broken = [each for each in rivals if each in self._in_doubt]
            for each in rivals:
                self._in_doubt.pop(each, None)
            broken = [each for each in broken if not self._is_within_limits(each, now)]
            if first.nodes and (broken or not self._all_fit(rivals, now)):
                kept: list[Reservation] = []
                for each in rivals:
                    fits = each not in broken and self._all_fit([*kept, each], now)
                    (kept if fits else broken).append(each)
            broken = sorted(set(broken), key=_keep_order)
            for each in broken:
                self._note_eased(each)
            for index, each in enumerate(broken):
                self._forecast_again(each, now, ignored=broken[index:])

    def _is_within_limits(self, reservation: Reservation, now: float) -> bool:
        """Whether its limits leave room at its start. One that holds no nodes must also be able to
        fit on some."""
        work, start = reservation.work, reservation.start
        others = [
            each
            for each in self._others(reservation)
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
            self.move(dict(zip(ordered, placements, strict=True)))
        return bool(placements)

    def _forecast_again(
        self,
        reservation: Reservation,
        now: float,
        before: float = inf,
        ignored: Collection[Reservation] = (),
    ) -> None:
        """Give a reservation an earlier start if there is one or, without `before`, a new one."""
        work, on_nodes = reservation.work, bool(reservation.nodes)
        others = [each for each in self._others(reservation) if each not in ignored]
        try:
            forecast = Forecast(self._context, work, others, now)
            planned = forecast.earliest(on_nodes, before)
            if not planned and on_nodes and before == UNLIMITED:
                planned = self._with_less_to_wait_for(reservation, forecast)
            if planned and not on_nodes and before == inf and not forecast.could_ever_fit():
                planned = None
        except PluginError:
            _log.exception("a plugin failed on job %s", reservation.job)
            self._give_up(reservation.job)
            return
        if planned and planned.start >= UNLIMITED and self._is_senior_to_a_known_start(reservation):
            # Its room is held at once, which must not break the starts promised since. So it goes
            # last, and is planned around all of them.
            reservation.seniority = next(self._seniorities)
            self._forecast_again(reservation, now, before, ignored)
        elif planned:
            self._settle(reservation, planned, others, now)
        elif before == inf:
            self._give_up(reservation.job)

    def _is_senior_to_a_known_start(self, reservation: Reservation) -> bool:
        """Whether a later reservation has a known start. One that overrode others ignores that."""
        near = self._reservations.near(reservation.work)
        return any(
            each.has_known_start and 0 < reservation.seniority < each.seniority for each in near
        )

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
            self._queue.parked.reservation_eased(reservation)
            return planned
        return None

    # Making one.

    def _reserve(self, job: Job, limit: Limit | None, now: float) -> Pool | None:
        reservations = self._reservations
        work = next_work_of(job, self._context)
        if not work:
            return None
        requirements = requirements_of(self._context, work)
        if not requirements.nodes:
            return None
        pool = Pool(0, limit) if limit else Pool(requirements.nodes)
        overridden = set(reservations.overridden_by(work, reservations.near(work)))
        if work.first.due_ms / 1000 > now or not reservations.is_vacant(pool, overridden):
            return pool
        own = reservations.by_job.get(job)
        seniority = next(self._seniorities) * (-1 if overridden else 1)
        limits = [*(own.waited_for if own else ()), *([limit] if limit else ())]
        reservation = Reservation(job, work, pool.nodes, limits, now, requirements, seniority)
        others = self._others(reservation)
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
            return None

        in_line = self._queue.parked.next_in_line()
        if own:
            self.release(job)
        reservation.yields_to = self._queues_with_pods_ahead(work)
        reservation.made_at, reservation.last_arrival = now, self._pods.last_arrival
        for each in sorted(overridden, key=_keep_order):
            if each.work.shape.queue_name == work.shape.queue_name and reservation.replaces(each):
                self._give_up(each.job)
        reservations.add(reservation)
        self._settle(reservation, planned, others, now)
        self._queue.parked.note_passed_over(reservation, in_line)
        self._queue.parked.note_served(work.shape, planned.start)
        return None

    def _others(self, reservation: Reservation) -> list[Reservation]:
        """The reservations around which one must be planned: all but juniors that give way to it.

        So only juniors are ever doubted for it, and the doubting comes to an end.
        """
        work = reservation.work
        near = self._reservations.near(work)
        overridden = set(self._reservations.overridden_by(work, near))
        return [
            each for each in near if not reservation.prevails_over(each, insists=each in overridden)
        ]

    def _settle(
        self,
        reservation: Reservation,
        planned: PlannedStart,
        respected: list[Reservation],
        now: float,
    ) -> None:
        """Give a reservation a start, and doubt those that it was planned without."""
        reservation.start = planned.start
        if now < planned.start < UNLIMITED:
            reservation.has_promised = True
            self._next_start = min(self._next_start, planned.start)
        reservation.place(planned.placement)
        self._queue.parked.reservation_changed(reservation)
        self._store(reservation.job, reservation)
        self.doubt(
            each
            for each in self._reservations.near(reservation.work)
            if each not in respected and each.is_touched_by(reservation.work, reservation.row_bits)
        )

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

    def _give_up(self, job: Job) -> None:
        """Drop a reservation, and have its job tried again so that it finds its place in line."""
        self.release(job)
        self._job_controller.wake_pods(job)

    def _note_eased(self, reservation: Reservation) -> None:
        """Note that a reservation's room may be free, for parked pods and other reservations."""
        self._queue.parked.reservation_eased(reservation)
        if len(self._reservations.by_job) > 1:
            self._queue.reservation_events.note_release(reservation)

    def _store(self, job: Job, reservation: Reservation | None) -> None:
        job.has_reservation = reservation is not None
        progress = job.progress
        if reservation and reservation.nodes:
            if (
                not progress.HasField("reserved_start")
                or progress.reserved_start != reservation.start
            ):
                progress.reserved_start = reservation.start
                self._changes.mark(job)
        elif progress.HasField("reserved_start"):
            progress.ClearField("reserved_start")
            self._changes.mark(job)
