"""Where a waiting job stands, and how a queue fares."""

import logging

from podyard.quantity import format_quantity
from podyard.v1 import job_pb2, objects_pb2
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import WrongState
from podyard_service.engine.model.charges import GPU
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.queries.dry_run import placeholder_pod
from podyard_service.engine.state.bound_pods import UNLIMITED

_LISTED_NODES = 100

_log = logging.getLogger(__name__)


def next_task(engine: Engine, job: Job) -> Pod:
    """The first of its pods that waits, or a stand-in for the next that it would make."""
    if job.finished_at is not None:
        raise WrongState(f"job {job} has finished")
    if waiting := [pod for pod in job.live_pods if pod.sub_queue]:
        return min(waiting, key=lambda pod: pod.index)
    if job.progress.next_index >= job.size and job.live_pods:
        return next(iter(job.live_pods))
    return placeholder_pod(engine, *job.task(job.progress.next_index))


def fill_estimate(engine: Engine, job: Job, status: job_pb2.JobStatus, now: float) -> None:
    if not job.ready_pods or job.spec.held:
        return
    waiting = (
        each for each in engine.jobs.by_name.values() if each.ready_pods and not each.spec.held
    )
    status.place_in_line = 1 + sum(
        e.queue_name == job.queue_name and e.rank < job.rank for e in waiting
    )
    try:
        kept = engine.reservations.current(now)
        slot = kept.slot if kept and kept.job is job else engine.reservations.forecast(job, now)
    except Exception:
        _log.exception("a plugin failed on job %s", job)
        return
    if kept and kept.job is job:
        rows = kept.slot.rows[:_LISTED_NODES]
        status.reserved_nodes.extend(sorted(engine.cluster.node_at(row).name for row in rows))
    if slot and status.reason != "QueueLimit":
        start = slot.start
        if kept and kept.job is not job and set(kept.slot.rows) & set(slot.rows):
            # It comes after the job that has the reservation on those nodes.
            start = max(start, kept.slot.start + (kept.pod.shape.max_duration or UNLIMITED))
        if now < start < UNLIMITED:
            status.estimated_start_time.FromMicroseconds(round(start * 1e6))


def fill_queue(engine: Engine, queue: objects_pb2.Queue) -> None:
    queue_tree, tenants = engine.cluster.queue_tree, engine.queue.tenants.by_queue
    if share := queue_tree.by_name.get(queue.metadata.name):
        status = queue.status
        status.dominant_share = queue_tree.dominant_share(share)
        status.waiting_pods = sum(
            w.length for s in queue_tree.leaves(share) if (w := tenants.get(s.name))
        )
        for resource, amount in share.used.items():
            if amount:
                spelt = (
                    f"{amount / 1000:g}" if resource == GPU else format_quantity(resource, amount)
                )
                status.used[resource] = spelt
