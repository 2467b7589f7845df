"""An agent's supervisors: which one gets an attempt, and when one is started or let go."""

import asyncio
import contextlib
import itertools
import subprocess
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from podyard_agent.record import ReadableRecord
from podyard_agent.scratch import remove_tree
from podyard_agent.state_dir import StateDir
from podyard_agent.supervisor_client import SupervisorClient, launch
from podyard_agent.supervisor_dir import SupervisorDir
from podyard_agent.thread_pool import ThreadPool

# Of one supervisor. More would save memory, but all share its death, or its wait for a hung disk.
MOST_ATTEMPTS = 32

_IDLE_SECONDS = 30.0


class SharingKey(NamedTuple):
    """What attempts must have in common to share a supervisor."""

    account: str
    # Such attempts have a supervisor one at a time, since the kernel may kill it to keep a lease.
    at_most_once: bool


@dataclass(eq=False)
class _Member:
    """One supervisor of the pool."""

    client: SupervisorClient
    key: SharingKey | None  # None if it takes no new attempts, as an earlier agent's does not
    running: set[str] = field(default_factory=set)  # the records whose attempts have not ended
    idle_since: float = field(default_factory=time.monotonic)


class Slot(NamedTuple):
    """An attempt's place: its supervisor, and its record there."""

    supervisor: SupervisorClient
    record: ReadableRecord

    @property
    def news(self) -> asyncio.Event:
        """Set when the record may have changed, or the supervisor has gone."""
        return self.supervisor.news[self.record.name]

    def order(self, line: str) -> None:
        self.supervisor.order(line, self.record.name)


class SupervisorPool:
    """Hands out slots. One is taken, marked as ended, and released once its record is cleared."""

    def __init__(self, state: StateDir, threads: ThreadPool) -> None:
        self._state = state
        self._threads = threads
        self._members: dict[SupervisorClient, _Member] = {}
        self._launching = asyncio.Lock()

    def adopt(self, directory: SupervisorDir, records: list[ReadableRecord]) -> list[Slot]:
        """Take over an earlier agent's supervisor, and return the slots of these records."""
        member = self._add(SupervisorClient(directory), None)
        return [self._occupy(member, record) for record in records]

    async def take(self, key: SharingKey) -> Slot:
        """A free slot, with a new supervisor if need be. Raises OSError."""
        if not (member := self._find_room(key)):
            async with self._launching:
                if not (member := self._find_room(key)):
                    directory = self._state.new_supervisor()
                    process = await self._threads.call(_launch, directory)
                    member = self._add(SupervisorClient(directory, process), key)
        name = next(n for n in map(str, itertools.count()) if n not in member.client.news)
        return self._occupy(member, member.client.directory.record(name))

    def mark_ended(self, slot: Slot) -> None:
        """Let another attempt have this one's share of its supervisor."""
        self._members[slot.supervisor].running.discard(slot.record.name)

    def retire(self, slot: Slot) -> None:
        """Give no more attempts to this one's supervisor, which a signal has told to exit."""
        self._members[slot.supervisor].key = None

    def release(self, slot: Slot) -> None:
        """Let another attempt have this one's record."""
        self.mark_ended(slot)
        del slot.supervisor.news[slot.record.name]
        self._members[slot.supervisor].idle_since = time.monotonic()

    async def dismiss_idle(self, after_seconds: float = _IDLE_SECONDS) -> None:
        """Let go of the supervisors that hold nothing, and are unusable or have long been idle."""
        for client, member in list(self._members.items()):
            is_usable = member.key and not client.is_gone
            waits = is_usable and time.monotonic() < member.idle_since + after_seconds
            if client in self._members and not (client.news or waits):
                del self._members[client]
                client.close()
                await self._threads.call(_remove, client.directory, client.process)

    async def pids(self) -> list[int]:
        """The process ids of the living supervisors that run attempts."""
        found = []
        for client, member in list(self._members.items()):
            if member.running and not client.is_gone:
                with contextlib.suppress(OSError, ValueError):
                    found.append(await self._threads.call(client.directory.read_pid))
        return found

    def close(self) -> None:
        """Leave all supervisors to finish their attempts. No record may be written after this."""
        for client in self._members:
            client.close()

    def _find_room(self, key: SharingKey) -> _Member | None:
        most = 1 if key.at_most_once else MOST_ATTEMPTS
        for client, member in self._members.items():
            if member.key == key and len(member.running) < most and not client.is_gone:
                return member
        return None

    def _add(self, client: SupervisorClient, key: SharingKey | None) -> _Member:
        member = self._members[client] = _Member(client, key)
        return member

    def _occupy(self, member: _Member, record: ReadableRecord) -> Slot:
        member.running.add(record.name)
        member.client.news[record.name] = asyncio.Event()
        return Slot(member.client, record)


def _launch(directory: SupervisorDir) -> subprocess.Popen[bytes]:
    try:
        process = launch(directory)
    except OSError:
        remove_tree(directory.path)
        raise
    with contextlib.suppress(OSError):
        directory.pid.write_text(str(process.pid))
    return process


def _remove(directory: SupervisorDir, process: subprocess.Popen[bytes] | None) -> None:
    if process:
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be frozen
            process.wait(1)
    remove_tree(directory.path)
