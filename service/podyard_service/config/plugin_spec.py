"""What an entry of the table of built-in plugins states."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from podyard_service.config.plugin_args import Arguments, no_arguments
from podyard_service.engine.framework.interface import Plugin


class Point(StrEnum):
    """kube-scheduler's extension points, in running order, as a configuration spells them."""

    PRE_ENQUEUE = "preEnqueue"
    QUEUE_SORT = "queueSort"
    PRE_FILTER = "preFilter"
    FILTER = "filter"
    POST_FILTER = "postFilter"
    PRE_SCORE = "preScore"
    SCORE = "score"
    RESERVE = "reserve"
    PERMIT = "permit"
    PRE_BIND = "preBind"
    BIND = "bind"
    POST_BIND = "postBind"


@dataclass(frozen=True, kw_only=True)
class PluginSpec:
    """All that configurations and the built-in profiles need to know about one built-in plugin."""

    name: str
    # The plugin's class, which makes it with its default args. None is for a plugin of
    # kube-scheduler's that has no rule here: the engine does its work, or refuses its feature.
    factory: type[Plugin] | None
    # Where a configuration can enable it. Its rules are made for FILTER and SCORE.
    points: tuple[Point, ...]
    # Those of `points` without which its filter or its score fails in kube-scheduler.
    required_points: tuple[Point, ...] = ()
    enabled_by_default: bool = True
    default_weight: int = 1  # of its score in the default profile
    # Checks its `args`, and returns the plugin that they describe, or None to have `factory`'s.
    read_args: Callable[[Arguments], Plugin | None] = no_arguments

    def make(self, arguments: Arguments) -> Plugin | None:
        """The plugin as `arguments` configure it, or None if it has no rule."""
        arguments.field["kind"].choice([f"{self.name}Args"], f"{self.name}Args")
        plugin = self.read_args(arguments)
        if plugin is None and self.factory is not None:
            return self.factory()
        return plugin


def has_filter(plugin_class: type[Plugin]) -> bool:
    """Whether the class overrides `Plugin.filter`."""
    return plugin_class.filter is not Plugin.filter


def has_scorer(plugin_class: type[Plugin]) -> bool:
    """Whether the class overrides `Plugin.scorer`."""
    return plugin_class.scorer is not Plugin.scorer
