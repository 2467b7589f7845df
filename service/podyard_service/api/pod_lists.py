"""Serves ListPods, from the database."""

from functools import cache, lru_cache, partial
from operator import attrgetter

from podyard.v1 import pod_pb2
from podyard.v1 import pod_service_pb2 as rpc
from podyard_service.admission import checks
from podyard_service.api import paging
from podyard_service.api.access.auth import Caller
from podyard_service.api.access.visibility import censor_pod
from podyard_service.api.list_filters import names_of, time_bound
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.pod import Phase
from podyard_service.loop.outlines import omit_spec
from podyard_service.loop.rows import SUB_QUEUE_NUMBERS, fill_pod
from podyard_storage.records import PodFilter, PodPage, PodRow
from podyard_storage.store import Store

_SUB_QUEUE_NAMES = {number: str(name) for name, number in SUB_QUEUE_NUMBERS.items()}
_REMEMBERED_TEMPLATES = 128  # a count meets them all, and they may be large
_STATUS_BYTES = 384  # a pod's name, uid and status, less their texts of any length
_SELECTOR_SCAN = 2000  # rows read for one page, of which a selector may keep few


class PodLists:
    """Lists pods."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def list_pods(self, request: rpc.ListPodsRequest, caller: Caller) -> rpc.ListPodsResponse:
        where = pod_filter(request, caller)
        selector = checks.selector("selector", request.selector)
        first = paging.ABOVE_ALL_NUMBERS if request.newest_first else 0
        listing = paging.Listing(request.page_token, request.page_size, first)
        restricted = not (caller.sees_all_work or where.namespace) or (
            caller.is_agent and not where.node_name
        )
        limit = max(listing.size, _SELECTOR_SCAN) if selector or restricted else listing.size
        response = rpc.ListPodsResponse()

        @lru_cache(_REMEMBERED_TEMPLATES)
        def matches(template: bytes) -> bool:
            return selector.matches(pod_pb2.Pod.FromString(template).metadata.labels)

        @cache
        def shown(template: bytes) -> bytes:
            if not request.omit_specs:
                return template
            omit_spec(pod := pod_pb2.Pod.FromString(template))
            return pod.SerializeToString()

        def belongs(page: PodPage, row: PodRow) -> bool:
            if restricted and not _is_visible(row, caller):
                return False
            return not selector or matches(page.templates[row.template_id])

        def add(page: PodPage, row: PodRow) -> int:
            if not belongs(page, row):
                return 0
            pod, template = response.pods.add(), shown(page.templates[row.template_id])
            fill_pod(pod, row, template)
            censor_pod(caller, pod)
            return len(template) + len(row.attempts) + len(row.message) + _STATUS_BYTES

        read = partial(self._store.list_pods, where, newest_first=request.newest_first)
        key_of = attrgetter("arrival")
        await listing.fill(response, partial(read, listing.after, limit), add, key_of)
        if request.count_total and listing.is_first:
            if not response.next_page_token:
                response.total = len(response.pods)
            elif selector or restricted:
                response.total = await paging.count_by_reading(read, first, belongs, key_of)
            else:
                count = partial(self._store.count_pods, where)
                response.total = await paging.count_in_database(count)
        return response


def _is_visible(row: PodRow, caller: Caller) -> bool:
    in_namespace = caller.sees_all_work or caller.has_namespace(row.namespace)
    return in_namespace and caller.has_node(row.node_name or "")


def pod_filter(request: rpc.ListPodsRequest, caller: Caller) -> PodFilter:
    """Check a request to list pods, and return what the database can filter by."""
    if namespace := request.namespace:
        caller.require_outlines(checks.namespace("namespace", namespace))
    elif len(caller.namespaces) == 1 and not caller.sees_all_work:
        (namespace,) = caller.namespaces
    if request.node_name:
        checks.name("node_name", request.node_name)
        caller.require_nodes([request.node_name])
    if request.job_name:
        checks.name("job_name", request.job_name)
    checks.at_most("phases", request.phases, checks.MAX_TERMS)
    checks.at_most("queues", request.queues, checks.MAX_TERMS)
    for phase in request.phases:
        checks.one_of("phases", phase, tuple(Phase))
    if not _SUB_QUEUE_NAMES.keys() >= set(request.queues):
        raise Invalid("queues", "holds a value that names no queue")
    checks.owner_and_queue(request.owner, request.queue_name)
    only = caller.only_work
    if only and request.job_name not in ("", only.job_name):
        raise caller.denied(f"list the pods of job {request.job_name}")
    return PodFilter(
        name=only.pod_name if only else "",
        namespace=namespace,
        phases=tuple(set(request.phases)),
        queues=tuple({_SUB_QUEUE_NAMES[each] for each in request.queues}),
        node_name=request.node_name,
        job_name=only.job_name if only else request.job_name,
        owner=request.owner,
        queue_name=request.queue_name,
        names=names_of(request.names),
        since=time_bound(request, "since"),
        until=time_bound(request, "until"),
    )
