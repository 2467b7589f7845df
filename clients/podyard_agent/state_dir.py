"""The agent's state directory, which messages and the manual call its state folder.

    lock           held by the one agent that uses the directory
    identity.json  the node's name and the instance id
    position.json  the latest point that the agent has seen of the server's history
    attempts/      a directory for each attempt, until the server has acknowledged its end
    logs/          a directory for each attempt, for as long as there is room
    trash/         what is about to be removed

Every method that touches the disk blocks.
"""

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from urllib.parse import quote

import filelock

from podyard.v1.meta_pb2 import Position
from podyard_agent.attempt_dir import AttemptDir
from podyard_agent.errors import AgentError
from podyard_agent.files import read_json, sync_directory, write_json
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.logs import log_size
from podyard_agent.supervisor_client import may_have_run

KEPT_LOGS = 1000
KEPT_LOG_BYTES = 2**30

_BEFORE_IDENTITY = {"lock", "identity.draft", "lost+found"}


class StateDir:
    """The files from which the next agent takes over this one's identity, attempts and logs.

    Invariants:
    - From `open` to `close` it holds the lock, so no other agent uses the directory.
    - A directory belongs to the node that it was first opened for.
    - Only the logs in `_old_logs` are dropped for room, and those are of forgotten attempts.
    - An attempt's directory or log is removed by a rename into the trash, so it goes whole.
    """

    def __init__(self, path: Path, node_name: str) -> None:
        self.path = path
        self.node_name = node_name
        self.instance_id = ""
        self.position: Position | None = None
        # The attempts that the directory held when it was opened.
        self.recovered: list[LaunchSpec] = []
        self._identity = path / "identity.json"
        self._position = path / "position.json"
        self._attempts = path / "attempts"
        self._logs = path / "logs"
        self._trash = path / "trash"
        self._lock = filelock.FileLock(path / "lock", blocking=False, thread_local=False)
        # The sizes of the logs of forgotten attempts, oldest first.
        self._old_logs: dict[str, int] = {}

    def open(self) -> None:
        """Lock the directory and read it. Raises AgentError."""
        try:
            self._lock_and_identify()
            self._load()
        except filelock.Timeout:
            raise AgentError(
                f"another agent is using {self.path}; stop it, or give this one another --name "
                "and state folder"
            ) from None
        except OSError as error:
            raise AgentError(
                f"cannot use the state folder {self.path}: {error.strerror}; "
                "choose another with --state-dir"
            ) from None
        except (KeyError, TypeError, ValueError) as error:
            raise AgentError(
                f"cannot read the state folder {self.path} ({error}); remove it to start afresh, "
                "once its pods have stopped"
            ) from None

    def close(self) -> None:
        self._lock.release()

    def attempt(self, uid: str, number: int) -> AttemptDir:
        return AttemptDir(self._attempts / _directory_name(uid, number))

    def attempts(self) -> list[AttemptDir]:
        return [AttemptDir(path) for path in self._attempts.iterdir() if path.is_dir()]

    def log(self, uid: str, number: int) -> Path:
        """Return the directory of an attempt's log."""
        return self._logs / _directory_name(uid, number)

    def save_position(self, position: Position) -> None:
        write_json(self._position, {"term": position.term, "revision": position.revision})

    def forget(self, uid: str, number: int) -> None:
        """Drop an attempt's record, and the oldest logs if there are too many. One call at a time.

        If a crash undoes this, the attempt's end is reported again, which is harmless.
        """
        self._move_to_trash(self.attempt(uid, number).path)
        self._retain_log(self.log(uid, number))

    def empty_trash(self) -> None:
        """Delete what is in the trash, with any scratch directory that lies outside."""
        for path in self._trash.iterdir():
            if (link := AttemptDir(path).outside).is_symlink():
                shutil.rmtree(link.readlink(), ignore_errors=True)
            shutil.rmtree(path, ignore_errors=True)
            if path.exists():
                _make_writable(path)
                shutil.rmtree(path, ignore_errors=True)

    def _lock_and_identify(self) -> None:
        """Create and lock the directory, and read or create the agent's identity."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The agent removes what it finds in its directory, so it takes over no one else's.
        if set(os.listdir(self.path)) - _BEFORE_IDENTITY and not self._identity.exists():
            raise AgentError(
                f"{self.path} holds files that are not an agent's; "
                "give --state-dir a new or empty folder"
            )
        self.path.chmod(0o700)
        self._lock.acquire()
        identity = read_json(self._identity)
        if identity is None:
            identity = {"node_name": self.node_name, "instance_id": uuid.uuid4().hex}
            write_json(self._identity, identity)
            sync_directory(self.path.parent)
        if (owner := identity["node_name"]) != self.node_name:
            raise AgentError(
                f"{self.path} belongs to node {owner}, not {self.node_name}; "
                f"use --name {owner}, or another --state-dir"
            )
        self.instance_id = identity["instance_id"]

    def _load(self) -> None:
        """Read the position, recover the attempts that may have run, and index the old logs."""
        for path in (self._attempts, self._logs, self._trash):
            path.mkdir(exist_ok=True)
        sync_directory(self.path)
        if position := read_json(self._position):
            self.position = Position(term=position["term"], revision=position["revision"])
        for attempt_dir in self.attempts():
            if may_have_run(attempt_dir) and (spec := attempt_dir.read_spec()):
                self.recovered.append(spec)
            else:
                # The server sends its Bind again.
                self._move_to_trash(self._logs / attempt_dir.path.name)
                self._move_to_trash(attempt_dir.path)
        held = {_directory_name(spec["uid"], spec["number"]) for spec in self.recovered}
        logs = filter(Path.is_dir, self._logs.iterdir())
        for path in sorted(logs, key=lambda path: path.stat().st_mtime):
            if path.name not in held:
                self._retain_log(path, touch=False)

    def _retain_log(self, log: Path, *, touch: bool = True) -> None:
        """Count a log among the old ones, and drop the oldest while there are too many."""
        with contextlib.suppress(FileNotFoundError):
            self._old_logs[log.name] = log_size(log)
            if touch:
                # The next agent orders the logs by this time.
                os.utime(log)
        while len(self._old_logs) > KEPT_LOGS or sum(self._old_logs.values()) > KEPT_LOG_BYTES:
            oldest = next(iter(self._old_logs))
            del self._old_logs[oldest]
            self._move_to_trash(self._logs / oldest)

    def _move_to_trash(self, path: Path) -> None:
        """Rename a path into the trash. That is atomic and quick, however large it has grown."""
        with contextlib.suppress(FileNotFoundError):
            path.rename(self._trash / uuid.uuid4().hex)


def _directory_name(uid: str, number: int) -> str:
    return f"{quote(uid, safe='')}-{number}"


def _make_writable(top: Path) -> None:
    """Make every directory below `top` writable, since build tools leave read-only ones behind."""
    for parent, directories, _ in os.walk(top):
        for name in directories:
            path = Path(parent, name)
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
