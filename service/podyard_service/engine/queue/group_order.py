"""Orders groups of parked pods at once, as `Turns.precedes` orders two pods."""

import numpy as np
from numpy.typing import NDArray

from podyard_service.engine.model.queue import QueueUsage
from podyard_service.engine.queue.group_columns import CodedColumn, GroupColumns
from podyard_service.engine.state.columns import Rows
from podyard_service.engine.state.turns import Turns


def first_in_line(slots: Rows, columns: GroupColumns, turns: Turns, overdue: int | None) -> int:
    """The first of some slots. The queue and the owner of an `overdue` one go out of turn."""
    if len(slots) == 1:
        return int(slots[0])
    queues, accounts = columns.queue, columns.account
    queue = turns.first(queues.among(slots if overdue is None else np.array([overdue])))
    if len(queues.values) > 2:
        slots = slots[queues.codes[slots] == queues.code(queue)]
    slots = _least(slots, -columns.priority[slots])
    if queue.shares_among_owners:
        code = accounts.code(turns.in_order(accounts.among(slots))[0])
        if overdue is not None and overdue in slots:
            code = accounts.codes[overdue]
        slots = slots[accounts.codes[slots] == code]
    slots = _least(slots, columns.position[slots])
    return int(slots[columns.arrival[slots].argmin()])


def in_order(slots: Rows, columns: GroupColumns, turns: Turns) -> Rows:
    """All of the slots in order. That costs ten times as much as finding the first."""

    def places(column: CodedColumn[QueueUsage], accounts: list[QueueUsage]) -> Rows:
        by_code = np.zeros(len(column.values), np.intp)
        by_code[[column.code(each) for each in turns.in_order(accounts)]] = range(len(accounts))
        return by_code[column.codes[slots]]

    owners = [each for each in columns.account.among(slots) if each.shares_among_owners]
    keys = (
        columns.arrival[slots],
        columns.position[slots],
        places(columns.account, owners),
        -columns.priority[slots],
        places(columns.queue, columns.queue.among(slots)),
    )
    return slots[np.lexsort(keys)]


def _least(slots: Rows, values: NDArray[np.int64]) -> Rows:
    least: Rows = slots[values == values.min()]
    return least
