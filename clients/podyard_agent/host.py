"""The agent that runs pods on this host, as processes or in containers."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Coroutine
from dataclasses import replace

from podyard._internal.agent_hooks import (
    AnswersQuestions,
    CannotDo,
    EnforcesTimeLimits,
    ExecEnd,
    HasResetInstructions,
    is_lease_expiring,
)
from podyard._internal.requests import pod_requests
from podyard._internal.tls import File
from podyard.agent import Agent, Attempt, Refusal
from podyard.v1.agent_service_pb2 import (
    AttemptRef,
    ExecOrder,
    LogChunk,
    LogRequest,
    MeasureOrder,
    SignalOrder,
)
from podyard.v1.meta_pb2 import ObjectMeta, Position
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Measurement, Pod, PodSpec, PodStatus
from podyard_agent.attempt_watcher import AttemptWatcher
from podyard_agent.cpu_pinning import CpuPool
from podyard_agent.deadline import now
from podyard_agent.exec_targets import ExecTargets
from podyard_agent.health import ConditionTracker
from podyard_agent.health_check import HealthCheck
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.logs import LogWriter, read_log
from podyard_agent.node_status import NodeStatus
from podyard_agent.record import Record
from podyard_agent.runtime import RuntimeFinder
from podyard_agent.sampler import Sampler
from podyard_agent.scratch import write_script
from podyard_agent.spec_builder import LaunchOptions, build_launch_spec, lease_deadline_of
from podyard_agent.state_dir import StateDir, directory_name
from podyard_agent.supervisor_pool import SharingKey, Slot, SupervisorPool
from podyard_agent.thread_pool import ThreadPool

log = logging.getLogger("podyard.agent")

_LOG_POLL_SECONDS = 0.05
_LARGEST_CHUNK = 2**20
_TIDY_SECONDS = 2.0
_SHORT_SECONDS = 0.08


class HostAgent(Agent, AnswersQuestions, EnforcesTimeLimits, HasResetInstructions):
    """The node agent: it hands each attempt to a supervisor, and reports what that records.

    `supervisor_dir` describes the states in which it may find an attempt.

    Invariants:
    - An attempt is in `_attempts` from `start` or its adoption until its files are removed.
    - Of those, each that a supervisor was given is in `_watchers`, and is watched until its end.
    - Ending the agent stops no pod.
    """

    def __init__(
        self,
        node: Node,
        state: StateDir,
        threads: ThreadPool,
        tracker: ConditionTracker,
        health_check: HealthCheck | None,
        options: LaunchOptions,
        cpus: CpuPool,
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
        self._state = state
        self._threads = threads
        self._options = options
        self._cpus = cpus
        self._runtimes = runtimes
        self._supervisors = SupervisorPool(state, threads)
        self._node_status = NodeStatus(
            node,
            server.split(","),
            state.path,
            threads,
            tracker,
            health_check,
            None if options.ignore_images else runtimes,
            self.redescribe,
        )
        self._attempts: dict[tuple[str, int], Attempt] = {}
        self._watchers: dict[Attempt, AttemptWatcher] = {}
        self._sampler = Sampler(self._watchers.values(), threads)
        self._targets = ExecTargets()
        self._forgotten: list[Attempt] = []  # those whose files have yet to be removed
        self._has_forgotten = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Adopt the attempts in the state directory, start the background tasks, and serve."""
        try:
            await self._adopt_recovered()
            await self._targets.kill_abandoned(list(self._watchers.values()))
            self._spawn(self._tidy())
            self._spawn(self._sampler.run())
            await self._node_status.start(self._spawn)
            await super().run()
            while self._forgotten:  # noqa: ASYNC110 (only once, when the node has been deleted)
                await asyncio.sleep(_LOG_POLL_SECONDS)
            await self._supervisors.dismiss_idle(after_seconds=0)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._targets.close()
            await self._threads.call(self._state.scratch.drop_all)
            # A supervisor looks at its records for the last time when it is let go.
            await self._threads.close()
            self._supervisors.close()

    async def start(self, attempt: Attempt) -> None:
        """Record the attempt's launch spec, and have a supervisor run it."""
        self._attempts[attempt.uid, attempt.number] = attempt
        pod, options = attempt.pod, self._options
        started_at = now()
        if _uses_image(pod) and not options.ignore_images:
            options = replace(options, runtime=await self._runtimes.find())
        try:
            slot = await self._supervisors.take(
                SharingKey(pod.metadata.account, pod.spec.at_most_once)
            )
            cpus = self._cpus.take(_whole_cpus(pod)) if options.enforce_requests else []
            try:
                spec = await self._threads.call_in_batch(
                    slot.supervisor.directory.ledger.sync,
                    self._record,
                    attempt,
                    slot,
                    options,
                    cpus,
                    started_at,
                )
            except Exception:
                self._cpus.release(cpus)
                with contextlib.suppress(OSError):  # it is written already if only the sync failed
                    await self._threads.call(slot.record.clear)
                self._supervisors.release(slot)
                raise
        except OSError as error:
            why = f"the agent on {attempt.node_name} cannot start pods now: {error}"
            raise Refusal(why, permanent=False) from None
        watching = self._watch(attempt, spec, slot)
        slot.order("run")
        if not pod.spec.HasField("interactive"):
            # So a short task's start is reported with its end, which saves the server a commit.
            await asyncio.wait([watching], timeout=_SHORT_SECONDS)
        if not attempt.ended:
            self._watchers[attempt].is_reported_running = True
            log.info("started %s", attempt)

    async def stop(self, attempt: Attempt, grace: float) -> None:
        """Tell the attempt's supervisor to stop it within `grace` seconds."""
        if is_lease_expiring(attempt) and grace:
            # The supervisor has the same deadline, and records the cause for any later agent.
            return
        log.info("stopping %s within %.0f s", attempt, grace)
        self._watchers[attempt].slot.order(f"stop {grace:.3f}")

    async def extend(self, attempt: Attempt) -> None:
        """Send the attempt's supervisor its new lease deadline."""
        if attempt.time_left < math.inf:
            self._watchers[attempt].slot.order(f"until {lease_deadline_of(attempt)!r}")

    def change_time_limit(self, attempt: Attempt) -> None:
        watcher = self._watchers[attempt]
        if "time_limit" in watcher.spec:  # a supervisor of 0.1.0 enforces none
            watcher.slot.order(f"limit {attempt.pod.status.time_limit_seconds}")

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
                offset, data, more = await self._threads.call(
                    read_log, log_dir, request.offset, size
                )
            except FileNotFoundError:
                name = directory_name(request.uid, request.attempt)
                if attempt is None and name not in self._state.old_logs:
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

    async def enter(self, order: ExecOrder) -> ExecEnd:
        return await self._targets.enter(self._require_running(order.attempt), order)

    async def send_signal(self, order: SignalOrder) -> None:
        await self._targets.send_signal(self._require_running(order.attempt), order)

    async def measure(self, order: MeasureOrder) -> list[Measurement]:
        await self._sampler.refresh()
        watchers = filter(None, map(self._running, order.attempts))
        return [latest for each in watchers if (latest := each.meter.latest)]

    async def save_position(self, position: Position) -> None:
        try:
            await self._threads.call(self._state.save_position, position)
        except OSError as error:
            # On a full disk the agent must still stop pods and report on them.
            log.warning("cannot write to the state folder: %s", error)

    async def forget(self, attempt: Attempt) -> None:
        """Have the attempt's files removed. Its log stays while there is room."""
        self._forgotten.append(attempt)
        self._has_forgotten.set()

    async def reset_instructions(self) -> str:
        pids = await self._supervisors.pids()
        stop = f"run `kill {' '.join(map(str, pids))}`, wait for them to end, " if pids else ""
        return f"{stop}stop the agent and remove {self._state.path}"

    def _running(self, ref: AttemptRef) -> AttemptWatcher | None:
        attempt = self._attempts.get((ref.uid, ref.attempt))
        return self._watchers.get(attempt) if attempt and not attempt.ended else None

    def _require_running(self, ref: AttemptRef) -> AttemptWatcher:
        if watcher := self._running(ref):
            return watcher
        raise CannotDo("it does not run on its node")

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _record(
        self,
        attempt: Attempt,
        slot: Slot,
        options: LaunchOptions,
        cpus: list[int],
        started_at: float,
    ) -> LaunchSpec:
        """Make the scratch directory and write the record. Blocks. Raises Refusal and OSError."""
        assert isinstance(slot.record, Record)
        key = attempt.uid, attempt.number
        log_dir = self._state.log(*key)
        try:
            spec = build_launch_spec(attempt, self._state.work_dir(*key), log_dir, options, cpus)
        except Refusal as refusal:
            _log_refusal(log_dir, str(refusal))
            raise
        spec["started_at"] = started_at
        try:
            self._state.scratch.make(spec)
            if attempt.script:
                write_script(spec, attempt.script)
            slot.supervisor.directory.ledger.write(slot.record, spec)
        except OSError:
            self._state.discard(slot.supervisor.directory, slot.record, spec)
            raise
        return spec

    async def _adopt_recovered(self) -> None:
        for directory, attempts in self._state.recovered:
            slots = self._supervisors.adopt(directory, [record for record, _ in attempts])
            for slot, (_, spec) in zip(slots, attempts, strict=True):
                pod = _pod_from_spec(spec, self._state.node_name)
                age = await self._threads.call(_age, spec, slot)
                # Its supervisor knows what is left of its lease.
                attempt = self.adopt(pod, spec["number"], time_left=math.inf, age=age)
                self._attempts[attempt.uid, attempt.number] = attempt
                log.info("adopted %s", attempt)
                self._cpus.reserve(spec.get("cpus", ()))
                slot.news.set()
                self._watch(attempt, spec, slot)
        self._state.recovered.clear()

    def _watch(self, attempt: Attempt, spec: LaunchSpec, slot: Slot) -> asyncio.Task[None]:
        log_dir = self._state.log(attempt.uid, attempt.number)
        watcher = AttemptWatcher(attempt, spec, slot, log_dir, self._threads)
        self._watchers[attempt] = watcher

        def on_message() -> None:
            if watcher.has_image:
                self._node_status.images_stale.set()

        async def watch() -> None:
            await watcher.run(on_message)
            # A short attempt can end before the agent reads its message about a pull.
            for command in spec["commands"]:
                if "image" in command:
                    self._node_status.note_used_image(command["image"]["local_names"])
            self._supervisors.mark_ended(slot)
            if watcher.was_interrupted:
                self._supervisors.retire(slot)
            self._cpus.release(spec.get("cpus", ()))

        return self._spawn(watch())

    async def _tidy(self) -> None:
        """Remove the files of forgotten attempts, in batches, and let idle supervisors go."""
        await self._threads.call(self._state.remove_litter)
        while True:
            self._has_forgotten.clear()
            if batch := self._forgotten[:]:
                await self._threads.call(self._remove_files, batch)
                del self._forgotten[: len(batch)]
            for attempt in batch:
                if self._attempts.get(key := (attempt.uid, attempt.number)) is attempt:
                    del self._attempts[key]
                if watcher := self._watchers.pop(attempt, None):
                    self._supervisors.release(watcher.slot)
            await self._supervisors.dismiss_idle()
            try:
                async with asyncio.timeout(_TIDY_SECONDS):
                    await self._has_forgotten.wait()
            except TimeoutError:
                await self._threads.call(self._state.scratch.drop_all)

    def _remove_files(self, attempts: list[Attempt]) -> None:
        state = self._state
        for attempt in attempts:
            try:
                if watcher := self._watchers.get(attempt):
                    state.discard(
                        watcher.slot.supervisor.directory, watcher.slot.record, watcher.spec
                    )
            except OSError as error:
                log.warning("cannot clear the record of %s: %s", attempt, error)
        try:
            state.old_logs.add(
                (directory_name(each.uid, each.number), each.pod.metadata.owner)
                for each in attempts
            )
        except OSError as error:
            log.warning("cannot count the old logs: %s", error)


