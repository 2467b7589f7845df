"""Room that is kept for the first waiting job, and the work that may be backfilled around it."""

import logging
from collections import Counter
from functools import reduce
from typing import NamedTuple

import numpy as np

from podyard_service.engine.errors import PluginError
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.forecast import Forecast, Slot
from podyard_service.engine.jobs.gangs import domain_of, largest_first, min_members_of
from podyard_service.engine.jobs.job_heap import JobHeap
from podyard_service.engine.jobs.room import Charged, scaled
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod, SubQueue
from podyard_service.engine.queue.scheduling_queue import SchedulingQueue
from podyard_service.engine.state.bound_pods import NEVER_ENDS, UNLIMITED, BoundPodMatrix
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask

_RENEWAL_SECONDS = 1.0
_FORECASTS_AT_A_TIME = 16
_FEW_JOBS = 64

_log = logging.getLogger(__name__)


class Reservation(NamedTuple):
    job: Job
    pod: Pod  # the first of those that it is for
    slot: Slot
    since: float  # when these nodes were first reserved
    made: float
    stamp: tuple[int, int]  # the cluster's layout and exits when it was made
    owed: bool  # whether all of it is within its queue's guarantee


class Reservations:
    """There is one at a time. It is worked out only when other work is about to be placed, and is
    not stored: after a restart the same state gives an equally good one.
    """

    def __init__(
        self,
        cluster: Cluster,
        rankings: RankingCache,
        bound_pods: BoundPodMatrix,
        queue: SchedulingQueue,
    ) -> None:
        self.waiting_for_room: dict[Job, None] = {}  # jobs whose last try found no room
        self._cluster = cluster
        self._rankings = rankings
        self._bound_pods = bound_pods
        self._queue = queue
        self.last: Reservation | None = None
        self._hopeless: dict[Job, None] = {}  # could never fit
        self._obstructed: dict[Job, None] = {}  # have room, so something else is in their way
        self._hopeless_at = self._obstructed_at = (0, 0, 0)
        self._line = JobHeap()  # those of the jobs that are neither
        self._tidied = 0  # how many waited after the last look at all of them
        self._electing = False  # an election has used up its forecasts, and is to go on
        self._open = False  # whether another job may deserve it
        self._nodes_seen = 0  # not the layout, which a woken gang's own trial may raise

    def block(self, pod: Pod) -> None:
        """The try of a job's pod has found no room."""
        job, holder = pod.shape.job, self.last
        assert job
        self.waiting_for_room[job] = None
        if job not in self._hopeless and job not in self._obstructed:
            self._line.add(job)
            self._open |= not holder or (holder.job is not job and self._outranks(pod, holder.pod))

    def unblock(self, job: Job) -> None:
        self._forget(job)
        if self.last and self.last.job is job:
            self._replace(None)
            self._open = True

    def note_bind(self, pod: Pod) -> None:
        if job := pod.shape.job:
            self.unblock(job)
        # The holder's queue may have fallen behind others in fair share.
        if self.last and len(self._cluster.queue_tree.by_name) > 1:
            self._queue.wake_for_room_on(self.last.slot.rows.tolist())

    def drop_stale(self) -> None:
        """Those that the reservation holds back wake as soon as its pod no longer waits.

        They also wake when nodes change, since only a try works it out anew.
        """
        if (current := self.last) and (
            current.pod.sub_queue is not SubQueue.UNSCHEDULABLE or current.pod.nominated
        ):
            self.unblock(current.job)
        elif current and self._nodes_seen != self._cluster.node_log.count:
            self._queue.wake_for_room_on(current.slot.rows.tolist())
        self._nodes_seen = self._cluster.node_log.count

    def current(self, now: float, asker: Pod | None = None) -> Reservation | None:
        """Call this only while no plan is in use, and no trial is under way."""
        while not self.advance(now, asker):
            pass
        return None if self._is_alone(asker) else self.last

    def advance(self, now: float, asker: Pod | None) -> bool:
        """Work toward `current`, and say whether `last` is that by now.

        Thousands of hopeless jobs must not stop the server for seconds, so this looks at a few.
        """
        self.drop_stale()
        if self._is_alone(asker):
            return True
        current, stamp = self.last, (self._cluster.rules_generation, self._queue.exits)
        aged = current and current.stamp != stamp and now >= current.made + _RENEWAL_SECONDS
        moved = current and current.stamp[0] != stamp[0]
        if not self._electing:
            self._reconsider()
        if self._open or self._electing or aged or moved:
            self._open = self._electing = False
            self._electing = not self._elect(now)
        return not self._electing

    def _is_alone(self, asker: Pod | None) -> bool:
        return bool(
            asker and len(self.waiting_for_room) == 1 and asker.shape.job in self.waiting_for_room
        )

    def excluded(self, pod: Pod, reservation: Reservation, now: float) -> Mask | None:
        """The nodes on which the pod would delay the reservation, if it must respect that."""
        shape, holder = pod.shape, reservation.pod
        owed = shape.queue_name != holder.shape.queue_name and self._cluster.queue_tree.is_owed(
            shape
        )
        if (owed and not reservation.owed) or self._outranks(pod, holder):
            return None
        return self.delaying(pod, reservation, now)

    def delaying(self, pod: Pod, reservation: Reservation, now: float) -> Mask | None:
        """The same, whatever its rank."""
        shape, slot, cluster = pod.shape, reservation.slot, self._cluster
        if shape.job is reservation.job:
            return None
        if shape.max_duration and now + shape.max_duration <= slot.start < UNLIMITED:
            return None
        bound_pods, rows = self._bound_pods, slot.rows
        bound_pods.refresh()
        staying = bound_pods.end[:, rows] > slot.start
        if slot.start >= UNLIMITED:
            # Nobody knows when it starts, so whatever has come since must be taken to stay.
            staying = (bound_pods.end[:, rows] >= NEVER_ENDS) | (
                bound_pods.bound_at[:, rows] >= reservation.since
            )
        delays = np.zeros(len(rows), bool)
        for resource, amount in charge_of(shape).items():
            if resource in slot.amounts:
                weights = bound_pods.weights(Charged(resource))[bound_pods.ids[:, rows]]
                held = (weights * staying).sum(axis=0)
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
        pods = min_members_of(job) if job.gang_waiting else list(job.ready_pods)[:1]
        if not pods or not self._cluster.nodes:
            return None
        wanted = Counter(pod.shape for pod in largest_first(pods, self._cluster))
        key = "" if job.gang_started else job.spec.gang.topology_key
        domain = domain_of(job, self._cluster)
        return Forecast(self._cluster, self._rankings, self._bound_pods, wanted, key, domain)

    def _reconsider(self) -> None:
        """Give the jobs that were passed over another chance once their cause may be gone."""
        cluster, queue = self._cluster, self._queue
        lasting = cluster.rules_generation, queue.replica_moves, 0
        passing = cluster.rules_generation, queue.exits, len(cluster.nominees.by_row)
        for passed_over, changed in (
            (self._hopeless, lasting != self._hopeless_at),
            (self._obstructed, passing != self._obstructed_at),
        ):
            while changed and passed_over:
                job, _ = passed_over.popitem()
                self._line.add(job)
                self._open = True
        self._hopeless_at, self._obstructed_at = lasting, passing

    def _elect(self, now: float) -> bool:
        """Returns whether it has come to a result."""
        if not _FEW_JOBS < len(self.waiting_for_room) < 2 * self._tidied:
            for job in [job for job in self.waiting_for_room if not _waiting_pod(job)]:
                self._forget(job)
            self._tidied = len(self.waiting_for_room)
        for _ in range(_FORECASTS_AT_A_TIME):
            if not (heads := self._heads()):
                self._replace(None)
                return True
            pod = reduce(lambda a, b: b if self._outranks(b, a) else a, heads)
            if reservation := self._reserve(pod, now):
                self._replace(reservation)
                return True
        return False

    def _reserve(self, pod: Pod, now: float) -> Reservation | None:
        """None if the pod's job is passed over."""
        cluster, old, job = self._cluster, self.last, pod.shape.job
        assert job
        try:
            forecast = self._forecast(job)
        except PluginError:
            # The pod whose try this is may not even have the plugin in its profile.
            _log.exception("a plugin failed on job %s", job)
            forecast = None
        slot, since = forecast.earliest(now) if forecast else None, now
        if not forecast or not slot or slot.start <= now:
            passed_over = self._hopeless if slot is None else self._obstructed
            passed_over[job] = None
            self._line.discard(job)
            return None
        if old and old.job is job and slot.start >= UNLIMITED <= old.slot.start:
            # Moving on to other nodes would start the wait anew, again and again.
            suited = np.any(list(forecast.suited.values()), axis=0)
            if suited[old.slot.rows].all():
                slot, since = old.slot, old.since
        stamp = cluster.rules_generation, self._queue.exits
        whole = {resource: int(each.sum()) for resource, each in slot.amounts.items()}
        path = cluster.queue_tree.queue_of(pod.shape).path
        owed = any(each.within_guarantee(whole, held=False) for each in path)
        return Reservation(job, pod, slot, since, now, stamp, owed)

    def _heads(self) -> list[Pod]:
        """A pod of each queue's first job that still waits for room."""
        while True:
            heads = {job: _waiting_pod(job) for job in self._line.heads()}
            if all(heads.values()):
                return list(filter(None, heads.values()))
            for job in (job for job, pod in heads.items() if not pod):
                self._forget(job)

    def _forget(self, job: Job) -> None:
        self.waiting_for_room.pop(job, None)
        self._hopeless.pop(job, None)
        self._obstructed.pop(job, None)
        self._line.discard(job)

    def _replace(self, new: Reservation | None) -> None:
        old, self.last = self.last, new
        same = old and new and old.job is new.job and old.slot.start == new.slot.start
        if old and not (same and new and np.array_equal(old.slot.rows, new.slot.rows)):
            self._queue.wake_for_room_on(old.slot.rows.tolist())

    def _outranks(self, pod: Pod, other: Pod) -> bool:
        if pod.shape.queue_name == other.shape.queue_name:
            return pod.rank < other.rank
        return self._cluster.queue_tree.precedes(pod.shape, other.shape)


def _waiting_pod(job: Job) -> Pod | None:
    pod = next(iter(job.ready_pods), None)
    return pod if pod and pod.sub_queue is SubQueue.UNSCHEDULABLE and not job.spec.held else None
