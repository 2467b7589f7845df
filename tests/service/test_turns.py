"""Callers take turns, calls that work in slices let others in, and the event loop stays free."""

import asyncio
import logging
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from podyard.v1.job_service_pb2 import DeleteJobRequest, GetJobRequest, SubmitJobsRequest
from podyard.v1.pod_service_pb2 import SubmitPodsResponse
from podyard.v1.token_service_pb2 import ROLE_ADMIN, Token
from podyard_service.api.access.auth import Caller
from podyard_service.api.job_service import JobService
from podyard_service.engine.errors import NotFound, WrongState
from podyard_service.loop import clock, cycle_budget, pacing, step_times
from podyard_service.loop.calls import Call
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.inbox import Inbox
from podyard_service.loop.pacing import Origin, Pacer, origin
from podyard_service.loop.receipts import IdempotencyKey
from tests.service.driving import drive, submit
from tests.support.builders import job, node, pod

ADMIN = Caller(Token(name="ann", role=ROLE_ADMIN))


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


def test_two_callers_whose_calls_each_fill_a_step_do_not_starve_a_third():
    inbox, served = Inbox(), []
    origins = {name: Origin("ExplainPod", name, Pacer()) for name in ("a", "b", "light")}

    def arrive(name):
        inbox.add(Call(None, None, origins[name]))

    arrive("a")
    arrive("light")
    for during_the_step in "baba":
        first, *not_begun = inbox.take()
        served.append(first.origin.caller)
        arrive(during_the_step)
        inbox.put_back(not_begun)
        inbox.end_turns([first])
    assert served == ["a", "light", "b", "a"]


def test_a_sliced_call_lets_all_of_anothers_calls_go_first_but_is_passed_over_only_once():
    inbox, light = Inbox(), Origin("GetJob", "light", Pacer())
    sliced = Call("sliced", None, Origin("SubmitPods", "heavy", Pacer()))
    inbox.resume(sliced)
    for name in "abc":
        inbox.add(Call(name, None, light))
    taken = inbox.take()
    assert [call.apply for call in taken] == ["a", "b", "c", "sliced"]
    inbox.put_back(taken[1:])
    assert [call.apply for call in inbox.take()] == ["b", "sliced", "c"]


def test_calls_that_are_put_back_stay_ahead_of_their_callers_later_ones():
    inbox, ann = Inbox(), Origin("SubmitPods", "ann", Pacer())
    calls = [Call(number, None, ann) for number in range(3)]
    for call in calls[:2]:
        inbox.add(call)
    taken = inbox.take()
    inbox.add(calls[2])
    inbox.put_back(taken)
    assert inbox.take() == calls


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


def test_a_caller_is_answered_when_publishing_fails(store, monkeypatch):
    async def scenario(scheduler, _):
        monkeypatch.setattr(scheduler.history, "append", Mock(side_effect=RuntimeError))
        with pytest.raises(Unavailable, match="the scheduler failed"):
            await submit(scheduler, "p")

    drive(store, scenario)


def test_a_change_to_a_large_job_has_its_receipt_before_its_pods_have_followed(store):
    request = DeleteJobRequest(job={"name": "g"}, request_id="1")
    with_receipt = []

    async def scenario(scheduler, _):
        service = JobService(scheduler, store)
        await service.submit_jobs(SubmitJobsRequest(jobs=[job("g", 6000, gang={})]), ADMIN)
        commit = store.commit
        store.commit = lambda each: with_receipt.append(bool(each.receipts)) or commit(each)
        await service.delete_job(request, ADMIN)

    drive(store, scenario)
    assert with_receipt[:2] == [True, False]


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


def test_a_slow_try_is_named_with_its_owner(store, monkeypatch, caplog):
    monkeypatch.setattr(cycle_budget, "TURN_SECONDS", 0)
    monkeypatch.setattr(cycle_budget, "_LOGGED_TRY_SECONDS", 0)
    with caplog.at_level(logging.WARNING):
        drive(store, lambda scheduler, _: submit(scheduler, "slow"))
    assert "one try of pod default/slow of tester took" in caplog.text


def test_a_pacer_lets_others_run_between_its_slices(monkeypatch):
    monkeypatch.setattr(pacing, "TURN_SECONDS", 0)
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


def test_during_a_long_step_only_a_waiting_job_has_to_wait_for_the_engine(store):
    release = threading.Event()

    async def scenario(scheduler, _):
        service = JobService(scheduler, store)

        def get(name, uid=""):
            request = GetJobRequest(job={"name": name, "uid": uid})
            return asyncio.create_task(service.get_job(request, ADMIN))

        await scheduler.call(lambda s: s.engine.register_nodes([node("n", 1)], s.now))
        jobs = [job(name, 1, pod("", 1)) for name in ("bound", "waiting")]
        await service.submit_jobs(SubmitJobsRequest(jobs=jobs), ADMIN)
        expected = await get("bound")
        step = scheduler.enqueue(lambda step: release.wait(20))
        waiting, missing, another = get("waiting"), get("missing"), get("bound", "another-uid")
        assert await get("bound") == expected
        assert not step.done()
        release.set()
        assert (await waiting).job.status.place_in_line == 1
        with pytest.raises(NotFound):
            await missing
        with pytest.raises(WrongState):
            await another

    drive(store, scenario)
