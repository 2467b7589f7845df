"""`podyard simulate`."""

import math
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from typer import Option

from podyard import AsyncClient
from podyard._internal.kinds import OBJECT_KINDS, Manifest
from podyard_cli.durations import seconds
from podyard_cli.options import Files, Server
from podyard_cli.session import with_client
from podyard_cli.showing.dumps import print_json, print_yaml
from podyard_cli.showing.tables import aligned
from podyard_cli.targets import listing
from podyard_cli.terminal import Failure, UsageFailure, note, printable, say

if TYPE_CHECKING:
    from podyard_service.simulator.contenders import Contender
    from podyard_service.simulator.workload import Workload

_Result = TypeVar("_Result")
_Progress = Callable[[float], object]

_LONGEST = 36500 * 86400


def simulate(
    filename: Files = None,
    nodes: Annotated[Path | None, Option(metavar="CSV", help="Nodes in the openb format.")] = None,
    pods: Annotated[Path | None, Option(metavar="CSV", help="Pods in the openb format.")] = None,
    snapshot: Annotated[
        bool, Option("--snapshot", help="Start from a copy of the server's cluster and work.")
    ] = False,
    profile: Annotated[
        list[str] | None, Option(metavar="NAME", help="A profile to compare. Repeatable.")
    ] = None,
    config: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="A KubeSchedulerConfiguration or a Policy. Repeatable."),
    ] = None,
    fill: Annotated[
        float | None,
        Option(metavar="X", help="Ignore times, and offer pods up to X times the GPU capacity."),
    ] = None,
    speed: Annotated[
        float | None, Option(metavar="X", help="Work arrives X times as fast, and runs as long.")
    ] = None,
    copies: Annotated[
        int | None, Option(metavar="N", min=1, help="Each pod of --pods arrives N times.")
    ] = None,
    run_time: Annotated[
        str | None, Option(metavar="DURATION", help="For work that states none; by default 10m.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DURATION", help="Simulate exactly this long.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same result.")] = 0,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an HTML report with charts.")
    ] = None,
    output: Annotated[
        Literal["json", "yaml"] | None, Option("--output", "-o", help="As data.")
    ] = None,
    server: Server = None,
) -> None:
    """Compare profiles on a workload, on a virtual clock.

    The cluster and the work come from manifests, from CSV files, from a server, or from several of
    these. A server is only read.
    """
    if not (filename or snapshot or (nodes and pods)):
        raise UsageFailure("say what to simulate: -f PATH, --nodes and --pods, or --snapshot")
    if fill is not None and (
        filename or snapshot or any(x is not None for x in (speed, copies, run_time, until))
    ):
        raise UsageFailure("--fill ignores time and takes only --nodes and --pods; drop the rest")
    for flag, value in (("--fill", fill), ("--speed", speed)):
        if value is not None and not 0 < value < math.inf:
            raise UsageFailure(f"{flag} must be a number above 0")
    if copies and not pods:
        raise UsageFailure("--copies goes with --pods")
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise UsageFailure(f"--report {report} is not a file in a folder that exists")
    length = None if until is None else _duration("--until", until)
    default_run_time = _duration("--run-time", run_time or "10m")

    from podyard.manifests import ManifestError
    from podyard_service.config import ConfigError
    from podyard_service.simulator import openb, tables
    from podyard_service.simulator.contenders import contenders
    from podyard_service.simulator.errors import SimulationError
    from podyard_service.simulator.packing import pack
    from podyard_service.simulator.replay import replay
    from podyard_service.simulator.report import packing_report, replay_report

    command = printable(shlex.join(["podyard", *sys.argv[1:]]))
    try:
        names = [name.strip() for value in profile or () for name in value.split(",")]
        chosen = contenders(names, config or [], _warn)
        if fill is not None and nodes and pods:
            trace = openb.read_nodes(nodes), openb.read_pods(pods)
            packings = _each(chosen, lambda one, tell: pack(*trace, one, fill, seed, tell))
            _show(packings, tables.packing_rows(packings), output)
            page = report and packing_report(packings, command)
        else:
            work = _workload(filename or [], nodes, pods, copies or 1, snapshot, server)
            work.default_run_time = default_run_time
            work.hasten(speed or 1)
            outcomes = _each(chosen, lambda one, tell: replay(work, one, seed, length, tell))
            _show(outcomes, tables.replay_rows(outcomes), output)
            for line in tables.caveats(outcomes):
                note(line)
            page = report and replay_report(outcomes, command)
    except (ConfigError, ManifestError, SimulationError) as error:
        raise Failure(str(error)) from error
    if report and page:
        try:
            report.write_text(page, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise Failure(f"cannot write {report}: {error.strerror}") from error


def _workload(
    paths: list[str],
    nodes: Path | None,
    pods: Path | None,
    copies: int,
    snapshot: bool,
    server: str | None,
) -> "Workload":
    from podyard._internal.manifests import read_with_sources
    from podyard_service.simulator import openb
    from podyard_service.simulator.workload import Workload

    workload = Workload()
    if snapshot:
        for message in with_client(server, _read_server):
            workload.add("the server", message, _stated_duration)
        workload.start = max(workload.start, math.ceil(time.time()))
    for node in openb.read_nodes(nodes) if nodes else ():
        workload.add(str(nodes), node, _stated_duration)
    for path in dict.fromkeys(paths):
        for source, message in read_with_sources(path, _warn):
            workload.add(source, message, _stated_duration)
    if pods:
        workload.add_trace(openb.read_pods(pods, timed=True), copies)
    if not workload.nodes:
        raise Failure("found no node to simulate; add some with -f or --nodes")
    if not workload.arriving and not workload.present:
        raise Failure("found no unfinished pod or job to simulate; add some with -f or --pods")
    return workload


async def _read_server(client: AsyncClient) -> list[Manifest]:
    found: list[Any] = [node async for node in client.list_nodes()]
    for kind in OBJECT_KINDS:
        found += [each async for each in listing(client, kind, "", None)]
    found += [job async for job in client.list_jobs()]
    return found + [pod async for pod in client.list_pods(phases=("Pending", "Running"))]


def _duration(flag: str, text: str) -> float:
    if (length := seconds(flag, text)) > _LONGEST:
        raise UsageFailure(f"{flag} {text} is more than 100 years")
    return length


def _stated_duration(text: str) -> float:
    try:
        return _duration("the value", text.strip())
    except UsageFailure as failure:
        raise ValueError(str(failure)) from None


def _each(
    chosen: Sequence["Contender"], run: Callable[["Contender", _Progress], _Result]
) -> list[_Result]:
    from podyard_service.garbage_collection import collect_rarely

    collect_rarely()
    results = []
    for number, contender in enumerate(chosen, 1):
        with _progress_bar(f"{printable(contender.label)} ({number}/{len(chosen)})") as tell:
            results.append(run(contender, tell))
    return results


@contextmanager
def _progress_bar(title: str) -> Iterator[_Progress]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    name = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(name, *columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=1)
        yield lambda done: bar.update(task, completed=done)


def _show(results: Sequence[Any], rows: list[list[str]], output: str | None) -> None:
    if not output:
        for line in aligned(rows):
            say(line)
        return
    items = [
        {key: _rounded(value) for key, value in asdict(each).items() if not key.startswith("curve")}
        for each in results
    ]
    (print_json if output == "json" else print_yaml)(
        {"items": items} if len(items) > 1 else items[0]
    )


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return round(value, 9) if isinstance(value, float) else value


def _warn(text: str) -> None:
    note(f"warning: {text}")
