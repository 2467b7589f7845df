"""A profile's `plugins`, merged with the defaults as kube-scheduler 1.34 merges them."""

from typing import NamedTuple

from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.config.plugin_spec import Point
from podyard_service.config.plugin_table import DEFAULT_PLUGINS
from podyard_service.config.registry import REMOVED, PluginRegistry

_MULTI_POINT = "multiPoint"
_PRECEDED_BY = {Point.FILTER: Point.PRE_FILTER, Point.SCORE: Point.PRE_SCORE}


class _Stated(NamedTuple):
    """What a file lists under one extension point."""

    enabled: dict[str, int]  # with their weights
    disabled: set[str]  # may hold "*"


class PluginSets:
    """The plugins that one profile runs at each extension point, and their weights."""

    def __init__(self, field: Field, registry: PluginRegistry) -> None:
        self._field = field.only(_MULTI_POINT, *Point)
        self._registry = registry
        stated = self._read(_MULTI_POINT)
        defaults = {
            spec.name: spec.default_weight
            for spec in DEFAULT_PLUGINS
            if stated.disabled.isdisjoint((spec.name, "*"))
        }
        # A default that is enabled again keeps its place, but not its weight.
        self._multi_point = defaults | stated.enabled
        self.weights = self._multi_point | self._read(Point.SCORE).enabled
        self.at = {point: self._merge(point) for point in Point}  # names, in running order
        self._check_required_points()

    def _merge(self, point: Point) -> list[str]:
        """The plugins at `point`: those inherited from multiPoint, and those listed there."""
        enabled, disabled = self._read(point)
        inherited = [
            name
            for name in self._multi_point
            if point in self._registry.points(name) and disabled.isdisjoint((name, "*"))
        ]
        overriding = [name for name in enabled if name in inherited]
        return list(dict.fromkeys((*overriding, *inherited, *enabled)))

    def _read(self, point: str) -> _Stated:
        """Read and check the two lists under an extension point, or under multiPoint."""
        field = self._field[point].only("enabled", "disabled")
        enabled: dict[str, int] = {}
        for entry in field["enabled"]:
            name_field = entry.only("name", "weight")["name"]
            name = self._registry.read_name(name_field)
            if name in enabled:
                raise name_field.error(f"{name} is enabled twice; remove one")
            points = self._registry.points(name)
            if point != _MULTI_POINT and point not in points:
                remedy = f"enable it under {' or '.join(points)}"
                raise name_field.error(f"{name} has no {point}; {remedy}")
            enabled[name] = entry["weight"].integer(-MAX_INT32, MAX_INT32, 0) or 1
            if point not in (_MULTI_POINT, Point.SCORE) and enabled[name] != 1:
                entry["weight"].ignore("a weight counts under score or multiPoint")
        disabled = set()
        for entry in field["disabled"]:
            name_field = entry.only("name", "weight")["name"]
            name = name_field.text()
            if name != "*" and name not in REMOVED:
                self._registry.read_name(name_field)
            disabled.add(name)
        return _Stated(enabled, disabled)

    def _check_required_points(self) -> None:
        """Refuse a filter or a score whose plugin is disabled at a point that it depends on."""
        for point, earlier in _PRECEDED_BY.items():
            for name in self.at[point]:
                if self._registry.requires(name, earlier) and name not in self.at[earlier]:
                    problem = f"{name} runs at {point}, which fails without its {earlier}"
                    raise self._field[earlier].error(f"{problem}; enable both or neither")
        if "VolumeBinding" in self.at[Point.FILTER]:
            for point in (Point.RESERVE, Point.PRE_BIND):
                if "VolumeBinding" not in self.at[point]:
                    self._field[point].ignore("claims are always bound along with their pod")
