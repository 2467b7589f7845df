"""How many tries a step gets, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

from podyard_service.loop import cycle_budget
from podyard_service.loop.calls import Call
from podyard_service.loop.inbox import Inbox
from podyard_service.loop.pacing import Origin, Pacer


def tries_after(monkeypatch, timers_seconds, timers_rows):
    """Each try takes 30 ms, and a read waits for the step's end."""
    step = SimpleNamespace(now=0.0, rows=0)
    monkeypatch.setattr(cycle_budget, "time", SimpleNamespace(perf_counter=lambda: step.now))
    engine = SimpleNamespace(
        queries=SimpleNamespace(change_weight=lambda: step.rows),
        settings=SimpleNamespace(slice_weight=2500),
    )

    def count_tries(budget):
        step.now, step.rows = timers_seconds, timers_rows
        budget.begin()
        step.now += 0.03
        while budget.proceed():
            step.now += 0.03
        return len(budget.try_seconds)

    async def run():
        event_loop, reads = asyncio.get_running_loop(), Inbox()
        reads.add(Call(print, event_loop.create_future(), Origin("GetJob", "reader", Pacer())))
        budget = cycle_budget.CycleBudget(engine, [], Inbox(), reads, event_loop)
        return await asyncio.to_thread(count_tries, budget)

    return asyncio.run(run())


def test_a_waiting_caller_ends_a_step_after_one_slow_try(monkeypatch):
    assert tries_after(monkeypatch, timers_seconds=0, timers_rows=0) == 1


def test_busy_timers_leave_the_tries_a_tenth_of_a_second(monkeypatch):
    assert tries_after(monkeypatch, timers_seconds=5, timers_rows=7500) == 4
