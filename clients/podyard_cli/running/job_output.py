"""Shows the output of a job's tasks, and what becomes of the job."""

import asyncio
import contextlib

from podyard import AsyncClient, NotFound, OutOfRange, PodyardError, finished
from podyard.v1.job_pb2 import Job
from podyard.v1.job_service_pb2 import JobRef
from podyard.v1.pod_pb2 import (
    CAUSE_CANCELLED,
    CAUSE_DELETED,
    CAUSE_FAILED,
    CAUSE_NODE_LOST,
    CAUSE_REFUSED,
    CAUSE_SUCCEEDED,
    Attempt,
    Pod,
)
from podyard.v1.pod_service_pb2 import PodRef
from podyard.v1.watch_service_pb2 import EVENT_TYPE_DELETED
from podyard_cli.running.output import copy_output
from podyard_cli.showing.summaries import job_size
from podyard_cli.targets import pod_ref
from podyard_cli.terminal import Failure, note

# Further tasks' output waits on their nodes for its turn.
_MOST_STREAMS = 256


def task_prefix(job: Job, pod: Pod) -> str:
    """The prefix of a task's lines of output. A job of one task shows its output as it is."""
    alone = job_size(job) == 1 and not job.spec.keep_running
    return "" if alone else f"[{pod.status.task_index}] "


async def tasks_of(client: AsyncClient, job: Job) -> list[Pod]:
    """A job's pods, by index. Pods of an earlier job of the same name are left out."""
    pods = client.list_pods(namespace=job.metadata.namespace, job_name=job.metadata.name)
    own = [pod async for pod in pods if pod.status.arrival > job.status.arrival]
    return sorted(own, key=lambda pod: pod.status.task_index)


class JobFollower:
    """Follows a job to its end, and copies each attempt's output in a task of its own.

    Invariants:
    - An attempt's output is copied at most once (`_begun`), and its end is reported at most once
      (`_ended`), however often its pod is seen.
    - A copy waits for the copy of the same pod's previous attempt.
    - At most _MOST_STREAMS copies read at a time.
    """

    def __init__(self, client: AsyncClient, ref: JobRef) -> None:
        self._client = client
        self._ref = ref
        self._job = Job()
        self._group = asyncio.TaskGroup()
        self._streams = asyncio.Semaphore(_MOST_STREAMS)
        # By the pod's uid and the attempt's number.
        self._begun: set[tuple[str, int]] = set()
        self._ended: set[tuple[str, int]] = set()
        self._copies: dict[tuple[str, int], asyncio.Task[None]] = {}
        # The exit code of each task that has failed for good, by index.
        self._codes: dict[int, int] = {}
        self._last_report = ""

    async def follow_to_end(self) -> Job:
        try:
            async with self._group:
                while not finished(self._job):
                    with contextlib.suppress(OutOfRange):
                        await self._follow()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return self._job

    def exit_code(self, job: Job) -> int:
        """The exit code for a finished job: that of the failed task with the lowest index.

        Raises Failure unless the job succeeded, or failed through a task that exited by itself.
        """
        if job.status.phase == "Succeeded":
            return 0
        text = f"job {job.metadata.name} failed: {job.status.message}"
        if job.status.reason != "TasksFailed" or not self._codes:
            raise Failure(text)
        note(f"podyard: {text}")
        return self._codes[min(self._codes)]

    async def _follow(self) -> None:
        """Read the job and its pods, and then follow their events until the job ends."""
        client = self._client
        ref = self._ref
        # The watch opens before the reads, so nothing falls between them.
        watch = client.watch(kinds=("Job", "Pod"), namespace=ref.namespace, job_name=ref.name)
        async with watch as events:
            self._see_job(await client.get_job(ref))
            await self._read_pods()
            if finished(self._job):
                return
            async for event in events:
                if event.HasField("pod"):
                    if event.pod.status.arrival > self._job.status.arrival:
                        self._see_pod(event.pod)
                elif event.job.metadata.uid != self._job.metadata.uid:
                    continue
                elif event.type == EVENT_TYPE_DELETED:
                    raise NotFound(f"job {ref.namespace}/{ref.name} was deleted")
                elif event.job.metadata.revision > self._job.metadata.revision:
                    self._see_job(event.job)
                    if finished(event.job):
                        break
        # The last pods' events may follow the job's own.
        await self._read_pods()

    async def _read_pods(self) -> None:
        for pod in await tasks_of(self._client, self._job):
            self._see_pod(pod)

    def _see_job(self, job: Job) -> None:
        """Take in a state of the job, and print a note if it waits or has begun to run."""
        self._job = job
        status = job.status
        if finished(job) or status.progress.ending:
            return
        # While tasks run, it is no news that the others wait for room.
        if status.message and (not status.bound or status.reason == "Held"):
            self._report(f"is waiting: {status.message}")
        elif status.bound and self._last_report:
            self._report("is running")

    def _report(self, text: str) -> None:
        if text != self._last_report:
            self._last_report = text
            note(f"podyard: job {self._ref.name} {text}")

    def _see_pod(self, pod: Pod) -> None:
        """Take in a state of a task: start or cancel its copies, and report attempts that ended."""
        for attempt in pod.status.attempts:
            key = pod.metadata.uid, attempt.number
            if attempt.cause in (CAUSE_NODE_LOST, CAUSE_REFUSED):
                self._begun.add(key)
                if copy := self._copies.get(key):
                    copy.cancel()
            started = attempt.HasField("start_time") or attempt.HasField("exit_code")
            if started and key not in self._begun:
                self._begun.add(key)
                copying = self._copy(pod_ref(pod), attempt.number, task_prefix(self._job, pod))
                self._copies[key] = self._group.create_task(copying)
            if attempt.cause and key not in self._ended:
                self._ended.add(key)
                _report_end(pod, attempt)
        last = pod.status.attempts[-1] if pod.status.attempts else Attempt()
        if pod.status.phase == "Failed" and last.cause == CAUSE_FAILED:
            # A code that the shell would read as success, such as 256, is still a failure.
            self._codes[pod.status.task_index] = last.exit_code % 256 or 1

    async def _copy(self, pod: PodRef, number: int, prefix: str) -> None:
        key = pod.uid, number
        try:
            if earlier := self._copies.get((pod.uid, number - 1)):
                await asyncio.wait([earlier])
            async with self._streams:
                await copy_output(
                    self._client,
                    pod,
                    number,
                    follow=True,
                    is_over=lambda: key in self._ended,
                    prefix=prefix,
                )
        except NotFound:
            return  # The pod was deleted, and its output with it.
        except PodyardError as error:
            note(f"podyard: cannot show all the output of pod {pod.name}: {error}")
        finally:
            del self._copies[key]


def _report_end(pod: Pod, attempt: Attempt) -> None:
    if attempt.cause == CAUSE_FAILED:
        text = f"exited with {attempt.exit_code}" + (attempt.message and f": {attempt.message}")
    elif attempt.cause in (CAUSE_SUCCEEDED, CAUSE_CANCELLED, CAUSE_DELETED):
        return
    else:
        text = f"was stopped: {attempt.eviction.message or attempt.message or 'its node is lost'}"
    note(f"podyard: task {pod.status.task_index} {text} (attempt {attempt.number})")
