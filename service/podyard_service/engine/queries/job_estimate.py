"""Where a waiting job stands: its place in line, its reserved nodes and its estimated start."""

import logging
from collections.abc import Collection

from podyard.v1 import job_pb2
from podyard_service.engine.errors import PluginError
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.timestamps import set_time
from podyard_service.engine.parts import Parts
from podyard_service.engine.planner.fit import is_linked
from podyard_service.engine.planner.forecast import Forecast
from podyard_service.engine.planner.waiting_work import next_work_of
from podyard_service.engine.slices import Slice, Sliced, in_batches
from podyard_service.engine.state.columns import as_bits
from podyard_service.engine.state.precedence import was_ahead
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import connected, pools_of
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.work import Work

_LISTED_NODES = 100

_log = logging.getLogger(__name__)


def job_estimate(parts: Parts, job: Job, step: Slice) -> Sliced[job_pb2.JobStatus]:
    """A status with only those three fields, as far as they are known."""
    estimate = job_pb2.JobStatus()
    start = UNLIMITED
    if job.too_early and not job.spec.held and not job.awaits_dependencies:
        start = job.earliest_start or start
    elif job.ready_pods and not job.spec.held:
        estimate.place_in_line = yield from _place_in_line(parts, job, step)
    try:
        reservation = parts.reservations.by_job.get(job)
        if reservation and reservation.nodes:
            nodes = (parts.cluster.rows[row] for row in reservation.rows[:_LISTED_NODES])
            estimate.reserved_nodes.extend(sorted(node.name for node in nodes if node))
            may_be_passed = yield from _may_be_passed(parts, reservation, step)
            if not may_be_passed and parts.reservations.by_job.get(job) is reservation:
                start = reservation.start
        elif estimate.place_in_line and (work := next_work_of(job, parts.planner_context)):
            planned = Forecast(
                parts.planner_context, work, parts.reservations.near(work), step.now
            ).earliest()
            start = planned.start if planned else start
    except PluginError:
        _log.exception("a plugin failed on job %s", job)
    if step.now < start < UNLIMITED:
        set_time(estimate.estimated_start_time, start)
    return estimate


def _place_in_line(parts: Parts, job: Job, step: Slice) -> Sliced[int]:
    """Its place among the waiting jobs of its queue, from 1."""
    pod, place = _first_pod(job), 1
    for others in in_batches(list(parts.job_controller.jobs.values()), 1000):
        if not step.has_time():
            yield
        place += sum(
            other is not job and parts.turns.precedes(_first_pod(other), pod)
            for other in others
            if other.ready_pods and other.queue_name == job.queue_name and not other.spec.held
        )
    return place


def _first_pod(job: Job) -> Pod:
    return next(iter(job.ready_pods))


def _may_be_passed(parts: Parts, reservation: Reservation, step: Slice) -> Sliced[bool]:
    """Whether a plain pod that was ahead in line could take its room, so that no start is sure.

    A pod of another pool can do that too: through affinity, or by moving another reservation.
    """
    cluster, holder = parts.cluster, reservation.work.first
    near = _reservations_that_bear_on(reservation, parts.reservations.on_nodes)
    near_nodes = pools_of(near)
    for _, pods, _ in list(parts.queue.parked_groups()):
        if not step.has_time():
            yield
        pod = pods.first()
        if not pod or pod.shape.job or not was_ahead(pod, reservation):
            continue
        shape = pod.shape
        if shape.queue_name == holder.shape.queue_name and shape.priority > holder.shape.priority:
            continue  # every start is promised only against work of its own priority or less
        rules = parts.rankings.of(shape).rules
        suited = ~rules.ruled_out
        for resource, amount in rules.needs().items():
            suited &= cluster.allocatable(resource) >= amount
        work, rows = Work([pod], cluster.queue_tree), as_bits(suited)
        if rows & near_nodes or reservation.is_touched_by(work, rows):
            return True
        if any(is_linked(work, each) for each in near):
            return True
    return False


def _reservations_that_bear_on(
    reservation: Reservation, everyone: Collection[Reservation]
) -> list[Reservation]:
    """The reservation itself, and those whose moves could delay it, if only through others."""
    linked = [each for each in everyone if is_linked(each.work, reservation)]
    return connected(pools_of([reservation, *linked]), everyone)
