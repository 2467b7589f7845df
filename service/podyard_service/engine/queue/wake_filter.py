"""Which parked groups could use room that has been freed, judged for all groups at once."""

from collections.abc import Mapping

import numpy as np

from podyard_service.engine.model.charges import GPU, WHOLE_GPU, charge_of
from podyard_service.engine.model.queue import Limit
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.queue.group_columns import GroupColumns
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Numbers, Rows, as_bits, mask_of
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.reservations import Reservations

_INSPECTED_ROWS = 8  # with more freed rows than this, shapes that could preempt are simply tried
_INSPECTED_PRIORITIES = 8
_INSPECTED_CELLS = 200_000  # excluded sets times freed rows; with more, the sets are not consulted


class WakeFilter:
    """Spares the tries that are sure to fail, so that an exit costs time only for what it can help.

    Its answers may err only toward a try. It has no state of its own.
    """

    def __init__(self, cluster: Cluster, reservations: Reservations, columns: GroupColumns) -> None:
        self._cluster = cluster
        self._reservations = reservations
        self._columns = columns

    def could_use_rows(self, slots: Rows, rows: Rows, now: float) -> Mask:
        """For each slot: whether one of the rows could hold a pod of its, if need be by preemption.

        A group that only a reservation keeps from them is marked as behind one.
        """
        columns = self._columns
        fits = self._fit_beside_reservations(slots, rows, None, now)
        unfit = (~fits).nonzero()[0]
        if len(unfit) and self._cluster.has_pod_below(int(columns.preempts_below[slots].max())):
            unfit = unfit[self._could_make_room(slots[unfit], rows)]
            fits[unfit] = self._fit_with_evictions(slots[unfit], rows, now)
        return fits

    def could_use_limits(self, slots: Rows, now: float) -> Mask:
        """For each slot: whether the limit that was in its way leaves it enough."""
        column = self._columns.limit
        fits = np.zeros(len(slots), bool)
        for limit in column.among(slots):
            under = column.codes[slots] == column.code(limit)
            fits[under] = self._within(limit, slots[under], now)
        return fits

    def _fit_beside_reservations(
        self, slots: Rows, rows: Rows, gone: Mask | None, now: float
    ) -> Mask:
        """As `_fit`, also in what the reservations can spare, without the pods in `gone`."""
        cluster, columns = self._cluster, self._columns

        def free(resource: str) -> Numbers:
            if gone is None:
                return cluster.free(resource)
            freed = cluster.timeline.by_row(Requested(resource), gone, cluster.size)
            return cluster.free(resource) + freed

        room = {resource: free(resource) for resource in columns.needs}
        fits = self._fit(slots, rows, room)
        if not self._reservations.on_nodes or not fits.any():
            return fits
        bits = as_bits(mask_of(rows, cluster.size))
        for reservation in self._reservations.on_nodes:
            if not reservation.row_bits & bits:
                continue
            bound = np.flatnonzero(fits & self._must_respect(slots, reservation, now))
            if len(bound):
                left = dict(room)
                for resource, spare in reservation.spare(cluster, gone).items():
                    if resource in left:
                        unit = WHOLE_GPU if resource == GPU else 1
                        left[resource] = np.minimum(left[resource], spare / unit)
                fits[bound] = self._fit(slots[bound], rows, left)
                columns.behind_reservation[slots[bound]] |= ~fits[bound]
        return fits

    def _fit_with_evictions(self, slots: Rows, rows: Rows, now: float) -> Mask:
        """For each slot: whether a gang, or work beside reservations, fits without lower pods."""
        columns, timeline = self._columns, self._cluster.timeline
        fits = np.ones(len(slots), bool)
        if not len(slots) or not (self._reservations.on_nodes or columns.is_gang[slots].any()):
            return fits
        timeline.refresh()
        priorities = columns.preempts_below[slots]
        levels = np.unique(priorities)
        levels = levels[:: -(len(levels) // _INSPECTED_PRIORITIES + 1)][::-1]
        level_of = np.searchsorted(levels, priorities)  # rounded up, which errs toward a try
        for index, level in enumerate(levels):
            gone = (timeline.priority < level) & (timeline.ids > 0)
            some = level_of == index
            fits[some] = self._fit_beside_reservations(slots[some], rows, gone, now)
        return fits

    def _within(self, limit: Limit, slots: Rows, now: float) -> Mask:
        cluster, columns, timeline = self._cluster, self._columns, self._cluster.timeline
        wanted = columns.limit_wanted[slots]
        preempts_below = columns.preempts_below[slots]
        if cluster.has_pod_below(int(preempts_below.max())):
            timeline.refresh()
            order = np.argsort(timeline.priority)
            held = np.append(0, timeline.against(limit)[order].cumsum())
            wanted = wanted - held[np.searchsorted(timeline.priority[order], preempts_below)]
        # Lower nominees may not count against them.
        top = columns.priority[slots].max()
        lower = (each.shape for each in cluster.nominees if each.shape.priority < top)
        passed = sum(charge_of(shape).get(limit.resource, 0) for shape in lower)
        fits: Mask = wanted <= limit.left + passed
        if cluster.nominees.by_row or not fits.any():  # nominees may be gone by a reserved start
            return fits
        timeline.refresh()
        for each in self._reservations.under(limit):
            freed = timeline.against(limit) @ timeline.gone_by(each.held_from)
            spare = limit.left + freed - each.work.charge[limit.resource]
            fits &= (wanted <= spare) | ~self._must_respect(slots, each, now)
        return fits

    def _must_respect(self, slots: Rows, reservation: Reservation, now: float) -> Mask:
        """For each slot: whether it would outlast the reserved start, and cannot override it.

        This is `precedence.overrides` for many groups, where any doubt counts as overriding.
        """
        columns, holder = self._columns, reservation.work.first
        own_queue = columns.queue.code(self._cluster.queue_tree.queue_of(holder.shape))
        plain, priority = ~columns.is_job[slots], columns.priority[slots]
        ahead = (plain | (not reservation.has_promised)) & (priority == holder.shape.priority)
        ahead &= columns.position[slots] <= holder.position
        passes = np.where(
            columns.queue.codes[slots] == own_queue,
            ahead | (priority > holder.shape.priority),
            plain & bool(reservation.yields_to),
        )
        passes |= columns.overrides[slots]
        passes |= now + columns.duration[slots] <= reservation.held_from
        return ~passes

    def _fit(self, slots: Rows, rows: Rows, room: Mapping[str, Numbers]) -> Mask:
        """For each slot: whether the rows that are open to it have each resource that it needs."""
        columns, ruled_out = self._columns, self._columns.ruled_out
        set_ids = ruled_out.id_of_slot[slots]
        allowed = None  # as if every slot had the empty set
        if np.count_nonzero(set_ids) and len(ruled_out) * len(rows) <= _INSPECTED_CELLS:
            allowed = ruled_out.allowed(rows)
            fits: Mask = np.logical_or.reduce(allowed, axis=1)[set_ids]
        else:
            fits = np.full(len(slots), len(rows) > 0)
        has_gang = np.count_nonzero(columns.is_gang[slots])
        for resource, column in columns.needs.items():
            free = room[resource]
            if allowed is None:
                most_free = np.maximum.reduce(free[rows], initial=0)
            else:
                most_free = (allowed * free[rows]).max(axis=1, initial=0)[set_ids]
            fits &= column[slots] <= most_free
            if has_gang:
                fits &= columns.gang_needs[resource][slots] <= np.maximum(free, 0).sum()
        return fits

    def _could_make_room(self, slots: Rows, rows: Rows) -> Mask:
        """For each slot: whether evicting every lower pod from one of the rows would make room."""
        cluster, columns = self._cluster, self._columns
        preempts_below = columns.preempts_below[slots]
        outranks = preempts_below > cluster.least_priority()
        if len(rows) > _INSPECTED_ROWS:
            return outranks
        could = np.zeros(len(slots), bool)
        set_ids = columns.ruled_out.id_of_slot[slots]
        # A gang may find its victims on other nodes, and so may work that a reservation holds up.
        anywhere = columns.is_gang[slots] | columns.behind_reservation[slots]
        for node in filter(None, (cluster.rows[row] for row in rows)):
            shapes = sorted((pod.shape for pod in node.pods), key=lambda shape: shape.priority)
            lower = np.searchsorted([shape.priority for shape in shapes], preempts_below)
            allowed = columns.ruled_out.allowed(np.array([node.row]))[set_ids, 0]
            fits = allowed & outranks & ((lower > 0) | anywhere)
            for resource, needs in columns.needs.items():
                held = np.cumsum([0.0, *(shape.requests.get(resource, 0) for shape in shapes)])
                room = cluster.free(resource)[node.row] + held[lower]
                fits &= needs[slots] <= np.maximum(room, 0)
            could |= fits
        return could
