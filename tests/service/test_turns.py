"""Callers take turns, calls that work in slices let others in, and the event loop stays free."""

import asyncio
import logging
import threading
from types import SimpleNamespace

import pytest

from podyard.v1.pod_service_pb2 import SubmitPodsResponse
from podyard_service.loop import clock, pacing, step_times
from podyard_service.loop.pacing import Origin, Pacer, origin
from podyard_service.loop.receipts import IdempotencyKey
from tests.service.driving import drive


def become(name):
    origin.set(Origin("SubmitPods", name, Pacer()))


def test_one_callers_flood_does_not_hold_up_anothers_call(store):
    order = []

    async def scenario(scheduler, _):
        become("flood")
        calls = [scheduler.enqueue(lambda step: order.append("flood"), 10_000) for _ in range(50)]
        become("light")
        calls.append(scheduler.enqueue(lambda step: order.append("light")))
        await asyncio.gather(*calls)

    drive(store, scenario)
    assert (order.index("light"), len(order)) == (1, 51)


def test_a_callers_own_calls_keep_their_order(store):
    order = []

    async def scenario(scheduler, _):
        become("one")
        weights = [1, 2400, 10_000, 1, 1, 3000, 1]
        calls = [
            scheduler.enqueue(lambda s, n=n: order.append(n), w) for n, w in enumerate(weights)
        ]
        await asyncio.gather(*calls)

    drive(store, scenario)
    assert order == list(range(7))


@pytest.mark.parametrize("method", ["call", "read"])
def test_others_are_served_between_the_slices_of_a_call(store, method):
    served = []

    def until_another_is_served(step):
        while not served:
            yield
        return "done"

    async def scenario(scheduler, _):
        sliced = asyncio.create_task(getattr(scheduler, method)(until_another_is_served))
        await scheduler.read(lambda step: None)
        await scheduler.call(served.append)
        assert await sliced == "done"

    drive(store, scenario)


def test_a_sliced_call_has_a_receipt_only_once_it_is_done(store):
    key, found = IdempotencyKey("ann/1", "same"), []

    def sliced(step):
        for _ in range(3):
            found.append(store.get_receipt(key.key))
            yield
        return SubmitPodsResponse()

    async def scenario(scheduler, _):
        for _ in range(2):
            await scheduler.call_once(sliced, SubmitPodsResponse, key)

    drive(store, scenario)
    assert found == [None] * 3


def test_the_event_loop_turns_during_a_step_and_a_long_one_is_named(store, monkeypatch, caplog):
    monkeypatch.setattr(step_times, "_LOGGED_SECONDS", 0.2)
    release = threading.Event()

    async def scenario(scheduler, _):
        become("ann")
        step = asyncio.create_task(scheduler.read(lambda step: release.wait(20)))
        await asyncio.sleep(0.5)
        release.set()
        assert await step
        assert scheduler.longest_step.latest().cause == "SubmitPods"

    with caplog.at_level(logging.WARNING):
        drive(store, scenario)
    assert "s SubmitPods by ann" in caplog.text


def test_a_pacer_lets_others_run_between_its_slices(monkeypatch):
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0)
    order = []

    async def note(name):
        await Pacer().collect(order.append(name) for _ in range(20))

    async def main():
        await asyncio.gather(note("first"), note("second"))

    asyncio.run(main())
    assert len(order) == 40
    assert order.index("second") == 1


@pytest.mark.parametrize("jump", [3600, -3600])
def test_the_clock_ignores_a_jump_and_closes_the_gap_slowly(monkeypatch, caplog, jump):
    system = SimpleNamespace(wall=1e9, uptime=5.0)
    fake = SimpleNamespace(time=lambda: system.wall, clock_gettime=lambda _: system.uptime)
    monkeypatch.setattr(clock, "time", fake)
    steady = clock.SteadyClock()

    def after(seconds):
        system.wall += seconds
        system.uptime += seconds
        return steady.now()

    assert after(3) == 1e9 + 3
    system.wall += jump
    assert after(100) - 1e9 == pytest.approx(103 + jump / 3600)
    assert after(360_000) == system.wall
    assert caplog.text.count(f"jumped by {jump:+} s") == 1
