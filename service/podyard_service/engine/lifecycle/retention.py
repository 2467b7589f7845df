"""Which finished pods and jobs are to be removed, because they are too old or too many."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from podyard_service.engine.settings import Retention


class _Record(Protocol):
    """A pod or a job."""

    finished_at: float | None


_R = TypeVar("_R", bound=_Record)


class FinishedRecords(Generic[_R]):
    """Finished records, oldest first.

    Invariants:
    - While `_sorted`, `_records` is in the order in which their ends became known, so an end that
      was reported late may expire as late. Restored records come in another order, and are sorted
      once, when they are first needed.
    """

    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._records: OrderedDict[_R, None] = OrderedDict()
        self._sorted = True

    def add(self, record: _R, restored: bool = False) -> None:
        self._records[record] = None
        if restored:
            self._sorted = False

    def discard(self, record: _R) -> None:
        self._records.pop(record, None)

    def due(self) -> float | None:
        """When the oldest record expires: at once if there are too many."""
        if not self._records:
            return None
        if not self._sorted:
            self._records = OrderedDict.fromkeys(sorted(self._records, key=_finish_time))
            self._sorted = True
        if len(self._records) > self._retention.most:
            return 0.0
        return _finish_time(next(iter(self._records))) + self._retention.seconds

    def expired(self, now: float) -> Iterator[_R]:
        """Take out and yield the expired records."""
        while (due := self.due()) is not None and due <= now:
            record, _ = self._records.popitem(last=False)
            yield record


def _finish_time(record: _Record) -> float:
    return record.finished_at or 0.0
