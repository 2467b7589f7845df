"""When a reservation gives way: to work, or to another reservation.

Work *overrides* a reservation if it may take the room, and so put off the reserved start. Of two
reservations, one *prevails* if it is planned as if the other were not there.
"""

from podyard_service.engine.model.pod import Pod
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.turns import Turns
from podyard_service.engine.state.work import Work


def overrides(work: Work, is_owed: bool, reservation: Reservation, turns: Turns) -> bool:
    """Whether a reservation gives way to work. `WakeFilter` has the same rule for many at once.

    It gives way to a higher priority in its own queue, to another queue's guarantee unless it has
    one too, and to some of the work that is ahead of it in line.
    """
    holder = reservation.work
    if work.shape.queue_name == holder.shape.queue_name:
        if work.shape.priority > holder.shape.priority:
            return True
    elif is_owed and work.is_owed(holder) and not holder.is_owed(work):
        return True
    return was_ahead(work.first, reservation) and turns.precedes(work.first, holder.first)


def was_ahead(pod: Pod, reservation: Reservation) -> bool:
    """Whether a pod's place in line lets it pass a reservation.

    That holds for the plain pods that were ahead when it was made, since they cannot hold room.
    Until it has promised a start, it holds for the earlier jobs of its queue too.
    """
    job = pod.shape.job
    if not job and pod.attempts and (pod.attempts[-1].ended_at or 0) > reservation.made_at:
        return False  # it was not waiting then
    if pod.shape.queue_name == reservation.job.queue_name:
        return not (job and reservation.has_promised) and pod.rank < reservation.work.first.rank
    if job or pod.shape.queue_name not in reservation.yields_to:
        return False
    return pod.arrival <= reservation.last_arrival


def prevails(one: Reservation, other: Reservation, even_if_promised: bool = False) -> bool:
    """Whether one reservation's job need not respect another's reservation.

    One that holds nodes prevails over one that holds none. Otherwise a senior prevails over a
    junior whose start is unknown, and with `even_if_promised` over any junior.
    """
    if bool(one.nodes) != bool(other.nodes):
        return bool(one.nodes)
    return one.seniority < other.seniority and (even_if_promised or not other.has_known_start)


def prevails_now(one: Reservation, other: Reservation, now: float) -> bool:
    """Whether one reservation's job may start now, although that delays the other's.

    A job whose start has come prevails over more. Otherwise two jobs could wait for each other for
    ever, once one of them is late.
    """
    start_has_come = one.start <= now
    if start_has_come and one.nodes and not other.has_known_start:
        return True
    return prevails(one, other, even_if_promised=start_has_come)


def replaces(new: Reservation, old: Reservation) -> bool:
    """Whether a reservation takes the place of one that it overrides, being for the same pool."""
    if old.has_known_start and not new.has_known_start:
        return False
    if old.nodes:
        return not old.nodes & ~new.nodes
    return all(limit in new.waited_for for limit in old.waited_for)
