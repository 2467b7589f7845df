"""The attempts that an agent holds, and the order in which each is started and stopped."""

import asyncio
import logging
import math
import signal
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import dataclass

from podyard._agent.attempt import Attempt, Refusal
from podyard._agent.lease import NOTICE, now
from podyard._connection import Backoff
from podyard.v1.agent_service_pb2 import AttemptRef, Bind, Evict, Membership, StatusReport
from podyard.v1.pod_pb2 import CAUSE_SUPERSEDED, Pod

log = logging.getLogger("podyard.agent")

_DEFAULT_GRACE = 30
# The event loop's timers stand still while the machine is suspended, so leases are polled.
_LEASE_POLL_SECONDS = 0.25


@dataclass(slots=True)
class _Held:
    attempt: Attempt
    # False for one that was evicted without ever being bound here.
    accepted: bool = True
    started: bool = False
    # The end of the grace period on this machine's monotonic clock, and on the server's clock.
    deadline: float | None = None
    server_deadline: int = 0
    # When to ask an at-most-once attempt to stop, on the lease's clock.
    notice: float = math.inf


class Holdings:
    """An attempt is held from its Bind until its end is acknowledged, so it starts only once."""

    def __init__(
        self,
        start: Callable[[Attempt], Awaitable[None]],
        stop: Callable[[Attempt, float], Awaitable[None]],
        extend: Callable[[Attempt], Awaitable[None]] | None,
        send: Callable[[StatusReport], None],
    ) -> None:
        """Without `extend`, nothing but this object holds attempts to their lease."""
        self._extend = extend
        self._start = start
        self._stop = stop
        self._send = send
        self._held: dict[tuple[str, int], _Held] = {}
        # The at-most-once attempts whose lease may still be renewed.
        self._leased: dict[Attempt, _Held] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reported = asyncio.Event()

    def refs(self) -> list[AttemptRef]:
        return [AttemptRef(uid=uid, attempt=number) for uid, number in self._held]

    def adopt(self, pod: Pod, number: int, time_left: float, gang: Membership | None) -> Attempt:
        if not pod.metadata.uid or not pod.status.node_name:
            raise ValueError("a pod to adopt needs metadata.uid and status.node_name")
        if (held := self._held.get((pod.metadata.uid, number))) is None:
            held = self._hold(pod, number, gang)
            held.started = True
            if pod.spec.at_most_once:
                self._lease(held, now() + time_left)
            held.attempt._running()
        return held.attempt

    def bind(self, bind: Bind, lease_deadline: float) -> None:
        if (bind.pod.metadata.uid, bind.attempt) not in self._held:
            # A sub-message would keep its whole batch in memory.
            pod, gang = Pod(), Membership()
            pod.CopyFrom(bind.pod)
            gang.CopyFrom(bind.gang)
            held = self._hold(pod, bind.attempt, gang if bind.HasField("gang") else None)
            if pod.spec.at_most_once:
                self._lease(held, lease_deadline)
            self._spawn(self._starting(held))

    def renew(self, lease_deadline: float) -> None:
        """The server has answered a heartbeat, after every Evict that it had to send."""
        for held in self._leased.values():
            self._lease(held, lease_deadline)
            if held.started:
                self._pass_on_lease(held.attempt)

    async def enforce_leases(self) -> None:
        """Runs for as long as the agent does."""
        while True:
            pause = _LEASE_POLL_SECONDS
            for attempt, held in list(self._leased.items()):
                if attempt.ended:
                    del self._leased[attempt]
                elif (wait := held.notice - now()) > 0:
                    pause = min(pause, wait)
                else:
                    log.warning("the lease is running out, and %s is at-most-once", attempt)
                    del self._leased[attempt]
                    attempt._lapsed = True
                    self._stop_within(held, attempt.time_left)
            await asyncio.sleep(pause)

    def evict(self, evict: Evict) -> None:
        held = self._held.get((evict.uid, evict.attempt))
        if held is None:
            pod = Pod()
            pod.metadata.uid = evict.uid
            held = self._hold(pod, evict.attempt)
            held.accepted = False
            _never_started(held.attempt)
            return
        if evict.eviction.cause == CAUSE_SUPERSEDED:
            self._disown(held)
        # The same order, sent again on a new stream, differs by its time in transit.
        server_deadline = evict.eviction.deadline.ToNanoseconds()
        if not server_deadline or server_deadline != held.server_deadline:
            held.server_deadline = server_deadline
            self._stop_within(held, evict.grace_seconds)

    def evict_from(self, node_names: Collection[str]) -> None:
        """Stop what runs on these nodes, each with its own grace period."""
        for held in self._held.values():
            if held.attempt.node_name not in node_names:
                continue
            self._disown(held)
            if held.deadline is None:
                spec = held.attempt.pod.spec
                own = spec.HasField("termination_grace_period_seconds")
                grace = spec.termination_grace_period_seconds if own else _DEFAULT_GRACE
                self._stop_within(held, grace)

    def release(self, uid: str, number: int) -> Attempt | None:
        """Stop holding an attempt. Returns it if the agent's subclass may know of it."""
        held = self._held.pop((uid, number))
        return held.attempt if held.accepted else None

    async def all_ended(self) -> None:
        for held in list(self._held.values()):
            while not held.attempt.ended:
                self._reported.clear()
                await self._reported.wait()

    async def close(self) -> None:
        """Cancel the calls of start and stop that are under way."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._extend is None:
            # No one would be left to stop these when their lease ends.
            running = [h.attempt for h in self._held.values() if h.started and not h.attempt.ended]
            doomed = [attempt for attempt in running if attempt.pod.spec.at_most_once]
            for attempt in doomed:
                attempt._stopping = attempt._lapsed = True
            await asyncio.gather(
                *(self._stop(each, 0.0) for each in doomed), return_exceptions=True
            )

    def _lease(self, held: _Held, deadline: float) -> None:
        held.attempt._deadline = deadline
        held.notice = now() + (1 - NOTICE) * held.attempt.time_left
        self._leased[held.attempt] = held

    def _pass_on_lease(self, attempt: Attempt) -> None:
        async def extending(extend: Callable[[Attempt], Awaitable[None]]) -> None:
            try:
                if attempt in self._leased and not attempt.ended:
                    await extend(attempt)
            except Exception:
                log.exception("could not extend the lease of %s", attempt)

        if self._extend and attempt in self._leased:
            self._spawn(extending(self._extend))

    def _disown(self, held: _Held) -> None:
        """The server no longer counts the attempt, so its successor may start at any moment."""
        if held.attempt.pod.spec.at_most_once:
            self._leased.pop(held.attempt, None)
            self._stop_within(held, 0)

    def _hold(self, pod: Pod, number: int, gang: Membership | None = None) -> _Held:
        held = _Held(Attempt(pod, number, self._report, gang))
        self._held[pod.metadata.uid, number] = held
        return held

    def _report(self, report: StatusReport) -> None:
        self._reported.set()
        self._send(report)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _stop_within(self, held: _Held, grace: float) -> None:
        deadline = time.monotonic() + grace
        if held.deadline is None or deadline < held.deadline:
            held.deadline = deadline
            if held.started:
                self._spawn(self._stopping(held, deadline))

    async def _starting(self, held: _Held) -> None:
        attempt = held.attempt
        if attempt._lapsed or not attempt.time_left:
            attempt._refused(
                "it is at-most-once, and its node's lease has run out", permanent=False
            )
            return
        if held.deadline is not None:
            _never_started(attempt)
            return
        try:
            await self._start(attempt)
        except Refusal as refusal:
            log.warning("refused %s: %s", attempt, refusal)
            attempt._refused(str(refusal), refusal.permanent)
        except Exception as error:
            log.exception("could not start %s", attempt)
            attempt._refused(f"the agent could not start it: {error!r}", permanent=True)
        else:
            held.started = True
            attempt._running()
            self._pass_on_lease(attempt)
            if held.deadline is not None:
                await self._stopping(held, held.deadline)

    async def _stopping(self, held: _Held, deadline: float) -> None:
        """Call stop until it succeeds, or an earlier deadline takes over."""
        attempt, backoff = held.attempt, Backoff(first=0.2, cap=10.0)
        while not attempt.ended and held.deadline == deadline:
            attempt._stopping = True
            try:
                await self._stop(attempt, max(0.0, deadline - time.monotonic()))
                return
            except Exception:
                log.exception("could not stop %s; trying again", attempt)
                await backoff.sleep()


def _never_started(attempt: Attempt) -> None:
    attempt.exited(-signal.SIGTERM, message="stopped before it started", signalled=True)
