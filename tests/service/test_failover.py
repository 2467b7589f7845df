"""How the lead passes on when its server dies, hangs or loses a connection."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import grpc
import pytest

from podyard._internal.well_known import RETRY_HERE
from podyard.v1.agent_service_pb2 import DESCRIPTOR
from podyard.v1.pod_pb2 import CAUSE_NODE_LOST
from podyard_service.api import forwarding, routing
from podyard_service.api.streams import Streams
from podyard_service.loop import lease_keeper
from podyard_service.loop.clock import SteadyClock
from podyard_service.loop.errors import Unavailable
from podyard_service.loop.leadership import Leadership
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_storage.store import Store
from tests.chaos.calls import drain, names, patiently
from tests.chaos.cluster import Cluster
from tests.storage.builders import END_LEASE_CONNECTION, connect, sql
from tests.support.builders import node, pod
from tests.support.processes import eventually
from tests.support.proxy import COMMIT
from tests.support.wire import failure

IMPATIENT = [{"operator": "Exists", "effect": "NoExecute", "toleration_seconds": 0}]


@pytest.fixture
def cluster(postgres_server):
    with Cluster(postgres_server) as cluster:
        yield cluster


def leader_lock(url):
    """The term of the lease, with the lock that it names, once it names one."""
    [(term,)] = eventually(lambda: sql(url, "SELECT term FROM podyard_leader WHERE term ~ ' '"))
    return term.split()


def make_lease_endless(url):
    """From now on only the end of the leader's connection lets another server take over."""
    leader_lock(url)
    sql(
        url,
        """
        CREATE FUNCTION endless() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.expires_at = 1e18; RETURN NEW; END $$;
        CREATE TRIGGER endless BEFORE UPDATE ON podyard_leader
        FOR EACH ROW EXECUTE FUNCTION endless();
        UPDATE podyard_leader SET id = 1
        """,
    )


def refusal(call, *args):
    """The message of the call's UNAVAILABLE, and whether it says to try the same server again."""
    with pytest.raises(grpc.RpcError) as raised:
        call(*args)
    assert raised.value.code() is grpc.StatusCode.UNAVAILABLE
    return raised.value.details(), RETRY_HERE in dict(raised.value.trailing_metadata())


@pytest.mark.long
def test_no_server_waits_for_the_lease_of_one_that_has_died(cluster):
    leader, follower = cluster.serve(2)
    make_lease_endless(cluster.url)
    leader.kill()
    patiently(follower.wire.submit, pod("replaced"), request_id="replaced")

    leader_lock(cluster.url)
    follower.kill()
    follower.start()
    follower.wire.submit(pod("restarted"))
    assert names(follower.wire.list_all()) == ["replaced", "restarted"]


@pytest.mark.long
def test_a_leader_whose_connection_ends_makes_another_and_keeps_its_term(cluster):
    [server] = cluster.serve()
    term, key, *_ = leader_lock(cluster.url)
    assert sql(cluster.url, END_LEASE_CONNECTION) == [(True,)]
    eventually(lambda: leader_lock(cluster.url)[1] != key)
    assert patiently(server.wire.submit, pod("p"), request_id="p").position.term == term


@pytest.mark.long
def test_a_pod_outwaits_the_node_lease_that_a_deposed_leader_extends(postgres_server):
    """PostgreSQL sees the leader's connection end, but the leader does not."""
    node_lease = 1
    with Cluster(postgres_server, node_lease=node_lease) as cluster:
        leader, follower = cluster.serve(2)
        leader_lock(cluster.url)
        leader.wire.register(node("a"))
        leader.wire.submit(pod("once", at_most_once=True, tolerations=IMPATIENT))
        agent = leader.wire.subscribe(node_names=["a"])
        agent.expect("decisions")

        def lease_end():
            """Send heartbeats for as long as they are answered."""
            renewed = 0
            with contextlib.suppress(grpc.RpcError):
                while True:
                    sent = time.monotonic()
                    agent.send(heartbeat={})
                    agent.expect("heartbeat")
                    renewed = sent
                    time.sleep(0.05)
            return renewed + node_lease

        with ThreadPoolExecutor() as threads:
            end = threads.submit(lease_end)
            leader.back.stall()
            sql(cluster.url, END_LEASE_CONNECTION)
            eventually(
                lambda: follower.wire.get("once").status.attempts[0].cause == CAUSE_NODE_LOST
            )
            assert time.monotonic() > end.result()


@pytest.mark.long
def test_a_leader_that_is_cut_off_in_a_commit_sends_its_callers_away(cluster):
    leader, follower = cluster.serve(2)
    trap = leader.back.trap(COMMIT)
    with ThreadPoolExecutor() as threads:
        unsure = threads.submit(failure, "UNAVAILABLE", leader.wire.submit, pod("p"))
        assert trap.sprung.wait(30)
        leader.back.stall()
        # The lease has run out. The commit itself fails only later, with another message.
        assert unsure.result() == "the database failed: it does not answer in time"
    assert patiently(follower.wire.submit, pod("p"), request_id="p").pods[0].name == "p"


@pytest.mark.long
def test_the_successor_of_a_frozen_leader_asks_callers_to_stay(cluster):
    leader, follower = cluster.serve(2)
    relayed = follower.wire.subscribe(nodes=[node("a")])
    with connect(cluster.url) as obstacle:
        obstacle.exec_driver_sql("LOCK TABLE pods")  # the load waits for it
        leader.freeze()
        assert refusal(drain, relayed.responses) == ("the leader has changed", True)
        loading = "this server has just taken the lead, and is loading", True
        eventually(lambda: refusal(follower.wire.submit, pod("p")) == loading)
    assert patiently(follower.wire.submit, pod("p"), request_id="p").pods[0].name == "p"


