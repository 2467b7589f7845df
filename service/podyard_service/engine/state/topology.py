"""Where a gang should be tried, given the levels of topology that it requires and prefers.

A level is a label, such as a block or a rack. A domain is the nodes that agree in one level and in
all wider ones, so two blocks may each have a rack of the same name.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows, packed
from podyard_service.engine.state.node_labels import label_column


def domains(
    cluster: Cluster,
    required: str,
    preferred: Sequence[str],
    room: Sequence[tuple[Numbers, int]],
    avoid: Collection[int] = (),
) -> Iterator[Mask]:
    """The sets of nodes in which to try a gang, best first, each once. Do not change them.

    `room` has, for each kind of member, an upper bound of how many fit on each node, and how many
    are wanted. Each set passes that bound for every kind, and lies in one `required` domain.

    First come single domains of the narrowest `preferred` level, the tightest first. Then, for each
    wider level in turn, come the fewest narrower domains within one of its domains, and then its
    whole domains. So the last sets are the whole required domains, or all nodes, and a preference
    never makes a gang wait. Sets that hold an `avoid` row come after all that do not.
    """
    if not required and not preferred:
        if all(most.sum(where=cluster.present) >= wanted for most, wanted in room):
            yield cluster.present
        return
    search = _DomainSearch(_levels(cluster, required, tuple(preferred)), room)
    found = search.best_first([])
    if len(avoid):
        found = chain(search.best_first(list(avoid)), found)
    seen = set()
    for nodes in found:
        if (bits := packed(nodes)) not in seen:
            seen.add(bits)
            yield nodes


def in_rank_order(cluster: Cluster, keys: Sequence[str], rows: Sequence[int]) -> list[int]:
    """The indexes that sort members' rows so that those of a node, and of a domain, are adjacent.

    `keys` are the levels, widest first. Domains and nodes go by name, so that a restart changes
    nothing, and a node that lacks a label follows those that have it. The sort is stable.
    """

    def position(row: int) -> tuple[list[tuple[bool, str]], str]:
        node = cluster.node_at(row)
        return [(key not in node.labels, node.labels.get(key, "")) for key in keys], node.name

    places = {row: place for place, row in enumerate(sorted(set(rows), key=position))}
    return sorted(range(len(rows)), key=lambda index: places[rows[index]])


class _Level(NamedTuple):
    """The domains of one level, numbered from 1."""

    codes: Rows  # each row's domain; 0 if it is spare, or lacks this level's label or a wider one's
    size: int  # one more than the highest code

    def holding(self, rows: list[int]) -> Mask:
        """For each domain, whether it holds one of these rows."""
        return np.bincount(self.codes[rows], minlength=self.size) > 0

    def totals(self, room: Numbers) -> Numbers:
        """The room for each kind in each domain, from that on each node. Code 0 has none."""
        totals: Numbers = np.array([np.bincount(self.codes, on, self.size) for on in room], float)
        totals[:, 0] = 0
        return totals


def _levels(cluster: Cluster, required: str, preferred: tuple[str, ...]) -> list[_Level]:
    """The required level, which is all nodes if there is no key, and then the preferred ones."""

    def build() -> list[_Level]:
        codes = label_column(cluster, required).codes if required else cluster.present
        nested = [codes.astype(np.intp)]
        for key in preferred:
            wider, own = nested[-1], label_column(cluster, key)
            pairs = (wider * len(own.values) + own.codes) * ((wider > 0) & (own.codes > 0))
            nested.append(np.searchsorted(np.union1d(pairs, [0]), pairs))
        return [_Level(codes, int(codes.max(initial=1)) + 1) for codes in nested]

    return cluster.derived.get_or_build(("topology", required, preferred), build)


class _DomainSearch:
    """Lists the sets of nodes for one gang.

    Choosing racks in every block, in order to compare the blocks, would be a loop over blocks. So
    the racks that each block would need are counted at once, and chosen only when its turn comes.
    """

    def __init__(self, levels: list[_Level], room: Sequence[tuple[Numbers, int]]) -> None:
        self._levels = levels
        self._room: Numbers = np.array([most for most, _ in room], float)  # by kind and row
        self._wanted: Numbers = np.array([wanted for _, wanted in room], float)  # by kind

    def best_first(self, avoid: list[int]) -> Iterator[Mask]:
        """The sets that hold none of these rows, perhaps with repeats."""
        narrowest = self._levels[-1]
        for depth in reversed(range(len(self._levels))):
            level = self._levels[depth]
            if narrower := self._levels[depth + 1 :]:
                usable = (narrowest.codes > 0) & ~narrowest.holding(avoid)[narrowest.codes]
                yield from self._parts_of_domains(level, narrower, self._room * usable)
            totals = level.totals(self._room)
            enough = np.flatnonzero(self._suffices(totals) & ~level.holding(avoid))
            for code in enough[np.argsort(totals.sum(axis=0)[enough], kind="stable")]:
                yield level.codes == code

    def _suffices(self, totals: Numbers) -> Mask:
        """For each domain, whether it passes the bound for every kind."""
        enough: Mask = np.logical_and.reduce(totals >= self._wanted[:, None])
        enough[0] = False
        return enough

    def _parts_of_domains(
        self, level: _Level, narrower: list[_Level], room: Numbers
    ) -> Iterator[Mask]:
        """For each of a level's domains that is enough, few narrower domains within it.

        The bounds do not say whether kinds compete for the same room, as a leader and its workers
        often do. So a gang of several kinds gets a second round, with other domains for each kind.
        """
        totals = level.totals(room)
        enough = np.flatnonzero(self._suffices(totals))
        needed = [self._domains_needed(level, each, room) for each in reversed(narrower)]
        order = enough[np.lexsort([key[enough] for key in (totals.sum(axis=0), *needed)])]
        for shared in (True, False) if len(room) > 1 else (True,):
            for code in order:
                nodes = level.codes == code
                for each in narrower:
                    nodes &= _fewest(each.totals(room * nodes), self._wanted, shared)[each.codes]
                yield nodes

    def _domains_needed(self, level: _Level, narrower: _Level, room: Numbers) -> Numbers:
        """For each domain, the most narrower domains that any one kind needs in it."""
        parents = np.zeros(narrower.size, np.intp)
        parents[narrower.codes] = level.codes
        needed = np.zeros(level.size)
        for totals, wanted in zip(narrower.totals(room), self._wanted, strict=True):
            order = np.lexsort((-totals, parents))
            groups, useful = parents[order], np.minimum(totals[order], wanted)
            before = np.cumsum(useful) - useful
            before -= before[np.searchsorted(groups, groups)]  # now it restarts in each parent
            needed = np.maximum(needed, np.bincount(groups, before < wanted, level.size))
        return needed


def _fewest(totals: Numbers, wanted: Numbers, shared: bool) -> Mask:
    """Few domains that together pass the bound for every kind; the fewest if there is one kind.

    The scarcest kind chooses first. It takes the roomiest domains, and the last by best fit, which
    leaves large domains to other gangs. Unless `shared`, it counts on none that another has taken.
    """
    chosen = np.zeros(totals.shape[1], bool)
    for kind in np.argsort(totals.sum(axis=1) / np.maximum(wanted, 1), kind="stable"):
        missing = wanted[kind] - (totals[kind, chosen].sum() if shared else 0)
        left = np.flatnonzero(~chosen & (totals[kind] > 0))
        if missing <= 0 or not len(left):
            continue
        left = left[np.argsort(-totals[kind, left], kind="stable")]
        room = totals[kind, left]
        whole = int(np.searchsorted(np.cumsum(room), missing))
        chosen[left[:whole]] = True
        fitting = left[whole:][room[whole:] >= missing - room[:whole].sum()]
        if len(fitting):
            chosen[fitting[np.argmin(totals[kind, fitting])]] = True
    return chosen
