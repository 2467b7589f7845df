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

from podyard._internal.agent_hooks import (
    LEASE_EXPIRED_MESSAGE,
    HasResetInstructions,
    is_lease_expiring,
)
from podyard._internal.backoff import Backoff
from podyard._internal.tls import File
from podyard.agent import Agent, Attempt, Refusal
from podyard.v1.agent_service_pb2 import LogChunk, LogRequest
from podyard.v1.meta_pb2 import ObjectMeta, Position
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod, PodSpec, PodStatus
from podyard_agent.address import address_towards
from podyard_agent.attempt_dir import AttemptDir
from podyard_agent.cgroup import Cgroup
from podyard_agent.deadline import now
from podyard_agent.health import ConditionTracker
from podyard_agent.launch_spec import CommandSpec, LaunchSpec
from podyard_agent.logs import LogWriter, read_log
from podyard_agent.node_stats import read_node_stats
from podyard_agent.orphans import kill_orphans
from podyard_agent.runtime import RuntimeFailure, RuntimeFinder, cached_images, remove_container
from podyard_agent.spec_builder import LaunchOptions, build_launch_spec, lease_deadline_of
from podyard_agent.state_dir import StateDir
from podyard_agent.supervisor_client import (
    is_supervised,
    launch,
    send_deadline,
    send_stop,
    watch_progress,
)
from podyard_agent.thread_pool import ThreadPool

log = logging.getLogger("podyard.agent")

_HEALTH_SECONDS = 5.0
_IMAGES_SECONDS = 60.0
# The least time between two listings, however many pods ask for one.
_IMAGES_PAUSE = 2.0
_LOG_POLL_SECONDS = 0.05
_ROUTE_POLL_SECONDS = 1.0
_LARGEST_CHUNK = 2**20
_SLOW_KILL_SECONDS = 5


