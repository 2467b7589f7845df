"""Clients while a real server is absent, killed or restored."""

import asyncio
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import podyard
from podyard import AsyncClient, Client, pod
from podyard.v1.agent_service_pb2 import LogChunk
from podyard.v1.watch_service_pb2 import EVENT_TYPE_ADDED


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_an_absent_server_is_named_with_the_remedy(listens):
    with socket.create_server(("127.0.0.1", 0)) as port:
        address = f"127.0.0.1:{port.getsockname()[1]}"
        if not listens:
            port.close()
        cause = "did not answer in time" if listens else r"\(connection refused\)"
        with Client(address, token="t", timeout=0.5) as client:
            for call in (lambda: client.wait("a"), client.watch):
                with pytest.raises(podyard.Unavailable, match=f"{address} {cause}.*podyard serve"):
                    call()


def test_a_client_made_before_the_server_finds_it_and_its_token(site, monkeypatch):
    monkeypatch.setenv("PODYARD_HOME", str(site.home))
    monkeypatch.delenv("PODYARD_TOKEN", raising=False)
    site.address = free_address()
    with ThreadPoolExecutor() as pool, Client(site.address, timeout=60) as client:
        answer = pool.submit(client.submit, [pod("a")])
        site.serve()
        assert answer.result().pods[0].name == "a"

        token = site.token
        (site.home / "token").unlink()
        with pytest.raises(podyard.Unauthenticated, match="token does not exist"):
            client.get_pod("a")
        (site.home / "token").write_text(token)
        assert client.get_pod("a").metadata.name == "a"


def test_a_watch_and_a_wait_outlive_a_kill_with_no_gap_and_no_repeat(site):
    site.serve()
    expected = [f"p{number}" for number in range(60)]
    with (
        ThreadPoolExecutor() as pool,
        Client(site.address, token=site.token) as writer,
        Client(site.address, token=site.token, timeout=2) as reader,
    ):
        start = writer.submit([pod("awaited")]).position
        events, states = reader.watch(after=start), reader.follow("awaited")

        def until_the_end():
            seen = []
            while not seen or not podyard.finished(seen[-1].pod):
                seen.append(next(events))
            return seen

        watched = pool.submit(until_the_end)
        followed = pool.submit(next, filter(podyard.finished, states))
        for name in expected[:30]:
            writer.submit([pod(name)])
        site.kill(site.server)
        time.sleep(2)  # The outage lasts longer than the reader's timeout.
        site.serve()
        for name in expected[30:]:
            writer.submit([pod(name)])
        writer.cancel("awaited")

        assert followed.result().status.reason == "Cancelled"
        seen = watched.result()
    added = [event.pod.metadata.name for event in seen if event.type == EVENT_TYPE_ADDED]
    assert added == ["awaited", *expected]
    revisions = [event.pod.metadata.revision for event in seen]
    assert revisions == sorted(set(revisions))


def test_after_a_restore_a_watch_refuses_to_skip_and_follow_reads_again(site):
    site.serve()
    backup = site.folder / "backup"
    with Client(site.address, token=site.token) as client:
        client.submit([pod("a")])
        site.kill(site.server)
        shutil.copytree(site.home, backup)
        site.serve()
        client.submit([pod("forgotten")])
        events, states = client.watch(), client.follow("a")
        site.kill(site.server)
        shutil.rmtree(site.home)
        backup.rename(site.home)
        site.serve()
        client.cancel("a")

        with pytest.raises(podyard.OutOfRange):
            list(events)
        assert next(filter(podyard.finished, states)).status.reason == "Cancelled"


def test_followed_logs_resume_at_their_offset_after_a_kill(site):
    site.serve()

    class Talker(podyard.Agent):
        output, over = b"before ", False

        async def start(self, attempt):
            pass

        async def stop(self, attempt, grace):
            attempt.exited(143)

        async def read_log(self, request):
            await asyncio.sleep(0.02)
            data = self.output[request.offset :]
            return LogChunk(data=data, offset=request.offset, finished=self.over)

    async def main():
        agent = Talker([podyard.node("n", cpu=1)], server=site.address, token=site.token)
        running = asyncio.create_task(agent.run())
        async with AsyncClient(site.address, token=site.token) as client:
            await client.submit([pod("a")])
            await client.wait("a", until=lambda now: now.status.phase == "Running")
            pieces = client.logs("a", follow=True)
            first = await anext(pieces)
            site.kill(site.server)
            agent.output, agent.over = b"before after", True
            await asyncio.to_thread(site.serve)
            rest = [piece.data async for piece in pieces]
        running.cancel()
        return b"".join([first.data, *rest])

    assert asyncio.run(main()) == b"before after"
