"""Label selectors, compiled into values that can be compared and used as keys."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from podyard.v1 import constraints_pb2, meta_pb2

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")

Expression = meta_pb2.LabelSelectorRequirement | constraints_pb2.NodeSelectorRequirement


def integer(text: str | None) -> int | None:
    """A label's value as "Gt" and "Lt" read it: a 64-bit integer, or else None."""
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


class Requirement(NamedTuple):
    """One condition on one label, such as `zone In (a, b)`."""

    key: str
    operator: str
    values: frozenset[str]

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, passes."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number = integer(value)
        bound = integer(min(self.values, default=None))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound


class Selector(frozenset[Requirement]):
    """Requirements that must all hold. An empty selector matches everything."""

    __slots__ = ()

    @classmethod
    def of(cls, message: meta_pb2.LabelSelector) -> "Selector":
        return cls((*cls.exactly(message.match_labels), *cls.stated(message.match_expressions)))

    @classmethod
    def stated(cls, expressions: Iterable[Expression]) -> "Selector":
        """The selector of a list of match expressions."""
        return cls(Requirement(e.key, e.operator, frozenset(e.values)) for e in expressions)

    @classmethod
    def exactly(cls, labels: Mapping[str, str]) -> "Selector":
        """The selector that asks for each of these labels."""
        return cls(Requirement(key, "In", frozenset((labels[key],))) for key in labels)

    def narrowed(self, operator: str, keys: Iterable[str], labels: Mapping[str, str]) -> "Selector":
        """The selector, plus a requirement on the value of each of `keys` that `labels` has."""
        more = (Requirement(k, operator, frozenset((labels[k],))) for k in keys if k in labels)
        return Selector((*self, *more))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for each in self:  # noqa: SIM110 (a generator would double the time)
            if not each.accepts(labels.get(each.key)):
                return False
        return True

    def anchors(self) -> list[tuple[str, str]] | None:
        """Labels of which every match has at least one, or None if there are no such labels."""
        listing = [each for each in self if each.operator == "In"]
        if not listing:
            return None
        shortest = min(listing, key=lambda each: (len(each.values), each.key))
        return [(shortest.key, value) for value in shortest.values]

    def exceptions(self) -> list[tuple[str, str]]:
        """The labels that its "NotIn" requirements name. No match has one of them."""
        listing = (each for each in self if each.operator == "NotIn")
        return [(each.key, value) for each in listing for value in each.values]

    def with_exceptions(self, labels: frozenset[Hashable]) -> "Selector":
        """The selector with only those of its exceptions that are among `labels`.

        A "NotIn" requirement that is left with no value stays, and accepts everything.
        """

        def kept(each: Requirement) -> Requirement:
            if each.operator != "NotIn":
                return each
            values = frozenset(value for value in each.values if (each.key, value) in labels)
            return Requirement(each.key, "NotIn", values)

        return Selector(map(kept, self))

    def __str__(self) -> str:
        return ",".join(sorted(map(_as_text, self))) or "any labels"


def _as_text(requirement: Requirement) -> str:
    """A requirement as a selector on the command line would state it."""
    key, operator, values = requirement
    if not values:
        return key if operator == "Exists" else f"!{key}"
    if len(values) > 1:
        return f"{key} {operator.lower()} ({','.join(sorted(values))})"
    return key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator] + min(values)
