"""Watchers that stop reading, and the retention of events."""

import asyncio

import grpc
import psutil
import pytest

from podyard.v1 import watch_service_pb2 as rpc
from tests.support.builders import pod
from tests.support.processes import eventually
from tests.support.wire import Wire, failure

EVENTS = 50_000


@pytest.mark.long
def test_ten_of_a_hundred_watchers_stall_and_neither_delay_the_rest_nor_miss_anything(site):
    site.serve()
    wire, server = Wire(site), psutil.Process(site.server.pid)

    async def read_all(stream):
        revision = 0
        while revision < EVENTS:
            response = await stream.read()
            if response.events:
                assert response.events[0].pod.metadata.revision == revision + 1
                revision += len(response.events)
                assert response.events[-1].pod.metadata.revision == revision

    async def main():
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.aio.insecure_channel(site.address, options) for _ in range(100)]
        path, coding = "/podyard.v1.WatchService/Watch", rpc.WatchResponse.FromString
        streams = [
            each.unary_stream(path, response_deserializer=coding)(
                b"", metadata=wire.call["metadata"]
            )
            for each in channels
        ]
        for stream in streams:
            await stream.read()
        before = server.memory_info().rss
        readers = [asyncio.create_task(read_all(each)) for each in streams[10:]]
        for start in range(0, EVENTS, 1000):
            pods = [pod(f"p{i}") for i in range(start, start + 1000)]
            await asyncio.to_thread(wire.submit, *pods)
        await asyncio.gather(*readers)
        grown = server.memory_info().rss - before
        await asyncio.gather(*map(read_all, streams[:10]))
        for channel in channels:
            await channel.close()
        return grown

    assert asyncio.run(main()) < 400 * 2**20


def test_a_watch_from_before_the_kept_events_is_out_of_range(site):
    site.serve("--keep-events", 10)
    wire, names = Wire(site), (f"p{i}" for i in range(10**6))
    start = wire.submit(*(pod(next(names)) for _ in range(20))).position

    def compacted():
        recent = wire.submit(pod(next(names))).position
        try:
            stream = wire.watch(after=start)
            next(stream), next(stream)
            stream.cancel()
        except grpc.RpcError:
            return recent
        return None

    stream = wire.watch(after=eventually(compacted))
    assert [len(next(stream).events) for _ in range(2)] == [0, 1]
    assert "list again" in failure("OUT_OF_RANGE", list, wire.watch(after=start))


def test_a_selector_with_very_many_matches_is_cancelled_over_several_commits(site):
    site.serve()
    wire = Wire(site)
    bulky = {"containers": [{"args": ["x" * 20_000]}]}
    for batch in range(10):
        wire.submit(*(pod(f"p{batch}-{i}", labels={"a": "b"}, **bulky) for i in range(100)))
    request = {"targets": {"selector": {"match_labels": {"a": "b"}}}, "request_id": "once"}
    assert wire.cancel(**request).matched == 1000
    wire.submit(pod("later", labels={"a": "b"}))
    assert wire.cancel(**request).matched == 1000
    assert [each.metadata.name for each in wire.list_all(phases=["Pending"])] == ["later"]
