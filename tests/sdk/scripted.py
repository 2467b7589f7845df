"""A server whose end of an agent's stream each test plays, and an agent that records its hooks."""

import asyncio
import contextlib
import functools
import inspect

import grpc

from podyard._internal.release import FEATURES
from podyard.agent import Agent
from podyard.v1 import agent_service_pb2 as pb
from podyard.v1.agent_service_pb2_grpc import add_AgentServiceServicer_to_server
from podyard.v1.meta_pb2 import ObjectMeta, Position
from podyard.v1.pod_pb2 import Pod, PodStatus


def pod(uid, node="a"):
    return Pod(metadata=ObjectMeta(uid=uid, name=uid), status=PodStatus(node_name=node))


def bind(uid, node="a"):
    return pb.Bind(pod=pod(uid, node), attempt=1)


def evict(uid, grace=30, deadline=0):
    order = pb.Evict(uid=uid, attempt=1, grace_seconds=grace)
    order.eviction.deadline.FromSeconds(deadline)
    return order


class Peer:
    """The server's end of one stream."""

    def __init__(self, context, hello):
        self.context = context
        self.hello = hello
        self.held = [ref.uid for ref in hello.held]
        self.end = asyncio.get_running_loop().create_future()

    async def send(self, **message):
        await self.context.write(pb.SubscribeResponse(**message))

    async def decide(self, **decisions):
        await self.send(decisions=pb.Decisions(**decisions))

    async def receive(self, kind):
        while not (request := await self.context.read()).HasField(kind):
            pass
        return getattr(request, kind)

    async def report(self):
        (report,) = (await self.receive("status")).reports
        return report

    async def settle(self):
        """Returns once the agent has acted on all that was sent."""
        await self.send(log_request=pb.LogRequest(id=7))
        return await self.receive("log_chunk")


class Script:
    def __init__(self):
        self.peers = asyncio.Queue()
        self.runs = []

    async def Subscribe(self, requests, context):
        peer = Peer(context, (await context.read()).hello)
        self.peers.put_nowait(peer)
        if code := await peer.end:
            await context.abort(code, "as scripted")

    async def ReportStatus(self, request, context):
        await context.abort(grpc.StatusCode.UNIMPLEMENTED)

    def agent(self, nodes=("a",), **options):
        return Recorder(nodes, server=self.address, token="secret", **options)

    async def run(self, agent, **welcome):
        self.runs.append(asyncio.create_task(agent.run()))
        return await self.accept(**welcome)

    async def accept(self, heartbeat=60, term="t", revision=1, lease=0):
        peer = await self.peers.get()
        position = Position(term=term, revision=revision)
        welcome = pb.Welcome(
            position=position, heartbeat_seconds=heartbeat, lease_seconds=lease, features=FEATURES
        )
        await peer.send(welcome=welcome)
        return peer

    async def again(self, peer, code=grpc.StatusCode.UNAVAILABLE, **welcome):
        peer.end.set_result(code)
        return await self.accept(**welcome)


class Recorder(Agent):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.started, self.positions, self.forgotten = [], [], []
        self.stops = asyncio.Queue()
        self.may_start = asyncio.Event()
        self.may_start.set()
        self.start_error = None
        self.stop_errors = []

    async def start(self, attempt):
        self.started.append(attempt)
        await self.may_start.wait()
        if self.start_error:
            raise self.start_error

    async def stop(self, attempt, grace):
        if self.stop_errors:
            raise self.stop_errors.pop()
        self.stops.put_nowait((attempt, grace))

    async def save_position(self, position):
        self.positions.append((position.term, position.revision, len(self.started)))

    async def forget(self, attempt):
        self.forgotten.append(attempt.uid)


def scripted(test):
    async def run(**arguments):
        script, server = Script(), grpc.aio.server()
        add_AgentServiceServicer_to_server(script, server)
        script.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        try:
            async with asyncio.timeout(30):
                await test(script, **arguments)
        finally:
            for task in script.runs:
                if task.cancel():
                    with contextlib.suppress(asyncio.CancelledError):
                        await task
            await server.stop(None)

    @functools.wraps(test)
    def blocking(**arguments):
        asyncio.run(run(**arguments))

    signature = inspect.signature(test)
    blocking.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return blocking
