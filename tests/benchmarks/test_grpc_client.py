import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from benchmarks import grpc_client
from benchmarks.servers import RunError


def reverse(request, context):
    if dict(context.invocation_metadata())["authorization"] != "Bearer right":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
    return request[::-1]


@pytest.fixture
def call_all():
    # Without probing, the server keeps its windows small.
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.http2.bdp_probe", 0)])
    methods = {"Reverse": grpc.unary_unary_rpc_method_handler(reverse)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Text", methods)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    async def calls(token, requests):
        async with grpc_client.connect(address, "/test.Text/Reverse", token) as connection:
            return [await connection.call(request) for request in requests]

    yield lambda token, requests: asyncio.run(calls(token, requests))
    server.stop(None).wait()


def test_calls_of_any_size_follow_each_other_on_one_connection(call_all):
    requests = [b"ab", b"", b"0123456789" * 100_000, *[b"xyz" * 10_000] * 10]
    assert call_all("right", requests) == [request[::-1] for request in requests]


def test_a_refusal_is_an_error(call_all):
    with pytest.raises(RunError, match="refused the call"):
        call_all("wrong", [b"ab"])
