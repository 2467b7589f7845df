"""All reservations, who must respect them, and which pools have none."""

from collections.abc import Collection, Iterable, Iterator

from podyard_service.engine.model.job import Job
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.state.precedence import overrides, prevails_now
from podyard_service.engine.state.reservation import Pool, Reservation, WaitsFor
from podyard_service.engine.state.turns import Turns
from podyard_service.engine.state.work import Work

MOST_ON_NODES = 256  # reservations that hold nodes


class Reservations:
    """Holds the reservations. The planner makes and changes them, and the queue reads them.

    Invariants:
    - A job has at most one. It is under each of its limits, and in `on_nodes` if it holds any.
    """

    def __init__(self, turns: Turns) -> None:
        self.by_job: dict[Job, Reservation] = {}
        self.on_nodes: list[Reservation] = []
        self._by_limit: dict[Limit, list[Reservation]] = {}
        self._turns = turns

    def __bool__(self) -> bool:
        return bool(self.by_job)

    def add(self, reservation: Reservation) -> None:
        self.by_job[reservation.job] = reservation
        if reservation.nodes:
            self.on_nodes.append(reservation)
        for limit in reservation.limits:
            self._by_limit.setdefault(limit, []).append(reservation)

    def remove(self, reservation: Reservation) -> None:
        del self.by_job[reservation.job]
        if reservation.nodes:
            self.on_nodes.remove(reservation)
        for limit in reservation.limits:
            self._by_limit[limit].remove(reservation)
            if not self._by_limit[limit]:
                del self._by_limit[limit]

    def is_full(self) -> bool:
        """Whether another that holds nodes can only take the place of one that it overrides."""
        return len(self.on_nodes) >= MOST_ON_NODES

    def under(self, limit: Limit) -> list[Reservation]:
        return self._by_limit.get(limit, [])

    def near(self, work: Work) -> list[Reservation]:
        """Other jobs' reservations that hold nodes, or room under one of the work's limits."""
        found = dict.fromkeys(self.on_nodes)
        for limit in work.limits:
            found.update(dict.fromkeys(self.under(limit)))
        return [each for each in found if each.job is not work.job]

    def may_be_delayed_by(
        self, work: Work, others: list[Reservation], now: float
    ) -> list[Reservation]:
        """Those of the reservations that the work may delay by starting now."""
        overridden = set(self.overridden_by(work, others))
        own = self.by_job.get(work.job) if work.job else None
        return [
            each for each in others if each in overridden or (own and prevails_now(own, each, now))
        ]

    def overridden_by(self, work: Work, others: Iterable[Reservation]) -> Iterator[Reservation]:
        """Those of the reservations that give way to the work."""
        is_owed = work.is_owed()
        return (each for each in others if overrides(work, is_owed, each, self._turns))

    def is_vacant(self, pool: Pool, ignored: Collection[Reservation] = ()) -> bool:
        """Whether the next job of a pool may have a reservation.

        It may not if those that hold some of its nodes could between them use all of its nodes.
        So a cluster of like nodes has one reservation, as under EASY, and GPU nodes have their own.
        """
        if pool.limit:
            rivals = [
                each
                for each in self.under(pool.limit)
                if pool.limit in each.waited_for or pool.waits_for is WaitsFor.ANY_OVERLAP
            ]
        elif self.is_full() and not any(each.nodes & pool.nodes for each in ignored):
            return False
        else:
            rivals = [each for each in self.on_nodes if each.row_bits & pool.nodes]
        uncovered = pool.nodes
        for each in rivals:
            if each not in ignored and (
                each.has_known_start or pool.waits_for > WaitsFor.KNOWN_START
            ):
                uncovered &= ~each.nodes
                if not uncovered or pool.waits_for is WaitsFor.ANY_OVERLAP:
                    return False
        return True


def pools_of(reservations: Iterable[Reservation]) -> int:
    """All the nodes of their pools, as bits."""
    nodes = 0
    for each in reservations:
        nodes |= each.nodes
    return nodes


def connected(nodes: int, reservations: Iterable[Reservation]) -> list[Reservation]:
    """The reservations whose pools share a node with these, or with such a reservation's pool."""
    rest = [each for each in reservations if each.nodes]
    found: set[Reservation] = set()
    while joining := [each for each in rest if each not in found and each.nodes & nodes]:
        found.update(joining)
        nodes |= pools_of(joining)
    return [each for each in rest if each in found]
