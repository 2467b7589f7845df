"""An attempt's folder, through which the agent and the attempt's supervisor talk.

    plan.json      what to run; durable before the supervisor starts
    unstarted      made before the plan; the supervisor removes it durably before any command
    progress.json  who supervises it; written before each command starts
    result.json    how it ended; durable before the supervisor exits
    alive          a FIFO that only the supervisor holds open for writing, so that a reader meets
                   the end of the file exactly when it is gone. A byte on it means new progress.
    orders         a FIFO to the supervisor. Each line is "stop SECONDS", with a grace period, or
                   "until MOMENT", with an at-most-once attempt's new deadline.
    scratch/       the default working folder of a pod that runs as the agent's own user
    peers          beside the scratch folder of a gang's member: each rank's address, one to a line
    outside        for a pod of another user: a link to the folder around its scratch
    podyard-*/     for a container with an image: what its runtime's client reads and answers

Neither side needs the other's pid, so the reuse of pids cannot mislead them.
"""

from pathlib import Path
from typing import NotRequired, TypedDict

from podyard_agent.files import read_json
from podyard_agent.launch_spec import LaunchSpec

PEERS_FILE = "peers"


class Progress(TypedDict):
    # Also the id of the session in which the commands run.
    supervisor_pid: int
    # When the supervisor began and when it last wrote this, in seconds since the epoch.
    began: float
    updated: float
    restarts: int
    message: str


class Result(TypedDict):
    exit_code: int
    # Stopped on the agent's order.
    signalled: bool
    # Stopped by a signal to the supervisor, as when the machine shuts down.
    interrupted: bool
    # Stopped because its lease was running out.
    lapsed: bool
    # The runtime may still have one of its containers.
    unremoved: NotRequired[bool]
    restarts: int
    message: str


class AttemptDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec = path / "plan.json"
        self.unstarted = path / "unstarted"
        self.progress = path / "progress.json"
        self.result = path / "result.json"
        self.alive = path / "alive"
        self.orders = path / "orders"
        self.scratch = path / "scratch"
        self.outside = path / "outside"

    def read_spec(self) -> LaunchSpec | None:
        spec: LaunchSpec | None = read_json(self.spec)
        return spec

    def read_progress(self) -> Progress | None:
        try:
            progress: Progress | None = read_json(self.progress)
        except ValueError:
            # It is not synced, so a loss of power can leave it empty.
            return None
        return progress

    def read_result(self) -> Result | None:
        try:
            result: Result | None = read_json(self.result)
        except ValueError:
            return None
        return result
