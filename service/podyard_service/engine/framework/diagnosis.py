"""Why a shape fits nowhere, and which events could change that."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from podyard_service.engine.framework.interface import Event, Plugin, Reach
from podyard_service.engine.framework.plugin_errors import plugin_calls
from podyard_service.engine.framework.rules import PreparedRules
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.model.resources import Amounts
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.state.columns import packed
from podyard_service.engine.state.counts import Count


class Diagnosis(NamedTuple):
    """The result of a try that found no node. unschedulableQ keeps it, to know when to wake."""

    status_reason: StatusReason  # what the user is told
    wakes_on: Event
    heeds: frozenset[Count]  # pods whose coming or going could help on other nodes
    needs: Amounts  # a node with less than this free is of no use
    preempts: bool  # ... unless pods of lower priority hold the rest
    gang_needs: Amounts | None = None  # for a gang: what the whole cluster must have free
    # A packed mask of the nodes where no exit helps, until one of `wakes_on` happens.
    ruled_out: bytes = b""
    behind_reservation: bool = False  # a job's reservation is among the causes
    limit: tuple[Limit, float] | None = (
        None  # a limit that is in the way, and how much of it is wanted
    )
    overrides: bool = False  # reservations may not bind it, so their room is of use to it too

    def also_rejected_by(self, *names: str) -> "Diagnosis":
        """A copy that names further causes to the user, beside the plugins."""
        return self._replace(status_reason=self.status_reason.also_rejected_by(*names))


def diagnose(rules: PreparedRules, further: Mapping[str, int] | None = None) -> Diagnosis:
    """Count the filters' reasons for a shape that fits nowhere. Raises PluginError.

    `further` counts nodes by reasons that come from outside the filters.
    """
    cluster = rules.cluster
    reasons = Counter(further)
    causes: dict[Plugin, None] = {}
    ruled_out = np.zeros(cluster.size, bool)
    failure = ""
    if rules.prefilter_failures:
        first = next(each for each in rules.filter_order if each in rules.prefilter_failures)
        causes[first] = None
        failure = rules.prefilter_failures[first]
    else:
        for plugin, rejection in rules.rejections(rules.everywhere):
            if count := int(np.count_nonzero(rejection.nodes)):
                reasons[rejection.reason] += count
                causes[plugin] = None
                if rules.filters[plugin].reach is Reach.NODE:
                    ruled_out |= rejection.nodes
    status_reason = StatusReason(
        Reason.UNSCHEDULABLE,
        _message(len(cluster.nodes), reasons, failure),
        rejected_by=tuple(plugin.name for plugin in causes),
        variant=len(cluster.nodes),
    )

    # With the victims gone a later filter may be the one that objects, so all of them count.
    if rules.may_preempt and cluster.has_pod_below(rules.shape.priority):
        causes |= dict.fromkeys(rules.filters)
    wakes_on = Event.NODE_SET
    heeds: set[Count] = set()
    with plugin_calls:
        for plugin in causes:
            wakes_on |= plugin.wakes_on
            rule = rules.filters.get(plugin)
            if rule and rule.reach is Reach.CLUSTER:
                heeds.update(rule.heeds)
            elif rule and rule.reach is Reach.OWN_PODS:
                wakes_on |= Event.ROOM_FREED
    return Diagnosis(
        status_reason,
        wakes_on,
        frozenset(heeds),
        rules.needs(),
        rules.may_preempt,
        ruled_out=packed(ruled_out),
    )


def _message(nodes: int, reasons: Counter[str], prefilter_failure: str) -> str:
    """The sentence that kube-scheduler would write."""
    if not nodes:
        return "no nodes available to schedule pods"
    parts = sorted(f"{count} {reason}" for reason, count in reasons.items())
    return f"0/{nodes} nodes are available: {', '.join(parts) or prefilter_failure}."
