"""JobService. Lists read the database, and changes go through the scheduler loop."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from google.protobuf.message import Message

from podyard._internal.index_sets import MAX_TASKS
from podyard.v1 import job_pb2
from podyard.v1 import job_service_pb2 as rpc
from podyard.v1.pod_pb2 import CAUSE_CANCELLED
from podyard.v1.pod_service_pb2 import UpdatePodRequest
from podyard_service.admission import checks
from podyard_service.admission.jobs import JobAdmission, check_display_name, index_set
from podyard_service.admission.metadata import admit_metadata_patch, patched
from podyard_service.admission.pods import MAX_TIME_LIMIT, updated
from podyard_service.api import paging
from podyard_service.api.access import entitlements
from podyard_service.api.access.auth import Caller, Work
from podyard_service.api.access.visibility import censor_job, work_of
from podyard_service.api.admitting import admit_all
from podyard_service.api.explaining import explained, node_page
from podyard_service.api.idempotency import idempotency_key, if_set, ordered_terms
from podyard_service.api.job_lists import JobLists
from podyard_service.api.missing import look_up
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.accounts import DAY
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.status_reason import Reason
from podyard_service.engine.model.submissions import JobSubmission, JobUpdate
from podyard_service.engine.queries import Queries
from podyard_service.engine.slices import Sliced
from podyard_service.loop.calls import Step
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.receipts import IdempotencyKey
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_storage.store import Store

_Response = TypeVar("_Response", bound=Message)
_Ended = TypeVar("_Ended", rpc.CancelJobResponse, rpc.DeleteJobResponse)

_JOB_WEIGHT = 2  # submitting a job costs about as much as submitting this many pods
_MEMBERS_SECONDS = 5
_BUSY_SECONDS = 0.05  # an engine that has not answered by then is in a long step
_HEAVY = 500  # about as costly as submitting this many pods
# To change these on another's job, or to release it, a caller must be able to submit it.
_NEEDS_ADOPTION = {
    "parallelism",
    "priority",
    "priority_class_name",
    "replicas",
    "time_limit_seconds",
}
_NOT_OF_THE_SPEC = {"if_revision", "job", "metadata", "request_id"}  # in an UpdateJobRequest


class JobService:
    """The servicer of JobService."""

    def __init__(self, scheduler: SchedulerLoop, store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self._admission = JobAdmission()
        lists = JobLists(store)
        self.list_jobs, self.list_history = lists.list_jobs, lists.list_history

    async def submit_jobs(
        self, request: rpc.SubmitJobsRequest, caller: Caller
    ) -> rpc.SubmitJobsResponse:
        entitlements.fill_job_defaults(caller, islice(request.jobs, checks.MAX_BATCH))
        author = caller.authorship(request.on_behalf_of)
        submissions = await admit_all(self._admission.admit(request.jobs, *author))
        parsed_specs = dict.fromkeys(t.parsed for each in submissions for t in each.templates)
        for parsed in parsed_specs:
            entitlements.require_namespaces(caller, parsed)

        gangs: list[rpc.JobRef] = []

        def submit(step: Step) -> rpc.SubmitJobsResponse:
            for parsed in parsed_specs:
                entitlements.require_queue_and_priority(caller, parsed, step.engine.queries)
            response = rpc.SubmitJobsResponse(position=paging.position_message(step.position))
            for job in step.engine.submit_jobs(submissions, step.now, request.dry_run):
                made = job.metadata
                ref = response.jobs.add(namespace=made.namespace, name=made.name, uid=made.uid)
                ref.number = job.status.number
                if job.spec.HasField("gang"):
                    gangs.append(ref)
            return response

        stated = (each.metadata for each in request.jobs)
        names = [(each.namespace, each.name) for each in stated]
        idempotency = None
        if not request.dry_run:
            specs = _serialised(submissions)
            idempotency = idempotency_key(
                caller, request.request_id, "jobs", names, contents=specs, on_behalf_of=author.owner
            )
        response = await self._scheduler.call_once(
            submit, rpc.SubmitJobsResponse, idempotency, _JOB_WEIGHT * len(names)
        )
        if gangs and not request.dry_run:
            refs = [(each.namespace, each.name) for each in gangs]
            with contextlib.suppress(TimeoutError, Unavailable):
                async with asyncio.timeout(_MEMBERS_SECONDS):
                    await self._wait_while(lambda job: job.lacks_members, refs)
        return response

    async def _wait_while(
        self, lags: Callable[[Job], object], names: Iterable[tuple[str, str]]
    ) -> None:
        """Let steps pass until the pods of these jobs no longer lag behind them."""

        def wait(step: Step) -> Sliced[Any]:
            jobs = step.engine.queries.jobs()
            for name in names:
                while (job := jobs.get(name)) and lags(job):
                    yield

        await self._scheduler.read(wait)

    async def _change(
        self,
        ref: tuple[str, str, str],
        apply: Callable[[Step], _Response],
        kind: type[_Response],
        key: IdempotencyKey | None,
    ) -> _Response:
        """Change a job once for each request id, and wait until that has reached all its pods.

        The receipt is committed with the change itself. The job's pods follow by themselves, also
        after a failover, so a retry must not make the change again.
        """
        response = await self._scheduler.call_once(apply, kind, key, _HEAVY)
        await self._wait_while(lambda job: job.pods_to_review, [ref[:2]])
        return response

    async def get_job(self, request: rpc.GetJobRequest, caller: Caller) -> rpc.GetJobResponse:
        """Ask the engine. If that is busy, the database will do for a job that has no estimate."""
        ref = _ref(request.job, caller, in_outline=True)

        def get(step: Step) -> Sliced[rpc.GetJobResponse]:
            job = step.engine.queries.job(*ref)
            estimate = yield from step.engine.queries.job_estimate(job, step)
            position = paging.position_message(step.position)
            message = step.engine.queries.job_message(job)
            response = rpc.GetJobResponse(job=message, position=position)
            response.job.status.MergeFrom(estimate)
            return response

        asking: asyncio.Future[rpc.GetJobResponse] = self._scheduler.enqueue_read(get)
        try:
            await asyncio.wait([asking], timeout=_BUSY_SECONDS)
            stored = None if asking.done() else await self._stored_unless_waiting(*ref)
            response = stored or await asking
        finally:
            if not asking.cancel():
                asking.exception()  # or asyncio would log one that nobody has awaited
        if not caller.sees_work(work := work_of(response.job)):
            caller.require_work(work, "read")
        censor_job(caller, response.job)
        return response

    async def _stored_unless_waiting(
        self, namespace: str, name: str, uid: str
    ) -> rpc.GetJobResponse | None:
        """The job from the database, unless it waits, in which case the engine knows more."""
        page = await asyncio.to_thread(self._store.get_job, f"{namespace}/{name}")
        if not page.rows:
            return None
        job = job_pb2.Job.FromString(page.rows[0].data)
        if job.status.waiting or job.status.waiting_for or uid not in ("", job.metadata.uid):
            return None
        return rpc.GetJobResponse(job=job, position=paging.position_message(page.position))

    async def update_job(
        self, request: rpc.UpdateJobRequest, caller: Caller
    ) -> rpc.UpdateJobResponse:
        ref = _ref(request.job, caller)
        new_metadata = admit_metadata_patch(request.metadata)
        new_spec = not {field.name for field, _ in request.ListFields()} <= _NOT_OF_THE_SPEC
        if not (new_spec or new_metadata):
            raise Invalid(
                "",
                "names nothing to change: give held, a priority, parallelism or another field",
            )
        checks.between("parallelism", request.parallelism, 0, 2**31 - 1)
        checks.between("replicas", request.replicas, 0, MAX_TASKS)
        checks.between("time_limit_seconds", request.time_limit_seconds, 0, MAX_TIME_LIMIT)
        check_display_name("display_name", request.display_name)

        def update(step: Step) -> rpc.UpdateJobResponse:
            queries = step.engine.queries
            job = queries.open_job(*ref) if new_spec else queries.job(*ref)
            caller.require_work(Work.of(job), "change")
            if request.if_revision:
                queries.check_revision(job, request.if_revision)
            _check_applies(request, job)
            change = _authorised_update(request, job, caller, queries)
            metadata = None
            if new_metadata:
                size = job.summary.size_in_bytes
                metadata = patched(job.message.metadata, request.metadata, size)
            if new_spec:
                step.engine.update_job(job, change, step.now)
            if metadata is not None:
                step.engine.set_job_metadata(job, metadata)
            return rpc.UpdateJobResponse()

        idempotency = idempotency_key(caller, request.request_id, "update job", str(request))
        return await self._change(ref, update, rpc.UpdateJobResponse, idempotency)

    async def explain_job(
        self, request: rpc.ExplainJobRequest, caller: Caller
    ) -> rpc.ExplainJobResponse:
        ref = _ref(request.job, caller)
        page = node_page(request)

        def explain(step: Step) -> rpc.ExplainJobResponse:
            queries = step.engine.queries
            job = queries.job(*ref)
            caller.require_work(Work.of(job), "explain")
            pod = queries.next_task(job)
            return rpc.ExplainJobResponse(explanation=explained(step, pod, page, caller))

        return await self._scheduler.read(explain)

    async def cancel_job(
        self, request: rpc.CancelJobRequest, caller: Caller
    ) -> rpc.CancelJobResponse:
        if request.indexes:
            if checks.selector("selector", request.selector):
                raise Invalid("indexes", "apply to one job, so give its name and no selector")
            return await self._cancel_tasks(request, caller)
        return await self._end(request, caller, Reason.CANCELLED, rpc.CancelJobResponse)

    async def _cancel_tasks(
        self, request: rpc.CancelJobRequest, caller: Caller
    ) -> rpc.CancelJobResponse:
        ref, grace = _ref(request.job, caller), checks.grace(request)
        indexes = index_set("indexes", request.indexes)

        def cancel(step: Step) -> Sliced[rpc.CancelJobResponse]:
            job = look_up(request.ignore_missing, step.engine.queries.job, *ref)
            if job is None:
                return rpc.CancelJobResponse()
            caller.require_work(Work.of(job), "cancel tasks of")
            pods = step.engine.cancel_tasks(job, indexes, step.now)
            response = rpc.CancelJobResponse(matched=1, stopping=sum(1 for pod in pods if pod.node))
            for pod in sorted(pods, key=lambda pod: not pod.sub_queue):  # so that none is bound
                if not step.has_time():
                    yield
                if not pod.removed:
                    step.engine.stop_pod(pod, CAUSE_CANCELLED, grace, step.now, caller.name)
            return response

        options = if_set(ignore_missing=request.ignore_missing)
        key = idempotency_key(
            caller, request.request_id, "cancel tasks", ref, request.indexes, *options
        )
        return await self._scheduler.call_once(cancel, rpc.CancelJobResponse, key, _HEAVY)

    async def retry_job(self, request: rpc.RetryJobRequest, caller: Caller) -> rpc.RetryJobResponse:
        ref = _ref(request.job, caller)

        def retry(step: Step) -> rpc.RetryJobResponse:
            job = step.engine.queries.job(*ref)
            caller.require_work(Work.of(job), "retry")
            for template in job.templates:
                entitlements.require_adoption(caller, template.parsed, step.engine.queries)
            return rpc.RetryJobResponse(tasks=step.engine.retry_job(job, step.now))

        idempotency = idempotency_key(caller, request.request_id, "retry", ref)
        return await self._change(ref, retry, rpc.RetryJobResponse, idempotency)

    async def delete_job(
        self, request: rpc.DeleteJobRequest, caller: Caller
    ) -> rpc.DeleteJobResponse:
        return await self._end(request, caller, Reason.DELETED, rpc.DeleteJobResponse)

    async def _end(
        self,
        request: rpc.CancelJobRequest | rpc.DeleteJobRequest,
        caller: Caller,
        reason: Reason,
        kind: type[_Ended],
    ) -> _Ended:
        """Cancel or delete the job that a request names, or the jobs that it selects."""
        if selector := checks.selector("selector", request.selector):
            return await self._end_selected(request, selector, caller, reason, kind)
        ref = _ref(request.job, caller)
        grace = checks.grace(request)

        def end(step: Step) -> _Ended:
            job = look_up(request.ignore_missing, step.engine.queries.job, *ref)
            if job is None:
                return kind()
            caller.require_work(Work.of(job), "delete" if reason is Reason.DELETED else "cancel")
            _end_job(step, job, reason, grace, caller)
            return kind(matched=1, stopping=job.bound)

        options = if_set(ignore_missing=request.ignore_missing)
        key = idempotency_key(caller, request.request_id, reason.value, ref, grace, *options)
        return await self._change(ref, end, kind, key)

    async def _end_selected(
        self,
        request: rpc.CancelJobRequest | rpc.DeleteJobRequest,
        selector: Selector,
        caller: Caller,
        reason: Reason,
        kind: type[_Ended],
    ) -> _Ended:
        """End those of the caller's jobs that match, a slice at a time."""
        if request.job.name or request.job.uid or request.job.number:
            raise Invalid("job", "takes only a namespace when there is a selector")
        namespace = checks.namespace(
            "job.namespace", request.job.namespace or caller.default_namespace
        )
        caller.require_namespace(namespace)
        grace = checks.grace(request)

        def end(step: Step) -> Sliced[_Ended]:
            jobs = yield from step.engine.queries.jobs_matching(namespace, selector, step)
            # Those that wait go first, and the newest of them, so that none starts in the room
            # that another frees, or for the end of an older one that it depends on.
            jobs.sort(key=lambda job: (job.bound > 0, -job.arrival))
            response = kind()
            for job in jobs:
                if not step.has_time():
                    yield
                if not job.removed and caller.has_work(Work.of(job)):
                    _end_job(step, job, reason, grace, caller)
                    response.matched += 1
                    response.stopping += job.bound
                    while job.pods_to_review:
                        yield
            return response

        terms = ordered_terms(selector)
        key = idempotency_key(caller, request.request_id, reason.value, namespace, terms, grace)
        return await self._scheduler.call_once(end, kind, key, _HEAVY)

    async def get_usage(self, request: rpc.GetUsageRequest, caller: Caller) -> rpc.GetUsageResponse:
        owner = request.owner or (caller.name if caller.is_submitter else "")
        if caller.is_submitter and owner != caller.name and not caller.acts_for_others:
            raise caller.denied("read another owner's usage")
        first = request.since.seconds // DAY
        last = request.until.seconds // DAY if request.HasField("until") else 2**62

        def total(step: Step) -> Sliced[rpc.GetUsageResponse]:
            response = rpc.GetUsageResponse()
            totals = yield from step.engine.queries.usage(first, last, step)
            for (who, queue), seconds in sorted(totals.items()):
                if owner in ("", who) and request.queue in ("", queue):
                    response.usages.add(owner=who, queue=queue, resource_seconds=seconds)
            return response

        return await self._scheduler.read(total)


