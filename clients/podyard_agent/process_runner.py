"""Runs one of a pod's containers as a plain process, in a session of its own."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from typing import Any

from podyard_agent.accounts import acting_as
from podyard_agent.cgroup import Cgroup
from podyard_agent.deadline import KillPipe
from podyard_agent.launch_spec import CommandSpec, LaunchSpec
from podyard_agent.record import MOST_SESSIONS, Usage

_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 300.0
# A run that lasts this long starts the backoff afresh.
_HEALTHY_SECONDS = 600.0
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class StartError(Exception):
    """A container could not be started. That ends the attempt, with `exit_code`."""

    def __init__(self, message: str, exit_code: int = 126) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def exit_code_of(status: int) -> int:
    """Convert a wait status to an exit code, which is 128 + N for signal N."""
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


class ProcessRunner:
    """Starts, signals and restarts one container's command, as the supervisor directs.

    It is also the base of ContainerRunner, so the supervisor drives both kinds alike. A runner is
    waiting while `start_at` is set, then running, and then `done`. `schedule_restart` makes it wait
    again.

    Invariants:
    - `process` is set from a start until the supervisor has reaped that process.
    - `terminate` and `kill` cancel any start that is scheduled.
    - `terminated` is never unset, so a runner gets SIGTERM once.
    """

    def __init__(self, command: CommandSpec, spec: LaunchSpec) -> None:
        self._command = command
        self._spec = spec
        self._account = spec["account"]
        self._as_user = f" as {self._account['name']}" if self._account else ""
        self._kill_pipe: KillPipe | None = None
        # Why it runs in the scratch directory, if it was to run elsewhere.
        self.working_dir_note = ""
        self.role = command["role"]
        self.label = f"container {command['name']}" if command["name"] else "the command"
        self.process: subprocess.Popen[bytes] | None = None
        # The process group, for as long as it may have members.
        self.group: int | None = None
        # The exit code of the latest run that has ended.
        self.exit_code: int | None = None
        # When to start it, on the monotonic clock; None while it runs and once it is done.
        self.start_at: float | None = 0.0
        self.terminated = False
        self.out_of_memory = False
        # Each run's session, and between which times it was known to be that run's.
        self.sessions: list[tuple[int, float, float]] = []
        # What its runs have used, if that is known.
        self.usage: Usage | None = None
        # Only a ContainerRunner sets the next five: its runs have steps around the command.
        # The run has begun, and its command has yet to start.
        self.starting = False
        # The command has exited.
        self.cleaning_up = False
        # A message for the supervisor to publish, such as that an image is being pulled.
        self.status_message = ""
        # Why the command could not start.
        self.failure: StartError | None = None
        # The runtime may still have the container.
        self.needs_removal = False
        self._cgroup = Cgroup(command["cgroup"]) if "cgroup" in command else None
        self._earlier_oom_kills = 0
        self._started_at = 0.0
        self._backoff = _FIRST_BACKOFF

    @property
    def done(self) -> bool:
        """Whether nothing of the container runs, and no start is scheduled."""
        return self.start_at is None and self.group is None

    def pids(self) -> list[int]:
        """Its children of the supervisor that have yet to be reaped."""
        return [self.process.pid] if self.process else []

    @property
    def blocks_later_containers(self) -> bool:
        """Whether the container, as a sidecar, has yet to start for the first time."""
        return False

    @property
    def exit_description(self) -> str:
        """How the latest run ended, for messages."""
        text = f"exit code {self.exit_code}"
        if not self.out_of_memory:
            return text
        if limit := self._command.get("memory_limit"):
            return f"{text} (OOMKilled: out of memory, with a limit of {limit})"
        return f"{text} (OOMKilled: out of memory)"

    def start(self, output: int) -> None:
        """Start a run, with stdout and stderr on the descriptor `output`. Raises StartError."""
        argv = self._command["argv"]
        self.start_at = None
        self._make_cgroup()
        if self._kill_pipe:
            self._kill_pipe.close()
        self._kill_pipe = None if self._spec["deadline"] is None else KillPipe()
        try:
            # Popen would enter the directory as root.
            with acting_as(self._account):
                env = self._command["env"] | {"PWD": self._enter_working_dir()}
                program = _find_program(argv[0], env)
            self.process = subprocess.Popen(
                argv,
                executable=program,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._child_settings(),
            )
        except subprocess.SubprocessError:
            why = f"this node's agent may not run {argv[0]!r}{self._as_user}"
            raise StartError(why + (" in a cgroup" if self._cgroup else "")) from None
        except OSError as error:
            raise self._exec_error(error) from None
        finally:
            os.chdir("/")
        self.group = self.process.pid
        self._started_at = time.monotonic()
        self._note_session(self.process.pid)

    def _note_session(self, pid: int) -> None:
        now = round(time.time(), 1)
        self.sessions = [*self.sessions[1 - MOST_SESSIONS :], (pid, now, now)]

    def _end_session(self) -> None:
        """Note that the latest session's leader has just been reaped, so its id may be reused."""
        session, first, _ = self.sessions.pop()
        self.sessions.append((session, first, round(time.time(), 1)))

    def _exec_error(self, error: OSError) -> StartError:
        what = f"cannot run {self._command['argv'][0]!r}"
        if error.errno == errno.ENOENT:
            why = f"{what}: no such program (or interpreter) on this node{self._as_user}"
            return StartError(why, 127)
        if error.errno == errno.E2BIG:
            sizes = {f"the variable {k}": len(v.encode()) for k, v in self._command["env"].items()}
            sizes["an argument"] = max(len(each.encode()) for each in self._command["argv"])
            longest = max(sizes, key=sizes.__getitem__)
            return StartError(
                f"{what}: its arguments and variables are too long for this node, where {longest} "
                f"has {sizes[longest]:,} bytes; Linux allows 128 KiB for each"
            )
        return StartError(f"{what}{self._as_user}: {error.strerror}")

    def _child_settings(self) -> dict[str, Any]:
        """What Popen must do before the exec. Running Python there makes a start much slower."""
        if self._cgroup or self._kill_pipe:
            return {"preexec_fn": self._before_exec}
        if account := self._account:
            return {
                "user": account["uid"],
                "group": account["gid"],
                "extra_groups": account["groups"],
            }
        return {}

    def _make_cgroup(self) -> None:
        if self._cgroup:
            try:
                self._cgroup.create()
            except OSError as error:
                why = f"cannot set the limits of {self.label} on this node: {error.strerror}"
                raise StartError(why) from None
            self._earlier_oom_kills = self._cgroup.oom_kills()

    def _before_exec(self) -> None:
        """In the child: join the cgroup, change to the pod's account, and arm the kill pipe.

        Joining the cgroup takes the rights that the child then gives up.
        """
        if self._cgroup:
            self._cgroup.join()
        if account := self._account:
            os.setgroups(account["groups"])
            os.setregid(account["gid"], account["gid"])
            os.setreuid(account["uid"], account["uid"])
        if self._kill_pipe:
            self._kill_pipe.arm()

    def _enter_working_dir(self) -> str:
        """Enter the working directory, and return the one entered."""
        working_dir = self._command["working_dir"]
        try:
            os.chdir(working_dir)
        except OSError as error:
            why = f"cannot enter the working folder {working_dir} on this node{self._as_user}"
            if not (self._spec["movable"] and isinstance(error, PermissionError)):
                raise StartError(f"{why}: {error.strerror}") from None
            self.working_dir_note = f"started in a scratch folder, since it {why}"
            working_dir = self._spec["scratch"]
            os.chdir(working_dir)
        return working_dir

    def handle_child_exit(self, pid: int, status: int, used: resource.struct_rusage) -> bool:
        """Take the wait status of one of `pids`. Return True if that ends a run."""
        assert self.process
        self.process.returncode = self.exit_code = exit_code_of(status)
        self.process = None
        self._end_session()
        usage = self.usage = self.usage or Usage(cpu_seconds=0, peak_memory_bytes=0)
        usage["cpu_seconds"] += used.ru_utime + used.ru_stime
        usage["peak_memory_bytes"] = max(usage["peak_memory_bytes"], used.ru_maxrss * _MAXRSS_BYTES)
        if self._cgroup:
            self.out_of_memory = self._cgroup.oom_kills() > self._earlier_oom_kills
        return True

    def schedule_restart(self) -> float:
        """Schedule the next start with exponential backoff, and return the delay."""
        now = time.monotonic()
        if now - self._started_at >= _HEALTHY_SECONDS:
            self._backoff = _FIRST_BACKOFF
        delay = self._backoff
        self._backoff = min(2 * delay, _LONGEST_BACKOFF)
        self.start_at = now + delay
        return delay

    def terminate(self) -> None:
        """Ask the container to stop with SIGTERM, unless it was asked already."""
        self.start_at = None
        if not self.terminated:
            self.terminated = True
            self._signal(signal.SIGTERM)
            # A stopped process cannot act on SIGTERM.
            self._signal(signal.SIGCONT)

    def kill(self) -> None:
        """Kill whatever runs of the container."""
        self.start_at = None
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
        """Empty and remove the cgroup, at the attempt's end.

        A cgroup whose members are slow to die is left to the agent.
        """
        if self._kill_pipe:
            self._kill_pipe.close()
        if self._cgroup:
            self._cgroup.kill()
            self._cgroup.remove()

    def poll(self) -> None:
        """Make progress with stopping: note whether the process group has become empty."""
        if self.process is None and not self._signal(0):
            self.group = None

    def _signal(self, number: int) -> bool:
        """Signal the process group. Return False if it has no member that can be signalled."""
        if self.group is None:
            return False
        try:
            os.killpg(self.group, number)
        except (ProcessLookupError, PermissionError):
            # macOS denies permission for a group of zombies.
            return False
        return True


def _find_program(name: str, env: dict[str, str]) -> str:
    """The file that a command's name stands for, with this process's rights. Raises OSError.

    Popen's own search gives the error of the first directory in PATH that it may not read.
    """
    if "/" in name:
        return name
    paths = (os.path.join(each or ".", name) for each in os.get_exec_path(env))
    first_file = ""
    for path in filter(os.path.isfile, paths):
        if os.access(path, os.X_OK, effective_ids=True):
            return path
        first_file = first_file or path
    if not first_file:
        raise FileNotFoundError(errno.ENOENT, name)
    return first_file
