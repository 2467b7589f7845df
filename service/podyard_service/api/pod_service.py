"""PodService. Changes go through the scheduler loop; gets and lists read the database."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import chain, islice
from typing import TypeVar

from podyard.v1 import pod_pb2
from podyard.v1 import pod_service_pb2 as rpc
from podyard_service.admission import checks
from podyard_service.admission.constraint_checks import each_of
from podyard_service.admission.metadata import admit_metadata_patch
from podyard_service.admission.pods import MAX_TIME_LIMIT, PodAdmission, updated
from podyard_service.api import paging
from podyard_service.api.access import entitlements
from podyard_service.api.access.auth import Caller, Work
from podyard_service.api.access.visibility import censor_pod, work_of
from podyard_service.api.admitting import admit_all
from podyard_service.api.demand import demand
from podyard_service.api.explaining import dry_run, explainer
from podyard_service.api.idempotency import idempotency_key, if_set, ordered_terms
from podyard_service.api.log_reader import LogReader
from podyard_service.api.missing import look_up
from podyard_service.api.pod_lists import PodLists
from podyard_service.api.script_reader import ScriptReader
from podyard_service.engine.errors import Invalid, NotFound, WrongState
from podyard_service.engine.model.pod import Cause, Pod
from podyard_service.engine.slices import Sliced
from podyard_service.loop.calls import Step
from podyard_service.loop.rows import fill_pod
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_storage.records import PodFilter
from podyard_storage.store import Store

_Stopped = TypeVar(
    "_Stopped", rpc.CancelPodsResponse, rpc.DeletePodsResponse, rpc.RequeuePodsResponse
)

_VERBS = {
    pod_pb2.CAUSE_CANCELLED: "cancel",
    pod_pb2.CAUSE_DELETED: "delete",
    pod_pb2.CAUSE_REQUEUED: "requeue",
}
_STOPPED_TOGETHER_BYTES = 32 * 2**20


class PodService:
    """The servicer of PodService. `routing` calls its methods, once it knows the caller."""

    def __init__(self, scheduler: SchedulerLoop, store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self._admission = PodAdmission(scheduler.template_in_use)
        self.list_pods = PodLists(store).list_pods
        self.read_script = ScriptReader(store).read_script
        self.read_logs = LogReader(scheduler, store).read_logs

    async def submit_pods(
        self, request: rpc.SubmitPodsRequest, caller: Caller
    ) -> rpc.SubmitPodsResponse:
        """Admit pods, and have the scheduler loop create them, all or none.

        Admission needs no step, and runs here. `SchedulerLoop.call_once` then puts `submit` in the
        inbox, and `StepRunner.run_step` calls it. The response comes back after that step's commit,
        which may also have bound the pods.
        """
        entitlements.fill_defaults(caller, islice(request.pods, checks.MAX_BATCH))
        author = caller.authorship(request.on_behalf_of)
        submissions = await admit_all(self._admission.admit(request.pods, *author))
        parsed_specs = entitlements.specs_to_check(caller, submissions)
        for parsed in parsed_specs:
            entitlements.require_namespaces(caller, parsed)

        def check_grants(step: Step) -> None:
            for parsed in parsed_specs:
                entitlements.require_queue_and_priority(caller, parsed, step.engine.queries)

        def submit_dry_run(step: Step) -> Sliced[rpc.SubmitPodsResponse]:
            check_grants(step)
            return dry_run(step, submissions, caller)

        if request.dry_run:
            return await self._scheduler.read(submit_dry_run)
        fingerprint_fields = "\n".join(
            f"{each.template.namespace}/{each.name}" for each in submissions
        )

        def submit(step: Step) -> rpc.SubmitPodsResponse:
            check_grants(step)
            response = rpc.SubmitPodsResponse(position=paging.position_message(step.position))
            add = response.pods.add
            for pod in step.engine.submit_pods(submissions, step.now):
                add(namespace=pod.shape.namespace, name=pod.name, uid=pod.uid)
            return response

        idempotency = idempotency_key(
            caller,
            request.request_id,
            "submit",
            fingerprint_fields,
            contents=(each.template.data for each in submissions),
            on_behalf_of=author.owner,
        )
        return await self._scheduler.call_once(
            submit, rpc.SubmitPodsResponse, idempotency, len(submissions)
        )

    async def get_pod(self, request: rpc.GetPodRequest, caller: Caller) -> rpc.GetPodResponse:
        namespace = checks.namespace("namespace", request.namespace or caller.default_namespace)
        checks.name("name", request.name)
        caller.require_outlines(namespace)
        where = PodFilter(namespace, request.name)
        page = await asyncio.to_thread(self._store.list_pods, where, 0, 1)
        if not page.rows or not caller.has_node(page.rows[0].node_name or ""):
            raise NotFound(f"pod {namespace}/{request.name} not found")
        response = rpc.GetPodResponse(position=paging.position_message(page.position))
        fill_pod(response.pod, page.rows[0], page.templates[page.rows[0].template_id])
        if not caller.sees_work(work := work_of(response.pod)):
            caller.require_work(work, "read")
        censor_pod(caller, response.pod)
        return response

    async def update_pod(
        self, request: rpc.UpdatePodRequest, caller: Caller
    ) -> rpc.UpdatePodResponse:
        namespace, name, uid = checks.pod_ref("pod", request.pod, caller.default_namespace)
        caller.require_namespace(namespace)
        new_priority = request.HasField("rank")
        new_template = new_priority or request.HasField("tolerations")
        limit = request.time_limit_seconds if request.HasField("time_limit_seconds") else None
        new_metadata = admit_metadata_patch(request.metadata)
        if not (new_template or new_metadata) and limit is None:
            raise Invalid(
                "", "give a priority, a priority_class_name, tolerations, a time limit or metadata"
            )
        checks.between("time_limit_seconds", request.time_limit_seconds, 0, MAX_TIME_LIMIT)
        checks.at_most("tolerations.items", request.tolerations.items, checks.MAX_LABELS)

        def update(step: Step) -> rpc.UpdatePodResponse:
            queries = step.engine.queries
            pod = queries.pod(namespace, name, uid)
            caller.require_work(Work.of(pod), "change")
            if request.if_revision:
                queries.check_revision(pod, request.if_revision)
            template = updated(pod.template.data, request)
            entitlements.require_adoption(caller, template.parsed, queries)
            if new_priority:
                entitlements.require_priority(caller, template.parsed, queries.objects())
            if limit is not None and not caller.is_admin and pod.finished_at is None:
                queries.check_time_limit(limit, pod.shape.queue_name)
            if new_template:
                step.engine.update_pod(pod, template, new_priority)
            if limit is not None:
                step.engine.set_time_limit(pod, limit)
            if new_metadata and not new_template:  # last, since it refuses the fewest pods
                step.engine.set_pod_metadata(pod, template)
            return rpc.UpdatePodResponse()

        fingerprint_fields = (
            (namespace, name, uid),
            request.priority,
            request.priority_class_name,
            str(request.tolerations),
            *([] if limit is None else [limit]),
            *if_set(metadata=str(request.metadata), if_revision=request.if_revision),
        )
        idempotency = idempotency_key(caller, request.request_id, "update", fingerprint_fields)
        return await self._scheduler.call_once(update, rpc.UpdatePodResponse, idempotency)

    async def explain_pod(
        self, request: rpc.ExplainPodRequest, caller: Caller
    ) -> rpc.ExplainPodResponse:
        return await self._scheduler.read(explainer(request, caller))

    def get_demand(
        self, request: rpc.GetDemandRequest, caller: Caller
    ) -> AsyncGenerator[rpc.GetDemandResponse]:
        return demand(self._scheduler, request, caller)

    async def cancel_pods(
        self, request: rpc.CancelPodsRequest, caller: Caller
    ) -> rpc.CancelPodsResponse:
        return await self._stop(request, caller, pod_pb2.CAUSE_CANCELLED, rpc.CancelPodsResponse)

    async def delete_pods(
        self, request: rpc.DeletePodsRequest, caller: Caller
    ) -> rpc.DeletePodsResponse:
        return await self._stop(request, caller, pod_pb2.CAUSE_DELETED, rpc.DeletePodsResponse)

    async def requeue_pods(
        self, request: rpc.RequeuePodsRequest, caller: Caller
    ) -> rpc.RequeuePodsResponse:
        return await self._stop(request, caller, pod_pb2.CAUSE_REQUEUED, rpc.RequeuePodsResponse)

    async def _stop(
        self,
        request: rpc.CancelPodsRequest | rpc.DeletePodsRequest | rpc.RequeuePodsRequest,
        caller: Caller,
        cause: Cause,
        kind: type[_Stopped],
    ) -> _Stopped:
        """Stop the pods that a request names, or those of the caller's that it selects."""
        targets = request.targets
        grace = checks.grace(request)
        checks.batch("targets.pods", targets.pods, least=0)
        namespace = checks.namespace(
            "targets.namespace", targets.namespace or caller.default_namespace
        )
        selector = checks.selector("targets.selector", targets.selector)
        if bool(selector) == bool(targets.pods):
            raise Invalid("targets", "give either pods or a selector that is not empty")
        refs = [
            checks.pod_ref(at, ref, namespace)
            for at, ref in each_of("targets.pods", targets.pods, checks.MAX_BATCH)
        ]
        for each in {its_namespace for its_namespace, _, _ in refs} or {namespace}:
            caller.require_namespace(each)
        ignore_missing = not isinstance(request, rpc.RequeuePodsRequest) and request.ignore_missing

        def stop(step: Step) -> Sliced[_Stopped]:
            engine, queries = step.engine, step.engine.queries
            if selector:
                pods = yield from queries.pods_matching(namespace, selector, step)
                if caller.own_work_only:
                    pods = [pod for pod in pods if caller.has_work(Work.of(pod))]
            else:
                found = (look_up(ignore_missing, queries.pod, *ref) for ref in refs)
                pods = list(dict.fromkeys(pod for pod in found if pod))
            if caller.own_work_only or cause == pod_pb2.CAUSE_REQUEUED:
                for pod in pods:
                    _check_stoppable(pod, cause, caller)
            # Those that wait go first, or they would be bound to the room that the others free.
            waiting = [pod for pod in pods if pod.sub_queue]
            others = [pod for pod in pods if not pod.sub_queue]
            response = kind(matched=len(pods), stopping=sum(1 for pod in others if pod.node))
            # A retry could not name pods that are gone, so named ones go in one commit if they can.
            together = not selector and _template_bytes(pods) <= _STOPPED_TOGETHER_BYTES
            for pod in chain(waiting, others):
                if not together and not step.has_time():
                    yield
                if not pod.removed:
                    engine.stop_pod(pod, cause, grace, step.now, caller.name)
            return response

        terms = ordered_terms(selector)
        options = if_set(ignore_missing=ignore_missing)
        idempotency = idempotency_key(
            caller, request.request_id, cause, refs, namespace, terms, grace, *options
        )
        return await self._scheduler.call_once(stop, kind, idempotency, len(refs) or 1)


def _check_stoppable(pod: Pod, cause: Cause, caller: Caller) -> None:
    caller.require_work(Work.of(pod), _VERBS[cause])
    if cause == pod_pb2.CAUSE_REQUEUED and not pod.template.parsed.requeue:
        raise WrongState(f"pod {pod} was submitted never to be requeued")


def _template_bytes(pods: list[Pod]) -> int:
    return sum(len(template.data) for template in {pod.template for pod in pods})
