"""GetDemand: one look at the engine, sent in parts."""

import asyncio
from collections.abc import AsyncGenerator

from podyard.quantity import format_quantity
from podyard.v1 import pod_service_pb2 as rpc
from podyard_service.admission import checks
from podyard_service.api.access.auth import Caller
from podyard_service.api.access.visibility import censor_demand
from podyard_service.engine.queries.demand import Demand
from podyard_service.loop.scheduler_loop import SchedulerLoop

_PART_BYTES = 2**20
_PART_SHAPES = 250  # the worker and other calls get a turn between two parts


async def demand(
    scheduler: SchedulerLoop, request: rpc.GetDemandRequest, caller: Caller
) -> AsyncGenerator[rpc.GetDemandResponse]:
    """Pages would each need a pass over all shapes, and would not add up to any one moment."""
    if namespace := request.namespace:
        caller.require_namespace(checks.namespace("namespace", namespace))
    demands, now = await scheduler.read(lambda step: (step.engine.queries.demand(), step.now))
    part, used = rpc.GetDemandResponse(), 0
    for waiting in demands:
        if namespace not in ("", own := waiting.shape.namespace) or not caller.has_namespace(own):
            continue
        if used > _PART_BYTES or len(part.demands) == _PART_SHAPES:
            yield part
            await asyncio.sleep(0)
            part, used = rpc.GetDemandResponse(), 0
        _fill(entry := part.demands.add(), waiting, now)
        censor_demand(caller, entry)
        used += entry.ByteSize()
    yield part


def _fill(entry: rpc.Demand, waiting: Demand, now: float) -> None:
    shape = waiting.shape
    entry.pod.MergeFromString(shape.family.data)
    entry.pod.spec.priority, entry.pod.spec.queue = shape.priority, shape.queue_name
    for resource, amount in shape.requests.items():
        if resource != "pods":
            entry.requests[resource] = format_quantity(resource, amount)
    entry.count, entry.age_seconds = waiting.count, max(now - waiting.since, 0)
    entry.rejected_by.extend(waiting.status_reason.rejected_by)
    entry.message = waiting.status_reason.message
    if job := shape.job:
        entry.job_name = job.name
        if job.is_gang:
            entry.gang.at_once, entry.gang.domain = waiting.at_once, waiting.domain
            entry.gang.topology_key = job.spec.gang.topology_key
