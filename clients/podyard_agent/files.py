"""JSON files that a reader sees whole or not at all."""

import fcntl
import json
import os
import sys
from pathlib import Path
from typing import Any


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    """Replace a JSON file atomically. A durable one also outlives a loss of power from then on."""
    draft = path.with_suffix(".draft")
    with draft.open("w", encoding="ascii") as file:
        json.dump(value, file)
        if durable:
            file.flush()
            _sync(file.fileno())
    draft.replace(path)
    if durable:
        sync_directory(path.parent)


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
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        # There fsync stops at the drive's cache, and not every filesystem offers more.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError:
            os.fsync(descriptor)
    else:
        os.fsync(descriptor)
