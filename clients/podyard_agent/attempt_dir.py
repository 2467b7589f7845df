"""An attempt's directory, through which the agent and the attempt's supervisor talk.

    plan.json      the launch spec; durable before the supervisor starts
    unstarted      made before the spec; the supervisor removes it durably before any command
    progress.json  who supervises the attempt; written before each command starts
    result.json    how the attempt ended; durable before the supervisor exits
    alive          a FIFO that only the supervisor holds open for writing, so that a reader meets
                   the end of the file exactly when it is gone. A byte on it means new progress.
    orders         a FIFO to the supervisor. Each line is "stop SECONDS", with a grace period, or
                   "until MOMENT", with an at-most-once attempt's new deadline.
    scratch/       the default working directory of a pod that runs as the agent's own user
    peers          beside a gang member's scratch directory: each rank's address, one to a line
    outside        for a pod of another user: a link to the parent of its scratch directory
    podyard-*/     for a container with an image: the input and output of its runtime's client

Neither side needs the other's pid, so the reuse of pids cannot mislead them.

An agent that starts reads an attempt's state from these files:

    `alive` has a writer           supervised: adopt it, and wait for the supervisor to exit
    no writer, `unstarted` exists  never ran: discard it, and the server sends its Bind again
    no writer, result.json exists  ended: adopt it, and report the result
    no writer, neither file        its supervisor died: kill what is left, and report it lost

Supervisors keep running while the agent is upgraded, so the file names, the JSON keys and the lines
on `orders` are a stored format and must not change.
"""

from pathlib import Path
from typing import NotRequired, TypedDict

from podyard_agent.files import read_json
from podyard_agent.launch_spec import LaunchSpec

PEERS_FILE = "peers"


class Progress(TypedDict):
    """The content of progress.json: what a supervisor reports while the attempt runs."""

    # Also the id of the session in which the commands run.
    supervisor_pid: int
    # When the supervisor began and when it last wrote this, in seconds since the epoch.
    began: float
    updated: float
    restarts: int
    message: str


class Result(TypedDict):
    """The content of result.json: how the attempt ended."""

    exit_code: int
    # Stopped on the agent's order.
    signalled: bool
    # Stopped by a signal to the supervisor, as when the machine shuts down.
    interrupted: bool
    # Stopped because its lease was running out.
    lapsed: bool
    # The runtime may still have one of its containers.
    unremoved: NotRequired[bool]
    # How long the attempt lasted, from the launch spec's `started_at`.
    run_seconds: NotRequired[float]
    restarts: int
    message: str


class AttemptDir:
    """The paths in one attempt's directory, and readers for its JSON files."""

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
        """Return the launch spec, or None if there is none. Raises ValueError if it is damaged."""
        spec: LaunchSpec | None = read_json(self.spec)
        return spec

    def read_progress(self) -> Progress | None:
        """Return the supervisor's progress, or None if the file is missing or damaged."""
        try:
            progress: Progress | None = read_json(self.progress)
        except ValueError:
            # It is not synced, so a loss of power can leave it empty.
            return None
        return progress

    def read_result(self) -> Result | None:
        """Return the attempt's result, or None if the file is missing or damaged."""
        try:
            result: Result | None = read_json(self.result)
        except ValueError:
            return None
        return result
