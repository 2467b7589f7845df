"""Logs in the Standard Workload Format (SWF) of the Parallel Workloads Archive."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import podyard
from podyard.v1.job_pb2 import Job
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.objects_pb2 import Queue, QueueSpec
from podyard_service.engine.model.objects import Key
from podyard_service.engine.model.shape import DEFAULT_QUEUE
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.replay import LONGEST_RUN
from podyard_service.simulator.workload import MOST_PODS, Item, Workload

_MAX_PROCS = re.compile(r";\s*MaxProcs\s*:\s*0*([1-9][0-9]{0,17})\b", re.IGNORECASE)
_LONGEST_LINE = 2**20
_GZIP_MAGIC = b"\x1f\x8b"
_NAMESPACE = "default"


class _Fields(NamedTuple):
    """The first 12 of the 18 fields of a line. -1 means unknown."""

    job_number: int
    submit_time: int
    wait_time: int
    run_time: int
    allocated_processors: int
    average_cpu_time: int
    used_memory: int
    requested_processors: int
    requested_time: int
    requested_memory: int
    status: int
    user: int


class LoggedJob(NamedTuple):
    """A usable job of a log. Its times are in seconds."""

    line: int
    number: int
    submit: int
    run: int  # at most the limit
    processors: int
    limit: int

    @property
    def name(self) -> str:
        """Its name in a simulation. A log may repeat a job number, so the name has the line."""
        return f"line-{self.line}"


class Log(NamedTuple):
    """A log's machine, and its usable jobs in order of submission. There is at least one job."""

    path: Path
    processors: int
    jobs: list[LoggedJob]
    unusable: int  # how many jobs of the whole file were left out


def read_log(path: Path, first: int | None = None) -> Log:
    """Read a log, and keep its `first` usable jobs, or all. Raises SimulationError."""
    processors = 0
    jobs = []
    unusable = 0
    for number, line in _lines(path):
        if line.startswith(";"):
            if not processors and (header := _MAX_PROCS.match(line)):
                processors = int(header[1])
            continue
        fields = _fields(f"{path}:{number}", line)
        if not processors:
            raise SimulationError(
                f"{path}:{number}: no MaxProcs header comes before the first job; "
                "add a line such as '; MaxProcs: 128' with the machine's processors"
            )
        if job := _usable_job(number, fields, processors):
            jobs.append(job)
        else:
            unusable += 1
    if not jobs:
        raise SimulationError(
            f"{path}: found no usable job among {unusable}; each needs a submit time (field 2), "
            "a run time (4), processors within MaxProcs (8 or 5) and a requested time (9)"
        )
    jobs.sort(key=lambda job: job.submit)
    return Log(path, processors, jobs[:first], unusable)


def workload_of(log: Log, order: str = "") -> Workload:
    """One node with the log's processors, and a job of one task for each of the log's jobs.

    `order` is that of the default queue, in which they all are.
    """
    if len(log.jobs) > MOST_PODS:
        raise SimulationError(f"{log.path} has more than {MOST_PODS:,} jobs; give --first")
    node = podyard.node("machine", cpu=log.processors, pods=log.processors)
    workload = Workload(nodes={"machine": (f"{log.path}: MaxProcs", node)})
    if order:
        queue = Queue(metadata=ObjectMeta(name=DEFAULT_QUEUE), spec=QueueSpec(order=order))
        workload.objects[Key.of(queue)] = "--order", queue
    began = log.jobs[0].submit
    for job in log.jobs:
        place = f"{log.path}:{job.line}"
        if job.submit + job.limit - began > LONGEST_RUN:
            raise SimulationError(
                f"{place}: its submit time and requested time reach more than 100 years past the "
                f"first job's submit time, on line {log.jobs[0].line}; times are in seconds"
            )
        message = Job(metadata=ObjectMeta(name=job.name, namespace=_NAMESPACE))
        task = podyard.pod(cpu=job.processors, time_limit=job.limit, grace_period=0)
        message.spec.tasks.add(template=task)
        workload.arriving.append(Item(place, job.name, message, job.submit - began, (job.run,)))
    return workload


def starts_csv(log: Log, starts: Mapping[str, float]) -> str:
    """A replay's `job_starts` as CSV text, with the log's job numbers and on the log's clock."""
    began = log.jobs[0].submit
    lines = ["job,start\n"]
    for job in log.jobs:
        if (start := starts.get(f"{_NAMESPACE}/{job.name}")) is not None:
            lines.append(f"{job.number},{began + start:.15g}\n")
    return "".join(lines)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers. The content says whether it is gzip."""
    number = 0
    try:
        with path.open("rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            wide = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(data, "utf-16" if wide else "utf-8-sig", "replace") as text:
                for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                    if "\0" in line:
                        raise SimulationError(
                            f"{path}:{number}: this is neither text nor gzip; unpack the log"
                        )
                    if len(line) == _LONGEST_LINE:
                        raise SimulationError(
                            f"{path}:{number}: the line reaches the limit of {_LONGEST_LINE} "
                            "characters; give a log with one job to a line"
                        )
                    # Joined files have a byte order mark inside, and DOS ends a file with Ctrl-Z.
                    if stripped := line.strip("\ufeff\x1a").strip():
                        yield number, stripped
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        problem = "cut short" if isinstance(error, EOFError) else "damaged"
        raise SimulationError(
            f"{path}: the gzip file is {problem}, after line {number}; copy or download it again"
        ) from None
    except OSError as error:
        raise SimulationError(f"cannot read {path}: {error.strerror}") from None


def _fields(place: str, line: str) -> _Fields:
    """Parse a job's line. A fraction is dropped."""
    words = line.split()
    if len(words) < len(_Fields._fields):
        raise SimulationError(
            f"{place}: {line[:40]!r} has only {len(words)} field(s); a job needs the first 12 of "
            "SWF's 18, with spaces or tabs between them, and a comment starts with ';'"
        )
    values: list[int] = []
    for name, word in zip(_Fields._fields, words, strict=False):
        try:
            values.append(int(float(word)))
        except (ValueError, OverflowError):
            raise SimulationError(
                f"{place}: field {len(values) + 1} ({name.replace('_', ' ')}) is {word[:40]!r}; "
                "write a number, or -1 if it is unknown"
            ) from None
    return _Fields(*values)


def _usable_job(line: int, fields: _Fields, machine: int) -> LoggedJob | None:
    """The job of a line, unless it lacks a size or a time, or is larger than the machine."""
    requested = fields.requested_processors
    processors = requested if requested > 0 else fields.allocated_processors
    if processors <= 0 or max(requested, fields.allocated_processors) > machine:
        return None
    if fields.submit_time < 0 or fields.run_time <= 0 or fields.requested_time <= 0:
        return None
    run = min(fields.run_time, fields.requested_time)
    return LoggedJob(
        line, fields.job_number, fields.submit_time, run, processors, fields.requested_time
    )
