"""Finds the processes of attempts: to measure them, and to kill those that outlive their attempt.

A recorded pid proves nothing, since it may have been reused, so a process counts only on evidence.
It is an attempt's if its environment says so, or if it is in one of the attempt's sessions. A
session's id is not reused while it has a member, so one member is evidence for all: by its
environment, or by having started while the id was known to be the attempt's.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping

import psutil

Key = tuple[str, int]  # a pod's uid, and an attempt's number
Session = tuple[int, float, float]  # as in a record's status

# Linux gives a process's start time to about a second.
_CLOCK_SLACK = 2.0


class ProcessTable:
    """The machine's processes at one moment. Making one blocks."""

    def __init__(self) -> None:
        self._members: defaultdict[int, list[psutil.Process]] = defaultdict(list)  # by session
        self._named: defaultdict[Key, set[psutil.Process]] = defaultdict(set)  # by environment
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                # Kernel threads, which are most of a large machine's processes, have no session.
                if pid != os.getpid() and (session := os.getsid(pid)):
                    process = psutil.Process(pid)
                    process.create_time()  # kept from now on
                    self._members[session].append(process)
                    env = process.environ()
                    if (number := env.get("PODYARD_ATTEMPT", "")).isdecimal() and len(number) < 12:
                        self._named[env.get("PODYARD_POD_UID", ""), int(number)].add(process)

    def by_attempt(
        self, sessions: Mapping[Key, Iterable[Session]]
    ) -> dict[Key, set[psutil.Process]]:
        """The processes of each of these attempts, given its sessions."""
        found = {key: set(self._named[key]) for key in sessions}
        for key, processes in found.items():
            for session, first, last in sessions[key]:
                earliest, latest = first - _CLOCK_SLACK, last + _CLOCK_SLACK
                members = self._members[session]
                if any(m in processes or earliest <= m.create_time() <= latest for m in members):
                    processes.update(members)
        return found


def kill_orphans(uid: str, number: int, sessions: Iterable[Session]) -> list[int]:
    """Kill an attempt's remaining processes, and return the pids of those that were alive. Blocks.

    Such orphans left their process group, or the supervisor was killed.
    """
    alive = []
    for process in ProcessTable().by_attempt({(uid, number): sessions})[uid, number]:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process.pid)
            process.kill()
    return alive
