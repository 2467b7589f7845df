"""One step of the loop: apply the calls that have arrived, schedule, commit, and then publish."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from podyard_service.engine.core import Engine
from podyard_service.engine.errors import RequestError
from podyard_service.engine.model.changes import Changes
from podyard_service.loop.agent_streams import AgentStreams
from podyard_service.loop.counters import Counters
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.extender_dispatcher import ExtenderDispatcher
from podyard_service.loop.gauges import Gauges
from podyard_service.loop.history import History
from podyard_service.loop.journal import Journal
from podyard_service.loop.receipts import IdempotencyKey, Receipts, compress
from podyard_storage.errors import StoreError
from podyard_storage.records import Commit, Compaction, Position, Receipt
from podyard_storage.store import Store

_T = TypeVar("_T")

_STEP_WEIGHT = 2500  # a step takes calls until they bring this many objects
_SLICE_SECONDS = 0.01  # between slices of the cycle, reads and heartbeats are served
_BUSY_SECONDS = 200e-6  # of CPU time in one pause; with less, the event loop counts as idle
_CYCLE_SECONDS = 0.02
_CYCLE_SECONDS_PER_OBJECT = 150e-6  # a pod that binds in the step that admits it is written once
_BACKLOG_SECONDS = 0.1  # for a step that no call waits for
_SWEEP_SECONDS = 300
_SWEEP_PAUSE_SECONDS = 0.2  # between its parts
_COMPACTION_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Step(NamedTuple):
    """What a call's function is given: the engine, and the step's time and position."""

    engine: Engine
    now: float
    position: Position  # the latest that is committed


@dataclass(slots=True)
class Call(Generic[_T]):
    """An entry of the inbox: a function for a step to apply, and the future of its result."""

    apply: Callable[[Step], _T]
    future: asyncio.Future[_T]
    weight: int  # its cost, counted in submitted pods
    key: IdempotencyKey | None
    after_commit: Callable[[Step], None] | None
    result: Any = None
    error: Exception | None = None

    def answer(self, error: Exception | None) -> None:
        """Resolve the future with the error, or else the result, unless it is done or cancelled."""
        if self.future.done():
            return
        if error:
            self.future.set_exception(error)
        else:
            self.future.set_result(self.result)


class DuplicateRequest(Exception):
    """The request's id has a receipt, so the call was not applied again."""


class Sinks(NamedTuple):
    """Where a step's results go. They outlast any one engine."""

    store: Store
    thread: Executor
    history: History
    agent_streams: AgentStreams
    dispatcher: ExtenderDispatcher
    counters: Counters | None


