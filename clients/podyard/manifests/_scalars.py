"""One value of a manifest as one value of a message.

Files give every scalar as its source text, and the field decides what it means: `1.10` stays
"1.10" in a label. Dicts may also hold Python's numbers, booleans and times.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.timestamp_pb2 import Timestamp

from podyard.manifests._errors import FieldError, quoted
from podyard.manifests._spelling import TIMESTAMP, enum_names
from podyard.quantity import parse_quantity

_INTEGER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,30}))(?:\.0*)?")
_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def scalar_reader(field: FieldDescriptor) -> Callable[[Any], Any] | None:
    """None for a field that a manifest writes as a mapping."""
    if field.message_type:
        return _timestamp if field.message_type.full_name == TIMESTAMP else None
    if enum := field.enum_type:
        return lambda value: _enum(value, enum)
    if allowed := _RANGES.get(field.cpp_type):
        return lambda value: _integer(value, allowed)
    readers: dict[int, Callable[[Any], Any]] = {
        FieldDescriptor.TYPE_STRING: text,
        FieldDescriptor.TYPE_BOOL: _boolean,
        FieldDescriptor.TYPE_DOUBLE: _number,
    }
    return readers[field.type]


def text(value: object) -> str:
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise FieldError(f"{quoted(value)} is not valid Unicode") from None
        return value
    if isinstance(value, int | float):
        return str(value).lower()
    remedy = "; put it in quotes if it is meant literally"
    raise FieldError(f"expected text, found {quoted(value)}{remedy}")


def quantity(resource: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise FieldError(f"expected a quantity such as 2, 500m or 4Gi, found {quoted(value)}")
    spelling = str(value).strip()
    try:
        parse_quantity(resource, spelling)
    except ValueError as error:
        raise FieldError(str(error)) from None
    return spelling


def _integer(value: object, allowed: range) -> int:
    # A leading zero is refused, since YAML 1.1 reads it as octal and YAML 1.2 as decimal.
    match = _INTEGER.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    if not match:
        raise FieldError(f"expected a whole number such as 30, found {quoted(value)}")
    number = int(match[1])
    if number not in allowed:
        raise FieldError(f"{number} is out of range; use {allowed[0]} to {allowed[-1]}")
    return number


def _number(value: object) -> float:
    try:
        return float(text(value))
    except (FieldError, ValueError):
        raise FieldError(f"expected a number, found {quoted(value)}") from None


def _boolean(value: object) -> bool:
    if isinstance(value, str | bool) and (word := str(value).lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    raise FieldError(f"expected true or false, found {quoted(value)}")


def _enum(value: object, enum: EnumDescriptor) -> int:
    names = enum_names(enum)
    for number, name in names.items():
        if value in (name, enum.values_by_number[number].name):
            return number
    choices = ", ".join(name for number, name in names.items() if number)
    raise FieldError(f"expected one of {choices}, found {quoted(value)}")


def _timestamp(value: Any) -> Timestamp:
    stamp = Timestamp()
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        stamp.FromDatetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (OverflowError, TypeError, ValueError):
        problem = f"expected a time such as 2025-01-31T12:00:00Z, found {quoted(value)}"
        raise FieldError(problem) from None
    return stamp
