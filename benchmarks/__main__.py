"""Run workloads on Podyard and its peers, verify the placements, and compare the figures.

The clock runs from the first submission to the last binding that this process receives, with
fsync on. Before it starts, the nodes exist, one pod is bound, the requests are encoded and the
connections are open. Each run has fresh servers on loopback. The exit status is 1 if a run fails
or places a pod wrongly; a missed aim does not change it.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import (
    aims,
    chart,
    measure,
    peers,
    plan,
    postgres,
    report,
    scratch,
    summary,
    tasks,
    workloads,
)
from benchmarks.driver import Driver
from benchmarks.kube_driver import Kube
from benchmarks.manifests import Workload, name_of
from benchmarks.measure import Figures
from benchmarks.nomad_driver import Nomad
from benchmarks.podyard_driver import Podyard
from benchmarks.servers import RunError, Servers
from podyard import PodyardError

DATABASES = {"sqlite": plan.PODYARD, "postgresql": plan.ON_POSTGRES}
PEERS = {"kube": plan.KUBE, "nomad": plan.NOMAD}


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    aimed = [aim.workload for aim in aims.AIMS]
    add(
        "--workloads",
        nargs="+",
        choices=[*workloads.WORKLOADS, "tasks"],
        default=[*aimed, "tasks"],
        help="default: those with an aim",
    )
    add("--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS))
    add(
        "--databases",
        nargs="+",
        choices=list(DATABASES),
        default=list(DATABASES),
        help="Podyard's (default: both)",
    )
    add("--repeats", type=positive, default=3, help="Podyard's runs of each workload (default: 3)")
    add("--peer-repeats", type=positive, default=1, help="each peer's (default: 1)")
    add("--nodes", type=positive, help="default: the workload's own")
    add("--pods", type=positive, help="default: the workload's own")
    add("--seed", type=int, default=1)
    add(
        "--db",
        metavar="URL",
        help="a PostgreSQL server, where each run makes and drops a database (default: start one)",
    )
    add("--dir", type=Path, help="where the servers keep their data; it must be on a disk")
    add("--gogc", type=positive, default=400, help="GOGC for kube (default: 400)")
    add("--drain", action="store_true", help="kube: create the pods before the scheduler starts")
    add(
        "--restart",
        action=argparse.BooleanOptionalAction,
        default=True,
        help=f"after {plan.FOOTPRINT}, SIGKILL, restart and bind one more pod",
    )
    add("--timeout", type=positive, default=600, help="seconds for one run, set-up included")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures to this file")
    add("--chart", type=Path, metavar="FILE", help="also draw the rates in this SVG file")
    args = parser.parse_args()
    if args.db and not args.db.startswith("postgres"):
        parser.error("--db takes postgresql://...; SQLite's files go in --dir")
    for file in (args.json, args.chart):
        if file and (file.is_dir() or not os.access(file.parent, os.W_OK)):
            parser.error(f"cannot write {file}")
    return args


def find_systems(args: argparse.Namespace, stack: contextlib.ExitStack) -> list[str]:
    """Those that were asked for and can run here. Sets `args.db` if it starts a PostgreSQL."""
    systems = [system for name, system in DATABASES.items() if name in args.databases]
    if plan.ON_POSTGRES in systems and not args.db:
        try:
            args.db = stack.enter_context(postgres.private_server(args.dir))
        except (RunError, OSError) as error:
            print(f"Running without PostgreSQL, which --db can name: {error}", file=sys.stderr)
            systems.remove(plan.ON_POSTGRES)
    return systems + [s for name, s in PEERS.items() if name in args.peers and peers.provide(name)]


def make_driver(args: argparse.Namespace, system: str, stack: contextlib.ExitStack) -> Driver:
    url = stack.enter_context(scratch.database(args.db)) if system == plan.ON_POSTGRES else None
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=args.dir))
    servers = Servers(Path(directory))
    stack.callback(servers.kill)
    if system == plan.KUBE:
        return Kube(servers, args.gogc)
    return Nomad(servers) if system == plan.NOMAD else Podyard(servers, url)


async def run_once(args: argparse.Namespace, name: str, workload: Workload, system: str) -> Figures:
    out: Figures = {
        "workload": name,
        "scheduler": system,
        "nodes": len(workload.nodes),
        "pods": len(workload.pods),
    }
    restart = args.restart and name == plan.FOOTPRINT and system != plan.ON_POSTGRES
    try:
        with contextlib.ExitStack() as stack:
            driver = make_driver(args, system, stack)
            out["settings"] = driver.settings()
            try:
                async with asyncio.timeout(args.timeout):
                    await measure.run(driver, workload, out, args.drain, restart)
            except TimeoutError:
                bound = sum(name_of(pod) in driver.bound_at for pod in workload.pods)
                raise RunError(
                    f"timed out after {args.timeout} s with {bound} pods bound"
                ) from None
            finally:
                await driver.stop_watcher()
    except (
        RunError,
        PodyardError,
        OSError,
        EOFError,
        ValueError,
        subprocess.SubprocessError,
    ) as error:
        # A failed restart leaves the verified rate before it standing.
        verified = restart and "violations" in out
        out["restart_error" if verified else "error"] = str(error) or repr(error)
        out.pop("restart_s", None)
    return out


async def run_all(args: argparse.Namespace, systems: list[str]) -> list[Figures]:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    built = {
        name: workloads.build(name, args.nodes, args.pods, args.seed)
        for name in workloads.WORKLOADS
        if name in args.workloads
    }
    runs: list[Figures] = []
    for name, workload in built.items():
        reused = [
            run | {"workload": name, "same_run_as": run["workload"]}
            for run in runs
            if plan.SAME_RUN.get((name, run["scheduler"])) == run["workload"]
        ]
        rest = [s for s in systems if all(run["scheduler"] != s for run in reused)]
        for system in plan.turns(name, rest, args.repeats, args.peer_repeats):
            # This process shares the cores with the servers: no long sweep on their clock.
            gc.unfreeze()
            gc.collect()
            gc.freeze()
            runs.append(run := await run_once(args, name, workload, system))
            print(f"{name} on {plan.TITLES[system]}: {outcome(run)}", file=sys.stderr)
        runs += reused
    return runs


def outcome(run: Figures) -> str:
    said = summary.failure(run) or f"{run['pods_per_s']:,.0f} pods/s, placements verified"
    return f"{said}; the restart failed: {run['restart_error']}" if "restart_error" in run else said


def publish(args: argparse.Namespace, runs: list[Figures]) -> None:
    rows = summary.summarise(runs)
    lines = aims.compare(rows)
    report.print_details(rows)
    report.print_aims(lines)
    if args.json:
        machine = {
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "python": platform.python_version(),
        }
        document = {
            "machine": machine,
            "seed": args.seed,
            "aims": lines,
            "summary": rows,
            "runs": runs,
        }
        args.json.write_text(json.dumps(document, indent=2) + "\n")
    if args.chart:
        args.chart.write_text(chart.svg(rows), encoding="utf-8")


def main() -> int:
    args = parse()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that no server is left behind
        signal.signal(number, signal.default_int_handler)
    try:
        args.dir = scratch.disk_folder(args.dir)
        runs = []
        if set(args.workloads) - {"tasks"}:
            with contextlib.ExitStack() as stack:
                runs = uvloop.run(run_all(args, find_systems(args, stack)))
            if not runs:
                raise RunError("none of these systems can run these workloads")
            publish(args, runs)
        if "tasks" in args.workloads:
            tasks.report(args.dir, args.pods or tasks.COUNT, args.repeats, "none" not in args.peers)
    except (RunError, OSError) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 1
    except (asyncio.CancelledError, KeyboardInterrupt):
        print("benchmarks: interrupted", file=sys.stderr)
        return 130
    return int(any(summary.failure(run) or "restart_error" in run for run in runs))


if __name__ == "__main__":
    sys.exit(main())
