"""The agent that runs pods on this host, as processes or in containers."""

import asyncio
import contextlib
import logging
import math
import os
import subprocess
import time
from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path

from podyard._connection import Backoff
from podyard._internal.agent_hooks import (
    LEASE_EXPIRED_MESSAGE,
    HasResetInstructions,
    is_lease_expiring,
)
from podyard._tls import File
from podyard.agent import Agent, Attempt, Refusal
from podyard.v1.agent_service_pb2 import LogChunk, LogRequest
from podyard.v1.meta_pb2 import ObjectMeta, Position
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod, PodSpec, PodStatus
from podyard_agent.address import address_towards
from podyard_agent.cgroup import Cgroup
from podyard_agent.folder import AttemptFolder, Command, Plan
from podyard_agent.gauges import read_gauges
from podyard_agent.health import Health
from podyard_agent.logs import LogWriter, read_log
from podyard_agent.plan import Means, deadline_of, make_plan
from podyard_agent.runtime import RuntimeFailure, RuntimeFinder, cached_images, remove_container
from podyard_agent.state import State
from podyard_agent.strays import kill_strays
from podyard_agent.supervision import is_supervised, launch, news, order_deadline, order_stop
from podyard_agent.threads import Threads

log = logging.getLogger("podyard.agent")

_HEALTH_SECONDS = 5.0
_IMAGES_SECONDS = 60.0
# The least time between two listings, however many pods ask for one.
_IMAGES_PAUSE = 2.0
_LOG_POLL_SECONDS = 0.05
_ROUTE_POLL_SECONDS = 1.0
_LARGEST_CHUNK = 2**20
_STUBBORN_SECONDS = 5


