"""The rows that changed lately, so that a cache can catch up on those alone."""

_LENGTH = 16384


class RowLog:
    """A bounded log of changed rows. A reader remembers `count`, and later asks what has followed.

    Invariants:
    - `_rows` holds the latest of all `count` changes, in order, and at most `_LENGTH` of them.
    """

    def __init__(self) -> None:
        self.count = 0  # of all changes so far
        self._rows: list[int] = []

    def add(self, row: int) -> None:
        if len(self._rows) == _LENGTH:
            del self._rows[: _LENGTH // 2]
        self._rows.append(row)
        self.count += 1

    def since(self, count: int) -> list[int] | None:
        """The rows logged since the log had this `count`, or None if that is too long ago."""
        start = count - self.count + len(self._rows)
        return self._rows[start:] if start >= 0 else None
