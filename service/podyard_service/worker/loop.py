"""The one writer: apply what has arrived, schedule, commit, and only then publish."""

import asyncio
import gc
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from podyard_service.engine.consultations import Advice, Question
from podyard_service.engine.core import Engine
from podyard_service.engine.refusals import Invalid, Refusal
from podyard_service.worker.couriers import Couriers
from podyard_service.worker.history import History
from podyard_service.worker.journal import Journal
from podyard_service.worker.loader import load
from podyard_service.worker.outages import Unavailable
from podyard_service.worker.receipts import WINDOW_SECONDS, Receipts, Ticket
from podyard_service.worker.switchboard import Switchboard
from podyard_storage.errors import StoreError, Superseded
from podyard_storage.records import Commit, Position, Receipt, Term
from podyard_storage.store import Store

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)

_STEP_WEIGHT = 2500  # a step takes calls until they bring this many objects
_CYCLE_SECONDS = 0.025
_CYCLE_SECONDS_AN_OBJECT = 40e-6  # a pod that binds in the step that admits it is written once
_SWEEP_SECONDS = 300
_LONGEST_PAUSE = 2.0

_log = logging.getLogger(__name__)


class Step(NamedTuple):
    engine: Engine
    now: float
    position: Position  # the latest that is committed


@dataclass(slots=True)
class _Call(Generic[_T]):
    apply: Callable[[Step], _T]
    answer: asyncio.Future[_T]
    weight: int
    ticket: Ticket | None
    then: Callable[[Step], None] | None
    result: Any = None
    error: Exception | None = None


class _Answered(Exception):
    """The request's id has a receipt."""


