"""A profile's `plugins`, merged with the defaults as kube-scheduler 1.34 merges them."""

from podyard_service.config.fields import MAX_INT32, Field
from podyard_service.config.registry import POINTS, REMOVED, PluginRegistry

_MULTI = "multiPoint"
_PREPARATIONS = {"filter": "preFilter", "score": "preScore"}


class PluginSets:
    def __init__(self, field: Field, registry: PluginRegistry) -> None:
        self._field = field.only(_MULTI, *POINTS)
        self._registry = registry
        enabled, disabled = self._stated(_MULTI)
        kept = {} if "*" in disabled else registry.defaults
        # A default that is enabled again keeps its place, but not its weight.
        self._everywhere = {name: kept[name] for name in kept if name not in disabled} | enabled
        self.weights = self._everywhere | self._stated("score")[0]
        self.at = {point: self._expanded(point) for point in POINTS}  # names, in running order
        self._check_halves()

    def _expanded(self, point: str) -> list[str]:
        enabled, disabled = self._stated(point)
        inherited = [
            name
            for name in self._everywhere
            if point in self._registry.points(name) and disabled.isdisjoint((name, "*"))
        ]
        overriding = [name for name in enabled if name in inherited]
        return list(dict.fromkeys((*overriding, *inherited, *enabled)))

    def _stated(self, point: str) -> tuple[dict[str, int], set[str]]:
        """The enabled plugins with their weights, and the disabled ones."""
        field, registry = self._field[point].only("enabled", "disabled"), self._registry
        enabled: dict[str, int] = {}
        for entry in field["enabled"]:
            title = entry.only("name", "weight")["name"]
            name = registry.name(title)
            if name in enabled:
                raise title.error(f"{name} is enabled twice; remove one")
            if point != _MULTI and point not in (points := registry.points(name)):
                raise title.error(f"{name} has no {point}; enable it under {' or '.join(points)}")
            enabled[name] = entry["weight"].integer(-MAX_INT32, MAX_INT32, 0) or 1
            if point not in (_MULTI, "score") and enabled[name] != 1:
                entry["weight"].ignore("a weight counts under score or multiPoint")
        disabled = set()
        for entry in field["disabled"]:
            title = entry.only("name", "weight")["name"]
            disabled.add(title.text() if title.text() in ("*", *REMOVED) else registry.name(title))
        return enabled, disabled

    def _check_halves(self) -> None:
        for point, earlier in _PREPARATIONS.items():
            for name in self.at[point]:
                if self._registry.needs(name, earlier) and name not in self.at[earlier]:
                    problem = f"{name} runs at {point}, which fails without its {earlier}"
                    raise self._field[earlier].error(f"{problem}; enable both or neither")
        if "VolumeBinding" in self.at["filter"]:
            for point in ("reserve", "preBind"):
                if "VolumeBinding" not in self.at[point]:
                    self._field[point].ignore("claims are always bound along with their pod")
