"""WatchService: streams committed events from the `History`."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable

from podyard._internal.kinds import NAMESPACED, OBJECT_KINDS
from podyard.v1 import watch_service_pb2 as rpc
from podyard_service.admission import checks
from podyard_service.api.access.auth import Caller
from podyard_service.api.access.visibility import censor_job, censor_object, censor_pod
from podyard_service.api.paging import position_message
from podyard_service.loop.history import Page, subject_of
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_storage.records import Position

BOOKMARK_SECONDS = 5.0

_CROWD = 200  # watchers
_PAUSE_SECONDS_PER_WATCHER = 100e-6


class WatchService:
    """The servicer of WatchService. It counts its watchers, so that a crowd can be paced."""

    def __init__(self, scheduler: SchedulerLoop) -> None:
        self._scheduler = scheduler
        self._watchers = 0

    async def watch(
        self, request: rpc.WatchRequest, caller: Caller
    ) -> AsyncGenerator[rpc.WatchResponse | bytes]:
        event_filter = _EventFilter(request, caller)
        history = self._scheduler.history
        position = history.position
        if request.HasField("after"):
            position = Position(request.after.term, request.after.revision)
            if not history.holds(position):
                # A read can see a commit a moment before the loop publishes it.
                await self._scheduler.catch_up()
            history.require(position)
        yield rpc.WatchResponse(position=position_message(position))
        sent = time.monotonic()
        self._watchers += 1
        try:
            while True:
                for page in await history.after(
                    position, sent + BOOKMARK_SECONDS - time.monotonic()
                ):
                    history.sending[event_filter] = page.created_at
                    after = position.revision
                    position = Position(history.position.term, page.last)
                    if event_filter.covers(page, after):
                        yield page.data + _response(caller, [], position).SerializeToString()
                    elif events := list(event_filter.among(page, after, self._watchers > _CROWD)):
                        yield _response(caller, events, position)
                    else:
                        continue
                    sent = time.monotonic()
                history.sending.pop(event_filter, None)
                if time.monotonic() >= sent + BOOKMARK_SECONDS:
                    yield rpc.WatchResponse(position=position_message(position))
                    sent = time.monotonic()
                # If thousands woke for every commit, the event loop would accept only one call
                # between two commits, and none would be grouped. So a crowd takes several at once.
                if self._watchers > _CROWD:
                    await asyncio.sleep(self._watchers * _PAUSE_SECONDS_PER_WATCHER)
        finally:
            self._watchers -= 1
            history.sending.pop(event_filter, None)


def _response(caller: Caller, events: list[rpc.Event], position: Position) -> rpc.WatchResponse:
    """A response with censored copies of the events, which all watchers share."""
    response = rpc.WatchResponse(events=events, position=position_message(position))
    if caller.is_admin:
        return response
    for event in response.events:
        if event.HasField("pod"):
            censor_pod(caller, event.pod)
        elif event.HasField("job"):
            censor_job(caller, event.job)
        elif event.HasField("other"):
            censor_object(caller, event.other)
    return response


class _EventFilter:
    """The events that one watch asks for and may see. Making one checks the request."""

    def __init__(self, request: rpc.WatchRequest, caller: Caller) -> None:
        checks.at_most("kinds", request.kinds, checks.MAX_TERMS)
        for kind in request.kinds:
            checks.one_of("kinds", kind, ("Pod", "Node", "Job", *sorted(OBJECT_KINDS)))
            if caller.is_agent and kind not in ("Pod", "Node"):
                raise caller.denied(f"watch the kind {kind}")
        if request.namespace:
            checks.namespace("namespace", request.namespace)
            if not request.kinds or not NAMESPACED.isdisjoint(request.kinds):
                caller.require_namespace(request.namespace)
        checks.batch("names", request.names, least=0)
        for name in request.names:
            checks.name("names", name)
        if request.node_name:
            checks.name("node_name", request.node_name)
            caller.require_nodes([request.node_name])
        if request.job_name:
            checks.name("job_name", request.job_name)
        self._job_name = request.job_name
        self._caller = caller
        self._kinds = set(request.kinds) or {"Pod"}
        self._namespace = request.namespace
        self._names = set(request.names)
        self._selector = checks.selector("selector", request.selector)
        self._node_name = request.node_name

    def covers(self, page: Page, after: int) -> bool:
        """Whether the whole page is to be sent unchanged, which needs no copy of any event."""
        narrowed = self._job_name or self._namespace or self._node_name or self._names
        whole = self._caller.is_admin and not (narrowed or self._selector) and page.first > after
        return whole and page.kinds <= self._kinds

    def among(self, page: Page, after: int, crowded: bool) -> Iterable[rpc.Event]:
        """The page's events that pass, and whose revisions are above `after`."""
        # Finding a page's kinds is one more pass over it, which only many watchers repay.
        if crowded and self._kinds.isdisjoint(page.kinds):
            return ()
        indexes: Iterable[int] = range(len(page.events))
        if self._names:
            indexes = sorted(
                i for name in self._names & page.by_name.keys() for i in page.by_name[name]
            )
        events = (page.events[index] for index in indexes if page.first + index > after)
        return filter(self._passes, events)

    def _passes(self, event: rpc.Event) -> bool:
        subject = subject_of(event)
        if type(subject).__name__ not in self._kinds:
            return False
        metadata = subject.metadata
        if self._namespace and metadata.namespace not in ("", self._namespace):
            return False
        if not self._caller.is_admin and not self._may_see(event, metadata.namespace):
            return False
        if self._job_name and self._job_name not in (
            event.pod.status.job_name,
            event.job.metadata.name,
        ):
            return False
        if self._node_name:
            nodes = [each.node_name for each in event.pod.status.attempts]
            if self._node_name not in (event.node.metadata.name, *nodes):
                return False
        return (
            not self._selector
            or self._selector.matches(metadata.labels)
            or (event.HasField("previous") and self._selector.matches(event.previous.labels))
        )

    def _may_see(self, event: rpc.Event, namespace: str) -> bool:
        caller = self._caller
        if caller.is_agent:
            # The last attempt but one counts, since a pod can leave and be bound in one commit.
            nodes = [each.node_name for each in event.pod.status.attempts[-2:]]
            return any(map(caller.has_node, (event.node.metadata.name, *nodes)))
        return not namespace or caller.has_namespace(namespace)
