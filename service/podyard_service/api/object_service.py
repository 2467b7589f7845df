"""ObjectService. Objects are few, and are read from the worker's memory."""

import heapq

from podyard.v1 import object_service_pb2 as rpc
from podyard.v1 import objects_pb2
from podyard_service.api import checks, paging
from podyard_service.api.auth import Caller
from podyard_service.api.object_admission import admit_objects, key_of
from podyard_service.api.tickets import ticket
from podyard_service.engine.budgets import Budget
from podyard_service.engine.objects import KINDS, NAMESPACED, Described, wrapped
from podyard_service.worker.loop import Step, Worker


class ObjectService:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def apply_objects(
        self, request: rpc.ApplyObjectsRequest, caller: Caller
    ) -> rpc.ApplyObjectsResponse:
        messages = admit_objects(request.objects)
        outcomes = await self._worker.call(
            lambda step: step.engine.registry.apply(messages, step.now, request.dry_run),
            len(messages),
        )
        return rpc.ApplyObjectsResponse(outcomes=outcomes)

    async def get_object(
        self, request: rpc.GetObjectRequest, caller: Caller
    ) -> rpc.GetObjectResponse:
        key = key_of("ref.", request.ref.kind, request.ref.namespace, request.ref.name)
        return await self._worker.read(
            lambda step: rpc.GetObjectResponse(object=_shown(step, step.engine.registry.find(key)))
        )

    async def list_objects(
        self, request: rpc.ListObjectsRequest, caller: Caller
    ) -> rpc.ListObjectsResponse:
        checks.one_of("kind", request.kind, sorted(KINDS))
        checks.namespace("namespace", request.namespace)
        namespace = request.namespace or None if request.kind in NAMESPACED else None
        selector = checks.selector("selector", request.selector)
        size = paging.page_size(request.page_size)
        after, first = paging.read_token(request.page_token, "")

        def page(step: Step) -> rpc.ListObjectsResponse:
            position = first or step.position
            response = rpc.ListObjectsResponse(position=paging.position_message(position))
            later = (
                each
                for each in step.engine.cluster.objects.named(request.kind, namespace)
                if _order(each) > after and selector.matches(each.metadata.labels)
            )
            last, used = after, 0
            for message in heapq.nsmallest(size + 1, later, key=_order):
                if len(response.objects) == size or used > paging.PAGE_BYTES:
                    response.next_page_token = paging.write_token(last, position)
                    break
                response.objects.append(_shown(step, message))
                last, used = _order(message), used + message.ByteSize()
            return response

        return await self._worker.read(page)

    async def delete_object(
        self, request: rpc.DeleteObjectRequest, caller: Caller
    ) -> rpc.DeleteObjectResponse:
        key = key_of("ref.", request.ref.kind, request.ref.namespace, request.ref.name)

        def delete(step: Step) -> rpc.DeleteObjectResponse:
            step.engine.registry.delete(key, step.now)
            return rpc.DeleteObjectResponse()

        once = ticket(caller, request.request_id, "delete object", *key)
        return await self._worker.call_once(delete, rpc.DeleteObjectResponse, once)


def _order(message: Described) -> str:
    return f"{message.metadata.namespace} {message.metadata.name}"


def _shown(step: Step, message: Described) -> objects_pb2.Object:
    shown = wrapped(message)
    if isinstance(message, objects_pb2.PodDisruptionBudget):
        shown.pod_disruption_budget.status.CopyFrom(step.engine.budgets.status(Budget.of(message)))
    return shown
