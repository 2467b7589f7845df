"""Run real commands to their ends on one node, with Podyard and with its peers.

The clock runs from the submit of one array to the end of its last task. Podyard has its default
settings, with fsync and authentication, and a real agent. Each run has fresh servers on loopback.
"""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from statistics import median

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import peers
from benchmarks.podyard_driver import Podyard
from benchmarks.servers import RunError, Servers
from podyard import AsyncClient, job, pod

COUNT = 5000
SLOTS = 32
COMMANDS = {
    "`true`": ["true"],
    "prints a line": ["echo", "a line"],
    "takes 100 ms": ["sleep", "0.1"],
}

_HERE = Path(__file__).parent
_SLURM_SHARE = 10  # Slurm gets one task in so many, or it would take minutes
_RESIDENTS = 300

# Takes a folder, a command and a number of tasks, and returns tasks a second.
_Run = Callable[[Path, Sequence[str], int], float]


@contextlib.asynccontextmanager
async def _podyard(folder: Path, slots: int) -> AsyncIterator[tuple[AsyncClient, psutil.Process]]:
    """A server and an agent that has run one task. Yields a client, and the agent's process."""
    servers = Servers(folder)
    try:
        driver = Podyard(servers, None)
        await driver.start_api()
        flags = ("--name", "n", "--cpu", str(slots), "--resource", f"pods={slots}")
        env = {key: value for key, value in os.environ.items() if key.startswith("PYTHON")}
        env |= {"PATH": os.defpath, "PODYARD_HOME": str(folder / "home"), "PODYARD_RUNTIME": "none"}
        command = (sys.executable, "-m", "podyard_cli", "agent", "--server", driver.address)
        servers.start("agent", *command, *flags, env=env)
        async with AsyncClient(driver.address, token=driver.token) as client:
            await _run_array(client, "warm-up", ["true"], 1)
            yield client, psutil.Process(servers.running["agent"].pid)
    finally:
        if agent := servers.running.get("agent"):
            agent.terminate()  # so that it removes its spare scratch folders
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(agent.wait, 5)
        servers.kill()


async def _run_array(client: AsyncClient, name: str, command: Sequence[str], count: int) -> None:
    await client.submit_jobs([job(name, template=pod("", command=command, cpu=1), count=count)])
    status = (await client.wait_job(name, timeout=600)).status
    if status.succeeded != count:
        raise RunError(f"only {status.succeeded} of {count} tasks succeeded: {status.message}")


def on_podyard(folder: Path, command: Sequence[str], count: int) -> float:
    async def measure() -> float:
        async with _podyard(folder, SLOTS) as (client, _):
            start = time.monotonic()
            await _run_array(client, "tasks", command, count)
            return count / (time.monotonic() - start)

    return asyncio.run(measure())


def on_hyperqueue(folder: Path, command: Sequence[str], count: int) -> float:
    script = _HERE / "hyperqueue_tasks.py"
    python = peers.PREFIX / "hyperqueue" / "bin" / "python"
    return float(_output(folder, python, script, count, SLOTS, *command).split()[-1])


def on_slurm(folder: Path, command: Sequence[str], count: int) -> float:
    count = max(count // _SLURM_SHARE, 1)
    script = _HERE / "slurm_tasks.sh"
    return count / float(_output(folder, script, count, SLOTS, *command).split()[-1])


def on_xargs(folder: Path, command: Sequence[str], count: int) -> float:
    start = time.monotonic()
    # Each line stands for one task, and goes nowhere, since no argument holds the marker.
    _output(folder, "xargs", "-P", SLOTS, "-I", "{}", *command, given="task\n" * count)
    return count / (time.monotonic() - start)


def _output(folder: Path, *command: object, given: str = "") -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=folder, input=given, capture_output=True, text=True
    )
    if done.returncode:
        raise RunError(f"{command[0]} exited with status {done.returncode}: {done.stderr[-500:]}")
    return done.stdout


async def memory_per_pod(folder: Path) -> float:
    """The MiB of the agent and its supervisors together, for each of 300 running pods.

    Shared pages count by their shares, as in the kernel's PSS.
    """
    async with _podyard(folder, _RESIDENTS) as (client, agent):
        task = pod("", command=["sleep", "60"], cpu=1)
        await client.submit_jobs([job("residents", template=task, count=_RESIDENTS)])
        try:
            async with asyncio.timeout(30):
                while len(_named(agent, "sleep")) < _RESIDENTS:  # noqa: ASYNC110
                    await asyncio.sleep(0.5)
            own = {agent, *agent.children(recursive=True)}.difference(_named(agent, "sleep"))
            return float(sum(each.memory_full_info().pss for each in own) / 2**20 / _RESIDENTS)
        finally:
            await client.cancel_job("residents", grace_period=0)
            await client.wait_job("residents", timeout=60)


def _named(agent: psutil.Process, name: str) -> list[psutil.Process]:
    return [each for each in agent.children(recursive=True) if each.name() == name]


def _systems(with_peers: bool) -> dict[str, _Run]:
    systems: dict[str, _Run] = {"Podyard": on_podyard}
    if with_peers and peers.provide_hyperqueue():
        systems["HyperQueue"] = on_hyperqueue
    if with_peers and shutil.which("slurmctld") and os.geteuid() == 0:
        systems["Slurm"] = on_slurm
    elif with_peers:
        print("Running without Slurm, which needs root and its Debian packages", file=sys.stderr)
    return systems | {"xargs -P": on_xargs}


def report(directory: Path, count: int, repeats: int, with_peers: bool) -> None:
    """Run every command on every system in turn, and print the medians. Raises RunError."""

    def fresh() -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="bench-", dir=directory)

    systems = _systems(with_peers)
    table = Table(f"Tasks a second on {SLOTS} slots", *systems, box=box.MARKDOWN)
    for title, command in COMMANDS.items():
        rates: dict[str, list[float]] = {name: [] for name in systems}
        for repeat in range(repeats):
            for name, run in systems.items():
                if not (repeat and run is on_slurm):
                    with fresh() as folder:
                        rates[name].append(run(Path(folder), command, count))
                    print(f"{title} on {name}: {rates[name][-1]:,.0f} tasks/s", file=sys.stderr)
        table.add_row(title, *(f"{median(each):,.0f}" for each in rates.values()))
    Console(width=200, markup=False).print(table)
    if sys.platform == "linux":
        with fresh() as folder:
            mib = asyncio.run(memory_per_pod(Path(folder)))
        print(f"Podyard's memory on a node with {_RESIDENTS} pods: {mib:.2f} MiB a pod")
