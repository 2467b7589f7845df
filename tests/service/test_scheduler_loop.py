"""The scheduler loop on a real store whose commits can be made to fail."""

import asyncio

import pytest

from podyard_service.loop.agent_messages import AgentMessages
from podyard_service.loop.agent_stream import AgentStream
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.receipts import WINDOW_SECONDS, Receipts
from podyard_storage.errors import StoreError, Superseded
from tests.service.driving import drive, submit
from tests.support.builders import node


def known(step):
    return [each.name for each in step.engine.queries.pods()]


def test_calls_that_arrive_together_share_a_commit(store, monkeypatch):
    commits, commit = [], store.commit
    monkeypatch.setattr(store, "commit", lambda each: (commits.append(each), commit(each)))
    drive(
        store, lambda scheduler, _: asyncio.gather(*(submit(scheduler, f"p{i}") for i in range(50)))
    )
    assert [len(each.new_pods) for each in commits if each.new_pods] == [50]


@pytest.mark.parametrize("landed", [False, True])
def test_a_doubtful_commit_publishes_nothing_and_memory_follows_the_database(
    store, monkeypatch, landed
):
    async def scenario(scheduler, health):
        stream, streams, commit = AgentStream("agent"), scheduler.agent_streams, store.commit
        await scheduler.call(lambda step: step.engine.register_nodes([node("n")], 0))
        streams.claim(stream, ["n"])
        streams.welcome(stream, AgentMessages({}, {}, None), scheduler.history.position)
        await stream.receive()
        before = scheduler.history.position

        def failing(each):
            monkeypatch.undo()
            if landed:
                commit(each)
            raise StoreError("the disk is full")

        monkeypatch.setattr(store, "commit", failing)
        with pytest.raises(Unavailable, match="the disk is full"):
            await submit(scheduler, "doubtful")
        with pytest.raises(Unavailable):
            await stream.receive()
        assert scheduler.history.position == before
        assert [await health.get(), await health.get()] == [False, True]
        await submit(scheduler, "later")
        assert await scheduler.call(known) == ["doubtful"] * landed + ["later"]
        pages = await scheduler.history.after(before, 0)
        assert pages[0].first == before.revision + 1

    drive(store, scenario)


def test_a_call_that_breaks_the_engine_fails_alone(store):
    def breaking(step):
        step.engine.register_nodes([node("half-done")], step.now)
        raise ZeroDivisionError

    async def scenario(scheduler, _):
        calls = submit(scheduler, "a"), scheduler.call(breaking), submit(scheduler, "b")
        first, error, last = await asyncio.gather(*calls, return_exceptions=True)
        assert (first, type(error), last) == (None, ZeroDivisionError, None)
        assert await scheduler.call(known) == ["a", "b"]
        assert not await scheduler.call(lambda step: step.engine.queries.nodes())

    drive(store, scenario)


def test_a_worker_stops_when_another_takes_over_the_database(store):
    async def scenario(scheduler, _):
        store.election.begin_term()
        with pytest.raises(Unavailable):
            await submit(scheduler, "p")

    with pytest.raises(Superseded):
        drive(store, scenario)
    assert not list(store.load_pods())


def test_request_ids_are_forgotten_after_their_window():
    receipts = Receipts([("old", 0.0), ("recent", 100.0)])
    assert receipts.expire(WINDOW_SECONDS + 50) == 50
    assert ("old" in receipts, "recent" in receipts) == (False, True)
