"""`podyard run --wait`: a pod or a job that behaves like a command run in this terminal."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from functools import partial

from podyard import AsyncClient, NotFound, PodyardError, finished
from podyard.v1.job_service_pb2 import JobRef
from podyard.v1.pod_pb2 import (
    CAUSE_CANCELLED,
    CAUSE_DELETED,
    CAUSE_FAILED,
    CAUSE_NODE_LOST,
    CAUSE_REFUSED,
    Pod,
)
from podyard.v1.pod_service_pb2 import PodRef
from podyard_cli.running.interactive import LocalStreams, attach
from podyard_cli.running.job_output import JobFollower
from podyard_cli.running.output import copy_output
from podyard_cli.showing.summaries import pod_detail
from podyard_cli.terminal import Failure, discard_stdout, note

# A wait with no reason, such as the moment between bind and start, is news only after this long.
_QUIET_SECONDS = 2.0


class _Detached(Exception):
    """The way to an interactive pod is cut."""


async def run_in_foreground(
    client: AsyncClient,
    submission: Awaitable[PodRef | JobRef],
    kind: str = "pod",
    streams: LocalStreams | None = None,
) -> int:
    """Submit the pod or job, follow it to its end, and give the exit code.

    A first SIGINT or SIGTERM cancels it, a second kills it, and a third stops waiting. An
    interactive pod has `streams`, and a hangup cancels it too.
    """
    signals: asyncio.Queue[int] = asyncio.Queue()
    # Signals are held from before the submission, so that none leaves a pod behind unseen.
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * bool(streams)):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    submitting = asyncio.ensure_future(submission)
    if (early := await _signal_before(submitting, signals)) is not None:
        note(f"podyard: waiting for the server, to cancel the {kind}; press Ctrl-C again to leave")
        if await _signal_before(submitting, signals) is not None:
            note(f"podyard: the {kind} may have been submitted; see `podyard get {kind}s`")
            return 128 + early
        signals.put_nowait(early)
    ref = submitting.result()
    following = asyncio.create_task(_follow_to_end(client, ref, streams))
    try:
        received = await _signal_before(following, signals)
        if received is None:
            exit_code = following.result()
            return exit_code()
        note(f"podyard: cancelling {kind} {ref.name}; press Ctrl-C again to kill it")
        stopping = asyncio.create_task(_cancel_and_wait(client, ref, following))
        if await _signal_before(stopping, signals) is None:
            stopping.result()
            return 128 + received
        stopping.cancel()
        note(f"podyard: killing {kind} {ref.name}; press Ctrl-C again to leave")
        killing = asyncio.create_task(_cancel(client, ref, grace_period=0))
        if await _signal_before(killing, signals) is None:
            killing.result()
        else:
            note(f"podyard: it may still run; end it with `podyard cancel {kind}/{ref.name}`")
        return 128 + received
    except OSError:
        # No one takes the output any more, which would end a local command too.
        discard_stdout()
        await _cancel(client, ref)
        raise
    except _Detached as error:
        await _cancel(client, ref)
        raise Failure(f"pod {ref.name} is cancelled, since it cannot be reached: {error}") from None
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


async def _follow_to_end(
    client: AsyncClient, ref: PodRef | JobRef, streams: LocalStreams | None
) -> Callable[[], int]:
    """Follow a pod or a job to its end, and return the function that gives the exit code.

    That function may print or raise, so it is not called after a signal.
    """
    if isinstance(ref, PodRef):
        return partial(_exit_code, await _PodFollower(client, ref, streams).follow_to_end())
    follower = JobFollower(client, ref)
    return partial(follower.exit_code, await follower.follow_to_end())


async def _signal_before(task: asyncio.Task[object], signals: asyncio.Queue[int]) -> int | None:
    """The next signal, or None if the task ends first."""
    waiting = asyncio.create_task(signals.get())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    return None if waiting.cancel() else waiting.result()


async def _cancel(
    client: AsyncClient, ref: PodRef | JobRef, grace_period: int | None = None
) -> None:
    try:
        if isinstance(ref, JobRef):
            await client.cancel_job(ref, grace_period=grace_period)
        else:
            await client.cancel(ref, grace_period=grace_period)
    except NotFound:
        return
    except PodyardError as error:
        raise Failure(f"{ref.name} was not cancelled: {error}") from error


async def _cancel_and_wait(
    client: AsyncClient, ref: PodRef | JobRef, following: Awaitable[object]
) -> None:
    await _cancel(client, ref)
    with contextlib.suppress(NotFound):
        await following


def _exit_code(pod: Pod) -> int:
    """The exit code for a finished pod. Raises Failure if the pod did not exit by itself."""
    status = pod.status
    attempt = status.attempts[-1] if status.attempts else None
    if status.phase == "Succeeded":
        if attempt and attempt.message:
            note(f"podyard: pod {pod.metadata.name} succeeded: {attempt.message}")
        return 0
    if attempt and attempt.cause == CAUSE_FAILED and attempt.exit_code:
        # A code that the shell would read as success, such as 256, is still a failure.
        code = attempt.exit_code % 256 or 1
        if attempt.message:
            note(f"podyard: pod {pod.metadata.name} failed: {attempt.message}")
        return code
    reason = ": ".join(filter(None, (status.reason, status.message)))
    raise Failure(f"pod {pod.metadata.name} did not run to its end: {reason}")


class _PodFollower:
    """Follows a pod's state in one task, and copies each attempt's output in others.

    They are apart because an attempt's output may never end, as when its node is lost, and only the
    state tells.

    Invariants:
    - An attempt has at most one copy, which starts to write only after all earlier ones have ended.
    - No note is printed twice in a row.
    """

    def __init__(self, client: AsyncClient, ref: PodRef, streams: LocalStreams | None) -> None:
        self._client = client
        self._streams = streams
        self._ref = ref
        self._copies: dict[int, asyncio.Task[None]] = {}
        self._last_report = ""
        self._over = False
        self._timer: asyncio.TimerHandle | None = None

    async def follow_to_end(self) -> Pod:
        try:
            async with asyncio.TaskGroup() as group, self._client.follow(self._ref) as states:
                async for pod in states:
                    self._report(pod)
                    self._copy(pod, group)
                    if finished(pod):
                        self._over = True
                        break
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            if self._timer:
                self._timer.cancel()
        return pod

    def _report(self, pod: Pod) -> None:
        """Print a note if the pod waits, is being stopped, or runs after either."""
        if self._timer:
            self._timer.cancel()
        if pod.status.phase == "Pending":
            text = f"is waiting: {pod_detail(pod)}"
            if pod.status.queue and pod.status.message:
                self._note(text)
            else:
                self._timer = asyncio.get_running_loop().call_later(
                    _QUIET_SECONDS, self._note, text
                )
        elif pod.status.phase == "Running" and pod.status.attempts[-1].eviction.cause:
            if pod.status.attempts[-1].eviction.cause not in (CAUSE_CANCELLED, CAUSE_DELETED):
                self._note(f"is being stopped: {pod_detail(pod)}")
        elif pod.status.phase == "Running" and self._streams and pod.status.attempts[-1].message:
            self._note(f"says: {pod.status.attempts[-1].message}")  # others' logs show this
        elif pod.status.phase == "Running" and (
            self._last_report or pod.status.attempts[-1].number > 1
        ):
            number = pod.status.attempts[-1].number
            again = f" (attempt {number})" if number > 1 else ""
            self._note(f"is running on {pod.status.node_name}{again}")

    def _note(self, text: str) -> None:
        if text != self._last_report:
            self._last_report = text
            note(f"podyard: pod {self._ref.name} {text}")

    def _copy(self, pod: Pod, group: asyncio.TaskGroup) -> None:
        """Start a copy for each attempt that has output; cancel it for a lost or refused one."""
        for attempt in pod.status.attempts:
            copy = self._copies.get(attempt.number)
            if attempt.cause in (CAUSE_NODE_LOST, CAUSE_REFUSED):
                if copy:
                    copy.cancel()
            elif not copy and (attempt.HasField("start_time") or attempt.HasField("exit_code")):
                earlier = list(self._copies.values())
                self._copies[attempt.number] = group.create_task(
                    self._copy_after(earlier, attempt.number)
                )

    async def _copy_after(self, earlier: list[asyncio.Task[None]], number: int) -> None:
        if earlier:
            await asyncio.wait(earlier)
        if self._streams:
            try:
                await attach(self._client, self._ref, self._streams)
            except PodyardError as error:
                raise _Detached(error) from None
            return
        try:
            await copy_output(
                self._client, self._ref, number, follow=True, is_over=lambda: self._over
            )
        except NotFound:
            # The pod is gone, which its state reports.
            return
        except PodyardError as error:
            note(f"podyard: cannot show all the output of attempt {number}: {error}")
