"""Files, folders and dicts as messages."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from podyard.manifests._errors import FieldError, ManifestError
from podyard.manifests._kinds import Manifest
from podyard.manifests._losses import Losses
from podyard.manifests._objects import collect, convert_one
from podyard.manifests._text import load

Warn = Callable[[str], object]

_SUFFIXES = (".json", ".yaml", ".yml")


def read(path: str | os.PathLike[str], *, warn: Warn | None = None) -> list[Manifest]:
    """The objects in a file, in a folder's .json, .yaml and .yml files by name, or on stdin ("-").

    `warn` gets one line for each field and each kind that a file loses; by default these are
    Python warnings. Raises ManifestError.
    """
    return [message for _, message in read_with_sources(path, warn or _python_warning)]


def read_with_sources(path: str | os.PathLike[str], warn: Warn) -> Iterator[tuple[str, Manifest]]:
    for source, data in _contents(os.fspath(path), warn):
        for message in parse(data, source=source, warn=warn):
            yield source, message


def parse(
    data: bytes | str, source: str = "<input>", *, warn: Warn | None = None
) -> list[Manifest]:
    """The objects in YAML or JSON, in order. `source` names the data in errors and warnings."""
    losses = Losses()
    messages = _parse(data, source, losses)
    for loss in losses.texts:
        (warn or _python_warning)(f"{source}: {loss}")
    return messages


def from_dict(manifest: dict[str, Any], *, warn: Warn | None = None) -> Manifest:
    """One object of a kind that Podyard reads; of a controller with a template, its job.

    The dict is left as it is. Raises ManifestError.
    """
    losses = Losses()
    try:
        message = convert_one(manifest, losses)
    except FieldError as error:
        raise ManifestError(str(error)) from None
    for loss in losses.texts:
        (warn or _python_warning)(loss)
    return message


def read_snapshot(path: str | os.PathLike[str], warn: Warn) -> list[tuple[str, Manifest]]:
    """A cluster's dump, each object with its source. Raises ManifestError.

    Unlike `read`, this gives no jobs and refuses no real Kubernetes field, and only the first
    file that deserves a warning gets it.
    """
    losses = Losses(lenient=True)
    found: list[tuple[str, Manifest]] = []
    for source, data in _contents(os.fspath(path), warn):
        told = len(losses.texts)
        found += ((source, message) for message in _parse(data, source, losses))
        for loss in list(losses.texts)[told:]:
            warn(f"{source}: {loss}")
    return found


def snapshot_from_dicts(objects: Iterable[dict[str, Any]], warn: Warn) -> list[Manifest]:
    """As `read_snapshot`, for objects and Lists that are already loaded."""
    losses = Losses(lenient=True)
    messages: list[Manifest] = []
    try:
        collect(list(objects), None, 0, messages, losses)
    except FieldError as error:
        raise ManifestError(str(error.under("objects"))) from None
    for loss in losses.texts:
        warn(loss)
    return messages


def _parse(data: bytes | str, source: str, losses: Losses) -> list[Manifest]:
    messages: list[Manifest] = []
    for document in load(data, source):
        try:
            collect(document.value, None, 0, messages, losses)
        except FieldError as error:
            raise ManifestError(str(error), source, document.line_of(error.path)) from None
    return messages


def _python_warning(text: str) -> None:
    warnings.warn(text, stacklevel=3)


def _contents(path: str, warn: Warn) -> Iterator[tuple[str, bytes]]:
    try:
        if path == "-":
            yield "<stdin>", sys.stdin.buffer.read()
        elif os.path.isdir(path):
            for file in _folder(Path(path), warn):
                yield str(file), file.read_bytes()
        else:
            with open(path, "rb") as opened:
                yield path, opened.read()
    except OSError as error:
        remedy = "give the path of a file or a folder, or - for standard input"
        raise ManifestError(f"{error.strerror}; {remedy}", str(error.filename or path)) from None


def _folder(folder: Path, warn: Warn) -> list[Path]:
    files = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            warn(f"{entry}: skipped, since folders within a folder are not read")
        elif entry.suffix.lower() in _SUFFIXES:
            files.append(entry)
    if not files:
        raise ManifestError("holds no .json, .yaml or .yml file; name the files", str(folder))
    return files
