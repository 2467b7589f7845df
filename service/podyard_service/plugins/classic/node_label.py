"""CheckNodeLabelPresence and NodeLabelPriority: nodes with, or without, some labels."""

from collections.abc import Sequence

import numpy as np

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    FixedFilter,
    FixedScorer,
    Plugin,
    Scorer,
)
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.view import View
from podyard_service.plugins.domains import Domains


class CheckNodeLabelPresence(Plugin):
    """Requires a node to have all of `labels` or, without `presence`, none of them."""

    name = "CheckNodeLabelPresence"
    wakes_on = Event.NODE_LABELS
    by_family = True

    def __init__(self, labels: Sequence[str], presence: bool) -> None:
        self._labels = labels
        self._presence = presence

    def filter(self, context: Context) -> Filter:
        return _Labelled(context.cluster, self._labels, self._presence)


class NodeLabelPriority(Plugin):
    """Gives 10 to the nodes that have `label` or, without `presence`, to those that lack it."""

    name = "NodeLabelPriority"
    by_family = True

    def __init__(self, label: str, presence: bool) -> None:
        self._label = label
        self._presence = presence

    def scorer(self, context: Context) -> Scorer:
        suits = Domains.of(context.cluster, self._label).labelled == self._presence
        return FixedScorer(10.0 * suits)


class _Labelled(FixedFilter):
    """Rejects the nodes with a missing or a forbidden label, and names it for Explain."""

    def __init__(self, cluster: Cluster, labels: Sequence[str], presence: bool) -> None:
        self._wrong = {key: Domains.of(cluster, key).labelled != presence for key in labels}
        self._fault = "has no label" if presence else "has the label"
        rejected: Mask = np.logical_or.reduce(list(self._wrong.values()))
        super().__init__("node(s) didn't have the requested labels", rejected)

    def detail(self, view: View) -> str:
        keys = (key for key, wrong in self._wrong.items() if wrong[view.only_row()])
        return f"{self._fault} {', '.join(keys)}"
