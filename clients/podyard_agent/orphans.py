"""Finds and kills the processes of an attempt that outlive its containers.

Such orphans left their process group, or the supervisor was killed. A recorded pid proves nothing,
since it may have been reused, so a process is killed only on evidence that it is the attempt's.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable

import psutil

# Linux gives a process's start time to about a second.
_CLOCK_SLACK = 2.0


def kill_orphans(uid: str, number: int, sessions: Iterable[tuple[int, float, float]]) -> list[int]:
    """Kill an attempt's remaining processes, and return the pids of those that were alive. Blocks.

    A process is the attempt's if its environment says so, or if it is in one of its `sessions`. A
    session's id is not reused while it has a member, so one member is evidence for all: by its
    environment, or by having started while the id was known to be the attempt's.
    """
    orphans = set()
    members = defaultdict(list)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            # Kernel threads, which are most of a large machine's processes, have no session.
            if pid != os.getpid() and (session := os.getsid(pid)):
                process = psutil.Process(pid)
                members[session].append((process, process.create_time()))
                if _has_attempt_variables(process, uid, number):
                    orphans.add(process)
    for session, first, last in sessions:
        if any(
            process in orphans or first - _CLOCK_SLACK <= created <= last + _CLOCK_SLACK
            for process, created in members[session]
        ):
            orphans.update(process for process, _ in members[session])
    alive = []
    for process in orphans:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process.pid)
            process.kill()
    return alive


def _has_attempt_variables(process: psutil.Process, uid: str, number: int) -> bool:
    try:
        env = process.environ()
    except (psutil.Error, OSError):
        return False
    return env.get("PODYARD_POD_UID") == uid and env.get("PODYARD_ATTEMPT") == str(number)
