"""Label selectors, compiled into values that can be compared and used as keys."""

from collections.abc import Mapping
from typing import NamedTuple

from podyard.v1 import meta_pb2


class Requirement(NamedTuple):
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
            case _:
                return value is None


class Selector(frozenset[Requirement]):
    """Requirements that must all hold. An empty selector matches everything."""

    __slots__ = ()

    @classmethod
    def of(cls, message: meta_pb2.LabelSelector) -> "Selector":
        stated = (
            Requirement(each.key, each.operator, frozenset(each.values))
            for each in message.match_expressions
        )
        return cls((*cls.exactly(message.match_labels), *stated))

    @classmethod
    def exactly(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(Requirement(key, "In", frozenset((labels[key],))) for key in labels)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self)
