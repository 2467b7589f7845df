"""The parked jobs that wait for their pool's reservation."""

from math import inf

import numpy as np

from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.queue.group_columns import GroupColumns
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.reservation import Pool, Reservation, WaitsFor
from podyard_service.engine.state.reservations import Reservations
from podyard_service.engine.state.timeline import UNLIMITED, Timeline

_MOST_REFILED = 200  # with more groups in an outdated pool, they follow the first without a try
_RECONSIDER_SECONDS = 60
_SECONDS_FOR_EACH = 0.01  # group, so that their tries take a small part of the time
_UNLIMITED_SECONDS = 24 * 3600  # what a job with no known end counts as taking


class Waitlist:
    """Says which groups are worth a try because their pool has no reservation.

    A job gets a reservation in a try that fails, so it goes to the first job in line. Waking every
    group of the pool for that would cost a try for each. Instead they count as awake for just as
    long as the pool is vacant, which the first try ends.

    Fair share alone would starve a job whose queue always has the larger share. So a job that is
    passed over becomes overdue once the job that passed it has had its time, and then goes first.

    Invariants:
    - `_vacant[code]` says whether the pool of that code is vacant, unless the code is in `_stale`.
    """

    def __init__(
        self, reservations: Reservations, timeline: Timeline, columns: GroupColumns
    ) -> None:
        self.next_due = inf  # no later than the next time at which a group's job becomes due
        self._reservations = reservations
        self._timeline = timeline
        self._columns = columns
        self._next_reconsidered = 0.0
        self._vacant: Mask = np.zeros(1, bool)
        self._numbering = 0
        self._stale: set[int] = set()
        self._node_pools: list[int] = []  # their codes
        self._outdated: set[Pool] = set()  # those from before the last change to nodes

    def join(self, slot: int, pool: Pool | None, now: float) -> None:
        """Put a group in line for a pool or, with None, take it out of line."""
        column = self._columns.pool
        old = column.at(slot)
        if pool and old and pool.nodes and old != pool and old in self._outdated:
            # The others in line would most likely each be tried only to follow it.
            self._outdated.discard(old)
            others = np.flatnonzero(column.codes == column.codes[slot])
            if len(others) > _MOST_REFILED:
                column.set(others, pool._replace(waits_for=old.waits_for))
        column.set(slot, pool)
        if pool:
            self.note_first_pod(slot, now)

    def note_nodes_changed(self) -> None:
        """Note that jobs may by now have other pools than those that they are in line for."""
        self._catch_up()
        values = self._columns.pool.values
        self._outdated = {pool for code in self._node_pools if (pool := values[code])}

    def note_first_pod(self, slot: int, now: float) -> None:
        if now < (due_at := float(self._columns.due_at[slot])) < self.next_due:
            self.next_due = due_at

    def advance(self, now: float) -> bool:
        """Let time pass. Returns whether other groups may be next in line."""
        reconsidered = now >= self._next_reconsidered and self._reconsider(now)
        if now < self.next_due:
            return reconsidered
        due_at = self._columns.due_at[self._columns.pool.codes > 0]
        self.next_due = float(due_at.min(initial=inf, where=due_at > now))
        return True

    def next_in_line(self, now: float) -> Mask | None:
        """The slots whose pools are vacant and whose jobs are due, or None if no pool is vacant."""
        self._catch_up()
        if not self._vacant.any():
            return None
        waiting: Mask = self._vacant[self._columns.pool.codes]
        return waiting & (self._columns.due_at <= now)

    def is_next_in_line(self, slot: int, now: float) -> bool:
        code = self._columns.pool.codes[slot]
        if not code or self._columns.due_at[slot] > now:
            return False
        self._catch_up()
        return bool(self._vacant[code])

    def overdue(self, slots: Rows, now: float) -> int | None:
        """Of these slots that are next in line, the one that has been overdue for longest."""
        times = self._columns.overdue_at[slots]
        if not len(slots) or times.min() > now:
            return None
        first = slots[times == times.min()]
        return int(first[self._columns.arrival[first].argmin()])

    def note_change(self, reservation: Reservation) -> None:
        """Note that a reservation has been made, changed or dropped."""
        if reservation.nodes:
            self._stale.update(self._node_pools)
        for limit in reservation.limits:
            for waits_for in WaitsFor:
                self._stale.add(self._columns.pool.code(Pool(0, limit, waits_for)))

    def note_made(self, reservation: Reservation, in_line: Mask | None, now: float) -> None:
        """Note when those that a new reservation has passed over become overdue.

        `in_line` is what `next_in_line` gave before it. Its own account goes out of turn no
        sooner than its job ends, so that it has at most about one job running out of turn.
        """
        if in_line is None:
            return
        columns, account = self._columns, reservation.work.account
        self._catch_up()
        passed = np.flatnonzero(in_line)
        passed = passed[~self._vacant[columns.pool.codes[passed]]]
        own = columns.account.codes[passed] == columns.account.code(account)
        end = _served_until(reservation.end, now)
        waits_until = np.where(self._must_wait_for(reservation.end)[passed[own]], end, now)
        columns.served_until[passed[own]] = columns.overdue_at[passed[own]] = waits_until
        others = passed[~own]
        at = np.maximum(columns.served_until[others], end)
        columns.overdue_at[others] = np.minimum(columns.overdue_at[others], at)

    def note_out_of_turn(self, account: QueueUsage, end: float, now: float) -> None:
        """Note that an account has gone out of turn, and may not again until that work's end."""
        columns = self._columns
        until = _served_until(end, now)
        if end < UNLIMITED:
            account.served_until = max(account.served_until, until)
        else:
            account.unlimited_served_until = until
        own = (columns.account.codes == columns.account.code(account)) & self._must_wait_for(end)
        columns.served_until[own] = np.maximum(columns.served_until[own], until)
        columns.overdue_at[own] = np.maximum(columns.overdue_at[own], until)

    def note_not_served(self, account: QueueUsage) -> None:
        """Note that a job which was counted as taking a day has lost its reservation instead."""
        columns = self._columns
        own = columns.account.codes == columns.account.code(account)
        columns.served_until[own] = account.served_until = account.unlimited_served_until = 0.0

    def _must_wait_for(self, end: float) -> Mask:
        """The slots whose jobs wait for their account's work with this end, to go out of turn.

        A job with a time limit gives its room back, and so need not wait a day for one without.
        """
        waits: Mask = (self._columns.duration >= UNLIMITED) | (end < UNLIMITED)
        return waits

    def _reconsider(self, now: float) -> bool:
        """Have the jobs whose starts were unknown forecast again, since that may have changed.

        Any exit of a pod with no time limit may change it, and a try for each would cost too much.
        """
        column, timeline = self._columns.pool, self._timeline
        slots = np.flatnonzero(
            column.where(lambda pool: pool.waits_for is not WaitsFor.KNOWN_START)
        )
        self._next_reconsidered = now + _RECONSIDER_SECONDS + len(slots) * _SECONDS_FOR_EACH
        if not len(slots):
            return False
        timeline.refresh()
        if not (timeline.end < UNLIMITED).any():
            return False
        for pool in column.among(slots):
            in_line = np.flatnonzero(column.codes == column.code(pool))
            column.set(in_line, pool._replace(waits_for=WaitsFor.KNOWN_START))
        return True

    def _catch_up(self) -> None:
        column = self._columns.pool
        if self._numbering != column.numbering:
            self._numbering = column.numbering
            self._vacant, self._node_pools, self._stale = np.zeros(1, bool), [], set()
        if (known := len(self._vacant)) < len(column.values):
            self._vacant = np.pad(self._vacant, (0, len(column.values) - known))
            for code, pool in enumerate(column.values[known:], known):
                self._stale.add(code)
                if pool and pool.nodes:
                    self._node_pools.append(code)
        while self._stale:
            code = self._stale.pop()
            if code > 0 and (pool := column.values[code]):
                self._vacant[code] = self._reservations.is_vacant(pool)


def _served_until(end: float, now: float) -> float:
    return end if end < UNLIMITED else now + _UNLIMITED_SECONDS
