"""WatchService: streams committed events from the `History`."""

import time
from collections import deque
from collections.abc import AsyncGenerator
from functools import partial

from podyard.v1 import watch_service_pb2 as rpc
from podyard_service.api.access.auth import Caller
from podyard_service.api.access.visibility import censor_job, censor_object, censor_pod
from podyard_service.api.event_filter import EventFilter
from podyard_service.api.paging import position_message
from podyard_service.loop.agent_messages import MESSAGE_BYTES
from podyard_service.loop.event_page import Page
from podyard_service.loop.pacing import TURN_SECONDS, pacer
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_service.loop.watch_index import WatchIndex
from podyard_storage.records import Position

BOOKMARK_SECONDS = 5.0

_BOOKMARKS_A_SECOND = 200  # of all watches together; a crowd gets them less often
_SEND_SECONDS = 100e-6  # what gRPC spends on a message, about


class WatchService:
    """The servicer of WatchService."""

    def __init__(self, scheduler: SchedulerLoop) -> None:
        self._scheduler = scheduler
        self._history = scheduler.history
        self._index = WatchIndex(scheduler.history)

    async def watch(
        self, request: rpc.WatchRequest, caller: Caller
    ) -> AsyncGenerator[rpc.WatchResponse | bytes]:
        """Sleep until the index finds an event of interest, read on from there, and sleep again."""
        history, index = self._history, self._index
        event_filter = await pacer().run(partial(EventFilter, request, caller))
        position = await self._start_of(request)
        yield rpc.WatchResponse(position=position_message(position))

        sent = time.monotonic()
        with index.entry(event_filter.interest) as entry:
            while True:
                quiet = max(BOOKMARK_SECONDS, len(index) / _BOOKMARKS_A_SECOND)
                position = await index.skip(entry, position, sent + quiet - time.monotonic())
                try:
                    for page in await history.after(position, 0):
                        history.sending[entry] = page.created_at
                        term = history.position.term
                        unsent = _Unsent(page, position.revision, term, event_filter, caller)
                        while not unsent.is_empty:
                            if response := await pacer().run(unsent.take, _SEND_SECONDS):
                                yield response
                                sent = time.monotonic()
                        position = Position(term, page.last)
                finally:
                    history.sending.pop(entry, None)
                if time.monotonic() >= sent + quiet:
                    await pacer().run(lambda: None, _SEND_SECONDS)
                    yield rpc.WatchResponse(position=position_message(position))
                    sent = time.monotonic()

    async def _start_of(self, request: rpc.WatchRequest) -> Position:
        if not request.HasField("after"):
            return self._history.position
        position = Position(request.after.term, request.after.revision)
        if not self._history.holds(position):
            # A read can see a commit a moment before the loop publishes it.
            await self._scheduler.catch_up()
        self._history.require(position)
        return position


class _Unsent:
    """The events of one page that a watch has yet to get. They may need several responses."""

    def __init__(
        self, page: Page, after: int, term: str, event_filter: EventFilter, caller: Caller
    ) -> None:
        self._page = page
        self._after = after
        self._term = term
        self._filter = event_filter
        self._caller = caller
        self._indexes: deque[int] | None = None  # None until the first `take`

    @property
    def is_empty(self) -> bool:
        return self._indexes is not None and not self._indexes

    def take(self) -> bytes:
        """The next response, serialised, or nothing if no further event passes the filter."""
        page = self._page
        if self._indexes is None:
            self._indexes = deque()
            if self._filter.covers(page, self._after):
                return page.data + self._stamped(rpc.WatchResponse(), page.last)
            found = self._filter.interest.events_of(page)
            self._indexes.extend(index for index in found if page.first + index > self._after)
        response, added, end = rpc.WatchResponse(), 0, time.perf_counter() + TURN_SECONDS
        while self._indexes:
            index = self._indexes.popleft()
            if self._filter.passes(page, index):
                added += self._add(response, index)
            if self._indexes and (added > MESSAGE_BYTES or time.perf_counter() > end):
                return self._stamped(response, page.first + index) if response.events else b""
        return self._stamped(response, page.last) if response.events else b""

    def _add(self, response: rpc.WatchResponse, index: int) -> int:
        """Add a whole, censored copy of an event. Returns the size of the template that it got."""
        caller, event = self._caller, response.events.add()
        event.CopyFrom(self._page.events[index])
        if template := self._page.missing_template(index):
            event.pod.MergeFromString(template)
        if caller.is_admin:
            return len(template)
        if event.HasField("pod"):
            censor_pod(caller, event.pod)
        elif event.HasField("job"):
            censor_job(caller, event.job)
        elif event.HasField("other"):
            censor_object(caller, event.other)
        return len(template)

    def _stamped(self, response: rpc.WatchResponse, revision: int) -> bytes:
        response.position.term = self._term
        response.position.revision = revision
        return response.SerializeToString()