class Worker:
    def __init__(
        self,
        store: Store,
        new_engine: Callable[[], Engine],
        on_health: Callable[[bool], Awaitable[None]],
    ) -> None:
        self.history = History(store)
        self.switchboard = Switchboard()
        self._couriers = Couriers(self._take_advice)
        self._store = store
        self._new_engine = new_engine
        self._on_health = on_health
        self._engine: Engine | None = None
        self._receipts = Receipts()
        self._outage: str | None = "the server is starting"
        self._inbox: deque[_Call[Any]] = deque()
        self._wake = asyncio.Event()
        self._stopping = False
        self._failures = 0  # since the last commit
        self._next_sweep = time.time() + _SWEEP_SECONDS
        self._thread = ThreadPoolExecutor(1, "podyard-commit")

    async def call(
        self,
        apply: Callable[[Step], _T],
        weight: int = 1,
        ticket: Ticket | None = None,
        then: Callable[[Step], None] | None = None,
    ) -> _T:
        """Run `apply` in the next step, and return its result once that step is committed.

        `then` runs right after the step is published, while the engine equals the database.
        Cancelling the caller does not cancel the call.
        """
        if self._outage:
            raise Unavailable(self._outage)
        answer: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self._inbox.append(_Call(apply, answer, weight, ticket, then))
        self._wake.set()
        return await answer

    async def read(self, look: Callable[[Step], _T]) -> _T:
        """Run `look` between steps, while the engine equals the database. It changes nothing."""
        result: asyncio.Future[_T] = asyncio.get_running_loop().create_future()

        def then(step: Step) -> None:
            try:
                result.set_result(look(step))
            except Exception as error:
                result.set_exception(error)

        await self.call(lambda step: None, then=then)
        return result.result()

    async def call_once(
        self, apply: Callable[[Step], _M], kind: type[_M], ticket: Ticket | None, weight: int = 1
    ) -> _M:
        """As `call`, but a ticket that was used before gets the first answer again."""
        try:
            return await self.call(apply, weight, ticket)
        except _Answered:
            assert ticket
        receipt = await asyncio.to_thread(self._store.get_receipt, ticket.key)
        if receipt is None:
            raise Unavailable("the request's id has just expired")
        if receipt.fingerprint != ticket.fingerprint:
            raise Invalid("request_id", "was already used for a different request")
        return kind.FromString(receipt.response)

    async def start(self) -> None:
        """Begin a term and load the engine. Raises StoreError."""
        await self._load()

    async def run(self) -> None:
        """Serve until `stop`. Raises Superseded if another server takes over the database."""
        try:
            while not self._stopping:
                if self._engine is None:
                    await self._recover()
                    continue
                try:
                    await self._step(self._engine)
                except Superseded:
                    raise
                except StoreError as error:
                    _log.error("a commit failed: %s", error)
                    self._drop_memory(f"the database failed: {error}")
                except Exception:
                    _log.exception("a step failed; reloading from the database")
                    self._drop_memory("the scheduler failed and is reloading")
                else:
                    await self._idle()
        finally:
            self._drop_memory("the server is stopping")
            self._refuse_inbox()
            self.history.close()
            self._thread.shutdown()
            await self._couriers.close()

    def stop(self) -> None:
        """Make `run` return after the commit under way."""
        self._stopping = True
        self._wake.set()

    async def _step(self, engine: Engine) -> None:
        step = Step(engine, time.time(), self.history.position)
        calls: list[_Call[Any]] = []
        receipts: list[Receipt] = []
        try:
            weight = 0
            while self._inbox and weight < _STEP_WEIGHT:
                calls.append(self._inbox.popleft())
                weight += calls[-1].weight
                self._apply(calls, step, receipts)
            if step.now >= self._next_sweep:
                self._next_sweep = step.now + _SWEEP_SECONDS
                engine.sweep()
            end = time.perf_counter() + _CYCLE_SECONDS + weight * _CYCLE_SECONDS_AN_OBJECT
            engine.schedule(step.now, lambda: time.perf_counter() < end)
            await self._commit_and_publish(step, receipts)
        except Exception as error:
            cause = str(error) if isinstance(error, StoreError) else "the scheduler failed"
            for call in calls:
                _answer(call, Unavailable(cause))
            raise
        step = step._replace(position=self.history.position)
        for call in calls:
            _answer(call, call.error)
        for call in calls:
            if call.then and not call.error:
                call.then(step)

    def _apply(self, calls: list[_Call[Any]], step: Step, receipts: list[Receipt]) -> None:
        """Apply the last of `calls`."""
        call = calls[-1]
        call.error = None
        if call.ticket and call.ticket.key in self._receipts:
            call.error = _Answered()
            return
        try:
            call.result = call.apply(step)
        except Refusal as refusal:
            call.error = refusal
            return
        except Exception as error:
            # The engine is in doubt. This call fails alone, and its neighbours go again.
            _answer(calls.pop(), error)
            self._inbox.extendleft(reversed(calls))
            calls.clear()
            raise
        if call.ticket:
            self._receipts.add(call.ticket.key, step.now)
            receipts.append(Receipt(*call.ticket, call.result.SerializeToString(), step.now))

    async def _commit_and_publish(self, step: Step, receipts: list[Receipt]) -> None:
        changes = step.engine.changes.take()
        orders = self.switchboard.orders()
        commit = Journal(step.position, step.now, orders).record(changes)
        if commit.events or receipts:
            await self._commit(commit, receipts, step.now)
            position = Position(commit.term, commit.revision)
            orders.send(position)
            self.history.append(position, commit.events)
        self._couriers.send(changes.questions)

    async def _take_advice(self, question: Question, advice: Advice) -> None:
        await self.call(lambda step: step.engine.queues.consultations.answer(question, advice))

    async def _commit(self, commit: Commit, receipts: list[Receipt], now: float) -> None:
        commit.receipts = receipts
        commit.expire_receipts_before = self._receipts.expire(now)
        # Committing inline would stop requests from gathering for the next step. Nothing is
        # scheduled meanwhile, since that would fight the commit for the interpreter.
        await asyncio.get_running_loop().run_in_executor(self._thread, self._store.commit, commit)
        self._failures = 0

    async def _idle(self) -> None:
        assert self._engine
        now = time.time()
        due = self._engine.next_work(now)
        delay = min(self._next_sweep, self._next_sweep if due is None else due) - now
        if self._inbox or self._stopping or delay <= 0:
            await asyncio.sleep(0)
            return
        self._wake.clear()
        timer = asyncio.get_running_loop().call_later(delay, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    def _drop_memory(self, cause: str) -> None:
        """A doubtful commit may have happened, so agents must start from the whole state too."""
        self._engine, self._outage = None, cause
        self.switchboard.drop_all(Unavailable(cause))

    def _refuse_inbox(self) -> None:
        while self._inbox:
            _answer(self._inbox.popleft(), Unavailable(self._outage))

    async def _recover(self) -> None:
        await self._on_health(False)
        # A database that reads but cannot write would otherwise be reloaded without pause.
        await asyncio.sleep(min(0.1 * 2**self._failures, _LONGEST_PAUSE))
        self._failures = min(self._failures + 1, 16)
        try:
            await self._load()
        except Superseded:
            raise
        except StoreError as error:
            self._outage = f"the database failed: {error}"
            self._refuse_inbox()

    async def _load(self) -> None:
        loop = asyncio.get_running_loop()
        engine, position, terms, self._receipts = await loop.run_in_executor(
            self._thread, self._read_all
        )
        self._engine, self._outage = engine, None
        self.history.reset(position, terms)
        self.switchboard.restart_leases()
        await self._on_health(True)

    def _read_all(self) -> tuple[Engine, Position, list[Term], Receipts]:
        store, known = self._store, self.history.position
        position = store.position()
        if position.term != known.term and any(each.id == known.term for each in store.terms()):
            raise Superseded("another server has taken over the database; run only one")
        if position.term != known.term or position.revision < known.revision or not known.term:
            position = store.begin_term()
        engine = self._new_engine()
        gc.unfreeze()
        gc.collect()
        load(engine, store)
        # Full collections would walk every pod again and again, and pause for seconds.
        gc.freeze()
        receipts = Receipts(store.load_receipt_keys(time.time() - WINDOW_SECONDS))
        if store.position() != position:
            raise StoreError("the database changed while it was being read")
        return engine, position, store.terms(), receipts


def _answer(call: _Call[Any], error: Exception | None) -> None:
    if call.answer.done():
        return
    if error:
        call.answer.set_exception(error)
    else:
        call.answer.set_result(call.result)
