"""Files, folders and dicts as messages."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from podyard.manifests._convert import converter
from podyard.manifests._document import TOO_DEEP
from podyard.manifests._errors import FieldError, ManifestError, closest, quoted
from podyard.manifests._kinds import KINDS, Manifest
from podyard.manifests._kubernetes import CORE_KINDS
from podyard.manifests._text import load

Warn = Callable[[str], object]

_BY_NAME = {kind.__name__: kind for kind in KINDS}
_SUFFIXES = (".json", ".yaml", ".yml")
_LIST_FIELDS = ("apiVersion", "items", "kind", "metadata")
_MAX_LIST_DEPTH = 10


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
    messages: list[Manifest] = []
    losses: list[str] = []
    for document in load(data, source):
        try:
            _collect(document.value, None, 0, messages, losses)
        except FieldError as error:
            raise ManifestError(str(error), source, document.line_of(error.path)) from None
    for loss in dict.fromkeys(losses):
        (warn or _python_warning)(f"{source}: {loss}")
    return messages


def from_dict(manifest: dict[str, Any], *, warn: Warn | None = None) -> Manifest:
    """One object of a kind that Podyard has. The dict is left as it is. Raises ManifestError."""
    losses: list[str] = []
    try:
        name = _kind_name(manifest, None)
        kind = _message_type(name, manifest)
        if kind is None:
            raise FieldError(f"expected one of {', '.join(_BY_NAME)}, found {quoted(name)}", "kind")
        message = _build(kind, manifest, losses)
    except FieldError as error:
        raise ManifestError(str(error)) from None
    for loss in dict.fromkeys(losses):
        (warn or _python_warning)(loss)
    return message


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


def _collect(
    value: Any, implied: str | None, depth: int, messages: list[Manifest], losses: list[str]
) -> None:
    """Add a document's objects. `implied` is the kind of a typed list's items, which name none."""
    if depth > _MAX_LIST_DEPTH:
        raise FieldError(TOO_DEEP)
    if value is None:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            try:
                _collect(item, implied, depth + 1, messages, losses)
            except FieldError as error:
                raise error.under(index) from None
        return
    name = _kind_name(value, implied)
    if name.endswith("List") and ("items" in value or name[:-4] in ("", *_BY_NAME)):
        for key in value:
            if key not in _LIST_FIELDS:
                raise FieldError(
                    f"unknown field; did you mean {closest(key, _LIST_FIELDS, 0)}?", key
                )
        try:
            _collect(value.get("items"), name[:-4] or None, depth + 1, messages, losses)
        except FieldError as error:
            raise error.under("items") from None
    elif kind := _message_type(name, value):
        messages.append(_build(kind, value, losses))
    else:
        losses.append(f"skipped kind {quoted(name)}: Podyard reads {', '.join(_BY_NAME)}")


def _kind_name(manifest: object, implied: str | None) -> str:
    if not isinstance(manifest, dict):
        raise FieldError(f"expected an object with apiVersion and kind, found {quoted(manifest)}")
    name = manifest.get("kind") or implied
    if name is None:
        if key := closest("kind", map(str, manifest.keys() - {"kind"}), cutoff=0.7):
            raise FieldError("unknown field; did you mean kind?", key)
        raise FieldError("the object has no kind; add one, such as 'kind: Pod'")
    if not isinstance(name, str) or not name.isascii():
        raise FieldError(f"expected a name such as Pod, found {quoted(name)}", "kind")
    return name


def _message_type(name: str, manifest: dict[str, Any]) -> type[Manifest] | None:
    """None for a real kind that Podyard lacks."""
    version = manifest.get("apiVersion") or ""
    if not isinstance(version, str):
        raise FieldError(f"expected text such as v1, found {quoted(version)}", "apiVersion")
    kind = _BY_NAME.get(name)
    if kind and version in ("", KINDS[kind]):
        return kind
    group = version.rpartition("/")[0]
    # A custom resource, whose group is someone's domain, may have any name, even Node.
    if "." in group and not group.endswith(".k8s.io"):
        return None
    if kind:
        raise FieldError(f"a {name} needs {KINDS[kind]}, not {quoted(version)}", "apiVersion")
    if not group and name in CORE_KINDS:
        return None
    if group:
        match = closest(name, (k.__name__ for k, v in KINDS.items() if v == version), cutoff=0.85)
    else:
        match = closest(name, [*CORE_KINDS, *_BY_NAME, "List", *(f"{n}List" for n in _BY_NAME)])
    if match and (match in _BY_NAME or match.endswith("List")):
        raise FieldError(f"unknown kind {quoted(name)}; did you mean {match}?", "kind")
    return None


def _build(kind: type[Manifest], manifest: dict[str, Any], losses: list[str]) -> Manifest:
    body = dict(manifest)
    body.pop("apiVersion", None)
    body.pop("kind", None)
    dropped: list[str] = []
    message = kind(**converter(kind.DESCRIPTOR)(body, dropped))
    losses += (
        f"ignored {kind.__name__} field {path}: Podyard does not act on it" for path in dropped
    )
    return message
