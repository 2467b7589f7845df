"""The manifest reader's entry points for the command and the server, beside the public ones."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from podyard._internal.documents.errors import FieldError, ManifestError
from podyard._internal.kinds import Manifest
from podyard._internal.limits import MAX_DUMP_BYTES
from podyard.manifests._convert import converter
from podyard.manifests._objects import collect
from podyard.manifests._reader import Warn, parse, parse_messages, read_files
from podyard.manifests._shapes import UnknownField
from podyard.manifests._unsupported import ReadContext

_M = TypeVar("_M", bound=Message)


def read_with_sources(path: str | os.PathLike[str], warn: Warn) -> Iterator[tuple[str, Manifest]]:
    """The objects that `read` gives, each with the name of its file."""
    for source, data in read_files(os.fspath(path), warn):
        for message in parse(data, source=source, warn=warn):
            yield source, message


def read_snapshot(path: str | os.PathLike[str], warn: Warn) -> list[tuple[str, Manifest]]:
    """The objects in a cluster's dump, each with its source. Raises ManifestError.

    Unlike `read`, this gives no jobs and refuses no real Kubernetes field, and only the first file
    that deserves a warning gets it.
    """
    context = ReadContext(is_dump=True)
    found: list[tuple[str, Manifest]] = []
    for source, data in read_files(os.fspath(path), warn, MAX_DUMP_BYTES):
        reported = len(context.warnings)
        found += ((source, message) for message in parse_messages(data, source, context))
        for warning in list(context.warnings)[reported:]:
            warn(f"{source}: {warning}")
    return found


def snapshot_from_dicts(objects: Iterable[dict[str, Any]], warn: Warn) -> list[Manifest]:
    """As `read_snapshot`, for objects and Lists that are already loaded."""
    context = ReadContext(is_dump=True)
    messages: list[Manifest] = []
    try:
        collect(list(objects), None, 0, messages, context)
    except FieldError as error:
        raise ManifestError(str(error.under("objects"))) from None
    for warning in context.warnings:
        warn(warning)
    return messages


def read_fragment(kind: type[_M], value: object, warn: Warn) -> _M:
    """A part of a manifest, such as a NodeAffinity, as its message. Raises FieldError."""
    descriptor: Any = kind.DESCRIPTOR
    name = descriptor.name
    context = ReadContext()
    try:
        message = kind(**converter(descriptor, name, f"{name}.")(value, context))
    except UnknownField as error:
        error.advise(name)
        raise
    for warning in context.warnings:
        warn(warning)
    return message
