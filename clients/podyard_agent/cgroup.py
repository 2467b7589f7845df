"""The cgroup that holds one plain process and its descendants to their limits."""

import contextlib
import errno
import os
import signal
from pathlib import Path

from podyard_agent.launch_spec import CgroupSpec

CPU_PERIOD = 100_000
_LEAST_QUOTA = 1000


def cpu_quota(millicores: int) -> int:
    """Convert a CPU limit to microseconds in each CPU_PERIOD.

    It is capped at the machine's CPUs: more is no limit, but may overflow.
    """
    most = 1000 * (os.cpu_count() or 1)
    return max(_LEAST_QUOTA, min(millicores, most) * CPU_PERIOD // 1000)


class Cgroup:
    """One process's cgroup: one directory under cgroup v2, and one for each controller under v1."""

    def __init__(self, spec: CgroupSpec) -> None:
        self._unified = spec["unified"]
        self._limits = spec["limits"]
        self._directories = {name: Path(directory) for name, directory in spec["folders"].items()}

    def create(self) -> None:
        """Create the cgroup, and set its limits. Raises OSError."""
        for each in self._directories.values():
            each.mkdir(exist_ok=True)
        if directory := self._directories.get("memory"):
            self._limit_memory(directory, str(self._limits["memory"]))
        if directory := self._directories.get("cpu"):
            self._limit_cpu(directory, cpu_quota(self._limits["cpu"]))

    def join(self) -> None:
        """Move the calling process into the cgroup."""
        for directory in set(self._directories.values()):
            (directory / "cgroup.procs").write_text(str(os.getpid()))

    def oom_kills(self) -> int:
        """Count the members that the kernel has killed for lack of memory, or 0 if unknown."""
        if directory := self._directories.get("memory"):
            events = directory / ("memory.events" if self._unified else "memory.oom_control")
            with contextlib.suppress(OSError):
                counts = dict(line.split() for line in events.read_text().splitlines())
                return int(counts.get("oom_kill", 0))
        return 0

    def kill(self) -> list[int]:
        """Send SIGKILL to every member, and return their pids."""
        members: set[int] = set()
        for directory in self._directories.values():
            with contextlib.suppress(OSError):
                members.update(map(int, (directory / "cgroup.procs").read_text().split()))
        # A member in another pid namespace is listed as 0.
        for pid in members - {0}:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        return sorted(members)

    def remove(self) -> None:
        """Remove the cgroup, unless it still has members."""
        for directory in self._directories.values():
            with contextlib.suppress(OSError):
                directory.rmdir()

    def _limit_memory(self, directory: Path, limit: str) -> None:
        if self._unified:
            (directory / "memory.max").write_text(limit)
            optional = {"memory.swap.max": "0", "memory.oom.group": "1"}
        else:
            (directory / "memory.limit_in_bytes").write_text(limit)
            optional = {"memory.memsw.limit_in_bytes": limit}
        for name, value in optional.items():
            if (directory / name).exists():
                (directory / name).write_text(value)

    def _limit_cpu(self, directory: Path, quota: int) -> None:
        if self._unified:
            (directory / "cpu.max").write_text(f"{quota} {CPU_PERIOD}")
            return
        (directory / "cpu.cfs_period_us").write_text(str(CPU_PERIOD))
        try:
            (directory / "cpu.cfs_quota_us").write_text(str(quota))
        except OSError as error:
            # Version 1 refuses more than the agent's own quota, which then is the tighter limit.
            if error.errno != errno.EINVAL:
                raise
