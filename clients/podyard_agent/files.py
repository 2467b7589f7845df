"""Writes that outlive a crash, and reads that never wait."""

import fcntl
import json
import os
import sys
from pathlib import Path
from typing import Any

_SECTOR_BYTES = 512
_PIPE_BYTES = 2**20  # the most that a pipe holds


def write_json(path: Path, value: object) -> None:
    """Replace a JSON file atomically, so that it outlives a loss of power from then on."""
    draft = path.with_suffix(".draft")
    with draft.open("w", encoding="ascii") as file:
        json.dump(value, file)
        file.flush()
        sync_data(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)


def overwrite_json(path: Path, value: object) -> None:
    """As `write_json`, for a value that is small and changes often. It needs no room on the disk.

    A disk writes one sector whole or not at all.
    """
    data = json.dumps(value).encode().ljust(_SECTOR_BYTES)
    if len(data) > _SECTOR_BYTES or not path.exists():
        write_json(path, value)
        return
    with path.open("r+b", buffering=0) as file:
        file.write(data.ljust(os.fstat(file.fileno()).st_size))
        sync_data(file.fileno())


def read_json(path: Path) -> Any:
    """Read a JSON file, or return None if there is none. Raises ValueError if it is damaged."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise ValueError(f"{path} is damaged") from None


def sync_directory(path: Path) -> None:
    """Make a directory's entries durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_data(descriptor)
    finally:
        os.close(descriptor)


def sync_data(descriptor: int) -> None:
    """Make what a file holds durable."""
    if sys.platform == "darwin":
        # There fsync stops at the drive's cache, and not every filesystem offers more.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            os.fsync(descriptor)
    else:
        os.fdatasync(descriptor)


def read_available(pipe: int) -> bytes:
    """Read what a non-blocking pipe holds."""
    try:
        return os.read(pipe, _PIPE_BYTES)
    except BlockingIOError:
        return b""
