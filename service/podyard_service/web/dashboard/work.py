"""The jobs, and what each Queue object holds."""

from collections.abc import Iterator
from itertools import islice

from podyard.v1.objects_pb2 import Queue
from podyard_service.api.access.auth import Caller
from podyard_service.engine.core import Engine
from podyard_service.engine.model.charges import GPU, Charge
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import QueueUsage
from podyard_service.web.dashboard.access import Json, visible_message

_JOBS_SHOWN = 50
_JOBS_SEEN = 10_000
_QUEUES_SHOWN = 200


def jobs(engine: Engine, caller: Caller) -> Json:
    """The table of the latest jobs, with the unfinished ones first."""
    jobs = engine.queries.jobs()
    latest = (jobs[name] for name in islice(reversed(jobs), _JOBS_SEEN))
    own = [job for job in latest if caller.has_namespace(job.namespace)]
    own.sort(key=lambda job: job.finished_at is not None)
    return {
        "rows": [_job_row(job, caller) for job in own[:_JOBS_SHOWN]],
        "more": len(own) > _JOBS_SHOWN or len(jobs) > _JOBS_SEEN,
    }


def queues(engine: Engine, caller: Caller) -> Json:
    """The table of queues, each below its parent.

    A submitter gets only those that are objects, as from ListObjects.
    """
    queries = engine.queries
    tops = [each for each in queries.queues().values() if not each.parent]
    stated = {each.metadata.name for each in engine.queries.objects().all(Queue)}
    listed = (each for each in _downwards(tops) if each.name in stated or not caller.is_submitter)
    capacity = queries.node_columns.capacity()

    def part(amounts: Charge) -> list[float]:
        return [amount / capacity[name] for name, amount in amounts.items() if name in capacity]

    rows = [
        {
            "name": queue.name,
            "depth": len(queue.path) - 1,
            "weight": queue.weight,
            "share": status.dominant_share,
            "guaranteedShare": max(part(queue.guarantee), default=None),
            "limitShare": min(part(queue.limit), default=None),
            "used": _whole_gpus(queue.used),
            "guarantee": _whole_gpus(queue.guarantee),
            "limit": _whole_gpus(queue.limit),
            "waiting": status.waiting_pods,
        }
        for queue in islice(listed, _QUEUES_SHOWN)
        if (status := queries.queue_status(queue.name)) is not None
    ]
    return {"rows": rows, "more": next(listed, None) is not None}


def _job_row(job: Job, caller: Caller) -> Json:
    status = job.status
    return {
        "namespace": job.namespace,
        "name": job.name,
        "kind": _kind(job),
        "queue": job.queue_name,
        "size": job.size,
        "phase": status.phase,
        "reason": status.reason,
        "message": visible_message(caller, status.message),
        "bound": status.bound,
        "succeeded": status.succeeded,
        "failed": status.failed,
        "waiting": status.waiting,
        "created": job.message.metadata.creation_timestamp.seconds,
    }


def _kind(job: Job) -> str:
    if job.is_gang:
        return "gang"
    return "replicas" if job.spec.keep_running else "array"


def _downwards(siblings: list[QueueUsage]) -> Iterator[QueueUsage]:
    for queue in sorted(siblings, key=lambda each: each.name):
        yield queue
        yield from _downwards(queue.children)


def _whole_gpus(amounts: Charge) -> dict[str, float]:
    return {name: amount / 1000 if name == GPU else amount for name, amount in amounts.items()}
