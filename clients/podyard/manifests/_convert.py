"""A manifest's mappings as arguments for a message's constructor.

Asking the descriptors about every value is slow, so each message type is compiled once into a
table of small functions, and protobuf builds the whole message from their result in one call.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from podyard.manifests._errors import FieldError, closest, quoted
from podyard.manifests._kubernetes import FIELDS, QUANTITY_MAPS, is_unset
from podyard.manifests._scalars import quantity, scalar_reader, text
from podyard.manifests._spelling import field_names, map_value

# Takes a value, and a list to which it adds the fields that it drops and that deserve a warning.
Converter = Callable[[Any, list[str]], Any]


@cache
def converter(message: Descriptor, path: str = "") -> Converter:
    """`path` is where the message sits in its manifest, without indexes: "spec.containers[]."."""
    names = field_names(message)
    # Filled on first use, which keeps the start quick and lets a message contain itself.
    table: dict[str, tuple[str, Converter]] = {}
    fields = {names[field.name]: field for field in message.fields}

    def convert(mapping: Any, dropped: list[str]) -> dict[str, Any]:
        if not isinstance(mapping, dict):
            raise FieldError(f"expected a mapping, found {quoted(mapping)}")
        arguments = {}
        for key, value in mapping.items():
            try:
                if key not in table:
                    if key not in fields:
                        if _judge(message.name, key, mapping, message):
                            dropped.append(path + key)
                        continue
                    table[key] = fields[key].name, _field(fields[key], path + key)
                if value is not None:
                    name, read = table[key]
                    arguments[name] = read(value, dropped)
            except FieldError as error:
                raise error.under(str(key)) from None
        return arguments

    return convert


def _field(field: FieldDescriptor, path: str) -> Converter:
    if entry := map_value(field):
        if entry.type != FieldDescriptor.TYPE_STRING:
            read = _single(entry, f"{path}.*")
            return _map(lambda _, value, dropped: read(value, dropped))
        if field.name in QUANTITY_MAPS:
            return _map(lambda resource, value, _: quantity(resource, value))
        return _map(lambda _, value, __: "" if value is None else text(value))
    return _list(_single(field, f"{path}[]")) if field.is_repeated else _single(field, path)


def _single(field: FieldDescriptor, path: str) -> Converter:
    if read := scalar_reader(field):
        return lambda value, _: read(value)
    assert field.message_type
    return converter(field.message_type, f"{path}.")


def _list(read: Converter) -> Converter:
    def convert(items: Any, dropped: list[str]) -> list[Any]:
        if not isinstance(items, list | tuple):
            raise FieldError(f"expected a list, found {quoted(items)}; start each item with '- '")
        result: list[Any] = []
        try:
            for item in items:
                result.append(read(item, dropped))
        except FieldError as error:
            raise error.under(len(result)) from None
        return result

    return convert


def _map(read: Callable[[str, Any, list[str]], Any]) -> Converter:
    def convert(mapping: Any, dropped: list[str]) -> dict[str, Any]:
        if not isinstance(mapping, dict):
            raise FieldError(f"expected a mapping ('key: value'), found {quoted(mapping)}")
        result = {}
        for key, value in mapping.items():
            try:
                name = text(key)
                result[name] = read(name, value, dropped)
            except FieldError as error:
                raise error.under(str(key)) from None
        return result

    return convert


def _judge(type_name: str, key: Any, holder: dict[str, Any], message: Descriptor | None) -> bool:
    """For a field that the protos lack: raise, or say whether dropping it deserves a warning."""
    rule = FIELDS.get(type_name, {}).get(key)
    if rule is None:
        raise FieldError(f"unknown field; {_suggestion(str(key), type_name, message)}")
    value = holder[key]
    if value is None:
        return False
    if rule.constrains and rule.constrains(value, holder):
        raise FieldError(f"constrains placement in a way Podyard does not support; {rule.remedy}")
    if rule.holds and isinstance(value, list | tuple):
        for index, item in enumerate(value):
            try:
                _judge_all(rule.holds, item)
            except FieldError as error:
                raise error.under(index) from None
    elif rule.holds:
        _judge_all(rule.holds, value)
    if rule.quiet or value in ("", {}, []):
        return False
    return not (rule.constrains and is_unset(value))


def _judge_all(type_name: str, mapping: object) -> None:
    if not isinstance(mapping, dict):
        raise FieldError(f"expected a mapping, found {quoted(mapping)}")
    for key in mapping:
        try:
            _judge(type_name, key, mapping, None)
        except FieldError as error:
            raise error.under(str(key)) from None


def _suggestion(key: str, type_name: str, message: Descriptor | None) -> str:
    own = list(field_names(message).values()) if message else []
    if message and "metadata" in own:
        own += ["apiVersion", "kind"]
    here = [*own, *FIELDS.get(type_name, ())]
    if match := closest(key, here, cutoff=0.85):
        return f"did you mean {match}?"
    if message and (home := _home_of(key, message)):
        return f"it belongs under {home}: check its indentation"
    if match := closest(key, here):
        return f"did you mean {match}?"
    return f"{type_name} has {', '.join(own or here)}"


def _home_of(key: str, message: Descriptor) -> str | None:
    """The field one level down, or a sibling of this message, whose type has such a field."""
    nearby = [message, *message.file.message_types_by_name.values()]
    for holder in nearby:
        for field in holder.fields:
            inner = field.message_type
            if inner and not map_value(field):
                names = [*field_names(inner).values(), *FIELDS.get(inner.name, ())]
                if key in names:
                    return field_names(holder)[field.name]
    return None
