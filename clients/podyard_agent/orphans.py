"""Finds and kills the processes of an attempt that outlive its supervisor.

Such orphans left their process group, or the supervisor was killed. A recorded pid proves nothing,
since it may have been reused, so a process is killed only on evidence that it is the attempt's.
"""

import contextlib
import os

import psutil

from podyard_agent.attempt_dir import Progress

# Linux gives a process's start time to about a second.
_CLOCK_SLACK = 2.0


def kill_orphans(uid: str, number: int, progress: Progress | None) -> list[int]:
    """Kill an attempt's remaining processes, and return the pids of those that were alive. Blocks.

    A process is the attempt's if its environment says so, or if it is in the supervisor's session.
    That session's id is not reused while it has a member, so one member is evidence for all: by its
    environment, or by having started while the supervisor was known to live.
    """
    by_environment = []
    session = []
    session_verified = False
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            # Kernel threads, which are most of a large machine's processes, have no session.
            if pid == os.getpid() or not (session_id := os.getsid(pid)):
                continue
            process = psutil.Process(pid)
            if has_variables := _has_attempt_variables(process, uid, number):
                by_environment.append(process)
            if progress and session_id == progress["supervisor_pid"] != pid:
                session.append(process)
                earliest = progress["began"]
                latest = progress["updated"]
                session_verified |= has_variables or (
                    earliest - _CLOCK_SLACK <= process.create_time() <= latest + _CLOCK_SLACK
                )
    orphans = set(by_environment)
    if session_verified:
        orphans.update(session)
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
