"""Which families are bound where, and a column for each count that a plugin has asked for."""

from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.counts import ByAnchor, Count, try_weigh

_CACHED_CELLS = 4_000_000  # counts times nodes


class _Presence:
    __slots__ = ("pods", "rows", "tallies")

    def __init__(self) -> None:
        self.pods = 0
        self.rows: dict[int, int] = {}
        self.tallies: list[tuple[Numbers, float]] = []  # the columns where it weighs, and how much


class PodCounts:
    """Matching a selector against every bound pod for each try would loop over pods in Python.

    So a count is worked out once, over the families that have one of its anchors, and from then on
    each pod that comes or goes updates only the columns where it weighs something.
    """

    def __init__(self) -> None:
        self.selectors: list[Selector] = []  # of the terms, in the order in which they were learnt
        self._size = 0
        self._present: dict[Family, _Presence] = {}
        self._by_trait: dict[Hashable, dict[Family, None]] = {}
        self._columns: dict[Count, Numbers] = {}
        self._counts: ByAnchor[Count] = ByAnchor()
        self._terms: set[AffinityTerm] = set()
        self._terms_by_label: ByAnchor[AffinityTerm] = ByAnchor()
        self._term_limit = 256
        self._has_discarded = False  # a column, which rules may still hold

    def column(self, count: Count) -> Numbers:
        """The count on each node. It stays live until the cluster's layout changes."""
        column = self._columns.get(count)
        if column is None:
            column = np.zeros(self._size)
            weighed = list(self._weighed(count))
            for presence, weight in weighed:
                column[list(presence.rows)] += weight * np.array(list(presence.rows.values()))
            # Only a whole column is registered, since `weigh` may have raised above.
            self._counts.add(count, count.anchors())
            self._columns[count] = column
            for presence, weight in weighed:
                presence.tallies.append((column, weight))
        return column

    def total(self, count: Count) -> int:
        return sum(presence.pods * weight for presence, weight in self._weighed(count))

    def families(self, anchors: Iterable[Hashable] | None) -> Iterable[Family]:
        """The bound families that have one of these traits; all of them for None."""
        if anchors is None:
            return self._present
        return {family: None for each in anchors for family in self._by_trait.get(each, ())}

    def rows(self, family: Family) -> Mapping[int, int]:
        """How many of a bound family's pods each row has."""
        return self._present[family].rows

    def terms_near(self, family: Family) -> Iterable[AffinityTerm]:
        """The terms of bound and nominated pods that may select the family, and some stale ones."""
        return self._terms_by_label.near(family.labels.items())

    def count(self, family: Family, row: int, sign: int) -> None:
        presence = self._present.get(family) or self._enter(family)
        presence.pods += sign
        if pods := presence.rows.get(row, 0) + sign:
            presence.rows[row] = pods
        else:
            del presence.rows[row]
        for column, weight in presence.tallies:
            column[row] += sign * weight
        if not presence.pods:
            del self._present[family]
            for trait in set(family.traits()):
                del self._by_trait[trait][family]
                if not self._by_trait[trait]:
                    del self._by_trait[trait]

    def learn_terms(self, family: Family) -> None:
        for term in family.terms:
            if term.selector is not None and term not in self._terms:
                self._terms.add(term)
                self._terms_by_label.add(term, term.selector.anchors())
                self.selectors.append(term.selector)

    @property
    def needs_reset(self) -> bool:
        """Whether a column has been discarded, or too many columns or terms have gathered."""
        if self._has_discarded:
            return True
        columns = max(256, _CACHED_CELLS // max(self._size, 1000))
        return len(self._columns) > columns or len(self._terms) > self._term_limit

    def reset(self, size: int, nominated: Iterable[Family]) -> None:
        """Drop all columns and the stale terms. The caller discards every plan."""
        self._size = size
        self._has_discarded = False
        self._columns, self._counts = {}, ByAnchor()
        self._terms, self._terms_by_label, self.selectors = set(), ByAnchor(), []
        for presence in self._present.values():
            presence.tallies.clear()
        for family in (*self._present, *nominated):
            self.learn_terms(family)
        self._term_limit = 2 * len(self._terms) + 256

    def _weighed(self, count: Count) -> Iterator[tuple[_Presence, int]]:
        for family in self.families(count.anchors()):
            if weight := count.weigh(family):
                yield self._present[family], weight

    def _enter(self, family: Family) -> _Presence:
        presence = self._present[family] = _Presence()
        traits = list(family.traits())
        for trait in traits:
            self._by_trait.setdefault(trait, {})[family] = None
        for count in self._counts.near(traits):
            weight = try_weigh(count.weigh, family)
            if weight is None:
                self._columns.pop(count, None)
                self._has_discarded = True
            elif weight and (column := self._columns.get(count)) is not None:
                presence.tallies.append((column, weight))
        self.learn_terms(family)
        return presence