class HostAgent(Agent, HasResetInstructions):
    """The node agent: it starts a supervisor for each attempt, and reports what that records.

    It also serves the attempts' logs, and keeps the node's conditions, address and cached images up
    to date. `attempt_dir` describes the states in which it may find an attempt.

    Invariants:
    - Each attempt that was launched or adopted has one `_watch` task, until it has ended.
    - That task reports the end only once the supervisor is gone, and the processes and containers
      that it left behind have been killed.
    - An attempt is in `_attempts` from `start` or its adoption until `forget`.
    - Ending the agent stops no pod.
    """

    def __init__(
        self,
        node: Node,
        state: StateDir,
        pool: ThreadPool,
        tracker: ConditionTracker,
        options: LaunchOptions,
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
        self._tracker = tracker
        self._state = state
        self._pool = pool
        self._options = options
        self._runtimes = runtimes
        self._images_stale = asyncio.Event()
        self._attempts: dict[tuple[str, int], Attempt] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_trash = asyncio.Event()

    async def run(self) -> None:
        """Adopt the attempts in the state directory, start the background tasks, and serve."""
        try:
            for spec in self._state.recovered:
                pod = _pod_from_spec(spec, self._state.node_name)
                age = _age(spec, self._state.attempt(spec["uid"], spec["number"]))
                # Its supervisor knows what is left of its lease.
                attempt = self.adopt(pod, spec["number"], time_left=math.inf, age=age)
                self._attempts[attempt.uid, attempt.number] = attempt
                log.info("adopted %s", attempt)
                self._spawn(self._watch(attempt, None))
            self._spawn(self._empty_trash())
            if not await self._find_address():
                self._spawn(self._await_address())
            # The first check always describes the node anew, with its address.
            await self._check_health()
            self._spawn(self._watch_health())
            if not self._options.ignore_images:
                self._spawn(self._watch_images())
            await super().run()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def start(self, attempt: Attempt) -> None:
        """Build the attempt's launch spec, and start its supervisor."""
        started_at = now()
        self._attempts[attempt.uid, attempt.number] = attempt
        attempt_dir = self._attempt_dir(attempt)
        output = self._state.log(attempt.uid, attempt.number)
        options = self._options
        if _uses_image(attempt.pod) and not options.ignore_images:
            options = replace(options, runtime=await self._runtimes.find())
        try:
            spec = await self._pool.call(build_launch_spec, attempt, attempt_dir.scratch, options)
        except Refusal as refusal:
            await self._pool.call(_log_refusal, output, str(refusal))
            raise
        spec["started_at"] = started_at
        try:
            supervisor = await self._pool.call(launch, spec, attempt_dir, output)
        except OSError as error:
            why = f"the agent on {attempt.node_name} cannot start pods now: {error}"
            raise Refusal(why, permanent=False) from None
        log.info("started %s", attempt)
        self._spawn(self._watch(attempt, supervisor))

    async def stop(self, attempt: Attempt, grace: float) -> None:
        """Tell the attempt's supervisor to stop it within `grace` seconds."""
        if is_lease_expiring(attempt) and grace:
            # The supervisor has the same deadline, and records the cause for any later agent.
            return
        log.info("stopping %s within %.0f s", attempt, grace)
        await self._pool.call(send_stop, self._attempt_dir(attempt), grace)

    async def extend(self, attempt: Attempt) -> None:
        """Send the attempt's supervisor its new lease deadline."""
        # Not on a thread, where it could wait behind slow launches. A FIFO needs no disk.
        if attempt.time_left < math.inf:
            send_deadline(self._attempt_dir(attempt), lease_deadline_of(attempt))

    async def read_log(self, request: LogRequest) -> LogChunk:
        """Read a piece of an attempt's log, waiting up to `wait_seconds` for new output."""
        attempt = self._attempts.get((request.uid, request.attempt))
        log_dir = self._state.log(request.uid, request.attempt)
        size = min(request.max_bytes, _LARGEST_CHUNK) if request.max_bytes > 0 else _LARGEST_CHUNK
        deadline = time.monotonic() + request.wait_seconds
        while True:
            # Asked before the read, so that no last output can slip in between.
            ended = attempt is None or attempt.ended
            try:
                offset, data, more = await self._pool.call(read_log, log_dir, request.offset, size)
            except FileNotFoundError:
                if ended:
                    return LogChunk(
                        error=f"node {self._state.node_name} has no log of this attempt: it never "
                        "started there, or its log made room for newer ones"
                    )
                offset = request.offset
                data = b""
                more = False
            if data or ended or time.monotonic() >= deadline:
                return LogChunk(data=data, offset=offset, finished=ended and not more)
            await asyncio.sleep(_LOG_POLL_SECONDS)

    async def save_position(self, position: Position) -> None:
        try:
            await self._pool.call(self._state.save_position, position)
        except OSError as error:
            # On a full disk the agent must still stop pods and report on them.
            log.warning("cannot write to the state folder: %s", error)

    async def forget(self, attempt: Attempt) -> None:
        """Move the attempt's directory to the trash. Its log stays while there is room."""
        self._attempts.pop((attempt.uid, attempt.number), None)
        try:
            await self._pool.call(self._state.forget, attempt.uid, attempt.number)
        except OSError as error:
            log.warning("cannot remove the folder of %s: %s", attempt, error)
        self._has_trash.set()

    async def reset_instructions(self) -> str:
        pids = await self._pool.call(_supervisor_pids, self._state)
        stop = f"run `kill {' '.join(map(str, pids))}`, wait for them to end, " if pids else ""
        return f"{stop}stop the agent and remove {self._state.path}"

    def _attempt_dir(self, attempt: Attempt) -> AttemptDir:
        return self._state.attempt(attempt.uid, attempt.number)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _watch(self, attempt: Attempt, supervisor: subprocess.Popen[bytes] | None) -> None:
        """Follow an attempt to its end, and report that. An adopted one has no `supervisor`.

        An attempt that no one watches would hold its resources for ever, so this retries on errors.
        """
        backoff = Backoff(first=0.5, cap=30.0)
        while not attempt.ended:
            try:
                await self._report_progress(attempt)
                await self._report_end(attempt, supervisor)
            except Exception:
                log.exception("cannot watch %s; trying again", attempt)
                await backoff.sleep()

    async def _report_progress(self, attempt: Attempt) -> None:
        """Report the supervisor's restart counts and messages, until it is gone."""
        attempt_dir = self._attempt_dir(attempt)
        async with contextlib.aclosing(watch_progress(attempt_dir)) as changes:
            async for _ in changes:
                progress = await self._pool.call(attempt_dir.read_progress)
                if progress and progress["message"]:
                    attempt.restarted(progress["restarts"], message=progress["message"])
                    if _uses_image(attempt.pod):
                        self._images_stale.set()

    async def _report_end(
        self, attempt: Attempt, supervisor: subprocess.Popen[bytes] | None
    ) -> None:
        """Clean up after a supervisor that is gone, and then report how the attempt ended."""
        attempt_dir = self._attempt_dir(attempt)
        status = await self._pool.call(supervisor.wait) if supervisor else 0
        await self._kill_orphans(attempt)
        result = await self._pool.call(attempt_dir.read_result)
        if result is None or result.get("unremoved"):
            await self._remove_containers(attempt)
        run_seconds = result.get("run_seconds") if result else None
        if result is None and status > 0:
            # Requeued, the pod would come back to the same broken installation without end.
            log.error("the supervisor of %s exited with %d", attempt, status)
            why = f"the agent's supervisor exited with {status}; check Podyard's installation there"
            attempt.exited(125, message=why, signalled=False)
        elif result is None or result["interrupted"]:
            log.warning("lost %s", attempt)
            why = "the machine was shut down, or the pod's supervisor was killed"
            attempt.lost(why, run_seconds=run_seconds)
        elif result["lapsed"]:
            log.warning("%s was stopped as its lease ran out", attempt)
            attempt.lost(LEASE_EXPIRED_MESSAGE, run_seconds=run_seconds)
        else:
            log.info("%s exited with %d", attempt, result["exit_code"])
            if result["restarts"]:
                attempt.restarted(result["restarts"])
            attempt.exited(
                result["exit_code"],
                message=result["message"],
                signalled=result["signalled"],
                run_seconds=run_seconds,
            )

    async def _kill_orphans(self, attempt: Attempt) -> None:
        """Kill the processes that outlived the supervisor, wait for them, and remove cgroups."""
        progress = await self._pool.call(self._attempt_dir(attempt).read_progress)
        commands = await self._commands(attempt)
        cgroups = [Cgroup(each["cgroup"]) for each in commands if "cgroup" in each]

        def kill() -> list[int]:
            members = [pid for cgroup in cgroups for pid in cgroup.kill()]
            return sorted({*members, *kill_orphans(attempt.uid, attempt.number, progress)})

        backoff = Backoff(first=0.01)
        warn_at = time.monotonic() + _SLOW_KILL_SECONDS
        while pids := await self._pool.call(kill):
            if time.monotonic() > warn_at:
                log.warning("%s keeps its resources until processes %s end", attempt, pids)
                warn_at = float("inf")
            await backoff.sleep()
        for cgroup in cgroups:
            await self._pool.call(cgroup.remove)

    async def _remove_containers(self, attempt: Attempt) -> None:
        """Remove the attempt's containers from the runtime, retrying until they are gone.

        Call this after `_kill_orphans`: an orphan may be a client that is about to start one.
        """
        for command in await self._commands(attempt):
            if "image" not in command:
                continue
            image = command["image"]
            backoff = Backoff(first=0.5, cap=30.0)
            while True:
                try:
                    await remove_container(image)
                    break
                except RuntimeFailure as error:
                    name = image["container"]
                    log.warning("%s keeps its resources until %s is gone: %s", attempt, name, error)
                    await backoff.sleep()

    async def _commands(self, attempt: Attempt) -> list[CommandSpec]:
        spec = await self._pool.call(self._attempt_dir(attempt).read_spec)
        return spec["commands"] if spec else []

    async def _watch_images(self) -> None:
        """Report the cached images at intervals, and sooner when a pod may have pulled one."""
        problem = ""
        while True:
            self._images_stale.clear()
            try:
                await self._report_images()
                problem = ""
            except RuntimeFailure as error:
                if str(error) != problem:
                    problem = str(error)
                    log.warning("cannot list the cached images: %s", problem)
            await asyncio.sleep(_IMAGES_PAUSE)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._images_stale.wait(), _IMAGES_SECONDS)

    async def _report_images(self) -> None:
        if isinstance(runtime := await self._runtimes.find(), str):
            return
        images = await cached_images(runtime.client)
        reported = self._node.status.images
        if images != list(reported):
            del reported[:]
            reported.extend(images)
            self.redescribe(self._node)

    async def _find_address(self) -> bool:
        """Detect the node's address unless it has one. Return whether it has one now."""
        addresses = self._node.status.addresses
        if not addresses and (found := await self._pool.call(address_towards, self._servers)):
            addresses.append(found)
        if addresses:
            log.info("other nodes are told to reach this one at %s", addresses[0].address)
        return bool(addresses)

    async def _await_address(self) -> None:
        """Poll until the node has an address, since an agent may start before the network does."""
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
        """Measure the machine, and send the node's conditions if they have changed."""
        state_path = self._state.path
        reported = self._node.status.conditions
        stats = await self._pool.call(read_node_stats, state_path)
        writable = await self._pool.call(os.access, state_path, os.W_OK)
        conditions = self._tracker.conditions(stats, writable, time.monotonic())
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
        """Empty the state directory's trash at the start, and whenever an attempt is forgotten."""
        while True:
            self._has_trash.clear()
            with contextlib.suppress(OSError):
                await self._pool.call(self._state.empty_trash)
            await self._has_trash.wait()


