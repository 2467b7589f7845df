"""Other packages' plugins, found by entry point. Only those that a file names are imported."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from podyard_service.config.fields import Field, camel_case
from podyard_service.config.plugin_spec import Point, has_filter, has_scorer
from podyard_service.engine.framework.interface import Plugin

_GROUP = "podyard.plugins"
_SCALARS: dict[type, Callable[[Field], object]] = {
    str: Field.text,
    int: lambda field: field.integer(-(2**63), 2**63 - 1),
    float: Field.number,
    bool: Field.boolean,
}


class InstalledPlugins:
    """The plugins that installed packages declare under the `podyard.plugins` entry point.

    Invariants:
    - Only `load` imports a plugin. `points` and `make` take a name that it has accepted.
    """

    def __init__(self) -> None:
        self.entry_points: dict[str, list[EntryPoint]] = {}
        self._classes: dict[str, type[Plugin]] = {}
        for entry in entry_points(group=_GROUP):
            self.entry_points.setdefault(entry.name, []).append(entry)

    def load(self, name_field: Field) -> None:
        """Import and check the class of the plugin that the field names."""
        name = name_field.text()
        entry, *namesakes = self.entry_points[name]
        if others := [each.value for each in namesakes if each.value != entry.value]:
            raise name_field.error(f"both {entry.value} and {others[0]} are {name}; uninstall one")
        try:
            found = entry.load()
        except Exception as error:
            raise name_field.error(f"{entry.value} cannot be imported: {error!r}") from error
        if not (isinstance(found, type) and issubclass(found, Plugin)):
            raise name_field.error(f"{entry.value} is no subclass of podyard_service.plugin.Plugin")
        if not issubclass(found, Hashable):
            remedy = "remove its __eq__, or write @dataclass(eq=False)"
            raise name_field.error(f"{entry.value} cannot be hashed; {remedy}")
        self._classes[name] = found
        if not self.points(name):
            raise name_field.error(f"{entry.value} defines neither filter nor scorer")

    def points(self, name: str) -> list[Point]:
        """The extension points of a plugin, by the methods that its class overrides."""
        found = self._classes[name]
        points = []
        if has_filter(found):
            points.append(Point.FILTER)
        if has_scorer(found):
            points.append(Point.SCORE)
        return points

    def make(self, name: str, args: Field) -> Plugin:
        """Construct a plugin from its `args`.

        They are the constructor's parameters in camel case, and are read by their annotations.
        """
        found = self._classes[name]
        try:
            signature = inspect.signature(found, eval_str=True)
        except NameError as error:
            raise args.error(f"the annotations of {name} cannot be read: {error}") from error
        parameters = {
            camel_case(each.name): each
            for each in signature.parameters.values()
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        args.only(*parameters, "apiVersion", "kind")
        values = {
            each.name: _value(args[key], each.annotation)
            for key, each in parameters.items()
            if args[key].given or each.default is each.empty
        }
        try:
            plugin = found(**values)
            plugin.name = name
        except ValueError as error:
            raise args.error(" ".join(str(error).split())) from error
        except Exception as error:
            raise args.error(f"{name} cannot be made: {error!r}") from error
        return plugin


def _value(field: Field, annotation: Any) -> Any:
    """The field's value, read as the type that a parameter's annotation names."""
    origin = get_origin(annotation)
    inner = get_args(annotation)
    if not field.given:
        raise field.error("is missing")
    if origin in (Union, UnionType) and inner[1:] == (NoneType,):
        return _value(field, inner[0])
    if origin in (list, Sequence):
        return [_value(item, inner[0]) for item in field]
    if origin in (dict, Mapping) and inner[0] is str:
        return {key: _value(entry, inner[1]) for key, entry in field.entries().items()}
    if annotation in _SCALARS:
        return _SCALARS[annotation](field)
    remedy = "annotate it as str, int, float or bool, or as a list or a dict of those"
    raise field.error(f"the plugin's parameter has no type that a file can give; {remedy}")
