"""YAML as documents.

PyYAML's own loaders guess each scalar's type, let a repeated key win, and recurse without limit.
This one builds from the parser's events instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from podyard._internal.documents.document import MAX_DEPTH, TOO_DEEP, Document
from podyard._internal.documents.errors import FieldPath, ManifestError, quoted

_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, "!"} | {
    _TAG + name
    for name in ("bool", "float", "int", "map", "merge", "null", "seq", "str", "timestamp")
}
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_MERGE = object()
_NO_KEY = object()

# A value weighs its characters plus this much a node. Aliases may add a fixed allowance, and more
# for a long file, in which thousands of pods may well share one spec.
_NODE_WEIGHT = 16
_ALLOWANCE = 4_000_000
_ALLOWANCE_PER_CHARACTER = 100


class _Mapping(dict[str, Any]):
    """A dict that knows the line of each key."""

    __slots__ = ("lines",)
    lines: dict[Any, int]


class _Sequence(list[Any]):
    """A list that knows the line of each item."""

    __slots__ = ("lines",)
    lines: dict[Any, int]


@dataclass(slots=True)
class _Open:
    """A collection whose end is still to come."""

    value: _Mapping | _Sequence
    anchor: str | None
    line: int
    weight: int = _NODE_WEIGHT
    key: Any = _NO_KEY


def load_yaml(text: str, source: str) -> Iterator[Document]:
    try:
        yield from _Builder(source, len(text)).documents(yaml.parse(text, Loader=_PARSER))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except yaml.reader.ReaderError as error:
        character = chr(int(error.character))
        line = text.count("\n", 0, max(text.find(character), 0)) + 1
        problem = f"holds the control character {character!r}; remove it"
        raise ManifestError(problem, source, line) from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> ManifestError:
    """PyYAML's error in one line, with a remedy guessed from the text."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it looks ahead
        return ManifestError(TOO_DEEP, source, line)
    content = "".join(text.split("\n")[line - 1 : line])
    problem = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\t" in content[: len(content) - len(content.lstrip())]:
        remedy = "indent with spaces, not tabs"
    elif "\xa0" in text:
        remedy = "replace the no-break spaces with plain ones"
    elif content.startswith("```"):
        remedy = "remove the Markdown fence"
    elif text.lstrip().startswith(("//", "/*")):
        remedy = "remove the comment at the top, since JSON has none and YAML's start with #"
    elif "{{" in content:
        remedy = "render the template first"
    else:
        remedy = "check the indentation and the quotes"
    return ManifestError(f"{problem}; {remedy}", source, line)


class _Builder:
    """Builds documents from the parser's events, within limits on depth and on aliases.

    Invariants:
    - `_open` holds the unfinished collections, outermost first, and at most MAX_DEPTH of them.
    - `_anchors` holds only finished values of the present document.
    - Each alias takes its value's weight from `_allowance`, which all the documents share.
    """

    def __init__(self, source: str, length: int) -> None:
        self._source = source
        self._allowance = _ALLOWANCE + _ALLOWANCE_PER_CHARACTER * length
        self._open: list[_Open] = []
        # An anchor is known once its value is complete, so nothing can contain itself.
        self._anchors: dict[str, tuple[Any, int]] = {}

    def documents(self, events: Iterator[Any]) -> Iterator[Document]:
        for event in events:
            kind = type(event)
            line = event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                value = self._scalar(event, line)
                anchor = event.anchor
                weight = _NODE_WEIGHT + len(event.value)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._begin(event, line)
                continue
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                ended = self._open.pop()
                value = ended.value
                anchor = ended.anchor
                line = ended.line
                weight = ended.weight
                if _MERGE in value.lines:
                    self._merge(value)
            elif kind is yaml.AliasEvent:
                value, weight = self._alias(event.anchor, line)
                anchor = None
            else:
                self._anchors.clear()
                continue
            if anchor:
                self._anchors[anchor] = value, weight
            if self._open:
                self._add(value, weight, line)
            else:
                yield Document(value, partial(_line_of, value, line))

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> Any:
        """A scalar's text, or None for a null, or _MERGE for the key `<<`."""
        self._check_tag(event.tag, line)
        if event.tag == _TAG + "null":
            return None
        if not event.style and event.tag in (None, _TAG + "merge"):
            parent = self._open[-1] if self._open else None
            if parent and isinstance(parent.value, dict) and parent.key is _NO_KEY:
                return _MERGE if event.value == "<<" and not event.anchor else event.value
            if event.value in _NULLS:
                return None
        return event.value

    def _begin(self, event: yaml.CollectionStartEvent, line: int) -> None:
        self._check_tag(event.tag, line)
        if len(self._open) == MAX_DEPTH:
            raise ManifestError(TOO_DEEP, self._source, line)
        value = _Mapping() if isinstance(event, yaml.MappingStartEvent) else _Sequence()
        value.lines = {}
        self._open.append(_Open(value, event.anchor, line))

    def _check_tag(self, tag: str | None, line: int) -> None:
        if tag not in _TAGS:
            problem = (
                f"the tag {quoted(tag)} is not supported; put text that starts with ! in quotes"
            )
            raise ManifestError(problem, self._source, line)

    def _alias(self, name: str, line: int) -> tuple[Any, int]:
        """The value that an alias stands for, and its weight."""
        if name not in self._anchors:
            problem = (
                f"the alias {quoted('*' + name)} follows no complete anchor in its document;"
                " put text that starts with * in quotes"
            )
            raise ManifestError(problem, self._source, line)
        self._allowance -= self._anchors[name][1]
        if self._allowance < 0:
            problem = "aliases expand to far more than the file holds; write the values out"
            raise ManifestError(problem, self._source, line)
        return self._anchors[name]

    def _add(self, value: Any, weight: int, line: int) -> None:
        """Add a finished value to the innermost open collection, as an item, a key or a value."""
        parent = self._open[-1]
        parent.weight += weight
        lines = parent.value.lines
        if isinstance(parent.value, list):
            lines[len(parent.value)] = line
            parent.value.append(value)
        elif parent.key is not _NO_KEY:
            parent.value[parent.key] = value
            parent.key = _NO_KEY
        elif not isinstance(value, str) and value is not _MERGE:
            problem = f"a key must be text, not {quoted(value)}; if this is a template, render it"
            raise ManifestError(problem, self._source, line)
        elif value in lines:
            key = quoted("<<" if value is _MERGE else value)
            remedy = "put --- between objects" if len(self._open) == 1 else "keep one"
            problem = f"the key {key} is already on line {lines[value]}; {remedy}"
            raise ManifestError(problem, self._source, line)
        else:
            lines[value] = line
            parent.key = value

    def _merge(self, mapping: Any) -> None:
        """Replace a mapping's key `<<` by the entries of the mappings that it names.

        The mapping's own keys win, then those of the earlier source.
        """
        line = mapping.lines.pop(_MERGE)
        merged = mapping.pop(_MERGE)
        sources = merged if isinstance(merged, list) else [merged]
        for other in sources:
            if not isinstance(other, _Mapping):
                problem = f"<< merges mappings, not {quoted(other)}; write it like <<: *anchor"
                raise ManifestError(problem, self._source, line)
            for key, value in other.items():
                if key not in mapping:
                    mapping[key] = value
                    mapping.lines[key] = other.lines[key]


def _line_of(value: Any, line: int, path: FieldPath) -> int:
    for key in path:
        if key not in getattr(value, "lines", ()):
            break
        line = value.lines[key]
        value = value[key]
    return line
