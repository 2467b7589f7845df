"""The changes that can be made to the reservations, each with all that follows from it."""

from collections.abc import Iterable, Mapping
from math import inf

import numpy as np

from podyard_service.engine.jobs.controller import JobController
from podyard_service.engine.model.changes import Changes
from podyard_service.engine.model.job import Job
from podyard_service.engine.planner.forecast import PlannedStart
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.precedence import prevails
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.work import Placement


class Plan:
    """Gives reservations their starts and nodes, drops them, and tells the queue and the jobs.

    `Reserver` and `Replanner` decide on those changes. Only the scheduling cycle leads here, never
    a query.

    Invariants:
    - A job's `has_reservation` and its stored progress agree with its reservation.
    """

    def __init__(
        self,
        reservations: Reservations,
        queue: SchedulingQueue,
        job_controller: JobController,
        changes: Changes,
    ) -> None:
        self.in_doubt: dict[Reservation, None] = {}  # they may no longer hold
        self._reservations = reservations
        self._queue = queue
        self._job_controller = job_controller
        self._changes = changes
        self._last_seniority = 0
        self._next_start = inf  # no later than the next reserved start

    def next_seniority(self) -> int:
        self._last_seniority += 1
        return self._last_seniority

    def to_plan_around(self, reservation: Reservation) -> list[Reservation]:
        """The reservations around which one must be planned: all but juniors that give way to it.

        So only juniors are ever doubted for it, and the doubting comes to an end.
        """
        work = reservation.work
        near = self._reservations.near(work)
        overridden = set(self._reservations.overridden_by(work, near))
        return [
            each
            for each in near
            if not prevails(reservation, each, even_if_promised=each in overridden)
        ]

    def settle(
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

    def move(self, moves: Mapping[Reservation, Placement]) -> None:
        """Give reservations other nodes for the same starts."""
        for reservation, placement in moves.items():
            rows, bits = reservation.rows, reservation.row_bits
            reservation.place(placement)
            if reservation.row_bits != bits:
                self._queue.parked.reservation_changed(reservation)
                self._queue.parked.room_freed(*np.setdiff1d(rows, reservation.rows).tolist())
                self._queue.reclaim_timer.request()

    def doubt(self, reservations: Iterable[Reservation]) -> None:
        """Have reservations checked again, since work has taken room without regard to them."""
        self.in_doubt.update(dict.fromkeys(reservations))

    def add_in_doubt(self, reservation: Reservation) -> None:
        """Take up a reservation that was stored or whose work has changed, to be checked."""
        self._reservations.add(reservation)
        self._queue.parked.reservation_changed(reservation)
        self.in_doubt[reservation] = None
        self._last_seniority = max(self._last_seniority, abs(reservation.seniority))
        self._next_start = min(self._next_start, reservation.start)

    def release(self, job: Job) -> None:
        """Drop a job's reservation, if it has one."""
        if reservation := self._reservations.by_job.get(job):
            self.note_eased(reservation)
            self._reservations.remove(reservation)
            self._queue.parked.reservation_changed(reservation)
            self.in_doubt.pop(reservation, None)
        self._store(job, None)

    def release_unless_sooner(self, job: Job, start: float) -> None:
        """Drop the reservation of a job that is nominated, unless it promises an earlier start."""
        reservation = self._reservations.by_job.get(job)
        if reservation and not (reservation.nodes and reservation.start < start):
            self.release(job)

    def give_up(self, job: Job) -> None:
        """Drop a reservation, and have its job tried again so that it finds its place in line."""
        reservation = self._reservations.by_job.get(job)
        if reservation and reservation.end >= UNLIMITED:
            self._queue.parked.note_not_served(reservation.work.account)
        self.release(job)
        self._job_controller.wake_pods(job)

    def note_eased(self, reservation: Reservation) -> None:
        """Note that a reservation's room may be free, for parked pods and other reservations."""
        self._queue.reservation_eased(reservation)
        if len(self._reservations.by_job) > 1:
            self._queue.reservation_events.note_release(reservation)

    def due(self) -> float | None:
        """When `wake_at_reserved_starts` may next have a job to wake."""
        return self._next_start if self._next_start < UNLIMITED and self._reservations else None

    def wake_at_reserved_starts(self, now: float) -> None:
        """Have the jobs tried whose reserved starts have come, since no exit need mark that."""
        if now < self._next_start:
            return
        since, self._next_start = self._next_start, inf
        for each in self._reservations.by_job.values():
            if each.start > now:
                self._next_start = min(self._next_start, each.start)
            elif each.start >= since:
                self._job_controller.wake_pods(each.job)

    def _store(self, job: Job, reservation: Reservation | None) -> None:
        job.has_reservation = reservation is not None
        progress, start, seniority, limits = job.progress, None, 0, []
        if reservation:
            start, seniority = reservation.start, reservation.seniority
            limits = [] if reservation.nodes else [each.name for each in reservation.waited_for]
        stored = progress.reserved_start if progress.HasField("reserved_start") else None
        before = stored, progress.reserved_seniority, progress.reserved_limits[:]
        if before == (start, seniority, limits):
            return
        progress.reserved_seniority = seniority
        progress.reserved_limits[:] = limits
        if start is None:
            progress.ClearField("reserved_start")
        else:
            progress.reserved_start = start
        self._changes.mark(job)
