"""A supervisor's ledger, which makes a batch of starts durable with one sync in place of one each.

After a loss of power, all that matters of a plain attempt is that it may have started: its
processes are gone. So the ledger has a short copy of each record's launch spec, on a line of fixed
length, and only the ledger is synced. This is a stored format.
"""

import contextlib
import os
from pathlib import Path

from podyard_agent.files import sync_data
from podyard_agent.launch_spec import LaunchSpec
from podyard_agent.record import Record, decode, encode

_LINES = 64
_LINE_BYTES = 1024
_KEPT_KEYS = ("uid", "number", "namespace", "name", "owner", "account", "scratch", "work_dir")
# What else the agent reads of a launch spec when it adopts an attempt, and reports it lost.
_OTHER_KEYS = {"commands": (), "peers": None, "deadline": None, "grace_seconds": 0}


class Ledger:
    """Only the agent uses it. Every method blocks, and may raise OSError."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create(self) -> None:
        """Give it its whole size, so that no later write needs room on the disk."""
        self._path.write_bytes(b"\n" * _LINES * _LINE_BYTES)
        self.sync()

    def write(self, record: Record, spec: LaunchSpec) -> None:
        """Give a record to an attempt. That is durable once `sync` has returned."""
        short = {key: value for key, value in spec.items() if key in _KEPT_KEYS}
        line = encode(short | {"started_at": spec["started_at"]})
        has_container = any("image" in each for each in spec["commands"])  # which must be removed
        fits = int(record.name) < _LINES and len(line) <= _LINE_BYTES and not has_container
        record.write_spec(spec, durable=not fits)
        if fits:
            self._write_line(record.name, line)

    def clear(self, name: str) -> None:
        if int(name) < _LINES:
            self._write_line(name, b"\n")

    def sync(self) -> None:
        with self._path.open("rb", buffering=0) as file:
            sync_data(file.fileno())

    def restore(self) -> None:
        """For a supervisor that has died: write the attempts that their records have lost there."""
        with contextlib.suppress(FileNotFoundError):
            data = self._path.read_bytes()
            for number in range(_LINES):
                if short := decode(data[number * _LINE_BYTES :]):
                    record = Record(self._path.with_name(str(number)))
                    held = record.read_spec() if record.path.exists() else None
                    if held is None or held["started_at"] < short["started_at"]:
                        record.write_spec(short | _OTHER_KEYS)

    def _write_line(self, name: str, line: bytes) -> None:
        file = os.open(self._path, os.O_WRONLY)
        try:
            os.pwrite(file, line.ljust(_LINE_BYTES, b"\n"), int(name) * _LINE_BYTES)
        finally:
            os.close(file)
