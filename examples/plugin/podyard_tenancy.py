"""Tenancy: no two tenants share a node, and a tenant fills its nodes before it takes another.

A pod's tenant is the value of one label. The pods without that label are a tenant too.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from podyard_service.plugin import (
    Context,
    Count,
    Event,
    Family,
    Filter,
    Numbers,
    Plugin,
    Reach,
    Rejection,
    Scorer,
    View,
    pod_column,
)


class Tenancy(Plugin):
    """Keeps tenants apart. `label_key` names the label that holds a pod's tenant."""

    wakes_on = Event.ROOM_FREED
    by_family = True

    def __init__(self, label_key: str = "tenant") -> None:
        if not label_key:
            raise ValueError("labelKey is empty; name the label that holds a pod's tenant")
        self._key = label_key

    def filter(self, context: Context) -> Filter:
        return _Exclusive(context, _Pods(self._key, self._tenant(context), own=False))

    def scorer(self, context: Context) -> Scorer:
        return _Together(context, _Pods(self._key, self._tenant(context), own=True))

    def _tenant(self, context: Context) -> str | None:
        return context.family.labels.get(self._key)


@dataclass(frozen=True)
class _Pods(Count):
    """Counts one tenant's pods or, without `own`, those of all other tenants."""

    key: str
    tenant: str | None
    own: bool

    def weigh(self, family: Family) -> int:
        return (family.labels.get(self.key) == self.tenant) == self.own


class _Exclusive(Filter):
    """Rejects the nodes that hold a pod of another tenant."""

    reach = Reach.OWN_PODS
    monotone = True

    def __init__(self, context: Context, others: Count) -> None:
        self._others = others
        self._column = pod_column(context.cluster, others)

    def check(self, view: View) -> Iterable[Rejection]:
        yield Rejection("node(s) belonged to another tenant", self.shortfall(view) > 0)

    def shortfall(self, view: View) -> Numbers:
        # `total` also answers preemption's question: what if these pods were gone?
        return view.total(self._column, self._others)

    def detail(self, view: View) -> str:
        return f"has {self.shortfall(view)[0]:.0f} pod(s) of another tenant"


class _Together(Scorer):
    """Prefers the nodes that already hold a pod of the same tenant."""

    reach = Reach.OWN_PODS

    def __init__(self, context: Context, own: Count) -> None:
        self._own = own
        self._column = pod_column(context.cluster, own)

    def score(self, view: View) -> Numbers:
        return np.where(view.total(self._column, self._own) > 0, 100.0, 0.0)
