"""How much memory, disk, inodes and process ids this machine has left."""

import contextlib
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil


class Reading(NamedTuple):
    free: int
    total: int


def read_gauges(folder: Path) -> dict[str, Reading]:
    """Disk and inodes are those of the folder. What cannot be measured is left out. Blocks."""
    gauges: dict[str, Callable[[], Reading]] = {
        "memory": _memory,
        "disk": lambda: _disk(folder),
        "inodes": lambda: _inodes(folder),
        "pids": _system_pids if sys.platform == "linux" else _user_pids,
    }
    readings = {}
    for name, gauge in gauges.items():
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            # Btrfs counts no inodes, and some network file systems no bytes.
            if (reading := gauge()).total > 0:
                readings[name] = reading
    return readings


def _memory() -> Reading:
    memory = psutil.virtual_memory()
    return Reading(memory.available, memory.total)


def _disk(folder: Path) -> Reading:
    usage = psutil.disk_usage(str(folder))
    return Reading(usage.free, usage.total)


def _inodes(folder: Path) -> Reading:
    status = os.statvfs(folder)
    return Reading(status.f_favail, status.f_files)


def _system_pids() -> Reading:
    """On Linux every thread takes a process id."""
    threads = int(Path("/proc/loadavg").read_text().partition("/")[2].partition(" ")[0])
    limits = (Path("/proc/sys/kernel", name) for name in ("pid_max", "threads-max"))
    limit = min(int(path.read_text()) for path in limits if path.exists())
    return Reading(max(0, limit - threads), limit)


def _user_pids() -> Reading:
    """On macOS the limit that pods meet first is that on one user's processes."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    owners = (process.info["uids"] for process in psutil.process_iter(["uids"]))
    own = sum(1 for uids in owners if uids and uids.real == os.getuid())
    return Reading(max(0, limit - own), limit)
