"""Room that is kept for the first waiting job, and the work that may be backfilled around it."""

from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.columns import Mask
from podyard_service.engine.forecast import Forecast, Slot
from podyard_service.engine.framework import Event
from podyard_service.engine.gangs import core_of, home_of, largest_first
from podyard_service.engine.job import Job
from podyard_service.engine.pod import Pod, Queue
from podyard_service.engine.queues import Queues
from podyard_service.engine.rankings import Rankings
from podyard_service.engine.residents import FOR_GOOD, UNLIMITED, Residents
from podyard_service.engine.room import Charged, scaled
from podyard_service.engine.shares import charge_of

_RENEWAL_SECONDS = 1.0


class Reservation(NamedTuple):
    job: Job
    pod: Pod  # the first of those that it is for
    slot: Slot
    since: float  # when these nodes were first reserved
    made: float
    stamp: tuple[int, int]  # the cluster's layout and exits when it was made


class Reservations:
    """There is one at a time. It is worked out only when other work is about to be placed, and is
    not stored: after a restart the same state gives an equally good one.
    """

    def __init__(
        self, cluster: Cluster, rankings: Rankings, residents: Residents, queues: Queues
    ) -> None:
        self.blocked: dict[Job, None] = {}  # jobs whose last try found no room
        self._cluster = cluster
        self._rankings = rankings
        self._residents = residents
        self._queues = queues
        self.last: Reservation | None = None
        self._hopeless: dict[Job, int] = {}  # with the layout under which they could never fit
        self._open = False  # whether another job may deserve it

    def block(self, job: Job) -> None:
        if job not in self.blocked:
            self.blocked[job], self._open = None, True

    def unblock(self, job: Job) -> None:
        self.blocked.pop(job, None)
        self._hopeless.pop(job, None)
        if self.last and self.last.job is job:
            self._replace(None)
            self._open = True

    def drop_stale(self) -> None:
        """Those that the reservation holds back wake as soon as its pod no longer waits."""
        if (current := self.last) and (
            current.pod.queue is not Queue.UNSCHEDULABLE or current.pod.nominated
        ):
            self.unblock(current.job)

    def current(self, now: float, asker: Pod | None = None) -> Reservation | None:
        """Call this only while no plan is in use, and no trial is under way."""
        self.drop_stale()
        if asker and len(self.blocked) == 1 and asker.shape.job in self.blocked:
            return None
        current, stamp = self.last, (self._cluster.layout, self._queues.exits)
        aged = current and current.stamp != stamp and now >= current.made + _RENEWAL_SECONDS
        moved = current and current.stamp[0] != stamp[0]
        doubtful = any(layout != stamp[0] for layout in self._hopeless.values())
        if self._open or aged or moved or doubtful:
            self._open = False
            self._replace(self._elect(now))
        return self.last

    def barred(self, pod: Pod, reservation: Reservation, now: float) -> Mask | None:
        """The nodes on which the pod would delay the reservation, if it must respect that."""
        shape, slot, cluster = pod.shape, reservation.slot, self._cluster
        if shape.job is reservation.job or self._outranks(pod, reservation.pod):
            return None
        if shape.span and now + shape.span <= slot.start < UNLIMITED:
            return None
        residents, rows = self._residents, slot.rows
        residents.refresh()
        staying = residents.end[:, rows] > slot.start
        if slot.start >= UNLIMITED:
            # Nobody knows when it starts, so whatever has come since must be taken to stay.
            staying = (residents.end[:, rows] >= FOR_GOOD) | (
                residents.bound[:, rows] >= reservation.since
            )
        delays = np.zeros(len(rows), bool)
        for resource, amount in charge_of(shape).items():
            if resource in slot.amounts:
                held = (residents.weights(Charged(resource))[residents.ids[:, rows]] * staying).sum(
                    0
                )
                room = scaled(resource, cluster.allocatable(resource))[rows] - held
                delays |= (slot.amounts[resource] > 0) & (room - slot.amounts[resource] < amount)
        if not delays.any():
            return None
        mask = np.zeros(cluster.size, bool)
        mask[rows[delays]] = True
        return mask

    def forecast(self, job: Job, now: float) -> Slot | None:
        found = self._forecast(job)
        return found.earliest(now) if found else None

    def _forecast(self, job: Job) -> Forecast | None:
        pods = core_of(job) if job.is_gang and not job.under_way else list(job.ready)[:1]
        if not pods or not self._cluster.nodes:
            return None
        wanted = Counter(pod.shape for pod in largest_first(pods, self._cluster))
        key = "" if job.under_way else job.spec.gang.topology_key
        home = home_of(job, self._cluster)
        return Forecast(self._cluster, self._rankings, self._residents, wanted, key, home)

    def _elect(self, now: float) -> Reservation | None:
        cluster, old = self._cluster, self.last
        self._hopeless = {job: n for job, n in self._hopeless.items() if n == cluster.layout}
        heads = {}
        for job in list(self.blocked):
            pod = next(iter(job.ready), None)
            if pod is None or pod.queue is not Queue.UNSCHEDULABLE or job.spec.held:
                del self.blocked[job]
            elif job not in self._hopeless:
                heads[job] = pod
        while heads:
            job = reduce(lambda a, b: b if self._outranks(heads[b], heads[a]) else a, heads)
            forecast = self._forecast(job)
            slot = forecast.earliest(now) if forecast else None
            if forecast and slot and slot.start > now:
                since = now
                if old and old.job is job and slot.start >= UNLIMITED <= old.slot.start:
                    # Moving on to other nodes would start the wait anew, again and again.
                    suited = np.any(list(forecast.suited.values()), axis=0)
                    if suited[old.slot.rows].all():
                        slot, since = old.slot, old.since
                stamp = cluster.layout, self._queues.exits
                return Reservation(job, heads[job], slot, since, now, stamp)
            if slot is None:
                self._hopeless[job] = cluster.layout
            else:  # there is room, so something else stands in its way; its next try says so again
                del self.blocked[job]
            del heads[job]
        return None

    def _replace(self, new: Reservation | None) -> None:
        old, self.last = self.last, new
        same = old and new and old.job is new.job and old.slot.start == new.slot.start
        if old and not (same and new and np.array_equal(old.slot.rows, new.slot.rows)):
            self._queues.wings.wake(Event.RESERVATION)

    def _outranks(self, pod: Pod, other: Pod) -> bool:
        if pod.shape.queue == other.shape.queue:
            return pod.rank < other.rank
        return self._cluster.shares.precedes(pod.shape, other.shape)
