"""Every node's total score for one shape, kept exact as pods come and go."""

from collections.abc import Collection
from random import Random

import numpy as np

from podyard_service.engine.framework.interface import Reach
from podyard_service.engine.framework.rules import Diagnosis, PreparedRules
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.view import OneMore, View

_UNFIT = -np.inf
_UNKNOWN = np.inf
_NO_ROWS: Rows = np.zeros(0, np.intp)


class Ranking:
    """Valid as long as its plan. Its methods raise whatever a plugin raises.

    Scoring all nodes for every pod costs about 100 µs on 5,000 nodes, although a bind changes one
    node. So the totals are kept, and only the rows that changed are scored again. Even one row
    costs some thirty NumPy calls, so while the shape's own pods are all that changes, a picked
    node's next total is looked up: it was computed for many rows at once, each with one more pod.

    Rules of Reach.CLUSTER cannot be kept by row. They run for each pick, on top of the totals.
    """

    def __init__(self, rules: PreparedRules) -> None:
        self.rules = rules
        self._cluster = rules.cluster
        self._plain = rules.shape.plain or rules.shape
        scorers = rules.scorers.values()
        self._local_scorers = [each for each in scorers if each[1].reach is Reach.OWN_PODS]
        self._wide_scorers = [each for each in scorers if each[1].reach is Reach.CLUSTER]
        self._wide = bool(rules.cluster_filters or self._wide_scorers)
        self._version: int | None = None  # a nominee that binds never needs the totals
        self._totals: Numbers = rules.static_scores
        self._ahead: Numbers | None = None  # the totals with one more pod, or _UNKNOWN
        self._top = _UNFIT
        self._ties = _NO_ROWS  # its first `_tied` rows have the top total
        self._tied: int | None = None  # None while the ties are to be found again
        self._picked = 0  # the index in `_ties` of the last pick
        self._diagnosis: Diagnosis | None = None

    def feasible_scores(self) -> tuple[Rows, Numbers]:
        """The feasible rows and their totals."""
        self._catch_up()
        rules, fit = self.rules, self._totals > _UNFIT
        if rules.cluster_filters:
            fit &= ~rules.unfit(rules.everywhere, rules.cluster_filters)
        rows = fit.nonzero()[0]
        totals, feasible = self._totals[rows], View(rows)
        for weight, scorer in self._wide_scorers if len(rows) else ():
            totals += weight * scorer.score(feasible)
        return rows, totals

    def best(self) -> Rows:
        """The rows with the top total; none if the shape fits nowhere."""
        self._catch_up()
        if self._tied is None:
            if self._wide:
                self._ties = highest(*self.feasible_scores())
            else:
                self._top = top = self._totals.max(initial=_UNFIT)
                self._ties = (self._totals == top).nonzero()[0] if top > _UNFIT else _NO_ROWS
            self._tied = len(self._ties)
        return self._ties[: self._tied]

    def pick(
        self, rng: Random, avoid: Collection[int] = (), excluded: Mask | None = None
    ) -> int | None:
        """One of the best rows that are not barred. Those in `avoid` are a last resort."""
        best = self.best()
        if not len(best):
            return None
        if avoid or excluded is not None:
            rows, totals = self.feasible_scores()
            if excluded is not None:
                rows, totals = rows[~excluded[rows]], totals[~excluded[rows]]
            if avoid and (others := ~np.isin(rows, list(avoid))).any():
                rows, totals = rows[others], totals[others]
            top = highest(rows, totals)
            return int(top[rng.randrange(len(top))]) if len(top) else None
        self._picked = int(rng.random() * len(best))
        return int(best[self._picked])

    def diagnosis(self) -> Diagnosis:
        self._catch_up()
        if self._diagnosis is None:
            self._diagnosis = self.rules.diagnose()
        return self._diagnosis

    def _catch_up(self) -> None:
        cluster = self._cluster
        version = cluster.pod_generation
        if version == self._version:
            return
        shape, row = cluster.last_placed
        if self._version is None:
            self._rescore(None)
        elif version == self._version + 1 and shape is self._plain:
            self._follow_own_pod(row)
        else:
            self._rescore(cluster.changed_since(self._version))
        self._version, self._diagnosis = version, None

    def _follow_own_pod(self, row: int) -> None:
        if self._ahead is None:
            self._ahead = np.full(self._cluster.size, _UNKNOWN)
        total = self._ahead[row]
        if total == _UNKNOWN:
            total = self._evaluate(View(np.array([row])))[0]
            unknown = np.flatnonzero(self._ahead == _UNKNOWN)
            self._ahead[unknown] = self._evaluate(OneMore(unknown, self.rules.shape))
        else:
            self._ahead[row] = _UNKNOWN
        self._totals[row] = total
        tied, picked = self._tied, self._picked
        if self._wide or not tied or picked >= tied or self._ties[picked] != row:
            self._tied = None
        elif total < self._top:
            self._ties[picked], self._tied = self._ties[tied - 1], tied - 1 or None
        elif total > self._top:
            self._top, self._ties[0], self._tied = total, row, 1

    def _rescore(self, changed: list[int] | None) -> None:
        self._tied = None
        if changed is None or len(changed) > self._cluster.size // 4:
            self._totals, self._ahead = self._evaluate(self.rules.everywhere), None
            return
        rows = np.array(changed, np.intp)
        self._totals[rows] = self._evaluate(View(rows))
        if self._ahead is not None:
            self._ahead[rows] = _UNKNOWN

    def _evaluate(self, view: View) -> Numbers:
        unfit = self.rules.unfit(view, self.rules.own_pods_filters)
        if np.count_nonzero(unfit) == view.size:
            return view.filled(_UNFIT)
        totals = view.take(self.rules.static_scores).copy()
        for weight, scorer in self._local_scorers:
            scores = scorer.score(view)
            totals += scores if weight == 1 else weight * scores
        np.putmask(totals, unfit, _UNFIT)
        return totals


def highest(rows: Rows, totals: Numbers) -> Rows:
    top: Rows = rows[totals == totals.max(initial=_UNFIT)]
    return top
