"""CheckServiceAffinity: a Service's pods stay on nodes that agree on some labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from podyard_service.engine.framework.interface import (
    Context,
    Event,
    Filter,
    Plugin,
    Reach,
    Rejection,
)
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.columns import Mask, Numbers
from podyard_service.engine.state.counts import Selected
from podyard_service.engine.state.node_labels import nodes_matching
from podyard_service.engine.state.view import View
from podyard_service.plugins.default_selector import services_of

_REASON = "node(s) didn't match service affinity"
_NEVER = np.inf, np.inf


class CheckServiceAffinity(Plugin):
    """Pins each of `labels` to the value in the pod's node selector, or on its first peer's node.

    A peer is a bound pod in the same namespace that has all of the pod's labels.
    """

    name = "CheckServiceAffinity"
    wakes_on = Event.NODE_LABELS | Event.GROUPS
    by_family = True

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels

    def filter(self, context: Context) -> Filter | None:
        stated = context.spec.node_selector
        pins = {key: stated[key] for key in self._labels if key in stated}
        unpinned = [key for key in self._labels if key not in pins]
        if unpinned and services_of(context):
            return _WithPeers(context, pins, unpinned)
        return _Pinned(context, pins) if pins else None


class _Pinned(Filter):
    """Rejects the nodes that lack the label values in `pins`."""

    reach = Reach.NODE

    def __init__(self, context: Context, pins: dict[str, str]) -> None:
        self._cluster = context.cluster
        self._stated = pins

    def check(self, view: View) -> Iterable[Rejection]:
        yield Rejection(_REASON, view.take(self._differing(self._stated)), final=True)

    def detail(self, view: View) -> str:
        labels = self._cluster.node_at(view.only_row()).labels
        unmet = (
            f"{key}={value} (it has {labels.get(key, 'no such label') or 'no value'})"
            for key, value in self._pins().items()
            if labels.get(key) != value
        )
        return f"needs {', '.join(unmet)}"

    def _pins(self) -> dict[str, str]:
        """The label values that a node must have now."""
        return self._stated

    def _differing(self, pins: Mapping[str, str]) -> Mask:
        return ~nodes_matching(self._cluster, Selector.exactly(pins))


class _WithPeers(_Pinned):
    """Also pins the labels that the pod leaves open, to those of its first placed peer's node.

    Each row's earliest peer is kept in a column, and only rows whose pods changed are read again.

    Invariants:
    - For each row with a peer, `_earliest` holds the least `_bind_order` of its peers as of
      `_pod_generation`.
    """

    reach = Reach.CLUSTER

    def __init__(self, context: Context, pins: dict[str, str], unpinned: list[str]) -> None:
        super().__init__(context, pins)
        cluster = context.cluster
        family = context.family
        self._unpinned = unpinned
        self._peers = Selected(family.namespace, Selector.exactly(family.labels), terminating=True)
        self._column = cluster.pod_counts.column(self._peers)
        self._earliest: Numbers = np.full((2, cluster.size), np.inf)
        self._pod_generation: int | None = None
        self.heeds = (self._peers,)

    def check(self, view: View) -> Iterable[Rejection]:
        first = self._first()
        rejected = view.take(self._differing(self._pins_from(first)))
        # A newcomer is never first, and on the first peer's node alone does an exit matter.
        if first is not None and (view := view.without_nominees()).hypothetical:
            places = np.flatnonzero(view.take(np.arange(self._cluster.size)) == first)
            second = self._first(skipped=first)
            if second is not None and self._differing(self._pins_from(second))[first]:
                for place in places.tolist():
                    gone = Counter(m.shape for m in view.moves() if m.at == place and m.sign < 0)
                    rejected[place] |= self._placed(first, gone) > tuple(self._earliest[:, second])
        yield Rejection(_REASON, rejected)

    def _pins(self) -> dict[str, str]:
        return self._pins_from(self._first())

    def _pins_from(self, row: int | None) -> dict[str, str]:
        """The stated pins, and the open labels as the node in `row` has them."""
        labels = {} if row is None else self._cluster.node_at(row).labels
        return self._stated | {key: labels[key] for key in self._unpinned if key in labels}

    def _first(self, skipped: int = -1) -> int | None:
        """The row of the peer that was bound first, leaving out row `skipped`, if there is one."""
        cluster = self._cluster
        rows = np.flatnonzero(self._column)
        changed = None
        if self._pod_generation is not None:
            changed = cluster.changed_since(self._pod_generation)
        stale = rows.tolist() if changed is None else set(changed)
        for row in stale:
            self._earliest[:, row] = self._placed(row, Counter()) if self._column[row] else _NEVER
        self._pod_generation = cluster.pod_generation
        rows = rows[rows != skipped]
        for criterion in self._earliest:
            rows = rows[criterion[rows] == criterion[rows].min(initial=np.inf)]
        return int(rows[0]) if len(rows) else None

    def _placed(self, row: int, gone: Counter[Shape]) -> tuple[float, float]:
        """The `_bind_order` of the row's earliest peer, once the pods in `gone` have left.

        Of like pods the latest go, as in preemption.
        """
        earliest: tuple[float, float] = _NEVER
        peers = (pod for pod in self._cluster.node_at(row).pods if self._peers(pod.shape))
        for pod in sorted(peers, key=_bind_order, reverse=True):
            gone[pod.shape] -= 1
            if gone[pod.shape] < 0:
                earliest = _bind_order(pod)
        return earliest


def _bind_order(pod: Pod) -> tuple[float, float]:
    """A key that sorts pods by when they were bound.

    It comes from what is stored, so that a restart keeps the order.
    """
    return pod.attempts[-1].bound_at, pod.arrival
