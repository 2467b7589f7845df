"""A document's value as the type that its field needs. Each function raises FieldError.

Files give every scalar as its source text, and the field decides what it means: `1.10` stays
"1.10" in a label. Dicts may also hold Python's numbers and booleans.
"""

import re
from typing import Any

from podyard._internal.documents.errors import FieldError, quoted

_INTEGER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,30}))(?:\.0*)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_text(value: object) -> str:
    """A scalar as text. A Python number or boolean is spelt as YAML spells it."""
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


def as_integer(value: object, allowed: range) -> int:
    # A leading zero is refused, since YAML 1.1 reads it as octal and YAML 1.2 as decimal.
    match = _INTEGER.fullmatch(str(value)) if isinstance(value, str | int | float) else None
    if not match:
        raise FieldError(f"expected a whole number such as 30, found {quoted(value)}")
    number = int(match[1])
    if number not in allowed:
        raise FieldError(f"{number} is out of range; use {allowed[0]} to {allowed[-1]}")
    return number


def as_number(value: object) -> float:
    try:
        return float(as_text(value))
    except (FieldError, ValueError):
        raise FieldError(f"expected a number, found {quoted(value)}") from None


def as_boolean(value: object) -> bool:
    if isinstance(value, str | bool) and (word := str(value).lower()) in _BOOLEANS:
        return _BOOLEANS[word]
    raise FieldError(f"expected true or false, found {quoted(value)}")


def as_list(value: object) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise FieldError(f"expected a list, found {quoted(value)}; start each item with '- '")
    return value


def as_mapping(value: object) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise FieldError(f"expected a mapping ('key: value'), found {quoted(value)}")
    return value
