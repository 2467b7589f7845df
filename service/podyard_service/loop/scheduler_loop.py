"""The scheduler loop: it leads and runs steps, follows another server, or recovers."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message

from podyard_service.engine.core import Engine
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.extenders import ExtenderRequest, ExtenderResult
from podyard_service.engine.model.template import Template
from podyard_service.engine.settings import DEFAULT_LEASE_SECONDS
from podyard_service.interpreter import collect_frozen_objects
from podyard_service.loop.agent_streams import AgentStreams
from podyard_service.loop.calls import Apply, Call, Step
from podyard_service.loop.clock import SteadyClock
from podyard_service.loop.counters import Counters
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.extender_dispatcher import ExtenderDispatcher
from podyard_service.loop.gauges import Gauges
from podyard_service.loop.history import History
from podyard_service.loop.inbox import Inbox
from podyard_service.loop.leadership import Leadership
from podyard_service.loop.lease_keeper import LEADER_LEASE_SECONDS
from podyard_service.loop.loader import load
from podyard_service.loop.pacing import Origin, Pacer, origin
from podyard_service.loop.receipts import IdempotencyKey, decompress
from podyard_service.loop.step_times import LongestStep
from podyard_service.loop.steps import DuplicateRequest, StepContext, StepRunner
from podyard_storage.errors import StoreError, Superseded
from podyard_storage.store import Store

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)

_FOLLOW_SECONDS = 0.1
_LONGEST_PAUSE = 1.0
_LOGGED_SECONDS = 10  # a step that is still under way is logged this often
_HUNG_SECONDS = 120  # a step that takes longer costs this server the lead
_NO_LEADER = "no server leads at the moment"
_TAKING_OVER = "this server has just taken the lead, and is loading"

_log = logging.getLogger(__name__)


class SchedulerLoop:
    """The one task that drives the engine, and the inboxes through which servicers reach it.

    A servicer passes a function to `call`, `call_once` or `read`, and waits. The task in `run`
    wakes, and has `StepRunner` apply the function, commit and answer. Calls that arrive during a
    step share the next one.

    Invariants:
    - No call enters an inbox through `enqueue` or `read` during an outage.
    - An engine whose step has raised is dropped, with all agents' streams. The next one is loaded
      from the database.
    - Steps, reads and loads run on one thread, so they never overlap.
    """

    def __init__(
        self,
        store: Store,
        new_engine: Callable[[], Engine],
        on_health: Callable[[bool], Awaitable[None]],
        address: str = "",
        node_lease: float = DEFAULT_LEASE_SECONDS,
        counters: Counters | None = None,
    ) -> None:
        self.counters = counters
        self._wake = asyncio.Event()
        self.clock = SteadyClock()
        self.longest_step = LongestStep()
        self.history = History(store, self._watch_outage)
        self.agent_streams = AgentStreams(node_lease)
        self.leadership = Leadership(store, address, self.clock, self._wake.set)
        self._dispatcher = ExtenderDispatcher(self._take_extender_result)
        self._thread = ThreadPoolExecutor(1, "podyard-engine")
        self._commands = Inbox()
        self._reads = Inbox()
        self._own = Origin("the server", "", Pacer())  # of the calls that no client has made
        self._context = StepContext(
            self._commands,
            self._reads,
            self.clock,
            store,
            self._thread,
            self.history,
            self.agent_streams,
            self._dispatcher,
            self.longest_step,
            counters,
        )
        self._store = store
        self._new_engine = new_engine
        self._on_health = on_health
        self._healthy: bool | None = None
        self._runner: StepRunner | None = None
        self._outage: str | None = "the server is starting"
        self._polled = asyncio.Event()  # set, and replaced, when a follower's next poll is done
        self._dropped = False  # whether an engine has been dropped, and not yet freed
        self._stopping = False
        self._stopped = False
        self._failures = 0  # since the last commit

    @property
    def outage(self) -> str | None:
        """Why this server cannot take a call itself, if it cannot."""
        if self._outage or self.leadership.is_leader:
            return self._outage
        if not self.leadership.term:
            return _NO_LEADER
        return f"the database failed: {self.leadership.failure or 'it does not answer in time'}"

    @property
    def taking_over(self) -> bool:
        """Whether this server has just taken the lead, and has yet to load."""
        return self._outage == _TAKING_OVER

    @property
    def ready(self) -> bool:
        """Whether calls should come to this server, be it the leader or a follower."""
        if self._stopping or self._stopped or not self._healthy:
            return False
        return not (self.leadership.term and self.outage)

    @property
    def gauges(self) -> Gauges | None:
        """The leader's gauges. None unless this server leads and has loaded."""
        return self._runner.gauges if self._runner and self.leadership.is_leader else None

    def template_in_use(self, data: bytes) -> Template | None:
        """The template with these bytes, if some pod has it.

        This needs no step: a template is the same whether or not it is committed.
        """
        return self._runner.engine.queries.template_in_use(data) if self._runner else None

    async def call(
        self, apply: Apply[_T], weight: int = 1, key: IdempotencyKey | None = None
    ) -> _T:
        """Run `apply` in a step, and return its result once that step is committed.

        `weight` is the call's cost, counted in submitted pods. Cancelling the caller does not
        cancel the call.
        """
        return await self.enqueue(apply, weight, key)

    def enqueue(
        self, apply: Apply[_T], weight: int = 1, key: IdempotencyKey | None = None
    ) -> asyncio.Future[_T]:
        """Put a command in the inbox and wake the loop: `call` without the wait.

        `StepRunner.run_step` takes it from there, and resolves the future. One caller's commands
        are begun in this order. Raises Unavailable during an outage.
        """
        return self._put(self._commands, apply, weight, key)

    async def read(self, query: Apply[_T]) -> _T:
        """Run `query` between steps, while the engine equals the database. It changes nothing."""
        return await self.enqueue_read(query)

    def enqueue_read(self, query: Apply[_T]) -> asyncio.Future[_T]:
        """`read` without the wait. Cancelling the future withdraws the query."""
        return self._put(self._reads, query, 1, None)

    def _put(
        self, inbox: Inbox, apply: Apply[_T], weight: int, key: IdempotencyKey | None
    ) -> asyncio.Future[_T]:
        if outage := self.outage:
            raise Unavailable(outage)
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        inbox.add(Call(apply, future, origin.get(self._own), weight, key))
        self._wake.set()
        return future

    async def call_once(
        self,
        apply: Apply[_M],
        kind: type[_M],
        key: IdempotencyKey | None,
        weight: int = 1,
    ) -> _M:
        """As `call`, but a retry under the same idempotency key gets the first response again."""
        try:
            return await self.call(apply, weight, key)
        except DuplicateRequest:
            answer = await self._stored_response(kind, key)
        if answer is None:
            raise Unavailable("the request's id has just expired")
        return answer

    async def _stored_response(self, kind: type[_M], key: IdempotencyKey | None) -> _M | None:
        """The response in the key's receipt, if any. Raises Invalid if another request made it."""
        if not key:
            return None
        receipt = await asyncio.to_thread(self._store.get_receipt, key.key)
        if not receipt:
            return None
        if not key.matches(receipt.fingerprint):
            raise Invalid("request_id", "was already used for a different request")
        return kind.FromString(decompress(receipt.response))

    async def catch_up(self) -> None:
        """Return once `history` has all that was committed before. Raises Unavailable."""
        if not self.leadership.term and not self._stopping:
            self._wake.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._polled.wait(), 5)
                if self._healthy and not self.leadership.term and not self._stopping:
                    return
        await self.call(lambda step: None)
        # A leader that has just been replaced must not call its successor's positions unknown.
        if (await asyncio.to_thread(self._store.position)).term != self.leadership.term:
            raise Unavailable(_NO_LEADER)

    async def start(self) -> None:
        """Load the engine, or begin to follow. Raises StoreError."""
        # The lease of its own last run has to end first, unless PostgreSQL saw that run end.
        deadline = time.monotonic() + LEADER_LEASE_SECONDS
        await self._contend()
        while not (self.leadership.term or self.leadership.leader) and time.monotonic() < deadline:
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self._contend()
        if self.leadership.term:
            await self._load()

    async def run(self) -> None:
        """Serve until `stop`. Raises Superseded if a database for one server gets another."""
        watchdog = asyncio.create_task(self._watchdog())
        try:
            while not self._stopping:
                await self._run_once()
        finally:
            watchdog.cancel()
            self._drop_engine("the server is stopping")
            self._fail_inbox()
            self._stopped = True
            self._polled.set()
            self.history.wake()
            await self.leadership.resign()
            await asyncio.to_thread(self._thread.shutdown)  # a step may need this thread to end
            await self._dispatcher.close()

    def stop(self) -> None:
        """Make `run` return after the commit under way."""
        self._stopping = True
        self._wake.set()

    async def _run_once(self) -> None:
        """Follow, load or run one step, as this server's state requires, and handle a failure."""
        try:
            if not self.leadership.term:
                await self._follow()
            elif self._runner is None:
                await self._recover()
            else:
                await self._work(self._runner)
        except Superseded:
            if not self._store.shared:
                raise
            self.leadership.step_down()
        except StoreError as error:
            if self._outage != f"the database failed: {error}":
                _log.error("%s", error)
            await self._fail(f"the database failed: {error}")
            self._fail_inbox()
            self.leadership.leader = ""
        except Exception:
            _log.exception("a step failed; reloading from the database")
            await self._fail("the scheduler failed and is reloading")

    async def _work(self, runner: StepRunner) -> None:
        """Run a step if one is needed, answer the reads that wait, and sleep until the next."""
        if self._commands or runner.due <= self.clock.now():
            await runner.run_step()
            if runner.committed:
                self._failures = 0
        if self._reads:
            await runner.run_reads()
        await self._sleep(0 if self._commands or self._reads else runner.due - self.clock.now())

    async def _fail(self, cause: str) -> None:
        self._drop_engine(cause)
        self._failures += 1
        await self._set_health(False)

    async def _sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or until there is something to do."""
        if self._stopping or seconds <= 0 or (self._runner and not self.leadership.term):
            await asyncio.sleep(0)
            return
        self._wake.clear()
        timer = asyncio.get_running_loop().call_later(seconds, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    async def _follow(self) -> None:
        """Drop what is left of a lost lead, or else pause. Then poll the database once."""
        if self._runner or self._commands or self._reads:
            self._drop_engine(_NO_LEADER)
            self._fail_inbox()
        else:
            await self._sleep(_FOLLOW_SECONDS)
        polled = self._polled
        self._polled = asyncio.Event()
        try:
            if not self._stopping:
                await self._contend()
        finally:
            polled.set()

    async def _contend(self) -> None:
        """Take the lead if it is free, and otherwise read the leader's new events."""
        self._free_dropped_engine()
        position = await self.leadership.contend()
        self._failures = 0
        if self.leadership.term:
            self._outage = _TAKING_OVER
        else:
            self._outage = _NO_LEADER
            await self.history.follow(position)
            await self._set_health(True)

    async def _recover(self) -> None:
        """Load an engine, after a pause that grows with each failure."""
        if self._failures:
            await asyncio.sleep(min(0.05 * 2 ** min(self._failures, 8), _LONGEST_PAUSE))
        await self._load()

    async def _load(self) -> None:
        """Build an engine from the database, and start to take calls."""
        self._free_dropped_engine()
        term, engine = self.leadership.term, self._new_engine()
        read = partial(load, self._store, engine, term, self.history.position, self.clock.now())
        position, terms, receipts = await asyncio.get_running_loop().run_in_executor(
            self._thread, partial(read, after_failure=self._failures > 0)
        )
        if position.term != term:
            self.leadership.term = position.term
        self._runner = StepRunner(engine, receipts, self._context)
        self._outage = None
        self.history.reset(position, terms)
        overlap = self.leadership.overlap_seconds
        self.agent_streams.leases.begin(engine, self.clock.now(), overlap)
        await self._set_health(True)

    def _free_dropped_engine(self) -> None:
        """This stops every thread for a while, so it must not follow the winning of a lease."""
        if self._dropped:
            self._dropped = False
            collect_frozen_objects()

    async def _watchdog(self) -> None:
        """Keep health and node leases true while no step runs, or while one hangs."""
        leases = self.agent_streams.leases
        while True:
            await asyncio.sleep(leases.tick)
            if (runner := self._runner) is None:
                continue
            busy = runner.busy_seconds
            if busy // _LOGGED_SECONDS > max(busy - leases.tick, 0) // _LOGGED_SECONDS:
                work = runner.engine.queries.work_in_try()
                _log.warning("a step has run for %.0f s%s", busy, work and f", and tries {work}")
            if busy > _HUNG_SECONDS and self._store.shared and self.leadership.term:
                _log.error("a step of over %d s costs this server the lead", _HUNG_SECONDS)
                self.leadership.step_down()
            outage = self.outage
            if outage and self._healthy:
                _log.warning("this server cannot take changes: %s", outage)
            await self._set_health(not outage)
            if outage:
                self.agent_streams.drop_all(Unavailable(outage))
                runner.release_callers(Unavailable(outage))
                self._fail_inbox()
            # A returning agent is not let in during a step, so a long one counts as a stall.
            if leases.review(outage=bool(outage) or busy > leases.heartbeat):
                future = asyncio.get_running_loop().create_future()
                future.add_done_callback(lambda done: done.exception())
                self._commands.add(Call(self._expire_leases, future, self._own))
                self._wake.set()

    def _expire_leases(self, step: Step) -> None:
        """Mark nodes whose leases have run out as unreachable. Later ticks see to any others."""
        for name in step.on_event_loop(self.agent_streams.leases.take_expired):
            step.engine.mark_unreachable(name, step.now)

    async def _take_extender_result(self, request: ExtenderRequest, result: ExtenderResult) -> None:
        """Give an extender's result to the engine that asked, unless that has been dropped.

        The engine waits for a result to each request, so this retries while the leader's lease is
        in doubt.
        """
        runner = self._runner
        while runner is self._runner:
            try:
                await self.call(lambda s: s.engine.answer_extenders(request, result))
                return
            except Unavailable:
                await asyncio.sleep(_FOLLOW_SECONDS)
                if runner is None:
                    return

    def _watch_outage(self) -> str | None:
        """Why watches must end, if they must.

        Other replicas may be going on without this one, so its watchers had better move.
        """
        stale = self._store.shared and not self._healthy
        return self.outage if stale or self._stopped else None

    async def _set_health(self, healthy: bool) -> None:
        if healthy != self._healthy:
            if self._healthy is False:
                _log.info("the server has recovered")
            self._healthy = healthy
            self.history.wake()
            await self._on_health(healthy)

    def _drop_engine(self, cause: str) -> None:
        """Drop the engine, and close every agent's stream.

        A commit whose outcome is unknown may have happened, so agents must start from the whole
        state too.
        """
        self._dropped |= self._runner is not None
        self._runner = None
        self._outage = cause
        self.agent_streams.drop_all(Unavailable(cause))

    def _fail_inbox(self) -> None:
        for call in (*self._commands.drain(), *self._reads.drain()):
            call.answer(Unavailable(self.outage))
