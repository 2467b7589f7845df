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
from typing import Literal, NotRequired, TypedDict

from podyard_agent.files import read_json

PEERS_FILE = "peers"


class Account(TypedDict):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str


class CgroupPlan(TypedDict):
    # Version 2.
    unified: bool
    # Both by controller. Limits are in bytes and millicores.
    folders: dict[str, str]
    limits: dict[str, int]


class Client(TypedDict):
    """Podman's command, or else Docker's."""

    podman: bool
    program: str
    env: dict[str, str]


class ImagePlan(TypedDict):
    client: Client
    # The runtime's name for the container. No other has it.
    container: str
    # The image as the pod names it, as the runtime may have it, and as it is pulled.
    image: str
    local_names: list[str]
    source: str
    # What goes before the image in the call that creates the container, and what after.
    options: list[str]
    arguments: list[str]
    # Empty for the image's own.
    working_dir: str
    # The environment: what fits on a line of a file, and what Podman must pass as a secret.
    variables: dict[str, str]
    secrets: dict[str, str]


class Command(TypedDict):
    name: str
    role: Literal["init", "sidecar", "main"]
    argv: list[str]
    working_dir: str
    env: dict[str, str]
    # As the pod spells it.
    memory_limit: NotRequired[str]
    cgroup: NotRequired[CgroupPlan]
    # With this, `argv`, `working_dir` and `env` are unused.
    image: NotRequired[ImagePlan]


class Plan(TypedDict):
    uid: str
    number: int
    namespace: str
    name: str
    commands: list[Command]
    restart_policy: str
    grace_seconds: int
    output_path: str
    # None for the agent's own user.
    account: Account | None
    scratch: str
    # For a member of a gang: the lines of PEERS_FILE, which lies beside its scratch folder.
    peers: list[str] | None
    # The scratch folder may stand in for a working folder that the account cannot enter.
    movable: bool
    # If it is at-most-once: when to kill it, on the lease's clock.
    deadline: float | None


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


class AttemptFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = path / "plan.json"
        self.unstarted = path / "unstarted"
        self.progress = path / "progress.json"
        self.result = path / "result.json"
        self.alive = path / "alive"
        self.orders = path / "orders"
        self.scratch = path / "scratch"
        self.outside = path / "outside"

    def read_plan(self) -> Plan | None:
        plan: Plan | None = read_json(self.plan)
        return plan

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
