"""The search for a placement: of one piece of work, or of several that start one after another."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from math import inf
from typing import TypeAlias

import numpy as np

from podyard_service.engine.model.affinity import AffinityTerm
from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.shape import Family, Shape
from podyard_service.engine.planner.room import Room, selects
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.topology import domains
from podyard_service.engine.state.work import Placed, Placement, Work

_DEAD_ENDS = 5000  # on a small cluster; each costs more on a large one
_NODES_PER_STEP = 1000  # so many nodes cost as much as the rest of a step
_BOUNDED_SHAPES = 8  # how many of the shapes that are still to be placed each bound looks at
_FIRST = 1e12  # outweighs any cost

# A step makes each of its choices in turn, yields the step that follows, and undoes the choice.
_Step: TypeAlias = Iterator["_Step"]
_FOUND: _Step = iter(())


@dataclass
class Stage:
    """One piece of work, and the room that it has when it starts."""

    work: Work
    gone: Mask  # the bound pods that have left by then
    others: Placement  # pods that are not bound, and hold room then
    nodes: Mask  # those that it may use
    start: float  # an earlier stage's pods are gone if they end by this time
    end: float
    most: Mapping[Shape, Numbers] = field(default_factory=dict)  # a further bound on each node
    # What it would rather have. These change only which placement is found.
    first_choice: Mapping[Shape, Numbers] = field(default_factory=dict)  # counts on each node
    cost: Numbers | None = None  # of each node
    avoid: Collection[int] = ()  # rows, whose whole domains come last
    preferred_keys: Sequence[str] = ()


class Search:
    """A depth-first search, which tries leaders before their followers and large members first.

    Like members that need only resources, or go one to a node, are placed by arithmetic at any
    number. Others are placed one by one. A node that has led nowhere is closed to the remaining
    like members, as are the nodes that are like it. The search is exact unless it gives up, after
    so many dead ends in all of its runs. It draws no random numbers, and raises PluginError.
    """

    def __init__(self, room: Room) -> None:
        self.room = room
        self.gave_up = False
        self.domain: Mask = room.cluster.present  # the first stage's, after a run that succeeds
        self._dead_ends = _DEAD_ENDS / (1 + room.size / _NODES_PER_STEP)
        self._stages: Sequence[Stage] = ()
        self._placed: list[list[Placed]] = []  # by stage

    def run(self, stages: Sequence[Stage]) -> list[list[Placed]] | None:
        """A placement for each stage, or None. The stages are in order of their starts."""
        self._stages = stages
        self._placed = [[] for _ in stages]
        # The steps are kept in a list, since a gang can be deeper than Python's stack.
        steps = [self._choose_domain(0)]
        while steps:
            step = next(steps[-1], None)
            if step is _FOUND:
                return [_merged(each) for each in self._placed]
            if step is None:
                steps.pop()
            else:
                steps.append(step)
        return None

    def _choose_domain(self, index: int) -> _Step:
        room, stage = self.room, self._stages[index]
        before = room.gone, list(room.placed)
        room.become(stage.gone, [*stage.others, *self._still_running(index)])
        shapes = in_placing_order(stage.work, room.cluster)
        for nodes in self._domains(stage, shapes):
            if index == 0:
                self.domain = nodes
            yield self._place_shape(index, shapes, nodes)
            if not self._may_go_on():
                break
        if index:
            room.become(*before)

    def _still_running(self, index: int) -> Iterator[Placed]:
        start = self._stages[index].start
        for earlier, placed in zip(self._stages[:index], self._placed, strict=False):
            if earlier.end > start:
                yield from placed

    def _domains(self, stage: Stage, shapes: list[Shape]) -> Iterator[Mask]:
        work = stage.work
        # Members that must be near each other mostly fit where all of them would.
        preferred = stage.preferred_keys or _affinity_keys(shapes)[:1]
        if not work.is_gang or not (work.topology_key or preferred):
            yield stage.nodes
            return
        bounds = [
            (self.room.openings(shape).most * stage.nodes, len(work.by_shape[shape]))
            for shape in shapes[:_BOUNDED_SHAPES]
        ]
        for nodes in domains(self.room.cluster, work.topology_key, preferred, bounds, stage.avoid):
            yield nodes & stage.nodes

    def _place_shape(self, index: int, shapes: list[Shape], nodes: Mask) -> _Step:
        """Place all members of the first of these shapes, and then the rest."""
        stage, is_last_stage = self._stages[index], index + 1 == len(self._stages)
        if not shapes:
            yield _FOUND if is_last_stage else self._choose_domain(index + 1)
            return
        if len(shapes) > 1 and not self._could_fit(stage, shapes, nodes):
            return
        shape, wanted = shapes[0], len(stage.work.by_shape[shapes[0]])
        is_last = is_last_stage and len(shapes) == 1
        if (is_last or wanted > 1) and (most := self.room.exact_counts(shape)) is not None:
            most *= nodes
            if shape in stage.most:
                np.minimum(most, stage.most[shape], out=most)
            if most.sum() < wanted:
                return
            for fill in (_packed, _spread):
                then = self._place_shape(index, shapes[1:], nodes)
                yield from self._placing(
                    index, shape, shape, fill(stage, shape, wanted, most), then
                )
                if not self._may_go_on():
                    return
        yield self._place_member(index, shapes, nodes, nodes.copy(), np.zeros(len(nodes)), wanted)

    def _placing(
        self, index: int, waiting_shape: Shape, shape: Shape, rows: Rows, then: _Step
    ) -> _Step:
        placed = Placed(shape, rows, self._stages[index].end, waiting_shape)
        self.room.push(placed)
        self._placed[index].append(placed)
        yield then
        self._placed[index].pop()
        self.room.pop()

    def _place_member(
        self, index: int, shapes: list[Shape], nodes: Mask, open: Mask, taken: Numbers, left: int
    ) -> _Step:
        """Place the next of `left` like members. `open` and `taken` are shared by all of them."""
        stage, shape, closed = self._stages[index], shapes[0], []
        while (row := self._next_row(stage, shape, open, taken, left)) is not None:
            taken[row] += 1
            for choice in list(self.room.choices_on(shape, row, index + 1 < len(self._stages))):
                if left == 1:
                    then = self._place_shape(index, shapes[1:], nodes)
                else:
                    then = self._place_member(index, shapes, nodes, open, taken, left - 1)
                yield from self._placing(index, shape, choice, np.array([row]), then)
            taken[row] -= 1
            if not self._may_go_on():
                break
            closed.append(self._rows_like(row, shapes, open))
            open[closed[-1]] = False
        for rows in closed:
            open[rows] = True

    def _next_row(
        self, stage: Stage, shape: Shape, open: Mask, taken: Numbers, left: int
    ) -> int | None:
        """The best open row for a member, or None if the members that are left cannot all fit."""
        feasible, most = self.room.openings(shape, is_next=True)
        most *= open
        if shape in stage.most:
            np.minimum(most, stage.most[shape] - taken, out=most)
        rows = np.flatnonzero(feasible & (most > 0))
        if not len(rows) or self._total(shape, most) < left:
            return None
        cost = np.zeros(len(rows)) if stage.cost is None else stage.cost[rows]
        if shape in stage.first_choice:
            cost = cost - _FIRST * (stage.first_choice[shape][rows] > taken[rows])
        return int(rows[cost.argmin()])

    def _could_fit(self, stage: Stage, shapes: list[Shape], nodes: Mask) -> bool:
        """Whether there is room for each of the next few shapes, and for their sum."""
        room, usable = self.room, np.zeros(len(nodes), bool)
        total: dict[str, int] = {}
        for shape in shapes[:_BOUNDED_SHAPES]:
            wanted, most = len(stage.work.by_shape[shape]), room.openings(shape).most * nodes
            if self._total(shape, most) < wanted:
                return False
            usable |= most > 0
            for resource, amount in room.rules[shape].needs().items():
                total[resource] = total.get(resource, 0) + amount * wanted
        return all(np.maximum(room.free(r), 0) @ usable >= amount for r, amount in total.items())

    def _total(self, shape: Shape, most: Numbers) -> float:
        """An upper bound on how many pods of the shape fit in all, from that on each node."""
        total = float(most.sum())
        for key in self.room.keys_kept_apart(shape):
            by_domain = np.bincount(label_column(self.room.cluster, key).codes, most)
            total = min(total, by_domain[0] + np.count_nonzero(by_domain[1:]))
        return total

    def _rows_like(self, row: int, shapes: list[Shape], open: Mask) -> Rows:
        """The open rows that these shapes cannot tell from one that has led nowhere."""
        room = self.room
        if len(self._stages) > 1 or len(shapes) > _BOUNDED_SHAPES:
            return np.array([row])
        if not all(map(room.is_simple, shapes)):
            return np.array([row])
        alike = open.copy()
        for shape in shapes:
            rules = room.rules[shape]
            for column in (rules.ruled_out, *map(room.free, rules.needs())):
                alike &= column == column[row]
        return np.flatnonzero(alike)

    def _may_go_on(self) -> bool:
        """Count a dead end, and say whether other choices are still to be tried."""
        self._dead_ends -= 1
        self.gave_up = self._dead_ends < 0
        return not self.gave_up


def _merged(placement: list[Placed]) -> list[Placed]:
    """The same pods in the same order, with one entry for each run of like ones."""
    if len(placement) == 1:
        return placement
    runs = (list(run) for _, run in groupby(placement, lambda p: (p.shape, p.waiting_shape)))
    return [run[0]._replace(rows=np.concatenate([each.rows for each in run])) for run in runs]


def _packed(stage: Stage, shape: Shape, wanted: int, most: Numbers) -> Rows:
    """The rows for all members of a shape: its first choice, and then the cheapest."""
    rows = _cheapest_first(stage, most)
    offered = most[rows]
    if shape in stage.first_choice:
        first = np.minimum(offered, stage.first_choice[shape][rows])
        rows, offered = np.append(rows, rows), np.append(first, offered - first)
    return rows[np.searchsorted(offered.cumsum(), np.arange(wanted), "right")]


def _spread(stage: Stage, shape: Shape, wanted: int, most: Numbers) -> Rows:
    """The same with as few as possible on each node, which leaves room for other shapes on all."""
    rows, rounds = _cheapest_first(stage, most), list[Rows]()
    while wanted:
        rows = rows[most[rows] > len(rounds)][:wanted]
        rounds.append(rows)
        wanted -= len(rows)
    return np.concatenate(rounds)


def _cheapest_first(stage: Stage, most: Numbers) -> Rows:
    rows = np.flatnonzero(most)
    if stage.cost is None or len(rows) == 1:
        return rows
    return rows[np.argsort(stage.cost[rows], kind="stable")]


def in_placing_order(work: Work, cluster: Cluster) -> list[Shape]:
    """The work's shapes, the largest first, but each after those that its affinity requires."""
    if len(work.by_shape) == 1:
        return list(work.by_shape)
    capacity = cluster.capacity()

    def size(shape: Shape) -> float:
        return max(n / capacity.get(resource, inf) for resource, n in charge_of(shape).items())

    by_size = sorted(work.by_shape, key=size, reverse=True)
    families = {shape.family for shape in by_size}
    followers = {family for family in families if required_affinity(family)}
    order = [shape for shape in by_size if shape.family not in followers]
    while followers:
        placed = families - followers
        # One whose affinity selects itself may be the first. One that selects no member at all
        # follows pods that are bound.
        ready = {
            family
            for family in followers
            if all(
                any(selects(term, other) for other in placed)
                or not any(selects(term, other) for other in followers)
                for term in required_affinity(family)
            )
        }
        ready = ready or {
            family
            for family in followers
            if all(selects(term, family) for term in required_affinity(family))
        }
        ready = ready or set(followers)
        order += [shape for shape in by_size if shape.family in ready]
        followers -= ready
    return order


def required_affinity(family: Family) -> list[AffinityTerm]:
    return [term for term in family.affinity_terms if not term.anti and not term.weight]


def _affinity_keys(shapes: list[Shape]) -> list[str]:
    return [term.key for shape in shapes for term in required_affinity(shape.family)]