class HostAgent(Agent, HasResetInstructions):
    def __init__(
        self,
        node: Node,
        state: State,
        threads: Threads,
        health: Health,
        means: Means,
        runtimes: RuntimeFinder,
        *,
        server: str,
        token: str | None,
        ca_file: File | None,
        cert_file: File | None,
        key_file: File | None,
    ) -> None:
        super().__init__(
            node,
            server=server,
            token=token,
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            instance_id=state.instance_id,
            position=state.position,
        )
        self._node = node
        self._servers = server.split(",")
        self._health = health
        self._state = state
        self._threads = threads
        self._means = means
        self._runtimes = runtimes
        self._images_stale = asyncio.Event()
        self._attempts: dict[tuple[str, int], Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_trash = asyncio.Event()

    async def run(self) -> None:
        try:
            for plan in self._state.inherited:
                # Its supervisor knows what is left of its lease.
                pod = _outline(plan, self._state.node_name)
                attempt = self.adopt(pod, plan["number"], time_left=math.inf)
                self._attempts[attempt.uid, attempt.number] = attempt
                log.info("adopted %s", attempt)
                self._spawn(self._watch(attempt, None))
            self._spawn(self._empty_trash())
            if not await self._find_address():
                self._spawn(self._await_address())
            # The first check always describes the node anew, with its address.
            await self._check_health()
            self._spawn(self._watch_health())
            if not self._means.ignore_images:
                self._spawn(self._watch_images())
            await super().run()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def start(self, attempt: Attempt) -> None:
        self._attempts[attempt.uid, attempt.number] = attempt
        folder, output = self._folder(attempt), self._state.log(attempt.uid, attempt.number)
        means = self._means
        if _names_an_image(attempt.pod) and not means.ignore_images:
            means = replace(means, runtime=await self._runtimes.find())
        try:
            plan = await self._threads.call(make_plan, attempt, folder.scratch, means)
        except Refusal as refusal:
            await self._threads.call(_log_refusal, output, str(refusal))
            raise
        try:
            supervisor = await self._threads.call(launch, plan, folder, output)
        except OSError as error:
            why = f"the agent on {attempt.node_name} cannot start pods now: {error}"
            raise Refusal(why, permanent=False) from None
        log.info("started %s", attempt)
        self._spawn(self._watch(attempt, supervisor))

    async def stop(self, attempt: Attempt, grace: float) -> None:
        if is_lease_expiring(attempt) and grace:
            # The supervisor has the same deadline, and records the cause for any later agent.
            return
        log.info("stopping %s within %.0f s", attempt, grace)
        await self._threads.call(order_stop, self._folder(attempt), grace)

    async def extend(self, attempt: Attempt) -> None:
        # Not on a thread, where it could wait behind slow launches. A FIFO needs no disk.
        if attempt.time_left < math.inf:
            order_deadline(self._folder(attempt), deadline_of(attempt))

    async def read_log(self, request: LogRequest) -> LogChunk:
        attempt = self._attempts.get((request.uid, request.attempt))
        folder = self._state.log(request.uid, request.attempt)
        size = min(request.max_bytes, _LARGEST_CHUNK) if request.max_bytes > 0 else _LARGEST_CHUNK
        deadline = time.monotonic() + request.wait_seconds
        while True:
            # Asked before the read, so that no last output can slip in between.
            ended = attempt is None or attempt.ended
            try:
                offset, data, more = await self._threads.call(
                    read_log, folder, request.offset, size
                )
            except FileNotFoundError:
                if ended:
                    return LogChunk(
                        error=f"node {self._state.node_name} has no log of this attempt: it never "
                        "started there, or its log made room for newer ones"
                    )
                offset, data, more = request.offset, b"", False
            if data or ended or time.monotonic() >= deadline:
                return LogChunk(data=data, offset=offset, finished=ended and not more)
            await asyncio.sleep(_LOG_POLL_SECONDS)

    async def save_position(self, position: Position) -> None:
        try:
            await self._threads.call(self._state.save_position, position)
        except OSError as error:
            # On a full disk the agent must still stop pods and report on them.
            log.warning("cannot write to the state folder: %s", error)

    async def forget(self, attempt: Attempt) -> None:
        self._attempts.pop((attempt.uid, attempt.number), None)
        try:
            await self._threads.call(self._state.forget, attempt.uid, attempt.number)
        except OSError as error:
            log.warning("cannot remove the folder of %s: %s", attempt, error)
        self._has_trash.set()

    async def reset_instructions(self) -> str:
        pids = await self._threads.call(_supervisors, self._state)
        stop = f"run `kill {' '.join(map(str, pids))}`, wait for them to end, " if pids else ""
        return f"{stop}stop the agent and remove {self._state.path}"

    def _folder(self, attempt: Attempt) -> AttemptFolder:
        return self._state.attempt(attempt.uid, attempt.number)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _watch(self, attempt: Attempt, supervisor: subprocess.Popen[bytes] | None) -> None:
        """An attempt that no one watches would hold its resources for ever, so this persists."""
        backoff = Backoff(first=0.5, cap=30.0)
        while not attempt.ended:
            try:
                await self._follow(attempt)
                await self._conclude(attempt, supervisor)
            except Exception:
                log.exception("cannot watch %s; trying again", attempt)
                await backoff.sleep()

    async def _follow(self, attempt: Attempt) -> None:
        folder = self._folder(attempt)
        async with contextlib.aclosing(news(folder)) as changes:
            async for _ in changes:
                progress = await self._threads.call(folder.read_progress)
                if progress and progress["message"]:
                    attempt.restarted(progress["restarts"], message=progress["message"])
                    if _names_an_image(attempt.pod):
                        self._images_stale.set()

    async def _conclude(self, attempt: Attempt, supervisor: subprocess.Popen[bytes] | None) -> None:
        """The supervisor is gone. Report the end, once nothing of the attempt runs."""
        folder = self._folder(attempt)
        status = await self._threads.call(supervisor.wait) if supervisor else 0
        await self._clear_strays(attempt)
        result = await self._threads.call(folder.read_result)
        if result is None or result.get("unremoved"):
            await self._remove_containers(attempt)
        if result is None and status > 0:
            # Requeued, the pod would come back to the same broken installation without end.
            log.error("the supervisor of %s exited with %d", attempt, status)
            why = f"the agent's supervisor exited with {status}; check Podyard's installation there"
            attempt.exited(125, message=why, signalled=False)
        elif result is None or result["interrupted"]:
            log.warning("lost %s", attempt)
            attempt.lost("the machine was shut down, or the pod's supervisor was killed")
        elif result["lapsed"]:
            log.warning("%s was stopped as its lease ran out", attempt)
            attempt.lost(LEASE_EXPIRED_MESSAGE)
        else:
            log.info("%s exited with %d", attempt, result["exit_code"])
            if result["restarts"]:
                attempt.restarted(result["restarts"])
            attempt.exited(
                result["exit_code"], message=result["message"], signalled=result["signalled"]
            )

    async def _clear_strays(self, attempt: Attempt) -> None:
        progress = await self._threads.call(self._folder(attempt).read_progress)
        commands = await self._commands(attempt)
        cgroups = [Cgroup(each["cgroup"]) for each in commands if "cgroup" in each]

        def kill() -> list[int]:
            members = [pid for cgroup in cgroups for pid in cgroup.kill()]
            return sorted({*members, *kill_strays(attempt.uid, attempt.number, progress)})

        backoff, warn_at = Backoff(first=0.01), time.monotonic() + _STUBBORN_SECONDS
        while pids := await self._threads.call(kill):
            if time.monotonic() > warn_at:
                log.warning("%s keeps its resources until processes %s end", attempt, pids)
                warn_at = float("inf")
            await backoff.sleep()
        for cgroup in cgroups:
            await self._threads.call(cgroup.remove)

    async def _remove_containers(self, attempt: Attempt) -> None:
        """After the strays, among which may be a client that is about to start one."""
        for image in [each["image"] for each in await self._commands(attempt) if "image" in each]:
            backoff = Backoff(first=0.5, cap=30.0)
            while True:
                try:
                    await remove_container(image)
                    break
                except RuntimeFailure as error:
                    name = image["container"]
                    log.warning("%s keeps its resources until %s is gone: %s", attempt, name, error)
                    await backoff.sleep()

    async def _commands(self, attempt: Attempt) -> list[Command]:
        plan = await self._threads.call(self._folder(attempt).read_plan)
        return plan["commands"] if plan else []

    async def _watch_images(self) -> None:
        problem = ""
        while True:
            self._images_stale.clear()
            try:
                await self._report_images()
                problem = ""
            except RuntimeFailure as error:
                if problem != (problem := str(error)):
                    log.warning("cannot list the cached images: %s", problem)
            await asyncio.sleep(_IMAGES_PAUSE)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._images_stale.wait(), _IMAGES_SECONDS)

    async def _report_images(self) -> None:
        if isinstance(runtime := await self._runtimes.find(), str):
            return
        images, reported = await cached_images(runtime.client), self._node.status.images
        if images != list(reported):
            del reported[:]
            reported.extend(images)
            self.redescribe(self._node)

    async def _find_address(self) -> bool:
        addresses = self._node.status.addresses
        if not addresses and (found := await self._threads.call(address_towards, self._servers)):
            addresses.append(found)
        if addresses:
            log.info("other nodes are told to reach this one at %s", addresses[0].address)
        return bool(addresses)

    async def _await_address(self) -> None:
        """An agent may start before the network does."""
        while not await self._find_address():  # noqa: ASYNC110 (nothing announces a route)
            await asyncio.sleep(_ROUTE_POLL_SECONDS)
        self.redescribe(self._node)

    async def _watch_health(self) -> None:
        while True:
            await asyncio.sleep(_HEALTH_SECONDS)
            try:
                await self._check_health()
            except Exception:
                log.exception("cannot check the machine's health; trying again")

    async def _check_health(self) -> None:
        folder, reported = self._state.path, self._node.status.conditions
        readings = await self._threads.call(read_gauges, folder)
        writable = await self._threads.call(os.access, folder, os.W_OK)
        conditions = self._health.conditions(readings, writable, time.monotonic())
        changed = [each for each in conditions if each not in reported]
        for each in changed:
            if each.message:
                log.warning("%s is %s: %s", each.type, each.status, each.message)
            elif reported:
                log.info("%s is %s again", each.type, each.status)
        if changed:
            del reported[:]
            reported.extend(conditions)
            self.redescribe(self._node)

    async def _empty_trash(self) -> None:
        while True:
            self._has_trash.clear()
            with contextlib.suppress(OSError):
                await self._threads.call(self._state.empty_trash)
            await self._has_trash.wait()


def _names_an_image(pod: Pod) -> bool:
    return any(each.image for each in (*pod.spec.init_containers, *pod.spec.containers))


def _outline(plan: Plan, node_name: str) -> Pod:
    """As much of the pod as an adopted attempt needs."""
    return Pod(
        metadata=ObjectMeta(uid=plan["uid"], namespace=plan["namespace"], name=plan["name"]),
        spec=PodSpec(
            termination_grace_period_seconds=plan["grace_seconds"],
            at_most_once=plan["deadline"] is not None,
        ),
        status=PodStatus(node_name=node_name),
    )


def _supervisors(state: State) -> list[int]:
    """The pids of the supervisors that live."""
    with contextlib.suppress(OSError):  # An attempt's folder may go meanwhile.
        found = (each.read_progress() for each in filter(is_supervised, state.attempts()))
        return [progress["supervisor_pid"] for progress in found if progress]
    return []


def _log_refusal(folder: Path, why: str) -> None:
    with contextlib.suppress(OSError):
        folder.mkdir()
        with contextlib.closing(LogWriter(folder)) as writer:
            writer.write(writer.remark(why))
