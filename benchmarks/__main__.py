"""Run workloads on Podyard and its peers, verify the placements, and compare the rates.

The clock runs from the first submission to the last binding that this process receives, with
fsync on. Before it starts, the nodes exist, one pod is bound and the requests are encoded. Each
run has fresh servers on loopback. The exit status is 1 if a run fails or places a pod wrongly.
With --db, the CPU and memory figures leave PostgreSQL out.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import measure, peers, report, scratch, workloads
from benchmarks.driver import Driver
from benchmarks.kube_driver import Kube
from benchmarks.measure import Figures
from benchmarks.podyard_driver import Podyard
from benchmarks.servers import RunError, Servers
from podyard import PodyardError


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise ValueError(text)
    return value


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = list(workloads.WORKLOADS)
    add("--workloads", nargs="+", choices=names, default=names[:2], help="default: basic diverse")
    add("--peers", nargs="+", choices=[*peers.PEERS, "none"], default=list(peers.PEERS))
    add("--repeats", type=positive, default=1, help="runs of each; the table gives medians")
    add("--nodes", type=positive, help="default: the workload's own")
    add("--pods", type=positive, help="default: the workload's own")
    add("--seed", type=int, default=1)
    add(
        "--db", metavar="URL", help="a PostgreSQL server, where each run makes and drops a database"
    )
    add("--dir", type=Path, help="where the servers keep their data; it must be on a disk")
    add("--gogc", type=positive, default=400, help="GOGC for the peers (default: 400)")
    add("--drain", action="store_true", help="kube: create the pods before the scheduler starts")
    add("--restart", action="store_true", help="afterwards SIGKILL, restart and bind one more pod")
    add("--timeout", type=positive, default=600, help="seconds for one run, set-up included")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures to this file")
    args = parser.parse_args()
    if args.db and not args.db.startswith("postgres"):
        parser.error("--db takes postgresql://...; without it Podyard uses SQLite in --dir")
    if args.json and not os.access(args.json.parent, os.W_OK):
        parser.error(f"--json: cannot write in {args.json.parent}")
    return args


async def run_once(args: argparse.Namespace, folder: Path, name: str, scheduler: str) -> Figures:
    workload = workloads.build(name, args.nodes, args.pods, args.seed)
    # This process shares the cores with the servers: no sweep of the manifests on their clock.
    gc.collect()
    gc.freeze()
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=folder))
        servers = Servers(Path(directory))
        driver: Driver
        if scheduler == "podyard":
            driver = Podyard(servers, args.db and stack.enter_context(scratch.database(args.db)))
        else:
            driver = Kube(servers, args.gogc)
        stack.callback(servers.kill)
        out: Figures = {
            "workload": name,
            "scheduler": driver.scheduler,
            "settings": driver.settings(),
            "nodes": len(workload.nodes),
            "pods": len(workload.pods),
        }
        try:
            async with asyncio.timeout(args.timeout):
                await measure.run(driver, workload, out, args.drain, args.restart)
        except TimeoutError:
            bound = sum(workloads.name_of(pod) in driver.bound_at for pod in workload.pods)
            out["error"] = f"timed out after {args.timeout} s with {bound} pods bound"
        except (RunError, PodyardError, OSError, EOFError) as error:
            out["error"] = str(error) or repr(error)
        finally:
            await driver.stop_watcher()
    return out


async def run_all(args: argparse.Namespace, folder: Path, schedulers: list[str]) -> list[Figures]:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    runs = []
    # The schedulers take turns, so that a slow spell of the machine falls on them all.
    for name in dict.fromkeys(args.workloads):
        for scheduler in (
            ["podyard"] if name in workloads.PODYARD_ONLY else schedulers
        ) * args.repeats:
            runs.append(run := await run_once(args, folder, name, scheduler))
            outcome = report.failure(run) or f"{run['pods_per_s']:,.0f} pods/s, placements verified"
            print(f"{name} on {run['scheduler']}: {outcome}", file=sys.stderr)
    return runs


def main() -> int:
    args = parse()
    try:
        folder = scratch.disk_folder(args.dir)
        wanted = [peer for peer in peers.PEERS if peer in args.peers]
        runs = asyncio.run(run_all(args, folder, ["podyard", *filter(peers.provide, wanted)]))
    except (RunError, OSError) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 1
    except (asyncio.CancelledError, KeyboardInterrupt):
        print("benchmarks: interrupted", file=sys.stderr)
        return 130
    rows = report.summarise(runs)
    report.print_table(rows)
    if args.json:
        machine = {
            "platform": platform.platform(),
            "cpus": os.cpu_count(),
            "python": platform.python_version(),
        }
        document = {"machine": machine, "seed": args.seed, "summary": rows, "runs": runs}
        args.json.write_text(json.dumps(document, indent=2) + "\n")
    return int(any(map(report.failure, runs)))


if __name__ == "__main__":
    sys.exit(main())
