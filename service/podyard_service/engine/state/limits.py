"""Room under limits over time."""

from collections.abc import Sequence

from podyard_service.engine.model.charges import charge_of
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.precedence import prevails
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.work import Placement


def charge_under(limit: Limit, placement: Placement, cluster: Cluster) -> int:
    """What some placed pods count against a limit."""
    return sum(
        charge_of(each.shape).get(limit.resource, 0) * len(each.rows)
        for each in placement
        if limit.account in cluster.queue_tree.account_of(each.shape).path
    )


def held_at_start(limit: Limit, reservation: Reservation, others: Sequence[Reservation]) -> int:
    """What a reservation holds under a limit, with those others that will be running by then."""
    running = [
        each
        for each in others
        if each.held_from <= reservation.held_from < each.end
        and (each.has_known_start or not prevails(reservation, each))
    ]
    return sum(each.work.charge[limit.resource] for each in {reservation, *running})
