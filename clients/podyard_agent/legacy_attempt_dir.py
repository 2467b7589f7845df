"""Reads the directory that an agent of release 0.1.0 made for each attempt, to adopt the attempt.

That release had a supervisor for each attempt, with files in place of a record:

    alive, orders  as in `supervisor_dir`, but a notice is any byte, and orders name no record
    plan.json      the launch spec; durable before the supervisor starts
    unstarted      made before the spec; the supervisor removes it durably before any command
    progress.json  the supervisor's pid, which is also the commands' session, and their restarts
    result.json    how the attempt ended; durable before the supervisor exits
    scratch/       and whatever else is now in the attempt's work directory
"""

from pathlib import Path
from typing import Any

from podyard_agent.files import read_json
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.record import Status
from podyard_agent.supervisor_dir import SupervisorDir


class LegacyAttemptDir(SupervisorDir):
    """Such a directory, as a supervisor's directory and as its only record."""

    name = ""

    def may_have_run(self) -> bool:
        """Whether a command of the attempt may have started. If not, none ever will."""
        # In this order: without a supervisor, the mark no longer changes.
        return self.is_alive() or not (self.path / "unstarted").exists()

    def read_pid(self) -> int:
        if progress := _read_unless_damaged(self.path / "progress.json"):
            return int(progress["supervisor_pid"])
        raise ValueError("the supervisor has recorded no progress")

    def read_spec(self) -> LaunchSpec | None:
        """Return the launch spec, or None if there is none. Raises ValueError if it is damaged."""
        spec: LaunchSpec | None = read_json(self.path / "plan.json")
        return spec

    def read_status(self, spec: LaunchSpec) -> Status | None:
        progress = _read_unless_damaged(self.path / "progress.json")
        result = _read_unless_damaged(self.path / "result.json")
        if not (latest := result or progress):
            return None
        status = Status(sessions=[], restarts=latest["restarts"], message=latest["message"])
        if progress:
            session = progress["supervisor_pid"], progress["began"], progress["updated"]
            status["sessions"].append(session)
        if result:
            status["result"] = result
        return status

    def clear(self) -> None:
        (self.path / "plan.json").unlink(missing_ok=True)


def _read_unless_damaged(path: Path) -> Any:
    try:
        return read_json(path)
    except ValueError:  # a loss of power can leave a file empty
        return None
