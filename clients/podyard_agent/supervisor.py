"""The supervisor: the process that runs some attempts to their ends, with or without an agent.

A new interpreter for each attempt would cost 35 ms and 6 MiB. So a supervisor runs several at once,
and one after another, for as long as the agent that started it keeps its standard input open. After
that it only finishes those that it has.

This module and all that it imports use the standard library alone, to keep supervisors small. Its
name and `main`'s arguments are on the command line of every running supervisor.
"""

import contextlib
import os
import resource
import select
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from podyard_agent.attempt_runner import AttemptRunner
from podyard_agent.children import become_subreaper, kill_children, list_children
from podyard_agent.files import read_available
from podyard_agent.record import Record, Status
from podyard_agent.supervisor_dir import SupervisorDir

_INTERRUPTS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_AGENT = 0  # standard input, which ends when the agent has no more work for this supervisor
_RETRY_SECONDS = 1.0


@dataclass(slots=True)
class _Entry:
    """One attempt of a supervisor's."""

    record: Record
    runner: AttemptRunner
    # The supervisor's children from before the attempt's start, which cannot be its orphans.
    strangers: set[int]
    due: float | None = 0.0  # when to step the runner, on the monotonic clock
    last_status: Status | None = None  # set at the attempt's end


class Supervisor:
    """Waits for orders, exits, output and timers, and passes each to the attempt that it concerns.

    Invariants:
    - An attempt is in `_entries` from its start until its result is in its record.
    - No attempt is started twice, since `_begun` has the latest of each record.
    - An at-most-once attempt is alone here, so all children are its own. The agent sees to that.
    """

    def __init__(self, directory: SupervisorDir, alive: int, orders: int) -> None:
        self._directory = directory
        self._alive = alive
        self._orders = orders
        self._entries: dict[str, _Entry] = {}  # by record
        self._by_output: dict[int, _Entry] = {}
        self._begun: dict[str, tuple[str, int]] = {}
        self._has_agent = True
        self._interrupted = False
        self._sees_orphans = become_subreaper()
        self._signals, wakeup = os.pipe()
        self._poll = select.poll()
        for descriptor in (self._signals, orders, _AGENT):
            self._poll.register(descriptor, select.POLLIN)
        for descriptor in (self._signals, wakeup, orders, alive):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_INTERRUPTS):
            signal.signal(number, lambda *_: None)

    def run(self) -> None:
        """Serve until no attempt is left, and the agent is gone or a signal has come."""
        while self._entries or (self._has_agent and not self._interrupted):
            ready = dict(self._poll.poll(self._timeout()))
            for descriptor in ready.keys() & self._by_output.keys():
                self._by_output[descriptor].runner.read_output()
            if self._signals in ready:
                self._take_signals()
            if self._orders in ready or _AGENT in ready:
                self._take_orders()
            now = time.monotonic()
            for entry in [e for e in self._entries.values() if e.due is not None and e.due <= now]:
                self._step(entry)

    def _timeout(self) -> float | None:
        """The milliseconds until some attempt is due, or None if only an event can bring that."""
        times = [each.due for each in self._entries.values() if each.due is not None]
        return min(max(0.0, min(times) - time.monotonic()), 3600) * 1000 if times else None

    def _take_signals(self) -> None:
        # The pipe is emptied before reaping, so that a later exit wakes the loop again.
        if any(number in _INTERRUPTS for number in read_available(self._signals)):
            self._interrupted = True
            for entry in self._entries.values():
                entry.runner.interrupt()
                entry.due = 0.0
        self._reap()

    def _reap(self) -> None:
        """Collect every child that has exited, and tell its attempt."""
        for pid, status, usage in _exited_children():
            for entry in self._entries.values():
                entry.strangers.discard(pid)
                if pid in entry.runner.pids():
                    entry.runner.handle_child_exit(pid, status, usage)
                    entry.due = 0.0

    def _take_orders(self) -> None:
        lines = read_available(self._orders).decode().splitlines()
        # In between, since the next agent may give orders about what this one left unstarted.
        if self._has_agent and select.select([_AGENT], [], [], 0)[0]:
            self._has_agent = False
            self._poll.unregister(_AGENT)
            for record in self._directory.records():
                self._begin(record)
        for order, *arguments, name in map(str.split, lines):
            if order == "run":
                self._begin(self._directory.record(name))
            elif entry := self._entries.get(name):
                entry.due = 0.0
                if order == "stop":
                    self._reap()  # an attempt that has ended by itself was not signalled
                    entry.runner.stop(float(arguments[0]))
                elif order == "until":
                    entry.runner.extend(float(arguments[0]))

    def _begin(self, record: Record) -> None:
        """Take on the attempt in a record, unless it has none or that was begun before."""
        spec = record.read_spec()
        if spec is None or self._begun.get(record.name) == (key := (spec["uid"], spec["number"])):
            return
        self._begun[record.name] = key
        if not self._has_agent:
            # The agent may have died before the spec was on the disk.
            with contextlib.suppress(OSError):
                record.write_status(spec, Status(sessions=[], restarts=0, message=""), durable=True)

        def publish(status: Status) -> None:
            with contextlib.suppress(OSError):  # a full disk stops no pod
                record.write_status(spec, status)
            if status["message"]:
                self._notify(record)

        runner = AttemptRunner(spec, publish)
        entry = _Entry(record, runner, list_children() if self._sees_orphans else set())
        self._entries[record.name] = self._by_output[runner.output] = entry
        self._poll.register(runner.output, select.POLLIN)

    def _step(self, entry: _Entry) -> None:
        if entry.last_status is None:
            if entry.runner.step():
                entry.due = entry.runner.due()
                return
            entry.last_status = self._end(entry)
        try:
            spec = entry.runner.spec
            entry.record.write_status(spec, entry.last_status, durable=not self._has_agent)
        except FileNotFoundError:
            pass  # the state folder has been removed
        except OSError:
            # Writing in place takes room on some file systems, and the attempt may have used it up.
            entry.runner.remove_scratch()
            entry.due = time.monotonic() + _RETRY_SECONDS
            return
        del self._entries[entry.record.name]
        self._notify(entry.record)

    def _end(self, entry: _Entry) -> Status:
        """Close an attempt whose containers are done, and return its last status."""
        runner = entry.runner
        if runner.spec["deadline"] is not None:
            # With no agent to do it, what has left its process group would outlive the lease.
            while kill_children():
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(-1, 0)
        del self._by_output[runner.output]
        self._poll.unregister(runner.output)
        status = runner.close()
        if self._sees_orphans:
            # Any process that the attempt has left has an ancestor that is now a child of this one.
            known = (pid for each in self._entries.values() for pid in each.runner.pids())
            status["result"]["no_orphans"] = not list_children().difference(entry.strangers, known)
        return status

    def _notify(self, record: Record) -> None:
        with contextlib.suppress(BlockingIOError):  # the FIFO fills up while no agent reads it
            os.write(self._alive, f"{record.name}\n".encode())


def _exited_children() -> Iterator[tuple[int, int, resource.struct_rusage]]:
    with contextlib.suppress(ChildProcessError):
        while (child := os.wait4(-1, os.WNOHANG))[0]:
            yield child


def main(path: str, alive: str, orders: str) -> None:
    """Run the supervisor of a directory, given the inherited descriptors of its FIFOs."""
    Supervisor(SupervisorDir(Path(path)), int(alive), int(orders)).run()