def _uses_image(pod: Pod) -> bool:
    return any(each.image for each in (*pod.spec.init_containers, *pod.spec.containers))


def _pod_from_spec(spec: LaunchSpec, node_name: str) -> Pod:
    """Rebuild as much of the pod as an adopted attempt needs."""
    return Pod(
        metadata=ObjectMeta(uid=spec["uid"], namespace=spec["namespace"], name=spec["name"]),
        spec=PodSpec(
            termination_grace_period_seconds=spec["grace_seconds"],
            at_most_once=spec["deadline"] is not None,
        ),
        status=PodStatus(node_name=node_name),
    )


def _age(spec: LaunchSpec, attempt_dir: AttemptDir) -> float | None:
    """Return the seconds since a recovered attempt's start, or None if they are unknown.

    The clock starts anew at a reboot, after which the age is too small. That does no harm beside a
    result, which has the attempt's length. Without one it would be taken for that length.
    """
    if "started_at" in spec and (is_supervised(attempt_dir) or attempt_dir.result.exists()):
        return max(0.0, now() - spec["started_at"])
    return None


def _supervisor_pids(state: StateDir) -> list[int]:
    """List the pids of the supervisors that are alive."""
    with contextlib.suppress(OSError):  # An attempt's directory may go meanwhile.
        found = (each.read_progress() for each in filter(is_supervised, state.attempts()))
        return [progress["supervisor_pid"] for progress in found if progress]
    return []


def _log_refusal(log_dir: Path, why: str) -> None:
    """Write why an attempt was refused to its log, if the disk allows."""
    with contextlib.suppress(OSError):
        log_dir.mkdir()
        with contextlib.closing(LogWriter(log_dir)) as writer:
            writer.write(writer.format_notice(why))