def _uses_image(pod: Pod) -> bool:
    return any(each.image for each in (*pod.spec.init_containers, *pod.spec.containers))


def _whole_cpus(pod: Pod) -> int:
    """How many CPUs a pod requests, or 0 if that is no whole number."""
    count, rest = divmod(pod_requests(pod.spec)["cpu"], 1000)
    return 0 if rest else count


def _pod_from_spec(spec: LaunchSpec, node_name: str) -> Pod:
    """Rebuild as much of the pod as an adopted attempt needs."""
    return Pod(
        metadata=ObjectMeta(
            uid=spec["uid"],
            namespace=spec["namespace"],
            name=spec["name"],
            owner=spec.get("owner", ""),
        ),
        spec=PodSpec(
            termination_grace_period_seconds=spec["grace_seconds"],
            at_most_once=spec["deadline"] is not None,
        ),
        status=PodStatus(node_name=node_name),
    )


def _age(spec: LaunchSpec, slot: Slot) -> float | None:
    """Return the seconds since a recovered attempt's start, or None if they are unknown. Blocks.

    The clock starts anew at a reboot, after which the age is too small. That does no harm beside a
    result, which has the attempt's length. Without one it would be taken for that length.
    """
    was_alive = not slot.supervisor.is_gone
    if "started_at" in spec and (was_alive or "result" in (slot.record.read_status(spec) or {})):
        return max(0.0, now() - spec["started_at"])
    return None


def _log_refusal(log_dir: str, why: str) -> None:
    """Write why an attempt was refused to its log, if the disk allows."""
    with contextlib.closing(LogWriter(log_dir)) as writer:
        writer.write(writer.format_notice(why))
