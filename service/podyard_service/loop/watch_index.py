"""Wakes only the watches that a commit's events may concern."""

import asyncio
import contextlib
import contextvars
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from podyard_service.engine.errors import RequestError
from podyard_service.engine.model.selectors import Selector
from podyard_service.loop.event_page import Page, Scope
from podyard_service.loop.history import History
from podyard_service.loop.pacing import Pacer
from podyard_storage.errors import StoreError
from podyard_storage.records import Position

_IDLE_SECONDS = 60


class Interest(NamedTuple):
    """The events that a watch may want: those of some scopes, with one of some values in a field.

    A scope with no namespace stands for all of its kind.
    """

    scopes: Collection[Scope]
    field: str
    values: frozenset[str]
    # Given if no value narrows the events, as with a selector that only rules labels out.
    selector: Selector | None = None

    def rules_out(self, page: Page) -> bool:
        """Whether the selector is known to match no event of the page."""
        if not self.selector or page.label_sets is None:
            return False
        return not any(map(self.selector.matches, page.label_sets))

    def events_of(self, page: Page) -> list[int]:
        """The indexes of those events, in order."""
        found: set[int] = set()
        if self.rules_out(page):
            return []
        for scope in page.scopes:
            if scope in self.scopes or Scope(scope.kind, "") in self.scopes:
                by_value = page.by_value(scope, self.field)
                for value in _common(self.values, by_value):
                    found.update(by_value[value])
        return sorted(found)


class Entry:
    """One watch in the index."""

    def __init__(self, interest: Interest, last_hit: int) -> None:
        self.interest = interest
        self.last_hit = last_hit  # no indexed event after this revision is of interest
        # While it sleeps: it gets the position from which it must read on.
        self.wake_up: asyncio.Future[Position | None] | None = None


class WatchIndex:
    """The open watches, by what they want. One task reads each page, and wakes those it concerns.

    If every watch read every page, a few hundred idle ones would cost more than scheduling does.

    Invariants:
    - An entry has no event of interest between its `last_hit` and `_position`.
    - No level of `_entries` is empty.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._position = history.position  # up to which pages have been matched
        self._all: set[Entry] = set()
        self._entries: dict[Scope, dict[str, dict[str, set[Entry]]]] = {}  # then by field and value
        self._matching: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def entry(self, interest: Interest) -> Iterator[Entry]:
        """Have a watch in the index for the length of a block."""
        if not self._all:
            self._position = self._history.position
        entry = Entry(interest, self._history.position.revision)
        self._add(entry)
        try:
            yield entry
        finally:
            self._remove(entry)

    async def skip(self, entry: Entry, position: Position, seconds: float) -> Position:
        """Wait for an event of interest, and return a position that has none since `position`.

        After `seconds` it returns all the same.
        """
        if position.revision < entry.last_hit:
            return position
        if self._matching is None or self._matching.done():
            # It serves all callers, and so must not inherit this one's pacer.
            self._matching = asyncio.create_task(self._match(), context=contextvars.Context())
        entry.wake_up = wake_up = asyncio.get_running_loop().create_future()
        timer = asyncio.get_running_loop().call_later(seconds, lambda: _wake(entry, self._position))
        try:
            later = await wake_up
        finally:
            timer.cancel()
            entry.wake_up = None
        self._history.require(position)
        return later if later and later.revision > position.revision else position

    async def _match(self) -> None:
        """Follow the history. If that fails, wake every watch to find out for itself."""
        history, pacer = self._history, Pacer()
        try:
            while True:
                for page in await history.after(self._position, _IDLE_SECONDS):
                    await pacer.run(partial(self._wake_for, page))
        except (RequestError, StoreError):
            self._position = history.position
            for entry in self._all:
                entry.last_hit = history.position.revision
                _wake(entry, None)

    def _wake_for(self, page: Page) -> None:
        for scope in page.scopes:
            for key in {scope, Scope(scope.kind, "")}:
                for field, entries in self._entries.get(key, {}).items():
                    for value in _common(entries, page.by_value(scope, field)):
                        for entry in entries[value]:
                            if not entry.interest.rules_out(page):
                                entry.last_hit = max(entry.last_hit, page.last)
                                _wake(entry, self._position)
        self._position = Position(self._history.position.term, page.last)

    def _add(self, entry: Entry) -> None:
        scopes, field, values, _ = entry.interest
        self._all.add(entry)
        for scope in scopes:
            entries = self._entries.setdefault(scope, {}).setdefault(field, {})
            for value in values:
                entries.setdefault(value, set()).add(entry)

    def _remove(self, entry: Entry) -> None:
        scopes, field, values, _ = entry.interest
        self._all.remove(entry)
        for scope in scopes:
            by_field = self._entries[scope]
            for value in values:
                by_field[field][value].remove(entry)
                if not by_field[field][value]:
                    del by_field[field][value]
            if not by_field[field]:
                del by_field[field]
            if not by_field:
                del self._entries[scope]
        if not self._all and self._matching:
            self._matching.cancel()
            self._matching = None

    def __len__(self) -> int:
        return len(self._all)


def _wake(entry: Entry, position: Position | None) -> None:
    if entry.wake_up and not entry.wake_up.done():
        entry.wake_up.set_result(position)


def _common(one: Collection[str], other: Collection[str]) -> list[str]:
    """The values that are in both, found by a pass over the smaller."""
    fewer, more = (one, other) if len(one) < len(other) else (other, one)
    return [value for value in fewer if value in more]
