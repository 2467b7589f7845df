"""A value of a configuration that knows its place, so that every fault can name it."""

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
    """An absent field is null. Reading a null one without a default is an error.

    Files give every scalar as text, and mappings may hold Python's own; both read alike.
    """

    def __init__(self, value: Any, path: FieldPath = (), ignored: list[str] | None = None) -> None:
        self.value = dict(value) if isinstance(value, Mapping) else value
        self.path = path
        self.ignored = [] if ignored is None else ignored  # one list for the whole document
        self._spellings: dict[str, str] = {}

    @property
    def given(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Field":
        key = self._spellings.get(key, key)
        return Field(self._mapping().get(key), (*self.path, key), self.ignored)

    def __iter__(self) -> Iterator["Field"]:
        items: Sequence[Any] = self._read(as_list, ())
        for index, item in enumerate(items):
            yield Field(item, (*self.path, index), self.ignored)

    def entries(self) -> dict[str, "Field"]:
        return {
            str(key): Field(value, (*self.path, str(key)), self.ignored)
            for key, value in self._mapping().items()
        }

    def only(self, *keys: str) -> "Field":
        """Itself, if it is null or a mapping with none but these keys."""
        for key, entry in self.entries().items():
            if key not in keys:
                raise entry.error(f"unknown field; {suggestion(key, keys)}")
        return self

    def in_any_case(self, *keys: str) -> "Field":
        """As `only`, for keys whose capitals changed between releases."""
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
        value = self.text("") or default
        if value is None:
            raise self.error(f"is missing; {suggestion('', choices)}")
        if value not in choices:
            raise self.error(f"{quoted(value)} is unknown; {suggestion(value, choices)}")
        return value

    def key(self) -> str:
        """A label's key or a resource's name."""
        with self.checked():
            checks.key("", self.text())
        return self.text()

    def message(self, kind: type[_M]) -> _M:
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
        """For admission's checks of this value, which are given "" as its name."""
        try:
            yield
        except Invalid as error:
            steps = re.findall(r"\w+", error.field)
            path = (int(step) if step.isdigit() else camel_case(step) for step in steps)
            raise FieldError(error.problem, *self.path, *path) from None

    def error(self, problem: str) -> FieldError:
        return FieldError(problem, *self.path)

    def ignore(self, reason: str) -> None:
        """Has the warning name this field, if it is given."""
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
    if match := closest(word, choices):
        return f"did you mean {match}?"
    return f"use one of {', '.join(choices)}" if choices else "none is taken here"


def camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z0-9])", lambda match: match[1].upper(), name)
