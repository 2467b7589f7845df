"""The rows that changed lately, so that a cache can catch up on those alone."""

_LENGTH = 16384


class RowLog:
    def __init__(self) -> None:
        self.count = 0  # of all changes so far
        self._rows: list[int] = []

    def add(self, row: int) -> None:
        if len(self._rows) == _LENGTH:
            del self._rows[: _LENGTH // 2]
        self._rows.append(row)
        self.count += 1

    def since(self, count: int) -> list[int] | None:
        """None if that is too long ago to say."""
        start = count - self.count + len(self._rows)
        return self._rows[start:] if start >= 0 else None
