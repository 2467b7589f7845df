"""Finished pods and jobs are removed, oldest first, when they are too old or too many."""

from collections import OrderedDict
from typing import Generic, Protocol, TypeVar

from podyard_service.engine.settings import Retention

_AT_A_TIME = 1000


class _Record(Protocol):
    finished_at: float | None


_R = TypeVar("_R", bound=_Record)


class FinishedRecords(Generic[_R]):
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._records: OrderedDict[_R, None] = OrderedDict()  # in the order in which they finished
        self._sorted = True

    def add(self, record: _R, restored: bool = False) -> None:
        self._records[record] = None
        self._sorted &= not restored

    def discard(self, record: _R) -> None:
        self._records.pop(record, None)

    def due(self) -> float | None:
        if not self._sorted:
            self._records = OrderedDict.fromkeys(sorted(self._records, key=_finish))
            self._sorted = True
        if len(self._records) > self._retention.most:
            return 0.0
        return (
            _finish(next(iter(self._records))) + self._retention.seconds if self._records else None
        )

    def expired(self, now: float) -> list[_R]:
        """Takes out a few at a time, so that no step grows long."""
        records: list[_R] = []
        while len(records) < _AT_A_TIME and (due := self.due()) is not None and due <= now:
            records.append(self._records.popitem(last=False)[0])
        return records


def _finish(record: _Record) -> float:
    return record.finished_at or 0.0