class StepRunner:
    """Runs the steps of one engine, and lives as long as that engine.

    Invariants:
    - No caller, agent, watcher or extender learns of a change before it is committed.
    - Between steps the engine equals the database.
    - A call's receipt is committed in the same transaction as its changes.
    - After any exception from `run_step`, the runner and its engine must be dropped.
    """

    def __init__(self, engine: Engine, receipts: Receipts, sinks: Sinks) -> None:
        self.engine = engine
        self.gauges = Gauges(engine)
        self.committed = False  # whether any of its commits has succeeded
        self._receipts = receipts
        self._sinks = sinks
        self._next_sweep = time.time() + _SWEEP_SECONDS
        self._last_compaction = 0.0

    def due(self, now: float) -> float:
        """When a step is next needed, if no call comes first."""
        due = self.engine.queries.next_work(now)
        return self._next_sweep if due is None else min(due, self._next_sweep)

    async def run_step(self, inbox: deque[Call[Any]]) -> None:
        """Apply calls from the inbox, schedule, commit and publish, and then answer the calls.

        Each answer resumes a servicer that waits in `SchedulerLoop.call`. A call that raises a
        RequestError fails alone.
        """
        engine = self.engine
        history = self._sinks.history
        step = Step(engine, time.time(), history.position)
        calls: list[Call[Any]] = []
        receipts: list[Receipt] = []
        try:
            weight = 0
            while inbox and weight < _STEP_WEIGHT:
                calls.append(inbox.popleft())
                weight += calls[-1].weight
                self._apply(calls, inbox, step, receipts)
            swept = False
            if step.now >= self._next_sweep:
                swept = not engine.sweep()
                self._next_sweep = step.now + (_SWEEP_SECONDS if swept else _SWEEP_PAUSE_SECONDS)
            self._sinks.agent_streams.leases.check_for_stall(step.now)
            try_seconds = await self._schedule(step.now, weight, inbox)
            changes = await self._commit_and_publish(step, receipts, swept)
        except Exception as error:
            cause = str(error) if isinstance(error, StoreError) else "the scheduler failed"
            for call in calls:
                call.answer(Unavailable(cause))
            raise
        step = step._replace(position=history.position)
        for call in calls:
            call.answer(call.error)
        self._update_metrics(changes, try_seconds)
        for call in calls:
            if call.after_commit and not call.error:
                call.after_commit(step)

    async def _schedule(self, now: float, weight: int, inbox: deque[Call[Any]]) -> list[float]:
        """Have the engine try pods, in slices. Returns the seconds that each try took.

        A commit costs an fsync and a message to each stream, so a backlog gets long steps.
        """
        engine = self.engine
        clock = time.perf_counter
        start = clock()
        end = start + _CYCLE_SECONDS + weight * _CYCLE_SECONDS_PER_OBJECT
        pause = start + _SLICE_SECONDS
        last = start
        try_seconds: list[float] = []

        def begin() -> None:
            nonlocal last
            last = clock()

        def proceed() -> bool:
            nonlocal last
            before = last
            last = clock()
            try_seconds.append(last - before)
            return last < pause

        while True:
            engine.schedule(now, proceed, begin)
            limit = end if weight or inbox else start + _BACKLOG_SECONDS
            if clock() >= limit or not engine.queries.has_pod_to_try():
                return try_seconds
            await _yield_to_event_loop()
            pause = clock() + _SLICE_SECONDS

    def _apply(
        self, calls: list[Call[Any]], inbox: deque[Call[Any]], step: Step, receipts: list[Receipt]
    ) -> None:
        """Apply the last of `calls`, and keep its result or error until the step is committed."""
        call = calls[-1]
        call.error = None
        if call.key and call.key.key in self._receipts:
            call.error = DuplicateRequest()
            return
        try:
            call.result = call.apply(step)
        except RequestError as error:
            call.error = error
            return
        except Exception as error:
            # The engine is in doubt. This call fails alone, and its neighbours go again.
            calls.pop().answer(error)
            inbox.extendleft(reversed(calls))
            calls.clear()
            raise
        if call.key:
            self._receipts.add(call.key.key, step.now)
            answer = compress(call.result.SerializeToString())
            receipts.append(Receipt(call.key.key, call.key.fingerprint, answer, step.now))

    async def _commit_and_publish(
        self, step: Step, receipts: list[Receipt], force: bool
    ) -> Changes:
        """Commit the engine's changes, and then pass them to agents, watchers and extenders.

        `Journal.record` builds the transaction, and gathers Binds and Evicts in a `AgentMessages`,
        which is sent only after the commit. With `force`, even an empty step is committed, so that
        old events and receipts are deleted.
        """
        sinks = self._sinks
        changes = step.engine.take_changes()
        messages = sinks.agent_streams.messages()
        commit = Journal(step.position, step.now, messages).record(changes)
        if commit.events or receipts or force:
            commit.receipts = receipts
            await self._commit(commit, step.now)
            position = Position(commit.term, commit.revision)
            messages.send(position)
            if commit.compaction:
                sinks.history.compact(commit.compaction)
            sinks.history.append(position, commit.events)
        sinks.dispatcher.send(changes.extender_requests)
        return changes

    def _update_metrics(self, changes: Changes, try_seconds: list[float]) -> None:
        self.gauges.update(changes.nodes)
        if counters := self._sinks.counters:
            counters.count(changes, try_seconds, time.time())
        if _log.isEnabledFor(logging.DEBUG):
            for pod in changes.binds:
                node = pod.attempts[-1].node_name
                _log.debug("pod %s is bound to %s", pod, node, extra={"pod": pod, "node": node})

    async def _commit(self, commit: Commit, now: float) -> None:
        """Write the transaction on the commit thread. Now and then it also deletes old rows."""
        commit.expire_receipts_before = self._receipts.expire(now)
        if now >= self._last_compaction + _COMPACTION_SECONDS:
            self._last_compaction = now
            kept_seconds, kept_events = self.engine.settings.events
            commit.compaction = Compaction(now - kept_seconds, commit.revision - kept_events)
        # Committing inline would stop requests from gathering for the next step. Nothing is
        # scheduled meanwhile, since that would fight the commit for the interpreter.
        sinks = self._sinks
        start = time.perf_counter()
        try:
            await asyncio.get_running_loop().run_in_executor(
                sinks.thread, sinks.store.commit, commit
            )
        except Exception:
            if sinks.counters:
                sinks.counters.commit_failures += 1
            raise
        if sinks.counters:
            sinks.counters.commit_seconds.add([time.perf_counter() - start])
        self.committed = True


async def _yield_to_event_loop() -> None:
    """Leave the event loop to others for as long as they use it, up to a slice.

    gRPC accepts one call in each turn of the event loop. With one turn a slice, it would take a
    minute to let in 5,000 agents, and their leases would run out.
    """
    end = time.perf_counter() + _SLICE_SECONDS
    used = time.thread_time()
    pause = 0.0
    while time.perf_counter() < end:
        await asyncio.sleep(pause)
        pause = 0.001
        before = used
        used = time.thread_time()
        if used - before < _BUSY_SECONDS:
            return
