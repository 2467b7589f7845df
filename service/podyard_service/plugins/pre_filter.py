"""What is left of a plugin that a profile enables at preFilter and disables at filter."""

from podyard_service.engine.framework.hooks import NarrowsNodes
from podyard_service.engine.framework.interface import (
    Context,
    Filter,
    FixedFilter,
    Plugin,
    Rejection,
)


class PreFilterOnly(Plugin):
    """Runs only the part of a plugin that kube-scheduler runs at preFilter.

    That part can refuse a pod outright, or confine it to the nodes that it names.
    """

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self.name = plugin.name
        self.wakes_on = plugin.wakes_on
        self.by_family = plugin.by_family

    def filter(self, context: Context) -> Filter | None:
        whole = self._plugin.filter(context)
        if isinstance(whole, NarrowsNodes) and whole.prefilter_rejection:
            return _Narrowing(whole.prefilter_rejection)
        return None


class _Narrowing(FixedFilter, NarrowsNodes):
    """A filter that consists of a PreFilter's rejection alone."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.reason, rejection.nodes)
        self.prefilter_rejection = rejection