def test_a_call_is_held_until_this_server_has_taken_the_lead_and_loaded(monkeypatch):
    monkeypatch.setattr(forwarding, "_HOLD_SECONDS", 3600)
    leadership = SimpleNamespace(term="", leader="")
    scheduler = SimpleNamespace(leadership=leadership, ready=True, taking_over=False)

    async def scenario():
        call = asyncio.create_task(forwarding.Forwarder(scheduler, dial=None).applies(()))
        assert await asyncio.wait([call], timeout=0.05) == (set(), {call})
        leadership.term, scheduler.taking_over = "term", True
        assert await asyncio.wait([call], timeout=0.05) == (set(), {call})
        scheduler.taking_over = False
        assert await call is False

    asyncio.run(scenario())


def test_a_token_that_is_revoked_while_its_stream_is_held_ends_the_stream(monkeypatch):
    monkeypatch.setattr(routing.permissions, "require", Mock())
    streams, caller, context = Streams(), Mock(is_server=False), AsyncMock()

    async def hold(metadata):
        streams.end(caller, still_valid=False)
        await asyncio.sleep(0.01)

    keyring = Mock(identify=AsyncMock(return_value=caller), open_to_all=True)
    middleware = routing.Middleware(keyring, Mock(), streams, Mock(applies=hold))
    method = DESCRIPTOR.services_by_name["AgentService"].methods_by_name["Subscribe"]
    context.invocation_metadata = tuple
    handler = routing._handler(routing.Rpc(method, Mock(), middleware))
    asyncio.run(handler.stream_stream(None, context))
    assert context.abort.call_args.args[:2] == (
        grpc.StatusCode.UNAUTHENTICATED,
        "the token was revoked",
    )


@contextlib.asynccontextmanager
async def leading(url):
    """A server's leadership, and another server's view of the election."""
    with contextlib.closing(Store.open(url)) as own, contextlib.closing(Store.open(url)) as other:
        changed = asyncio.Event()
        leadership = Leadership(own, "a:1", SteadyClock(), changed.set)
        await leadership.contend()
        try:
            yield leadership, changed, other.election
        finally:
            await leadership.resign()


@pytest.mark.parametrize(
    ("was_running", "ended_ago", "takes_it"),
    [(False, 5, True), (False, -3600, True), (False, 25, False), (True, 5, False)],
)
def test_only_a_server_that_starts_takes_the_time_of_a_leader_that_has_just_gone(
    postgres_url, was_running, ended_ago, takes_it
):
    """The lease's time is ten minutes old. A lease that ends in an hour shows a clock set back."""

    async def clock_after_a_poll(store):
        clock = SteadyClock()
        leadership = Leadership(store, "b:1", clock, Mock())
        term = store.election.try_acquire("a:1", 3600, time.time()).term
        if was_running:
            await leadership.contend()
        lease = store.election.lease(term)
        lease.renew(-ended_ago, time.time() - 600)
        lease.disconnect()
        await leadership.contend()
        await leadership.resign()
        return clock.now()

    with contextlib.closing(Store.open(postgres_url)) as store:
        behind = time.time() - asyncio.run(clock_after_a_poll(store))
    assert (behind > 300) == takes_it


def test_a_follower_that_stops_does_not_claim_to_have_caught_up(postgres_url):
    async def scenario(store):
        async with leading(postgres_url):
            follower = SchedulerLoop(store, Mock(), AsyncMock(), "b:1")
            await follower.start()
            running = asyncio.create_task(follower.run())
            await asyncio.sleep(0)
            catching_up = asyncio.create_task(follower.catch_up())
            await asyncio.sleep(0)
            follower.stop()
            await running
            for call in (catching_up, follower.catch_up()):
                with pytest.raises(Unavailable):
                    await call

    with contextlib.closing(Store.open(postgres_url)) as store:
        asyncio.run(scenario(store))


@pytest.mark.long
def test_a_lease_is_renewed_while_the_event_loop_is_busy(postgres_url, monkeypatch):
    monkeypatch.setattr(lease_keeper, "_HUNG_SECONDS", 3600)

    def expiry():
        return sql(postgres_url, "SELECT expires_at FROM podyard_leader")[0][0]

    async def scenario():
        async with leading(postgres_url) as (leadership, _, _):
            first = expiry()
            eventually(lambda: expiry() > first + lease_keeper.LEADER_LEASE_SECONDS)  # this blocks
            assert eventually(lambda: leadership.is_leader)

    asyncio.run(scenario())


@pytest.mark.long
@pytest.mark.parametrize("replaced", [False, True])
def test_a_server_whose_event_loop_hangs_leaves_the_lead_to_others(
    postgres_url, monkeypatch, replaced
):
    monkeypatch.setattr(lease_keeper, "_HUNG_SECONDS", 1)

    async def scenario():
        async with leading(postgres_url) as (leadership, changed, other):
            make_lease_endless(postgres_url)
            eventually(lambda: other.status().disconnected)  # this blocks
            assert not leadership.is_leader
            if replaced:
                assert other.try_acquire("b:1", 3600, 0)
                await changed.wait()
                assert leadership.term == ""
            else:
                await asyncio.to_thread(eventually, lambda: leadership.is_leader)
                assert other.try_acquire("b:1", 3600, 0) is None

    asyncio.run(scenario())
