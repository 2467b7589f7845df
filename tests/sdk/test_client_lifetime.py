"""Retries, interrupts and clean-up, seen from a scripted gRPC server that counts its calls."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode

import podyard
from podyard import AsyncClient, Client
from podyard.v1 import pod_service_pb2_grpc, watch_service_pb2_grpc
from podyard.v1.meta_pb2 import Position
from podyard.v1.pod_service_pb2 import CancelPodsResponse, GetPodResponse
from podyard.v1.watch_service_pb2 import WatchResponse
from tests.support.processes import eventually


class Scripted(pod_service_pb2_grpc.PodServiceServicer):
    """Has one pod that never changes. CancelPods fails with each of `failures` in turn."""

    def __init__(self):
        self.failures = []
        self.request_ids = []
        self.open_watches = []

    def CancelPods(self, request, context):
        self.request_ids.append(request.request_id)
        if self.failures:
            context.abort(self.failures.pop(0), "as scripted")
        return CancelPodsResponse(matched=1)

    def GetPod(self, request, context):
        return GetPodResponse(pod=podyard.pod(request.name), position=Position(term="t"))

    def Watch(self, request, context):
        over = threading.Event()
        if context.add_callback(over.set):
            self.open_watches.append(over)
            try:
                yield WatchResponse(position=Position(term="t"))
                over.wait()
            finally:
                self.open_watches.remove(over)


@pytest.fixture
def scripted():
    script = Scripted()
    with ThreadPoolExecutor(8) as pool:
        server = grpc.server(pool)
        pod_service_pb2_grpc.add_PodServiceServicer_to_server(script, server)
        watch_service_pb2_grpc.add_WatchServiceServicer_to_server(script, server)
        script.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        yield script
        server.stop(0).wait()


@pytest.fixture
def client(scripted):
    with Client(scripted.address, token="t") as client:
        yield client


@pytest.fixture
def program(scripted):
    started = []

    def start(code, **env):
        env |= {"PODYARD_SERVER": scripted.address, "PODYARD_TOKEN": "t"}
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", f"import podyard\nclient = podyard.Client()\n{code}"],
            env={k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_retries_repeat_one_request_id_and_the_next_call_has_another(scripted, client):
    scripted.failures = [StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.INTERNAL]
    assert client.cancel("a").matched == client.cancel("a").matched == 1
    *tries, following = scripted.request_ids
    assert tries == [tries[0]] * 4
    assert "" != tries[0] != following


@pytest.mark.parametrize(
    ("code", "tries"),
    [(StatusCode.PERMISSION_DENIED, 1), (StatusCode.UNAUTHENTICATED, 1), (StatusCode.UNKNOWN, 3)],
)
def test_a_lasting_refusal_is_not_retried_until_the_timeout(scripted, client, code, tries):
    scripted.failures = [code] * 10
    with pytest.raises(podyard.PodyardError) as error:
        client.cancel("a")
    assert (error.value.code, len(scripted.request_ids)) == (code, tries)


def test_a_server_that_says_why_it_is_unavailable_is_quoted(scripted):
    scripted.failures = [StatusCode.UNAVAILABLE] * 100
    with pytest.raises(podyard.Unavailable, match="cannot answer now: as scripted"):
        Client(scripted.address, token="t", timeout=0.5).cancel("a")


def test_a_dropped_stream_releases_its_call(scripted, client):
    events = client.watch()
    assert len(scripted.open_watches) == 1
    del events
    eventually(lambda: not scripted.open_watches)


def test_an_async_stream_dropped_in_mid_read_releases_its_call(scripted):
    async def main():
        async with AsyncClient(scripted.address, token="t") as client:
            reading = asyncio.ensure_future(anext(await client.watch()))
            await asyncio.sleep(0.05)
            assert len(scripted.open_watches) == 1
            reading.cancel()
            del reading
            await asyncio.to_thread(eventually, lambda: not scripted.open_watches)

    asyncio.run(main())


def test_closing_a_stream_ends_it_for_a_thread_that_waits(scripted, client):
    states = client.follow("a")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(list, states)
        eventually(lambda: scripted.open_watches)
        states.close()
        assert len(read.result()) == 1
    eventually(lambda: not scripted.open_watches)


def test_closing_a_client_fails_the_calls_under_way_and_later_ones(scripted, client):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait, "a")
        eventually(lambda: scripted.open_watches)
        client.close()
        with pytest.raises(podyard.PodyardError, match="the client is closed"):
            waiting.result()
    with pytest.raises(podyard.PodyardError, match="the client is closed"):
        client.get_pod("a")


def test_ctrl_c_ends_a_blocked_call_and_leaves_the_client_usable(scripted, program):
    process = program(
        "import signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n"
        "    client.wait('a')\n"
        "except KeyboardInterrupt:\n"
        "    input()\n"
        "    print(client.cancel('a').matched)\n"
    )
    eventually(lambda: scripted.open_watches)
    process.send_signal(signal.SIGINT)
    eventually(lambda: not scripted.open_watches)
    assert (process.communicate("\n")[0], process.returncode) == ("1\n", 0)


def test_a_process_exits_in_silence_with_its_client_and_streams_open(program):
    process = program(
        "import threading\n"
        "events, states = client.watch(), client.follow('a')\n"
        "threading.Thread(target=next, args=[client.watch()], daemon=True).start()\n"
        "print(client.cancel('a').matched)\n"
    )
    assert (process.communicate()[0], process.returncode) == ("1\n", 0)


def test_loopback_is_reached_directly_whatever_proxy_is_set(program):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        process = program("print(client.cancel('a').matched)", http_proxy=proxy, grpc_proxy=proxy)
        assert process.communicate()[0] == "1\n"


def test_a_forked_child_works_before_the_first_call_and_is_told_why_not_after(program):
    process = program(
        "import os\n"
        "for _ in range(2):\n"
        "    if not os.fork():\n"
        "        try:\n"
        "            print('child:', client.cancel('a').matched)\n"
        "        except RuntimeError as error:\n"
        "            print('child:', error)\n"
        "        os._exit(0)\n"
        "    os.wait()\n"
        "    client.cancel('a')\n"
    )
    before, after = (line for line in process.communicate()[0].splitlines() if "child:" in line)
    assert before == "child: 1"
    assert '"spawn" start method' in after
