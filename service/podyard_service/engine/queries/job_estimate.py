"""Where a waiting job stands: its place in line, its reserved nodes and its estimated start."""

import logging

from podyard.v1 import job_pb2
from podyard_service.engine.errors import PluginError
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.parts import Parts
from podyard_service.engine.state.bound_pods import UNLIMITED

_LISTED_NODES = 100

_log = logging.getLogger(__name__)


def job_estimate(parts: Parts, job: Job, now: float) -> job_pb2.JobStatus:
    """A status with only those three fields, as far as they are known."""
    estimate = job_pb2.JobStatus()
    if not job.ready_pods or job.spec.held:
        return estimate
    estimate.place_in_line = 1 + sum(
        other.queue_name == job.queue_name and other.rank < job.rank
        for other in parts.job_controller.jobs.values()
        if other.ready_pods and not other.spec.held
    )
    reservation = parts.reservations.current(now)
    if reservation and reservation.job is job:
        rows = reservation.slot.rows[:_LISTED_NODES]
        estimate.reserved_nodes.extend(sorted(parts.cluster.node_at(row).name for row in rows))
        start = reservation.slot.start
    else:
        try:
            slot = parts.reservations.forecast(job, now)
        except PluginError:
            _log.exception("a plugin failed on job %s", job)
            return estimate
        start = slot.start if slot else UNLIMITED
        if slot and reservation and set(reservation.slot.rows) & set(slot.rows):
            # It comes after the job that has the reservation on those nodes.
            duration = reservation.pod.shape.max_duration or UNLIMITED
            start = max(start, reservation.slot.start + duration)
    if now < start < UNLIMITED and job.status.reason != Reason.QUEUE_LIMIT:
        estimate.estimated_start_time.FromMicroseconds(round(start * 1e6))
    return estimate
