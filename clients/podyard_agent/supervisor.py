"""The supervisor: the process that runs one attempt to its end, with or without an agent.

One is started for each attempt, so this module and all that it imports use the standard library
alone. Its name and `main`'s arguments are on the command line of every running supervisor.
"""

import contextlib
import os
import selectors
import signal
import sys
import time
from pathlib import Path

from podyard_agent.accounts import acting_as
from podyard_agent.attempt_dir import AttemptDir, Progress, Result
from podyard_agent.container_runner import ContainerRunner
from podyard_agent.deadline import LeaseDeadline, kill_children, now
from podyard_agent.files import sync_directory, write_json
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.logs import LogWriter
from podyard_agent.process_runner import ProcessRunner, StartError

_INTERRUPTS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_TERMINATED = 128 + signal.SIGTERM
_SUPERVISOR_FAILED = 125
_PR_SET_CHILD_SUBREAPER = 36
# Nothing tells when a process group becomes empty, so a stopping pod is polled.
_POLL_SECONDS = 0.05
# A wait stands still while the machine is suspended, and a lease does not.
_LEASE_POLL_SECONDS = 0.25
# The most that a pipe holds.
_PIPE_BYTES = 2**20


class Supervisor:
    """Runs one attempt's containers in order, restarts and stops them, and keeps their output.

    It has two phases. While `_kill_at` is None it starts and restarts containers. Once that is set
    it is shutting down: it terminates them, sidecars last, and kills what is left at `_kill_at`.
    The first of these begins the shutdown:

        the agent's order to stop                      sets `_signalled`, unless the work had ended
        a signal to the supervisor                     sets `_interrupted`
        the lease running low                          sets `_lease_expired`
        a container that cannot start                  sets `_failure`
        the work ending, or an init container failing  sets none of them

    Invariants:
    - `_kill_at` is never unset, and only ever moves earlier.
    - At most one of `_signalled`, `_interrupted` and `_lease_expired` is set.
    - No container starts before the init containers ahead of it are done.
    """

    def __init__(
        self, spec: LaunchSpec, attempt_dir: AttemptDir, log: LogWriter, alive: int, orders: int
    ) -> None:
        self._spec = spec
        self._attempt_dir = attempt_dir
        self._log = log
        self._alive = alive
        self._orders = orders
        self._runners = [
            ContainerRunner(each, spec, attempt_dir.path)
            if "image" in each
            else ProcessRunner(each, spec)
            for each in spec["commands"]
        ]
        self._non_sidecars = [each for each in self._runners if each.role != "sidecar"]
        self._started_at = time.time()
        self._output_reader, self._output_writer = os.pipe()
        self._output_file: int | None = None
        self._signals, wakeup = os.pipe()
        self._selector = selectors.PollSelector()
        for descriptor in (self._output_reader, self._signals, orders):
            self._selector.register(descriptor, selectors.EVENT_READ)
        for descriptor in (self._output_reader, self._signals, wakeup, orders, alive):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_INTERRUPTS):
            signal.signal(number, lambda *_: None)
        # When to kill whatever is left. Once it is set, nothing starts.
        self._kill_at: float | None = None
        self._lease = None if spec["deadline"] is None else LeaseDeadline(spec["deadline"])
        self._lease_expired = False
        self._failure: StartError | None = None
        self._signalled = False
        self._interrupted = False
        self._killed = False
        self._restarts = 0
        self._message = ""

    def run(self) -> Result:
        """Run the attempt until every container is done, and return how it ended."""
        try:
            self._chown_to_account()
            self._open_output_file()
            while self._step():
                self._selector.select(self._select_timeout())
        except Exception as error:
            self._fail(StartError(f"the supervisor failed: {error!r}", _SUPERVISOR_FAILED))
            for runner in self._runners:
                with contextlib.suppress(OSError):
                    runner.kill()
        if self._lease:
            # With no agent to do it, what has left its process group would outlive the lease.
            while kill_children():
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(-1, 0)
            self._lease.cancel()
        for runner in self._runners:
            runner.release()
        self._drain_output()
        exit_code, message = self._outcome()
        result = Result(
            exit_code=exit_code,
            signalled=self._signalled,
            interrupted=self._interrupted,
            lapsed=self._lease_expired,
            unremoved=any(each.needs_removal for each in self._runners),
            restarts=self._restarts,
            message="; ".join(filter(None, (message, self._working_dir_note()))),
        )
        if "started_at" in self._spec:
            result["run_seconds"] = now() - self._spec["started_at"]
        return result

    def _step(self) -> bool:
        """Act on signals, output, exits, orders and timers. Return False once all is over."""
        # Emptied before reaping, so that a later exit wakes the next step.
        interrupted = any(number in _INTERRUPTS for number in _drain(self._signals))
        self._drain_output()
        if interrupted:
            if self._kill_at is None:
                self._interrupted = True
            self._stop_within(self._spec["grace_seconds"])
        # Before the orders: a pod that ended by itself was not signalled.
        self._reap()
        for order, number in map(bytes.split, _drain(self._orders).splitlines()):
            if order == b"stop":
                if self._kill_at is None and not self._only_cleaning_up():
                    self._signalled = True
                self._stop_within(float(number))
            elif self._lease and not self._lease_expired:
                self._lease.move_to(float(number))
        self._check_lease()
        if self._kill_at is None:
            self._start_due()
        if self._kill_at is not None:
            self._continue_shutdown(self._kill_at)
        return not all(runner.done for runner in self._runners)

    def _check_lease(self) -> None:
        """Begin to shut down if the lease is running low."""
        if self._lease and now() >= self._lease.stop_at:
            if self._kill_at is None:
                self._lease_expired = True
            self._stop_within(self._lease.kill_at - now())

    def _select_timeout(self) -> float | None:
        """Return the seconds until the next step is due, or None if only an event can bring one."""
        if self._kill_at is not None:
            left = self._kill_at - time.monotonic()
            return left if 0 < left < _POLL_SECONDS else _POLL_SECONDS
        wake_times = [each.start_at for each in self._unblocked() if each.start_at is not None]
        if self._lease:
            wake_times.append(
                time.monotonic() + min(self._lease.stop_at - now(), _LEASE_POLL_SECONDS)
            )
        return max(0.0, min(wake_times) - time.monotonic()) if wake_times else None

    def _unblocked(self) -> list[ProcessRunner]:
        """List the runners that wait for no init container, and for no sidecar's start."""
        for index, runner in enumerate(self._runners):
            unfinished_init = runner.role == "init" and not runner.done
            unstarted_sidecar = runner.role == "sidecar" and runner.blocks_later_containers
            if unfinished_init or unstarted_sidecar:
                return self._runners[: index + 1]
        return self._runners

    def _start_due(self) -> None:
        """Start each unblocked runner whose time has come."""
        for runner in self._unblocked():
            if self._failure or runner.start_at is None or runner.start_at > time.monotonic():
                continue
            if runner.exit_code is not None:
                self._restarts += 1
                self._message = f"{runner.label} was restarted after {runner.exit_description}"
            self._save_progress()
            self._check_lease()  # The disk may have taken long.
            if self._lease_expired:
                return
            try:
                runner.start(self._output_writer)
                if runner.working_dir_note and not self._message:
                    self._message = runner.working_dir_note
                    self._save_progress()
            except StartError as failure:
                self._fail(failure)

    def _reap(self) -> None:
        """Collect every child that has exited, and pass its status to the runners."""
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                for runner in self._runners:
                    if runner.handle_child_exit(pid, status):
                        self._handle_exit(runner)
                    elif isinstance(runner, ContainerRunner) and runner.starting:
                        self._publish_status(runner)

    def _publish_status(self, runner: ProcessRunner) -> None:
        """Log a starting container's message, if it has one, and save the progress."""
        if runner.status_message:
            self._message = runner.status_message
            runner.status_message = ""
            self._log_notice(self._message)
        # Also with no message: its time is the agent's evidence that a client is this attempt's.
        self._save_progress()

    def _handle_exit(self, runner: ProcessRunner) -> None:
        """Decide what follows the end of a run: a restart, the shutdown, or nothing."""
        # A shell dies of SIGTERM at once, while the program that it started may be saving its
        # work. So a group that was told to stop keeps its grace period.
        if not runner.terminated:
            runner.kill()
        if self._kill_at is not None:
            return
        if runner.failure:
            self._fail(runner.failure)
        elif self._should_restart(runner):
            delay = runner.schedule_restart()
            ended = f"{runner.label} ended with {runner.exit_description}"
            self._log_notice(f"{ended}; restarting in {delay:g} s")
        elif (runner.role == "init" and runner.exit_code) or self._non_sidecars_done():
            self._stop_within(self._spec["grace_seconds"])

    def _should_restart(self, runner: ProcessRunner) -> bool:
        policy = self._spec["restart_policy"]
        if runner.role == "sidecar" or (runner.role == "main" and policy == "Always"):
            return True
        return bool(runner.exit_code) and policy != "Never"

    def _non_sidecars_done(self) -> bool:
        return all(runner.done for runner in self._non_sidecars)

    def _only_cleaning_up(self) -> bool:
        """Whether the work has ended by itself, and only its containers' removal is left."""
        return all(
            each.done or (each.cleaning_up and not self._should_restart(each))
            for each in self._non_sidecars
        )

    def _stop_within(self, grace: float) -> None:
        """Begin to shut down, or hasten that, so that the kill comes within `grace` seconds."""
        deadline = time.monotonic() + grace
        self._kill_at = deadline if self._kill_at is None else min(self._kill_at, deadline)

    def _continue_shutdown(self, deadline: float) -> None:
        """Terminate the containers, sidecars last, and kill them all at the deadline."""
        for runner in self._non_sidecars:
            runner.terminate()
            runner.poll()
        # Sidecars serve the others to their end.
        if self._non_sidecars_done():
            for runner in self._runners:
                runner.terminate()
                runner.poll()
        if time.monotonic() >= deadline:
            self._killed |= any(runner.process for runner in self._non_sidecars)
            for runner in self._runners:
                runner.kill()
            if self._lease:
                kill_children()

    def _fail(self, failure: StartError) -> None:
        """End the attempt because something could not start.

        No restart policy applies: trying again on this node would fail in the same way.
        """
        self._failure = failure
        self._log_notice(str(failure))
        self._stop_within(self._spec["grace_seconds"])

    def _outcome(self) -> tuple[int, str]:
        """Return the attempt's exit code and message, from the first container that failed."""
        if self._failure:
            return self._failure.exit_code, str(self._failure)
        for runner in self._non_sidecars:
            if runner.exit_code is None:
                return _TERMINATED, f"stopped before {runner.label} started"
            killed = self._killed and not runner.out_of_memory
            if killed and runner.exit_code == 128 + signal.SIGKILL:
                return runner.exit_code, "killed at the end of its grace period"
            if runner.exit_code:
                return runner.exit_code, f"{runner.label} ended with {runner.exit_description}"
        return 0, ""

    def _working_dir_note(self) -> str:
        return next((each.working_dir_note for each in self._runners if each.working_dir_note), "")

    def _save_progress(self) -> None:
        """Write progress.json, and wake the agent if there is a message."""
        progress = Progress(
            supervisor_pid=os.getpid(),
            began=self._started_at,
            updated=time.time(),
            restarts=self._restarts,
            message=self._message,
        )
        # A full disk stops no pod, and the FIFO fills up while no agent reads it.
        with contextlib.suppress(OSError):
            write_json(self._attempt_dir.progress, progress, durable=False)
            if self._message:
                os.write(self._alive, b".")

    def _chown_to_account(self) -> None:
        """Give the pod's account its scratch directory and its output pipe."""
        if account := self._spec["account"]:
            try:
                os.chown(self._spec["scratch"], account["uid"], account["gid"])
                if sys.platform == "linux":
                    # Writing to /dev/stdout opens the pipe anew.
                    os.fchown(self._output_writer, account["uid"], account["gid"])
            except OSError as error:
                why = f"this node's agent cannot run pods as {account['name']}: {error.strerror}"
                self._fail(StartError(why))

    def _open_output_file(self) -> None:
        """Open the pod's `output_path`, if it has one, with the account's rights."""
        if path := self._spec["output_path"]:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
                with acting_as(self._spec["account"]):
                    self._output_file = os.open(path, flags, 0o666)
            except OSError as error:
                user = f" as {account['name']}" if (account := self._spec["account"]) else ""
                why = f"cannot open the output file {path} on this node{user}: {error.strerror}"
                self._fail(StartError(why))

    def _drain_output(self) -> None:
        if data := _drain(self._output_reader):
            self._write_output(data)

    def _log_notice(self, text: str) -> None:
        """Add a line of Podyard's own to the output, after what the pod has written so far."""
        self._drain_output()
        self._write_output(self._log.format_notice(text))

    def _write_output(self, data: bytes) -> None:
        """Write to the log and to the output file. An output file that fails is given up."""
        self._log.write(data)
        try:
            while data and self._output_file is not None:
                # Root's writes would pass quotas, and leave a file its set-user-id bit.
                with acting_as(self._spec["account"]):
                    data = data[os.write(self._output_file, data) :]
        except OSError as error:
            self._output_file = None
            path = self._spec["output_path"]
            self._log.write(self._log.format_notice(f"stopped writing to {path}: {error.strerror}"))


def _drain(descriptor: int) -> bytes:
    """Read what a pipe holds, without blocking."""
    try:
        return os.read(descriptor, _PIPE_BYTES)
    except BlockingIOError:
        return b""


def _become_subreaper() -> None:
    """Become the parent of the pod's orphaned processes, on Linux.

    In a container, process 1 may never reap them, and their groups would never be empty.
    """
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main(attempt_path: str, log_path: str, alive: str, orders: str) -> None:
    """Run the attempt in a directory, and write its result there.

    `alive` and `orders` are the inherited descriptors of the directory's FIFOs.
    """
    attempt_dir = AttemptDir(Path(attempt_path))
    spec = attempt_dir.read_spec()
    if spec is None:
        sys.exit(f"{attempt_dir.spec} is missing")
    attempt_dir.unstarted.unlink()
    sync_directory(attempt_dir.path)
    _become_subreaper()
    result = Supervisor(spec, attempt_dir, LogWriter(Path(log_path)), int(alive), int(orders)).run()
    # On a full disk, keep trying for as long as the directory exists.
    while attempt_dir.path.exists():
        try:
            write_json(attempt_dir.result, result)
            return
        except OSError:
            time.sleep(1)
