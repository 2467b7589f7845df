"""JSON as documents: one value, or several in a row as `jq` prints them.

The standard decoder is quick but keeps no positions, so a line is looked up only for an error.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from podyard._internal.documents.document import TOO_DEEP, Document
from podyard._internal.documents.errors import FieldPath, ManifestError, quoted

_SPACE = re.compile(r"\s*")
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}\[\]]|[^\s,{}\[\]"]+')


class _RepeatedKey(Exception):
    """Stops the decoder at an object that has a key twice."""


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKey
    return mapping


_DECODER = json.JSONDecoder(
    object_pairs_hook=_mapping, parse_int=str, parse_float=str, parse_constant=str
)


def load_json(text: str, source: str) -> list[Document]:
    """The values in a text. Raises json.JSONDecodeError if the text is not JSON."""
    documents = []
    end = 0
    while (start := _skip_space(text, end)) < len(text):
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise ManifestError(TOO_DEEP, source, _line(text, start)) from None
        except _RepeatedKey:
            raise _repeated_key(text, start, source) from None
        documents.append(Document(value, partial(_line_of, text, start, end)))
    return documents


def _skip_space(text: str, offset: int) -> int:
    match = _SPACE.match(text, offset)
    assert match
    return match.end()


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _paths(text: str, start: int, end: int) -> Iterator[tuple[FieldPath, int]]:
    """The path and the offset of every key and every item."""
    path: list[str | int] = []
    for token in _TOKEN.finditer(text, start, end):
        if token[0] in ("}", "]"):
            path.pop()
            continue
        if token[2]:
            path[-1] = json.loads(token[1])
            yield tuple(path), token.start()
        elif path and isinstance(path[-1], int):
            path[-1] += 1
            yield tuple(path), token.start()
        if token[0] in ("{", "["):
            path.append("" if token[0] == "{" else -1)


def _line_of(text: str, start: int, end: int, wanted: FieldPath) -> int:
    """The line of the key or item at a path, or of the nearest one above it that exists."""
    nearest = start
    for path, offset in _paths(text, start, end):
        if path == wanted[: len(path)]:
            nearest = offset
        if path == wanted:
            break
    return _line(text, nearest)


def _repeated_key(text: str, start: int, source: str) -> ManifestError:
    """The error that names the first repeated key, and both its lines."""
    seen: dict[FieldPath, int] = {}
    for path, offset in _paths(text, start, len(text)):
        if seen.setdefault(path, offset) != offset:
            break
    problem = f"the key {quoted(path[-1])} is already on line {_line(text, seen[path])}; keep one"
    return ManifestError(problem, source, _line(text, offset))
