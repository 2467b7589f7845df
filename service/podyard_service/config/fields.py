"""Typed reading of a configuration's values, with errors that name the faulty field."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from google.protobuf.message import Message

from podyard._internal.documents.errors import FieldError, FieldPath, closest, quoted
from podyard._internal.documents.values import (
    as_boolean,
    as_integer,
    as_list,
    as_mapping,
    as_number,
    as_text,
)
from podyard_service.admission import checks
from podyard_service.engine.errors import Invalid

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)

MAX_INT32 = 2**31 - 1


class Field:
    """A value in a configuration, with its path from the document's root.

    An absent field is null, and reading a null one without a default is an error. Files give every
    scalar as text, and mappings may hold Python's own scalars; both read alike.

    Invariants:
    - A field and all fields reached from it share one `ignored` list.
    """

    def __init__(self, value: Any, path: FieldPath = (), ignored: list[str] | None = None) -> None:
        self.value = dict(value) if isinstance(value, Mapping) else value
        self.path = path
        self.ignored = [] if ignored is None else ignored  # one list for the whole document
        self._spellings: dict[str, str] = {}

    @property
    def given(self) -> bool:
        """Whether the field is present and not null."""
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        key = self._spellings.get(key, key)
        return Field(self._mapping().get(key), (*self.path, key), self.ignored)

    def __iter__(self) -> Iterator["Field"]:
        items: Sequence[Any] = self._read(as_list, ())
        for index, item in enumerate(items):
            yield Field(item, (*self.path, index), self.ignored)

    def entries(self) -> dict[str, "Field"]:
        """The fields of a mapping, by key."""
        return {
            str(key): Field(value, (*self.path, str(key)), self.ignored)
            for key, value in self._mapping().items()
        }

    def only(self, *keys: str) -> "Field":
        """Check that the field is null or a mapping with none but these keys, and return it."""
        for key, entry in self.entries().items():
            if key not in keys:
                raise entry.error(f"unknown field; {suggestion(key, keys)}")
        return self

    def in_any_case(self, *keys: str) -> "Field":
        """As `only`, for keys whose capitals changed between releases.

        Afterwards `field[key]` finds the key however the file spells it.
        """
        known = {key.lower(): key for key in keys}
        for spelt, entry in self.entries().items():
            key = known.get(spelt.lower())
            if key and self._spellings.setdefault(key, spelt) != spelt:
                raise entry.error(f"repeats {self._spellings[key]}; remove one")
        return self.only(*(self._spellings.get(key, key) for key in keys))

    def text(self, default: str | None = None) -> str:
        return self._read(as_text, default)

    def boolean(self, default: bool | None = False) -> bool:
        return self._read(as_boolean, default)

    def number(self) -> float:
        return self._read(as_number, None)

    def integer(self, least: int, most: int, default: int | None = None) -> int:
        return self._read(lambda value: as_integer(value, range(least, most + 1)), default)

    def choice(self, choices: Collection[str], default: str | None = None) -> str:
        """The field's text, which must be one of `choices`. Empty text counts as absent."""
        value = self.text("") or default
        if value is None:
            raise self.error(f"is missing; {suggestion('', choices)}")
        if value not in choices:
            raise self.error(f"{quoted(value)} is unknown; {suggestion(value, choices)}")
        return value

    def key(self) -> str:
        """The field's text, which must be a valid label key or resource name."""
        with self.checked():
            checks.key("", self.text())
        return self.text()

    def message(self, kind: type[_M]) -> _M:
        """The field as a protobuf message, read as a part of a manifest is."""
        # A server with no configuration imports this module, and starts without the reader.
        from podyard._internal.manifests import read_fragment

        warnings: list[str] = []
        try:
            message = read_fragment(kind, self.value, warnings.append)
        except FieldError as error:
            raise error.under(*self.path) from None
        self.ignored += (each.removeprefix("ignored ") for each in warnings)
        return message

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Turn a failure of admission's checks into an error at this field or below it.

        The checks must be given "" as the field's name.
        """
        try:
            yield
        except Invalid as error:
            steps = re.findall(r"\w+", error.field)
            path = (int(step) if step.isdigit() else camel_case(step) for step in steps)
            raise FieldError(error.problem, *self.path, *path) from None

    def error(self, problem: str) -> FieldError:
        """An error at this field, for the caller to raise."""
        return FieldError(problem, *self.path)

    def ignore(self, reason: str) -> None:
        """Add this field, if it is given, to the warning about settings that have no effect."""
        if self.given:
            self.ignored.append(f"{str(self.error('')).removesuffix(': ')} ({reason})")

    def _mapping(self) -> dict[Any, Any]:
        return self._read(as_mapping, {})

    def _read(self, read: Callable[[Any], _T], default: _T | None) -> _T:
        if self.value is None:
            if default is None:
                raise self.error("is missing")
            return default
        try:
            return read(self.value)
        except FieldError as error:
            raise error.under(*self.path) from None


def suggestion(word: str, choices: Collection[str]) -> str:
    """The remedy for an unknown word: the closest choice, or else all of them."""
    if match := closest(word, choices):
        return f"did you mean {match}?"
    return f"use one of {', '.join(choices)}" if choices else "none is taken here"


def camel_case(name: str) -> str:
    """A snake_case name as a configuration spells it."""
    return re.sub(r"(?<=[a-z0-9])_([a-z0-9])", lambda match: match[1].upper(), name)
