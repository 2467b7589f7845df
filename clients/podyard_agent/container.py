"""One command of a pod, run in a process group of its own."""

import contextlib
import os
import signal
import subprocess
import time

from podyard_agent.accounts import acting_as
from podyard_agent.cgroup import Cgroup
from podyard_agent.deadline import Tripwire
from podyard_agent.folder import Command, Plan

_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 300.0
# A run that lasts this long starts the backoff afresh.
_HEALTHY_SECONDS = 600.0


class CannotStart(Exception):
    def __init__(self, message: str, exit_code: int = 126) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def exit_code_of(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


class Container:
    def __init__(self, command: Command, plan: Plan) -> None:
        self._command = command
        self._plan = plan
        self._account = plan["account"]
        self._as = f" as {self._account['name']}" if self._account else ""
        self._tripwire: Tripwire | None = None
        # Why it runs in the scratch folder, if it was to run elsewhere.
        self.moved = ""
        self.role = command["role"]
        self.label = f"container {command['name']}" if command["name"] else "the command"
        self.process: subprocess.Popen[bytes] | None = None
        # The process group, for as long as it may have members.
        self.group: int | None = None
        # Of the latest run that has ended.
        self.exit_code: int | None = None
        # When to start it, on the monotonic clock; None while it runs and once it is done.
        self.due: float | None = 0.0
        self.terminated = False
        self.out_of_memory = False
        # A run from an image has steps before and after its command. These tell of them: that the
        # command has yet to start or has exited, what to pass on, why it could not start, and
        # that the runtime may still have the container.
        self.starting = self.ending = False
        self.news = ""
        self.failure: CannotStart | None = None
        self.may_remain = False
        self._cgroup = Cgroup(command["cgroup"]) if "cgroup" in command else None
        self._earlier_oom_kills = 0
        self._started = 0.0
        self._backoff = _FIRST_BACKOFF

    @property
    def done(self) -> bool:
        return self.due is None and self.group is None

    @property
    def holds_up_the_next(self) -> bool:
        """Whether, as a sidecar, it has yet to start for the first time."""
        return False

    @property
    def how_it_ended(self) -> str:
        text = f"exit code {self.exit_code}"
        if not (self.out_of_memory and self.exit_code):
            return text
        limit = self._command.get("memory_limit")
        return f"{text} (OOMKilled: out of memory{f', with a limit of {limit}' if limit else ''})"

    def start(self, output: int) -> None:
        argv = self._command["argv"]
        self.due = None
        self._make_cgroup()
        # Popen would enter the folder as root.
        env = self._command["env"] | {"PWD": self._enter()}
        if self._tripwire:
            self._tripwire.trip()
        self._tripwire = None if self._plan["deadline"] is None else Tripwire()
        try:
            self.process = subprocess.Popen(
                argv,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
                preexec_fn=self._before_exec,
            )
        except subprocess.SubprocessError:
            why = f"this node's agent may not run {argv[0]!r}{self._as}"
            raise CannotStart(why + (" in a cgroup" if self._cgroup else "")) from None
        except OSError as error:
            if isinstance(error, FileNotFoundError) or not self._may_exist(argv[0], env):
                why = f"cannot run {argv[0]!r}: no such program (or interpreter) on this node"
                raise CannotStart(why + self._as, 127) from None
            raise CannotStart(f"cannot run {argv[0]!r}{self._as}: {error.strerror}") from None
        finally:
            os.chdir("/")
        self.group = self.process.pid
        self._started = time.monotonic()

    def _make_cgroup(self) -> None:
        if self._cgroup:
            try:
                self._cgroup.create()
            except OSError as error:
                why = f"cannot set the limits of {self.label} on this node: {error.strerror}"
                raise CannotStart(why) from None
            self._earlier_oom_kills = self._cgroup.oom_kills()

    def _before_exec(self) -> None:
        """In the child. Joining the cgroup takes the rights that it then gives up."""
        if self._cgroup:
            self._cgroup.join()
        if account := self._account:
            os.setgroups(account["groups"])
            os.setregid(account["gid"], account["gid"])
            os.setreuid(account["uid"], account["uid"])
        if self._tripwire:
            self._tripwire.arm()

    def _enter(self) -> str:
        folder = self._command["working_dir"]
        with acting_as(self._account):
            try:
                os.chdir(folder)
            except OSError as error:
                why = f"cannot enter the working folder {folder} on this node{self._as}"
                if not (self._plan["movable"] and isinstance(error, PermissionError)):
                    raise CannotStart(f"{why}: {error.strerror}") from None
                self.moved = f"started in a scratch folder, since it {why}"
                os.chdir(folder := self._plan["scratch"])
        return folder

    def _may_exist(self, program: str, env: dict[str, str]) -> bool:
        """A closed folder in PATH makes the search for a missing program end in a refusal."""
        places = (os.path.join(each, program) for each in os.get_exec_path(env))
        with acting_as(self._account):
            return "/" in program or any(map(os.path.exists, places))

    def reaped(self, pid: int, status: int) -> bool:
        """Take a child's wait status. True if that ends a run of this container."""
        if self.process is None or self.process.pid != pid:
            return False
        self.process.returncode = self.exit_code = exit_code_of(status)
        self.process = None
        if self._cgroup:
            self.out_of_memory = self._cgroup.oom_kills() > self._earlier_oom_kills
        return True

    def restart_later(self) -> float:
        """Returns the delay."""
        now = time.monotonic()
        if now - self._started >= _HEALTHY_SECONDS:
            self._backoff = _FIRST_BACKOFF
        delay, self._backoff = self._backoff, min(2 * self._backoff, _LONGEST_BACKOFF)
        self.due = now + delay
        return delay

    def terminate(self) -> None:
        self.due = None
        if not self.terminated:
            self.terminated = True
            self._signal(signal.SIGTERM)
            # A stopped process cannot act on SIGTERM.
            self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self.due = None
        self._signal(signal.SIGKILL)
        if self._cgroup:
            self._cgroup.kill()
        if self.process is None:
            self.group = None
        else:
            # It may have left its group.
            with contextlib.suppress(PermissionError):
                os.kill(self.process.pid, signal.SIGKILL)

    def release(self) -> None:
        """At the attempt's end. A cgroup whose members are slow to die is left to the agent."""
        if self._cgroup:
            self._cgroup.kill()
            self._cgroup.remove()

    def check_group(self) -> None:
        if self.process is None and not self._signal(0):
            self.group = None

    def _signal(self, number: int) -> bool:
        if self.group is None:
            return False
        try:
            os.killpg(self.group, number)
        except (ProcessLookupError, PermissionError):
            # macOS denies permission for a group of zombies.
            return False
        return True
