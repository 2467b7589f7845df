"""Which families are bound where, and a column for each count that a plugin has asked for."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.counts import (
    ByAnchor,
    Count,
    CountWithExceptions,
    Excepted,
    try_weigh,
)
from podyard_service.engine.state.view import View

_CACHED_CELLS = 4_000_000  # counts times nodes


class CountParts(NamedTuple):
    """A count on each node, as one live column less some others."""

    base: Numbers
    excepted: list[Numbers]

    def take(self, view: View | None = None) -> Numbers:
        """The count on the view's rows as they are, or on all rows. Do not change the result."""
        counts = view.take(self.base) if view else self.base
        for column in self.excepted:
            counts = counts - (view.take(column) if view else column)
        return counts


class _BoundFamily:
    """The bound pods of one family, and the columns in which they weigh something."""

    __slots__ = ("columns", "pods", "rows")

    def __init__(self) -> None:
        self.pods = 0
        self.rows: dict[int, int] = {}  # how many of them each row has
        self.columns: list[tuple[Numbers, float]] = []  # each with a pod's weight in it


class PodCounts:
    """For each `Count` in use, a column with its sum over each node's bound pods.

    Matching a selector against every bound pod for each try would loop over pods in Python. So a
    count is computed once, over the families that have one of its anchors. From then on, each pod
    that comes or goes updates only the columns in which it weighs something.

    It also indexes the bases of the affinity terms of bound and nominated pods, for the pods that
    they may select.

    Invariants:
    - `_families` holds exactly the families that have a bound pod.
    - Each column in `_columns` is whole and exact. One whose count fails on a family is discarded,
      and `needs_reset` then holds until `reset`, since rules may still read that column.
    - `_terms` has each base term with a selector of every bound or nominated pod, and may have
      stale ones. While rules are valid, `selectors` only grows.
    """

    def __init__(self) -> None:
        self.selectors: list[Selector] = []  # of the terms, in the order in which they were learnt
        self._size = 0
        self._families: dict[Family, _BoundFamily] = {}
        self._families_by_trait: dict[Hashable, dict[Family, None]] = {}
        self._columns: dict[Count, Numbers] = {}
        self._counts: ByAnchor[Count] = ByAnchor()
        self._terms: dict[AffinityTerm, None] = {}  # in the order of `selectors`
        self._terms_by_label: ByAnchor[AffinityTerm] = ByAnchor()
        self._term_limit = 256
        self._column_limit = _CACHED_CELLS // 1000
        self._has_discarded = False  # a column, which rules may still hold

    def column(self, count: Count) -> Numbers:
        """The count on each node. Raises whatever the count's `weigh` raises.

        The column stays live until the cluster's `rules_generation` changes.
        """
        column = self._columns.get(count)
        if column is None:
            column = np.zeros(self._size)
            weighed = list(self._weighed(count))
            rows = [row for bound, _ in weighed for row in bound.rows]
            sums = [weight * pods for bound, weight in weighed for pods in bound.rows.values()]
            column += np.bincount(np.array(rows, np.intp), sums, self._size)
            # Only a whole column is registered, since `weigh` may have raised above.
            self._counts.add(count, count.anchors())
            self._columns[count] = column
            for bound, weight in weighed:
                bound.columns.append((column, weight))
        return column

    def parts(self, count: CountWithExceptions) -> CountParts:
        """What `column` gives, as a difference of columns that are cheaper to keep up.

        Say that each pod keeps away from all tenants but its own. With a column for each pod, every
        pod would weigh in every column, which is quadratic. So the pods share one column of all
        tenants, and each subtracts its own tenant's, which is anchored at that label.

        Several exceptions are taken off in steps, the most common first. An exception that many
        pods state is then one shared step, whatever rarer ones each pod adds. One that is as common
        as the count's own anchors stays in the base, since taking it off would spare nothing.
        """
        steps: dict[int, set[Hashable]] = {}
        for trait in count.exceptions():
            steps.setdefault(self._commonness([trait]), set()).add(trait)
        anchors = count.anchors()
        limit = inf if anchors is None else self._commonness(anchors)
        if min(steps, default=inf) >= limit:
            return CountParts(self.column(count), [])
        traits = frozenset().union(*(steps.pop(each) for each in list(steps) if each >= limit))
        wider = count.with_exceptions(traits)
        parts = CountParts(self.column(wider), [])
        for commonness in sorted(steps, reverse=True):
            traits |= steps[commonness]
            narrower = count.with_exceptions(traits)
            excepted = Excepted(wider, narrower, frozenset(steps[commonness]))
            parts.excepted.append(self.column(excepted))
            wider = narrower
        return parts

    def total(self, count: Count) -> int:
        """The count over all nodes. It is computed anew, and takes no column."""
        return sum(bound.pods * weight for bound, weight in self._weighed(count))

    def families(self, anchors: Iterable[Hashable] | None) -> Iterable[Family]:
        """The bound families that have one of these traits; all of them for None."""
        if anchors is None:
            return self._families
        by_trait = self._families_by_trait
        return {family: None for each in anchors for family in by_trait.get(each, ())}

    def rows(self, family: Family) -> Mapping[int, int]:
        """How many of a bound family's pods each row has."""
        return self._families[family].rows

    def families_with_terms(self) -> Iterable[Family]:
        """The bound families that have an affinity term with a selector."""
        return self.families(self._terms)

    def terms_near(self, family: Family) -> Iterable[AffinityTerm]:
        """Bound and nominated pods' base terms that may select the family, and some stale ones."""
        return self._terms_by_label.near(family.labels.items())

    def count(self, family: Family, row: int, sign: int) -> None:
        """Add (1) or subtract (-1) one pod of the family on a row."""
        bound = self._families.get(family) or self._add_family(family)
        bound.pods += sign
        if pods := bound.rows.get(row, 0) + sign:
            bound.rows[row] = pods
        else:
            del bound.rows[row]
        for column, weight in bound.columns:
            column[row] += sign * weight
        if not bound.pods:
            self._remove_family(family)

    def learn_terms(self, family: Family) -> None:
        """Index the family's base terms, for `terms_near` and `selectors`."""
        for term in family.base_terms:
            if term.selector is not None and term not in self._terms:
                self._terms[term] = None
                self._terms_by_label.add(term, term.selector.anchors())
                self.selectors.append(term.selector)

    def forget_terms(self, kept: int) -> None:
        """Drop the terms that were learnt last. The caller must invalidate all rules."""
        self._terms = dict.fromkeys(islice(self._terms, kept))
        del self.selectors[kept:]
        self._terms_by_label = ByAnchor()
        for term, selector in zip(self._terms, self.selectors, strict=True):
            self._terms_by_label.add(term, selector.anchors())

    @property
    def needs_reset(self) -> bool:
        """Whether a column has been discarded, or too many columns or terms have gathered."""
        if self._has_discarded:
            return True
        return len(self._columns) > self._column_limit or len(self._terms) > self._term_limit

    def reset(self, size: int, nominated: Iterable[Family]) -> None:
        """Drop all columns and the stale terms. The caller must invalidate all rules."""
        self._size = size
        self._has_discarded = False
        self._columns = {}
        self._counts = ByAnchor()
        self._terms = {}
        self._terms_by_label = ByAnchor()
        self.selectors = []
        for bound in self._families.values():
            bound.columns.clear()
        for family in (*self._families, *nominated):
            self.learn_terms(family)
        self._term_limit = 2 * len(self._terms) + 256
        self._column_limit = max(256, _CACHED_CELLS // max(size, 1000))

    def _commonness(self, traits: Iterable[Hashable]) -> int:
        """The order of magnitude of the bound families and the counts that have these traits."""
        by_trait = self._families_by_trait
        users = sum(len(by_trait.get(each, ())) + self._counts.size_at(each) for each in traits)
        return (users // 4).bit_length()

    def _weighed(self, count: Count) -> Iterator[tuple[_BoundFamily, int]]:
        """The bound families that weigh something in a count, each with one pod's weight."""
        for family in self.families(count.anchors()):
            if weight := count.weigh(family):
                yield self._families[family], weight

    def _add_family(self, family: Family) -> _BoundFamily:
        """Index a family as its first pod is bound, and find the columns in which it weighs."""
        bound = self._families[family] = _BoundFamily()
        traits = list(family.traits())
        for trait in traits:
            self._families_by_trait.setdefault(trait, {})[family] = None
        for count in self._counts.near(traits):
            weight = try_weigh(count.weigh, family)
            if weight is None:
                self._columns.pop(count, None)
                self._has_discarded = True
            elif weight and (column := self._columns.get(count)) is not None:
                bound.columns.append((column, weight))
        self.learn_terms(family)
        return bound

    def _remove_family(self, family: Family) -> None:
        del self._families[family]
        for trait in set(family.traits()):
            del self._families_by_trait[trait][family]
            if not self._families_by_trait[trait]:
                del self._families_by_trait[trait]
