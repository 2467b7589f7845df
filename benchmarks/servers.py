"""Starts, meters and kills the server processes of one run."""

import contextlib
import re
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"


class RunError(Exception):
    """A scheduler could not be started, or refused a request."""


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def machine_cpu() -> float:
    """CPU seconds that the whole machine has spent on processes, or lost to its host."""
    times = psutil.cpu_times()
    busy = ("user", "nice", "system", "irq", "softirq", "steal")
    return float(sum(getattr(times, kind, 0.0) for kind in busy))


class Servers:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: str, env: Mapping[str, str]) -> None:
        # A bare environment: no inherited proxy, cluster address or token reaches a server.
        with (self.directory / f"{name}.log").open("wb") as log:
            self.running[name] = subprocess.Popen(
                command,
                cwd=self.directory,
                env={**env, "HOME": str(self.directory)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill(self, *names: str) -> None:
        """SIGKILL the named servers, or all of them."""
        victims = [self.running.pop(name) for name in names or list(self.running)]
        for process in victims:
            process.kill()
        for process in victims:
            process.wait()

    def log(self, name: str) -> str:
        """What the server has printed since its last start."""
        return (self.directory / f"{name}.log").read_text(errors="replace")

    def check_alive(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                tail = self.log(name)[-2000:]
                raise RunError(f"{name} exited with status {process.returncode}:\n{tail}")

    def cpu(self) -> dict[str, float]:
        times = {name: process.cpu_times() for name, process in self._processes().items()}
        return {name: spent.user + spent.system for name, spent in times.items()}

    def rss_mib(self) -> dict[str, int]:
        return {name: each.memory_info().rss >> 20 for name, each in self._processes().items()}

    def peak_rss_mib(self) -> dict[str, int]:
        """Empty except on Linux, which alone keeps the peak."""
        peaks = {}
        for name, process in self._processes().items():
            status = Path(f"/proc/{process.pid}/status")
            if status.exists() and (match := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
                peaks[name] = int(match[1]) >> 10
        return peaks

    def _processes(self) -> dict[str, psutil.Process]:
        self.check_alive()
        return {name: psutil.Process(process.pid) for name, process in self.running.items()}
