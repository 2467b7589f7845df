"""Every node's total score for one shape, kept exact as pods come and go."""

from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.cluster import Cluster, Numbers, Rows
from podyard_service.engine.framework import Profile, Reach
from podyard_service.engine.plan import Basis, Diagnosis, Plan
from podyard_service.engine.shape import Family, Shape
from podyard_service.engine.view import OneMore, View

_UNFIT = -1
_UNKNOWN = -2
_CACHED_CELLS = 2_000_000  # rankings times nodes


class Ranking:
    """Valid until the cluster's layout changes.

    Scoring all nodes for every pod costs about 100 µs on 5,000 nodes, although a bind changes one
    node. So the totals are kept, and only the rows that changed are scored again. Even one row
    costs some thirty NumPy calls, so while the shape's own pods are all that changes, a picked
    node's next total is looked up: it was computed for many rows at once, each with one more pod.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._cluster = cluster = plan.cluster
        self._filters = [rule for rule in plan.filters.values() if rule.reach is Reach.OWN_PODS]
        self._scorers = [each for each in plan.scorers.values() if each[1].reach is Reach.OWN_PODS]
        self._version = cluster.version
        self._totals = self._evaluate(self.plan.everywhere)
        self._ahead: Numbers | None = None  # the totals with one more pod, or _UNKNOWN
        self._top = _UNFIT
        self._ties: Rows = np.zeros(0, np.intp)  # its first `_tied` rows have the top total
        self._tied = 0
        self._picked = -1  # the index in `_ties` of the last pick, until that is accounted for
        self._diagnosis: Diagnosis | None = None

    def best(self) -> Rows:
        """The rows with the top total; none if the shape fits nowhere."""
        self._catch_up()
        if not self._tied:
            self._top = int(self._totals.max(initial=_UNFIT))
            if self._top != _UNFIT:
                self._ties = (self._totals == self._top).nonzero()[0]
                self._tied = len(self._ties)
        return self._ties[: self._tied]

    def pick(self, rng: Random, avoid: Collection[int] = ()) -> int | None:
        """One of the best rows, where the caller must place a pod of this shape at once.

        Rows in `avoid` are used only if no other fits.
        """
        best = self.best()
        if not len(best):
            return None
        if avoid:
            totals = self._totals.copy()
            totals[list(avoid)] = _UNFIT
            if (top := totals.max()) != _UNFIT:
                others = np.flatnonzero(totals == top)
                return int(others[rng.randrange(len(others))])
        self._picked = int(rng.random() * len(best))
        return int(best[self._picked])

    def diagnosis(self) -> Diagnosis:
        self._catch_up()
        if self._diagnosis is None:
            self._diagnosis = self.plan.diagnose()
        return self._diagnosis

    def _catch_up(self) -> None:
        version = self._cluster.version
        if version == self._version:
            return
        if self._picked >= 0 and version == self._version + 1:
            self._follow_own_pick()
        else:
            self._rescore(self._cluster.changed_since(self._version))
        self._version, self._picked, self._diagnosis = version, -1, None

    def _follow_own_pick(self) -> None:
        row = self._ties[self._picked]
        if self._ahead is None:
            self._ahead = np.full(self._cluster.size, float(_UNKNOWN))
        total = self._ahead[row]
        if total == _UNKNOWN:
            total = self._evaluate(View(np.array([row])))[0]
            unknown = np.flatnonzero(self._ahead == _UNKNOWN)
            self._ahead[unknown] = self._evaluate(OneMore(unknown, self.plan.shape))
        else:
            self._ahead[row] = _UNKNOWN
        self._totals[row] = total
        if total < self._top:
            self._tied -= 1
            self._ties[self._picked] = self._ties[self._tied]
        elif total > self._top:
            self._top, self._ties[0], self._tied = int(total), row, 1

    def _rescore(self, changed: list[int] | None) -> None:
        self._tied = 0
        if changed is None or len(changed) > self._cluster.size // 4:
            self._totals, self._ahead = self._evaluate(self.plan.everywhere), None
            return
        rows = np.array(changed, np.intp)
        self._totals[rows] = self._evaluate(View(rows))
        if self._ahead is not None:
            self._ahead[rows] = _UNKNOWN

    def _evaluate(self, view: View) -> Numbers:
        unfit = view.take(self.plan.barred)
        for rule in self._filters:
            for rejection in rule.check(view):
                unfit = unfit | rejection.nodes
        totals = view.take(self.plan.base).copy()
        for weight, scorer in self._scorers:
            scores = scorer.score(view)
            totals += scores if weight == 1 else weight * scores
        np.putmask(totals, unfit, _UNFIT)
        return totals


class Rankings:
    """The rankings of recently tried shapes."""

    def __init__(self, cluster: Cluster, profile: Profile) -> None:
        self._cluster = cluster
        self._profile = profile
        self._layout = cluster.layout
        self._recent: dict[Shape, Ranking | None] = {}
        self._bases: dict[Family, Basis] = {}

    def of(self, shape: Shape) -> Ranking:
        cluster, recent = self._cluster, self._recent
        if self._layout != cluster.layout:
            self._layout = cluster.layout
            recent.clear()
            self._bases.clear()
        # Many shapes come only once, so a ranking is kept from a shape's second try on.
        known = shape in recent
        ranking = recent.pop(shape, None) or Ranking(self.plan(shape))
        recent[shape] = ranking if known else None
        if len(recent) > self._capacity():
            del recent[next(iter(recent))]
        return ranking

    def plan(self, shape: Shape) -> Plan:
        bases, family = self._bases, shape.family
        basis = bases[family] = bases.pop(family, None) or Basis(
            self._cluster, self._profile, shape
        )
        if len(bases) > self._capacity():
            del bases[next(iter(bases))]
        return Plan(basis, shape)

    def _capacity(self) -> int:
        return max(16, _CACHED_CELLS // max(self._cluster.size, 2000))

    def forget(self, shape: Shape) -> None:
        self._bases.pop(shape.family, None)
        self._recent.pop(shape, None)
