"""The result of the YAML and JSON loaders, and their limit on nesting."""

from collections.abc import Callable
from typing import Any, NamedTuple

from podyard._internal.documents.errors import FieldPath

MAX_DEPTH = 64
TOO_DEEP = "is nested too deeply to be a manifest"


class Document(NamedTuple):
    """One YAML document or JSON value, and the means to find a line in it."""

    # Dicts, lists, None, and every other scalar as its source text.
    value: Any
    # The line of the key or item at a path, or of the nearest one above it that exists.
    line_of: Callable[[FieldPath], int]
