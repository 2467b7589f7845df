"""Checks of the fields that Podyard drops, and the advice for an unknown field.

Dropped fields are checked because a constraint that is indented too far may hide in one.
"""

from collections.abc import Iterable

from podyard._internal.documents.errors import FieldError, closest, quoted
from podyard._internal.documents.values import as_list, as_mapping
from podyard.manifests._schema import shapes


def check_shape(shape: str, value: object) -> None:
    """Raises FieldError unless the value is null or has this shape of the schema."""
    if value is None or shape == "*":
        return
    if not shape:
        if isinstance(value, dict | list | tuple):
            raise FieldError(f"expected one value, found {quoted(value)}; check its indentation")
        return
    parts: Iterable[tuple[str | int, str | None, object]]
    if shape.startswith("["):
        parts = ((index, shape[1:-1], item) for index, item in enumerate(as_list(value)))
    elif shape == "{}":
        parts = ((str(key), "", item) for key, item in as_mapping(value).items())
    else:
        parts = ((str(key), shapes(shape).get(key), v) for key, v in as_mapping(value).items())
    for key, inner, item in parts:
        try:
            if inner is None:
                raise UnknownField(str(key), shape)
            check_shape(inner, item)
        except FieldError as error:
            raise error.under(key) from None


class UnknownField(FieldError):
    """A key that neither Kubernetes nor the protos have in this place.

    Its advice waits for the path, which tells whether the key belongs further out.
    """

    def __init__(self, key: str, type_name: str, own: Iterable[str] = ()) -> None:
        super().__init__("unknown field")
        self._key = key
        self._type_name = type_name
        self._own = list(own)

    def advise(self, kind: str) -> None:
        """Add the advice to the text. Call this when the path starts at an object of this kind."""
        self.problem = f"unknown field; {self._advice(kind)}"

    def _advice(self, kind: str) -> str:
        here = dict.fromkeys([*self._own, *shapes(self._type_name)])
        if match := closest(self._key, here, cutoff=0.85):
            return f"did you mean {match}?"
        if place := self._right_place(kind):
            return f"it belongs {place}: check its indentation"
        if match := closest(self._key, here):
            return f"did you mean {match}?"
        return f"{self._type_name} has {', '.join(self._own or here)}"

    def _right_place(self, kind: str) -> str | None:
        """The nearest place for the key: one level down, around it, or beside what is around it."""
        around = [("at the top", kind)]
        current = kind
        for step in self.path[:-1]:
            if isinstance(step, str):
                current = shapes(current).get(step, "").strip("[]")
                around.append((f"under {step}", current))
        for place, type_name in reversed(around):
            if self._key in shapes(type_name):
                return place
            for name, shape in shapes(type_name).items():
                # Sources exclude each other, so one is never the place for another's key.
                other_source = shape.endswith("VolumeSource") and type_name != self._type_name
                if not other_source and self._key in shapes(shape.strip("[]")):
                    return f"under {name}"
        return None
