"""What has happened to room since the planner last looked."""

from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.state.queue_tree import QueueTree
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import Reservations


class ReservationEvents:
    """The events that may move a reservation. They are noted only while there is one.

    The cluster's own logs would not do, since questions such as a dry run write to those too.
    """

    def __init__(self, tree: QueueTree, reservations: Reservations) -> None:
        self._tree = tree
        self._reservations = reservations
        self.clear()

    def __bool__(self) -> bool:
        return bool(self.rows or self.accounts or self.cluster_changed)

    def clear(self) -> None:
        self.rows = 0  # as bits: where a pod has left, or will leave sooner than was thought
        self.accounts: dict[QueueUsage, None] = {}  # those of such pods that have limits
        self.cluster_changed = False  # a node or an object has

    def note_departure(self, shape: Shape, row: int) -> None:
        if self._reservations:
            self.rows |= 1 << row
            for account in self._tree.account_of(shape).path:
                if account.limit:
                    self.accounts[account] = None

    def note_release(self, reservation: Reservation) -> None:
        self.rows |= reservation.row_bits
        self.accounts.update(dict.fromkeys(limit.account for limit in reservation.limits))

    def note_cluster_changed(self) -> None:
        self.cluster_changed = bool(self._reservations)
