"""Measures how much memory, disk, inodes and process ids this machine has free."""

import contextlib
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil


class ResourceStats(NamedTuple):
    """How much of one resource is free, and how much there is in all."""

    free: int
    total: int


def read_node_stats(directory: Path) -> dict[str, ResourceStats]:
    """Measure each resource, by its name in --min-free. Blocks.

    Disk and inodes are those of the directory's filesystem. What cannot be measured is left out.
    """
    readers: dict[str, Callable[[], ResourceStats]] = {
        "memory": _memory,
        "disk": lambda: _disk(directory),
        "inodes": lambda: _inodes(directory),
        "pids": _system_pids if sys.platform == "linux" else _user_pids,
    }
    stats = {}
    for name, read in readers.items():
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            # Btrfs counts no inodes, and some network file systems no bytes.
            if (measured := read()).total > 0:
                stats[name] = measured
    return stats


def _memory() -> ResourceStats:
    memory = psutil.virtual_memory()
    return ResourceStats(memory.available, memory.total)


def _disk(directory: Path) -> ResourceStats:
    usage = psutil.disk_usage(str(directory))
    return ResourceStats(usage.free, usage.total)


def _inodes(directory: Path) -> ResourceStats:
    status = os.statvfs(directory)
    return ResourceStats(status.f_favail, status.f_files)


def _system_pids() -> ResourceStats:
    """Measure the whole system's process ids, on Linux. There every thread takes one."""
    threads = int(Path("/proc/loadavg").read_text().partition("/")[2].partition(" ")[0])
    limits = (Path("/proc/sys/kernel", name) for name in ("pid_max", "threads-max"))
    limit = min(int(path.read_text()) for path in limits if path.exists())
    return ResourceStats(max(0, limit - threads), limit)


def _user_pids() -> ResourceStats:
    """Measure this user's processes against their limit, which on macOS pods meet first."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    owners = (process.info["uids"] for process in psutil.process_iter(["uids"]))
    own = sum(1 for uids in owners if uids and uids.real == os.getuid())
    return ResourceStats(max(0, limit - own), limit)
