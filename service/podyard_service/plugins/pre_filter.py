"""What is left of a plugin that a profile enables at preFilter and disables at filter."""

from podyard_service.engine.framework.interface import Context, Filter, FixedFilter, Plugin


class PreFilterOnly(Plugin):
    """It still refuses a pod outright, and still confines one to the nodes that it names."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self.name = plugin.name
        self.wakes_on = plugin.wakes_on
        self.by_family = plugin.by_family

    def filter(self, context: Context) -> Filter | None:
        whole = self._plugin.filter(context)
        if not whole or not whole.ahead:
            return None
        rule = FixedFilter(whole.ahead.reason, whole.ahead.nodes)
        rule.ahead = whole.ahead
        return rule