def _end_job(step: Step, job: Job, reason: Reason, grace: int | None, caller: Caller) -> None:
    end = step.engine.delete_job if reason is Reason.DELETED else step.engine.cancel_job
    end(job, grace, step.now, caller.name)


def _serialised(submissions: Iterable[JobSubmission]) -> Iterator[bytes]:
    """Each job without its name. A run of jobs that share a message is serialised once."""
    message, data = None, b""
    for each in submissions:
        if each.message is not message:
            message, data = each.message, each.message.SerializeToString(deterministic=True)
        yield data


def _ref(ref: rpc.JobRef, caller: Caller, in_outline: bool = False) -> tuple[str, str, str]:
    """Check a reference to a job and the caller's access. Returns its namespace, name and uid."""
    checks.name("job.name", ref.name)
    namespace = checks.namespace("job.namespace", ref.namespace or caller.default_namespace)
    (caller.require_outlines if in_outline else caller.require_namespace)(namespace)
    return namespace, ref.name, ref.uid


def _check_applies(request: rpc.UpdateJobRequest, job: Job) -> None:
    if request.parallelism and (job.is_gang or job.spec.keep_running):
        raise Invalid("parallelism", "does not apply to gangs and replicas")
    if request.HasField("replicas") and (not job.spec.keep_running or len(job.templates) > 1):
        raise Invalid("replicas", "applies only to a job that keeps one template running")


def _authorised_update(
    request: rpc.UpdateJobRequest, job: Job, caller: Caller, queries: Queries
) -> JobUpdate:
    """The request as the engine takes it. Raises Denied if the caller may not ask for it."""
    if {field.name for field, _ in request.ListFields()} & _NEEDS_ADOPTION or not request.held:
        for template in job.templates:
            entitlements.require_adoption(caller, template.parsed, queries)
    templates = None
    if rank := request.WhichOneof("rank"):
        change = UpdatePodRequest(**{rank: getattr(request, rank)})
        templates = [updated(each.data, change) for each in job.templates]
        entitlements.require_priority(caller, templates[0].parsed, queries.objects())
    limit = request.time_limit_seconds if request.HasField("time_limit_seconds") else None
    if limit is not None and not caller.is_admin:
        queries.check_time_limit(limit, job.queue_name)
    return JobUpdate(
        templates=templates,
        held=request.held if request.HasField("held") else None,
        parallelism=request.parallelism if request.HasField("parallelism") else None,
        replicas=request.replicas if request.HasField("replicas") else None,
        time_limit=limit,
        display_name=request.display_name if request.HasField("display_name") else None,
    )
