"""examples/node: against a real server, and against a scripted one for what that rarely sends."""

import os
import queue
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import podyard
from podyard.v1 import agent_service_pb2 as rpc
from podyard.v1.agent_service_pb2_grpc import AgentServiceServicer as Servicer
from podyard.v1.agent_service_pb2_grpc import add_AgentServiceServicer_to_server as add_servicer
from podyard.v1.pod_pb2 import CAUSE_PREEMPTED
from tests.agent.yard import Yard, alive
from tests.support.postgres import missing
from tests.support.processes import eventually

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples/node"


class NodeYard(Yard):
    def node(self, script, *args, **env):
        log = self.folder / f"node-{len(self._started)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["node", EXAMPLE / script, *args],
                env=self.env | {"no_grpc_proxy": "127.0.0.1"} | env,
                cwd=self.folder,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        process.log = log
        self._started.append(process)
        return process

    def submit(self, name, script, **options):
        """The example passes only PATH on, and TMPDIR is how a test's pods are cleaned up."""
        super().submit(name, script, env={"TMPDIR": str(self.tmp)}, **options)


@pytest.fixture
def yard(tmp_path):
    if not shutil.which("node") or not (EXAMPLE / "node_modules/@grpc/grpc-js").exists():
        missing("Node.js with `npm install --prefix examples/node`")
    yard = NodeYard(tmp_path)
    yield yard
    yard.close()


def test_pods_run_through_a_preemption_and_a_server_crash(yard):
    yard.serve()
    agent = yard.node("agent.js", "a")
    stranger = yard.node("submit.js", "true", PODYARD_TOKEN="wrong")
    assert stranger.wait() == 1
    assert stranger.log.read_text().startswith("submit.js: 16 UNAUTHENTICATED")

    yard.client.submit(
        [
            podyard.pod("absent", command=["no-such-program"]),
            podyard.pod("image", command=["true"], image="busybox"),
            podyard.pod("once", command=["true"], at_most_once=True),
        ]
    )
    assert "ENOENT" in yard.ended("absent").message
    assert "not images" in yard.ended("image").message
    assert "atMostOnce" in yard.ended("once").message

    # It exits with 0 when told to stop, so only `signalled` gets it a second attempt.
    cpus = yard.client.get_node("a").status.capacity["cpu"]
    polite = "[ -e began ] && exit 7; trap 'exit 0' TERM; echo > began; sleep 600 & wait"
    yard.submit("polite", polite, cpu=cpus)
    yard.line("began")
    yard.submit("urgent", "true", cpu=cpus, priority=10)
    assert yard.ended("polite").exit_code == 7
    assert yard.client.get_pod("polite").status.attempts[0].cause == CAUSE_PREEMPTED

    # This one ends while the server is down.
    script = "echo $$ >> runs; until [ -e go ]; do sleep 0.05; done; exit 3"
    submitter = yard.node("submit.js", "env", f"TMPDIR={yard.tmp}", "sh", "-c", script)
    shell = yard.process("runs")
    eventually(lambda: "Running on a" in submitter.log.read_text())
    yard.kill(yard.server)
    (yard.folder / "go").touch()
    eventually(lambda: not alive(shell))
    yard.serve()
    assert submitter.wait() == 3
    assert yard.line("runs") == str(shell.pid)

    yard.submit("last", "sleep 600 & echo $! > child; wait")
    child = yard.process("child")
    yard.client.delete_node("a", force=True)
    assert agent.wait() == 0
    eventually(lambda: not alive(child))


class Call:
    """The server's side of one stream."""

    def __init__(self, requests):
        self.requests = requests
        self.hello = next(requests).hello
        self.responses = queue.Queue()

    def send(self, **message):
        self.responses.put(rpc.SubscribeResponse(**message))

    def status(self):
        batch = next(each.status for each in self.requests if each.HasField("status"))
        (report,) = batch.reports
        return batch.sequence, report

    def end(self):
        self.responses.put(None)


class Script(Servicer):
    def __init__(self):
        self._calls = queue.Queue()

    def Subscribe(self, requests, context):
        call = Call(requests)
        context.add_callback(call.end)
        self._calls.put(call)
        yield from iter(call.responses.get, None)
        context.abort(grpc.StatusCode.UNAVAILABLE, "try again")

    def welcome(self, heartbeat_seconds=600):
        call = self._calls.get(timeout=60)
        position = {"term": "t", "revision": 1}
        call.send(welcome={"heartbeat_seconds": heartbeat_seconds, "position": position})
        return call


@pytest.fixture
def script(yard):
    script, server = Script(), grpc.server(ThreadPoolExecutor(8))
    add_servicer(script, server)
    yard.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield script
    server.stop(None).wait()


def test_the_agent_keeps_to_the_protocol(yard, script):
    yard.node("agent.js", "a")
    deaf = ["sh", "-c", "trap '' TERM; echo $$ >> runs; sleep 600"]
    pod = podyard.pod("p", command=deaf, env={"TMPDIR": str(yard.tmp)})
    pod.metadata.uid = "p"
    ref = {"uid": "p", "attempt": 1}
    bind = {"pod": pod, "attempt": 1}

    first = script.welcome()
    first.send(decisions={"binds": [bind, bind], "position": {"term": "t", "revision": 5}})
    started = first.status()
    assert started[1].HasField("running")
    pid = yard.line("runs")
    first.send(decisions={"evicts": [ref | {"grace_seconds": 1e9}, {"uid": "q", "attempt": 1}]})
    sequence, unheld = first.status()
    assert (unheld.uid, unheld.exited.signalled) == ("q", True)
    first.send(status_ack={"sequence": sequence})
    first.send(log_request=ref | {"id": 9})
    chunk = next(first.requests).log_chunk
    assert (chunk.id, chunk.error) == (9, "this agent keeps no logs")
    os.kill(int(pid), 0)
    first.send(decisions={"evicts": [ref | {"grace_seconds": 0}]})
    ended = first.status()
    assert ended[1].exited == rpc.Exited(exit_code=137, signalled=True)
    first.end()

    second = script.welcome()
    assert second.hello.instance_id == first.hello.instance_id
    assert second.hello.sequence > first.hello.sequence
    assert second.hello.position.revision == 5
    assert list(second.hello.held) == [rpc.AttemptRef(**ref)]
    assert [second.status(), second.status()] == [started, ended]
    second.send(decisions={"binds": [bind]})
    for sequence, _ in (started, ended):
        second.send(status_ack={"sequence": sequence})
    second.send(log_request=ref)
    assert next(second.requests).HasField("log_chunk")
    second.end()

    def heartbeats_and_leaves_a_silent_server():
        call, kinds = script.welcome(heartbeat_seconds=0.05), set()
        assert not call.hello.held
        try:
            for request in call.requests:
                kinds.add(request.WhichOneof("message"))
        except grpc.RpcError:
            pass
        return kinds

    assert eventually(heartbeats_and_leaves_a_silent_server) == {"heartbeat"}
    assert yard.line("runs") == pid
