"""Ways to count pods, and an index that finds the few counts that one pod can matter to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.model.shape import Family, Shape

_T = TypeVar("_T", bound=Hashable)
_Pods = TypeVar("_Pods", Family, Shape)

# Traits, as `Family.traits` gives them, of which a family must have one. None admits any family.
Anchors = Collection[Hashable] | None


class Count(ABC):
    """A way to count pods: a weight for each pod, which is summed over each node's pods.

    Write one as a frozen dataclass. Equal counts share a column, which outlives any rule, so
    `weigh` must read nothing but the count's own fields and the family.
    """

    @abstractmethod
    def weigh(self, family: Family) -> int:
        """What one pod of the family adds to the count."""

    def anchors(self) -> Anchors:
        """Traits of which a family needs one to weigh anything. With None, all are weighed."""
        return None

    def __call__(self, shape: Shape, /) -> int:
        return self.weigh(shape.family)


class CountWithExceptions(Count):
    """A count that leaves out pods with certain traits, as a "NotIn" requirement does.

    `PodCounts.parts` uses that to share work between counts that differ only in those traits.
    """

    @abstractmethod
    def exceptions(self) -> Iterable[Hashable]:
        """The traits. Leaving one out changes no weight but those of the families that have it."""

    @abstractmethod
    def with_exceptions(self, traits: frozenset[Hashable]) -> Count:
        """The same count with only these of its exceptions."""


@dataclass(frozen=True)
class Excepted(Count):
    """The count of the pods that `wider` has and `narrower` lacks, since it excepts `traits`."""

    wider: Count
    narrower: Count
    traits: frozenset[Hashable]

    def weigh(self, family: Family) -> int:
        return self.wider.weigh(family) - self.narrower.weigh(family)

    def anchors(self) -> Anchors:
        return self.traits


def try_weigh(weigh: Callable[[_Pods], int], pods: _Pods) -> float | None:
    """A pod's weight, or None if `weigh` raises or gives no number.

    A plugin's `weigh` also runs as the engine keeps its columns up, outside any plugin call, where
    an exception would leave the cluster half changed. So the caller discards what depends on the
    weight. The plugin's next call then computes that afresh, and meets the error itself.
    """
    try:
        return float(weigh(pods) or 0)
    except Exception:
        return None


@dataclass(frozen=True)
class EveryPod(Count):
    """The count of all pods."""

    def weigh(self, family: Family) -> int:
        return 1


@dataclass(frozen=True)
class Selected(CountWithExceptions):
    """The count of a namespace's pods that a selector matches. None matches no pod."""

    namespace: str
    selector: Selector | None
    terminating: bool = False  # whether pods that were told to stop count too

    def weigh(self, family: Family) -> int:
        return (
            self.selector is not None
            and family.namespace == self.namespace
            and (self.terminating or not family.flags.terminating)
            and self.selector.matches(family.labels)
        )

    def anchors(self) -> Anchors:
        return () if self.selector is None else self.selector.anchors()

    def exceptions(self) -> Iterable[Hashable]:
        return self.selector.exceptions() if self.selector else ()

    def with_exceptions(self, traits: frozenset[Hashable]) -> Count:
        return replace(self, selector=self.selector and self.selector.with_exceptions(traits))


class ByAnchor(Generic[_T]):
    """An index of items by their anchors, which finds the few that a family can matter to.

    Invariants:
    - An item is filed under each of its anchors, or under `_UNANCHORED` if they are None.
    - No anchor is kept without an item.
    """

    _UNANCHORED = object()

    def __init__(self) -> None:
        self._items: dict[Hashable, dict[_T, None]] = {}

    def add(self, item: _T, anchors: Anchors) -> None:
        if anchors is None:
            anchors = (self._UNANCHORED,)
        for anchor in anchors:
            self._items.setdefault(anchor, {})[item] = None

    def remove(self, item: _T, anchors: Anchors) -> None:
        """Remove an item, given the anchors with which it was added."""
        if anchors is None:
            anchors = (self._UNANCHORED,)
        for anchor in set(anchors):
            del self._items[anchor][item]
            if not self._items[anchor]:
                del self._items[anchor]

    def size_at(self, anchor: Hashable) -> int:
        """How many items have this anchor."""
        return len(self._items.get(anchor, ()))

    def near(self, traits: Iterable[Hashable]) -> dict[_T, None]:
        """The items that are anchored at one of these traits, and those that are unanchored."""
        found = dict(self._items.get(self._UNANCHORED, ()))
        if self._items:
            for trait in traits:
                found.update(self._items.get(trait, ()))
        return found


class CountSubscribers(Generic[_T]):
    """Items, such as parked pods, that must hear when pods of certain counts come or go.

    Invariants:
    - `_index` holds exactly the pairs of an item and one of its counts in `_counts`.
    - An item without counts is in neither.
    """

    def __init__(self) -> None:
        self._counts: dict[_T, frozenset[Count]] = {}
        self._index: ByAnchor[tuple[_T, Count]] = ByAnchor()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def set(self, item: _T, counts: frozenset[Count] = frozenset()) -> None:
        """Replace the counts that an item subscribes to. With no counts, the item is forgotten."""
        earlier = self._counts.pop(item, frozenset())
        for count in earlier - counts:
            self._index.remove((item, count), count.anchors())
        for count in counts - earlier:
            self._index.add((item, count), count.anchors())
        if counts:
            self._counts[item] = counts

    def subscribers_of(self, family: Family) -> list[_T]:
        """The items with a count that weighs the family, or fails on it. An item may repeat."""
        near = self._index.near(family.traits())
        return [item for item, count in near if try_weigh(count.weigh, family) != 0]
