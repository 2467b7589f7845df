"""The worker on a real store whose commits can be made to fail."""

import asyncio
from random import Random

import pytest

from podyard_service.admission.pods import PodAdmission
from podyard_service.config import load_profiles
from podyard_service.engine.core import Engine
from podyard_service.loop.agent_stream import Link
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.receipts import WINDOW_SECONDS, Receipts
from podyard_service.loop.scheduler_loop import Worker
from podyard_storage.errors import StoreError, Superseded
from podyard_storage.store import Store
from tests.support.builders import node, pod


@pytest.fixture
def store(tmp_path):
    store = Store.open(str(tmp_path / "podyard.db"))
    yield store
    store.close()


def drive(store, scenario):
    async def main():
        health = asyncio.Queue()
        worker = Worker(store, lambda: Engine(load_profiles(), Random()), health.put)
        await worker.start()
        assert await health.get()
        working = asyncio.create_task(worker.run())
        try:
            await asyncio.wait_for(scenario(worker, health), 30)
        finally:
            worker.stop()
            await working

    asyncio.run(main())


async def submit(worker, name):
    submissions = await PodAdmission().admit([pod(name)], "tester")
    await worker.call(lambda step: step.engine.submit(submissions, step.now))


def known(step):
    return [each.name for each in step.engine.pods]


def test_calls_that_arrive_together_share_a_commit(store, monkeypatch):
    commits, commit = [], store.commit
    monkeypatch.setattr(store, "commit", lambda each: (commits.append(each), commit(each)))
    drive(store, lambda worker, _: asyncio.gather(*(submit(worker, f"p{i}") for i in range(50))))
    assert [len(each.new_pods) for each in commits] == [50]


@pytest.mark.parametrize("landed", [False, True])
def test_a_doubtful_commit_publishes_nothing_and_memory_follows_the_database(
    store, monkeypatch, landed
):
    async def scenario(worker, health):
        link, board, commit = Link("agent"), worker.switchboard, store.commit
        await worker.call(
            lambda step: (step.engine.nodes.register([node("n")], 0), board.claim(link, ["n"])),
            then=lambda step: board.welcome(step.engine, link, (), (), step.position, step.now),
        )
        await link.receive()
        before = worker.history.position

        def failing(each):
            monkeypatch.undo()
            if landed:
                commit(each)
            raise StoreError("the disk is full")

        monkeypatch.setattr(store, "commit", failing)
        with pytest.raises(Unavailable, match="the disk is full"):
            await submit(worker, "doubtful")
        with pytest.raises(Unavailable):
            await link.receive()
        assert worker.history.position == before
        assert [await health.get(), await health.get()] == [False, True]
        await submit(worker, "later")
        assert await worker.call(known) == ["doubtful"] * landed + ["later"]
        pages = await worker.history.after(before, 0)
        assert pages[0].first == before.revision + 1

    drive(store, scenario)


def test_a_call_that_breaks_the_engine_fails_alone(store):
    def breaking(step):
        step.engine.nodes.register([node("half-done")], step.now)
        raise ZeroDivisionError

    async def scenario(worker, _):
        calls = submit(worker, "a"), worker.call(breaking), submit(worker, "b")
        first, error, last = await asyncio.gather(*calls, return_exceptions=True)
        assert (first, type(error), last) == (None, ZeroDivisionError, None)
        assert await worker.call(known) == ["a", "b"]
        assert not await worker.call(lambda step: step.engine.cluster.nodes)

    drive(store, scenario)


def test_a_worker_stops_when_another_takes_over_the_database(store):
    async def scenario(worker, _):
        store.election.begin_term()
        with pytest.raises(Unavailable):
            await submit(worker, "p")

    with pytest.raises(Superseded):
        drive(store, scenario)
    assert not list(store.load_pods())


def test_request_ids_are_forgotten_after_their_window():
    receipts = Receipts([("old", 0.0), ("recent", 100.0)])
    assert receipts.expire(WINDOW_SECONDS + 50) == 50
    assert ("old" in receipts, "recent" in receipts) == (False, True)
