"""The committed events, in order: the latest from memory and the rest from the database."""

import asyncio
from collections import deque
from collections.abc import Callable

from podyard_service.loop.errors import Unavailable, UnknownPosition
from podyard_service.loop.event_page import Page
from podyard_service.loop.pacing import pacer
from podyard_storage.records import RESTORED, Compaction, EventPage, Position, Term
from podyard_storage.store import Store

_TAIL_BYTES = 4 * 2**20
_TAIL_PAGES = 1024
_PAGES_PER_READ = 256
_EVENTS_PER_READ = 256  # a stalled watcher keeps what it has read
_EVENTS_PER_POLL = 10_000


class History:
    """The committed events, as watchers read them.

    A watcher holds its position and one page, so a slow one delays no one.

    Invariants:
    - `position` is committed, and `after` returns no event beyond it.
    - The pages in memory are consecutive and end at `position`. They hold at most _TAIL_BYTES, in
      at most _TAIL_PAGES.
    """

    def __init__(self, store: Store, outage: Callable[[], str | None] = lambda: None) -> None:
        """Watches end while `outage` gives a cause. Call `wake` when it begins to."""
        self.position = Position("", 0)
        self.sending: dict[object, float] = {}  # by watcher: the time of the page that it sends
        self._store = store
        self._terms: list[Term] = []
        self._tail: deque[Page] = deque()
        self._tail_bytes = 0
        self._advanced = asyncio.Event()
        self._outage = outage

    def reset(self, position: Position, terms: list[Term]) -> None:
        """Start again at a position, with no page in memory."""
        self._terms = terms
        self._tail.clear()
        self._tail_bytes = 0
        self.append(position, [])

    def append(self, position: Position, pages: list[EventPage]) -> None:
        """Publish the pages that were committed up to `position`, and wake the watchers."""
        self.position = position
        for page in pages:
            self._tail.append(Page(page))
            self._tail_bytes += len(page.data)
        while self._tail_bytes > _TAIL_BYTES or len(self._tail) > _TAIL_PAGES:
            self._tail_bytes -= len(self._tail.popleft().data)
        self.wake()

    def lag(self, now: float) -> float:
        """The lag of the slowest watcher, in seconds."""
        return max(now - min(self.sending.values(), default=now), 0.0)

    def wake(self) -> None:
        self._advanced.set()
        self._advanced = asyncio.Event()

    def compact(self, bounds: Compaction) -> None:
        """Forget what the database is told to forget."""
        tail = self._tail
        while tail and (tail[0].last <= bounds.revision or tail[0].created_at < bounds.time):
            self._tail_bytes -= len(tail.popleft().data)

    async def follow(self, position: Position) -> None:
        """Take up what another server has committed. Raises StoreError."""
        known = self.position
        if position == known:
            return
        if position.term != known.term or position.revision < known.revision:
            terms = await asyncio.to_thread(self._store.terms)
            self.reset(position, terms)
            return
        found = await asyncio.to_thread(
            self._store.events_after, known.revision, _PAGES_PER_READ, _EVENTS_PER_POLL
        )
        pages = [page for page in found if page.last_revision <= position.revision]
        span = (pages[0].first_revision - 1, pages[-1].last_revision) if pages else None
        if span == (known.revision, position.revision):
            self.append(position, pages)
        else:
            self.reset(position, self._terms)

    def holds(self, position: Position) -> bool:
        """Whether the position is part of this history, so that a watch can go on from it."""
        end = self.position.revision
        for term in reversed(self._terms):
            if term.id == position.term:
                return 0 <= position.revision <= end
            end = min(end, term.start)  # a follower's terms may be newer than its position
        return False

    def require(self, position: Position) -> None:
        if not self.holds(position):
            raise UnknownPosition(
                "this server's history does not hold the position; list again and watch from there"
            )

    def shares_database(self, position: Position) -> bool:
        """Whether the position comes from this database or from a copy of it."""
        return position.term.partition("-")[0] == self.position.term.partition("-")[0]

    def restored_since(self, position: Position) -> bool:
        """Whether an operator has restored this database since the position's term began."""
        restores = (term.id for term in self._terms if term.id.endswith(RESTORED))
        return self.shares_database(position) and max(restores, default="") > position.term

    async def after(self, position: Position, seconds: float) -> list[Page]:
        """The next pages, of which the first may start earlier; none if nothing happens in time."""
        if position.revision == self.position.revision and not self._outage():
            try:
                async with asyncio.timeout(seconds):
                    await self._advanced.wait()
            except TimeoutError:
                return []
        if cause := self._outage():
            raise Unavailable(cause)
        self.require(position)
        revision = position.revision
        published = self.position.revision
        if revision == published:
            return []
        if self._tail and self._tail[0].first <= revision + 1:
            pages = []
            for page in reversed(self._tail):
                if page.last <= revision:
                    break
                pages.append(page)
            return pages[::-1]
        # Pages of single events are small, and there are a great many of them.
        async with pacer().threads:
            stored = await asyncio.to_thread(
                self._store.events_after, revision, _PAGES_PER_READ, _EVENTS_PER_READ
            )
        if not stored or stored[0].first_revision > revision + 1:
            raise UnknownPosition("the events after the position are no longer kept; list again")
        return [Page(page) for page in stored if page.last_revision <= published]
