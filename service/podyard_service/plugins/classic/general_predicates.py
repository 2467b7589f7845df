"""GeneralPredicates: several filters as one, so that a node reports each of them that fails."""

from collections.abc import Iterable

from podyard_service.engine.framework.hooks import NeedsResources
from podyard_service.engine.framework.interface import Context, Filter, Plugin, Reach, Rejection
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View


class GeneralPredicates(Plugin):
    """Runs the filters of several plugins as one filter."""

    name = "GeneralPredicates"

    def __init__(self, *parts: Plugin) -> None:
        """Each part's filter has Reach.NODE, or else Reach.OWN_PODS and is monotone."""
        self._parts = parts
        for part in parts:
            self.wakes_on |= part.wakes_on

    def filter(self, context: Context) -> Filter:
        rules = [rule for part in self._parts if (rule := part.filter(context))]
        return rules[0] if len(rules) == 1 else _All(rules)


class _All(Filter, NeedsResources):
    """Rejects a node for every reason that one of its rules gives."""

    reach = Reach.OWN_PODS
    monotone = True
    needs_only = False

    def __init__(self, rules: list[Filter]) -> None:
        self._rules = rules
        self.needs = {}
        for rule in rules:
            if isinstance(rule, NeedsResources):
                self.needs |= rule.needs

    def check(self, view: View) -> Iterable[Rejection]:
        # None needs to be final: what no eviction can undo still fails with all victims gone.
        for rule in self._rules:
            for reason, nodes, _ in rule.check(view):
                yield Rejection(reason, nodes)

    def shortfall(self, view: View) -> Numbers:
        """The sum of the rules' shortfalls, and a penalty for each rule that rejects the node.

        A penalty outweighs any lack of room, and that of a rule of Reach.NODE outweighs the others.
        """
        total = view.filled(0)
        for rule in self._rules:
            rejected = sum(each.nodes for each in rule.check(view)) > 0
            total += rejected * (rule.shortfall(view) + (1e6 if rule.reach is Reach.NODE else 1e3))
        return total

    def detail(self, view: View) -> str:
        failed = (rule for rule in self._rules if any(each.nodes[0] for each in rule.check(view)))
        return "; ".join(filter(None, (rule.detail(view) for rule in failed)))
