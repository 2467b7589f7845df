"""The process that runs one attempt, and needs no agent to see it through.

One is started for each attempt, so it and all that it imports use the standard library alone.
"""

import contextlib
import os
import selectors
import signal
import sys
import time
from pathlib import Path

from podyard_agent.accounts import acting_as
from podyard_agent.container import CannotStart, Container
from podyard_agent.deadline import Deadline, kill_children, now
from podyard_agent.files import sync_folder, write_json
from podyard_agent.folder import AttemptFolder, Plan, Progress, Result
from podyard_agent.image_container import ImageContainer
from podyard_agent.logs import LogWriter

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
    def __init__(
        self, plan: Plan, folder: AttemptFolder, log: LogWriter, alive: int, orders: int
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._log = log
        self._alive = alive
        self._orders = orders
        self._containers = [
            ImageContainer(each, plan, folder.path) if "image" in each else Container(each, plan)
            for each in plan["commands"]
        ]
        self._work = [each for each in self._containers if each.role != "sidecar"]
        self._began = time.time()
        self._output, self._commands_output = os.pipe()
        self._copy: int | None = None
        self._signals, wakeup = os.pipe()
        self._selector = selectors.PollSelector()
        for descriptor in (self._output, self._signals, orders):
            self._selector.register(descriptor, selectors.EVENT_READ)
        for descriptor in (self._output, self._signals, wakeup, orders, alive):
            os.set_blocking(descriptor, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_INTERRUPTS):
            signal.signal(number, lambda *_: None)
        # When to kill whatever is left. Once it is set, nothing starts.
        self._deadline: float | None = None
        self._lease = None if plan["deadline"] is None else Deadline(plan["deadline"])
        self._lapsed = False
        self._failure: CannotStart | None = None
        self._signalled = False
        self._interrupted = False
        self._killed = False
        self._restarts = 0
        self._message = ""

    def run(self) -> Result:
        try:
            self._hand_over()
            self._open_copy()
            while self._step():
                self._selector.select(self._patience())
        except Exception as error:
            self._fail(CannotStart(f"the supervisor failed: {error!r}", _SUPERVISOR_FAILED))
            for container in self._containers:
                with contextlib.suppress(OSError):
                    container.kill()
        if self._lease:
            # With no agent to do it, what has left its process group would outlive the lease.
            while kill_children():
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(-1, 0)
            self._lease.lift()
        for container in self._containers:
            container.release()
        self._copy_output()
        exit_code, message = self._outcome()
        return Result(
            exit_code=exit_code,
            signalled=self._signalled,
            interrupted=self._interrupted,
            lapsed=self._lapsed,
            unremoved=any(each.may_remain for each in self._containers),
            restarts=self._restarts,
            message="; ".join(filter(None, (message, self._moved()))),
        )

    def _step(self) -> bool:
        """Act on whatever has happened. False once all is over."""
        # Emptied before reaping, so that a later exit wakes the next step.
        interrupted = any(number in _INTERRUPTS for number in _drain(self._signals))
        self._copy_output()
        if interrupted:
            self._interrupted |= self._deadline is None
            self._stop_within(self._plan["grace_seconds"])
        # Before the orders: a pod that ended by itself was not signalled.
        self._reap()
        for order, number in map(bytes.split, _drain(self._orders).splitlines()):
            if order == b"stop":
                self._signalled |= self._deadline is None and not self._only_tidying()
                self._stop_within(float(number))
            elif self._lease and not self._lapsed:
                self._lease.move_to(float(number))
        self._check_lease()
        if self._deadline is None:
            self._start_due()
        if self._deadline is not None:
            self._wind_down(self._deadline)
        return not all(container.done for container in self._containers)

    def _check_lease(self) -> None:
        if self._lease and now() >= self._lease.stop_at:
            self._lapsed |= self._deadline is None
            self._stop_within(self._lease.kill_at - now())

    def _patience(self) -> float | None:
        if self._deadline is not None:
            left = self._deadline - time.monotonic()
            return left if 0 < left < _POLL_SECONDS else _POLL_SECONDS
        dues = [each.due for each in self._unblocked() if each.due is not None]
        if self._lease:
            dues.append(time.monotonic() + min(self._lease.stop_at - now(), _LEASE_POLL_SECONDS))
        return max(0.0, min(dues) - time.monotonic()) if dues else None

    def _unblocked(self) -> list[Container]:
        """The containers that wait for no init container, and for no sidecar's start."""
        for index, container in enumerate(self._containers):
            if (container.role == "init" and not container.done) or (
                container.role == "sidecar" and container.holds_up_the_next
            ):
                return self._containers[: index + 1]
        return self._containers

    def _start_due(self) -> None:
        for container in self._unblocked():
            if self._failure or container.due is None or container.due > time.monotonic():
                continue
            if container.exit_code is not None:
                self._restarts += 1
                self._message = f"{container.label} was restarted after {container.how_it_ended}"
            self._save_progress()
            self._check_lease()  # The disk may have taken long.
            if self._lapsed:
                return
            try:
                container.start(self._commands_output)
                if container.moved and not self._message:
                    self._message = container.moved
                    self._save_progress()
            except CannotStart as failure:
                self._fail(failure)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                for container in self._containers:
                    if container.reaped(*child):
                        self._exited(container)
                    elif isinstance(container, ImageContainer) and container.starting:
                        self._pass_on_news(container)

    def _pass_on_news(self, container: Container) -> None:
        if container.news:
            self._message, container.news = container.news, ""
            self._say(self._message)
        # Also with no news: its time is the agent's evidence that a client is this attempt's.
        self._save_progress()

    def _exited(self, container: Container) -> None:
        # A shell dies of SIGTERM at once, while the program that it started may be saving its
        # work. So a group that was told to stop keeps its grace period.
        if not container.terminated:
            container.kill()
        if self._deadline is not None:
            return
        if container.failure:
            self._fail(container.failure)
        elif self._runs_again(container):
            delay = container.restart_later()
            ended = f"{container.label} ended with {container.how_it_ended}"
            self._say(f"{ended}; restarting in {delay:g} s")
        elif (container.role == "init" and container.exit_code) or self._work_done():
            self._stop_within(self._plan["grace_seconds"])

    def _runs_again(self, container: Container) -> bool:
        policy = self._plan["restart_policy"]
        if container.role == "sidecar" or (container.role == "main" and policy == "Always"):
            return True
        return bool(container.exit_code) and policy != "Never"

    def _work_done(self) -> bool:
        return all(container.done for container in self._work)

    def _only_tidying(self) -> bool:
        """The work has ended by itself, and its containers are being removed."""
        return all(each.done or (each.ending and not self._runs_again(each)) for each in self._work)

    def _stop_within(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        self._deadline = deadline if self._deadline is None else min(self._deadline, deadline)

    def _wind_down(self, deadline: float) -> None:
        for container in self._work:
            container.terminate()
            container.check_group()
        # Sidecars serve the others to their end.
        if self._work_done():
            for container in self._containers:
                container.terminate()
                container.check_group()
        if time.monotonic() >= deadline:
            self._killed |= any(container.process for container in self._work)
            for container in self._containers:
                container.kill()
            if self._lease:
                kill_children()

    def _fail(self, failure: CannotStart) -> None:
        """No restart policy applies: trying again on this node would fail in the same way."""
        self._failure = failure
        self._say(str(failure))
        self._stop_within(self._plan["grace_seconds"])

    def _outcome(self) -> tuple[int, str]:
        if self._failure:
            return self._failure.exit_code, str(self._failure)
        for container in self._work:
            if container.exit_code is None:
                return _TERMINATED, f"stopped before {container.label} started"
            killed = self._killed and not container.out_of_memory
            if killed and container.exit_code == 128 + signal.SIGKILL:
                return container.exit_code, "killed at the end of its grace period"
            if container.exit_code:
                return container.exit_code, f"{container.label} ended with {container.how_it_ended}"
        return 0, ""

    def _moved(self) -> str:
        return next((each.moved for each in self._containers if each.moved), "")

    def _save_progress(self) -> None:
        progress = Progress(
            supervisor_pid=os.getpid(),
            began=self._began,
            updated=time.time(),
            restarts=self._restarts,
            message=self._message,
        )
        # A full disk stops no pod, and the FIFO fills up while no agent reads it.
        with contextlib.suppress(OSError):
            write_json(self._folder.progress, progress, durable=False)
            if self._message:
                os.write(self._alive, b".")

    def _hand_over(self) -> None:
        if account := self._plan["account"]:
            try:
                os.chown(self._plan["scratch"], account["uid"], account["gid"])
                if sys.platform == "linux":
                    # Writing to /dev/stdout opens the pipe anew.
                    os.fchown(self._commands_output, account["uid"], account["gid"])
            except OSError as error:
                why = f"this node's agent cannot run pods as {account['name']}: {error.strerror}"
                self._fail(CannotStart(why))

    def _open_copy(self) -> None:
        if path := self._plan["output_path"]:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
                with acting_as(self._plan["account"]):
                    self._copy = os.open(path, flags, 0o666)
            except OSError as error:
                user = f" as {account['name']}" if (account := self._plan["account"]) else ""
                why = f"cannot open the output file {path} on this node{user}: {error.strerror}"
                self._fail(CannotStart(why))

    def _copy_output(self) -> None:
        if data := _drain(self._output):
            self._record(data)

    def _say(self, text: str) -> None:
        self._copy_output()
        self._record(self._log.remark(text))

    def _record(self, data: bytes) -> None:
        self._log.write(data)
        try:
            while data and self._copy is not None:
                # Root's writes would pass quotas, and leave a file its set-user-id bit.
                with acting_as(self._plan["account"]):
                    data = data[os.write(self._copy, data) :]
        except OSError as error:
            self._copy = None
            path = self._plan["output_path"]
            self._log.write(self._log.remark(f"stopped writing to {path}: {error.strerror}"))


def _drain(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _PIPE_BYTES)
    except BlockingIOError:
        return b""


def _adopt_orphans() -> None:
    """In a container, process 1 may never reap them, and their groups would never be empty."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main(attempt_path: str, log_path: str, alive: str, orders: str) -> None:
    """`alive` and `orders` are the inherited descriptors of the folder's FIFOs."""
    folder = AttemptFolder(Path(attempt_path))
    plan = folder.read_plan()
    if plan is None:
        sys.exit(f"{folder.plan} is missing")
    folder.unstarted.unlink()
    sync_folder(folder.path)
    _adopt_orphans()
    result = Supervisor(plan, folder, LogWriter(Path(log_path)), int(alive), int(orders)).run()
    # A result outwaits a full disk.
    while folder.path.exists():
        try:
            write_json(folder.result, result)
            return
        except OSError:
            time.sleep(1)
