"""Work whose size a caller chooses is done a slice at a time, so that no step grows long."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

_T = TypeVar("_T")

# A command or a query that yields when its slice is over. Other commands may come before it goes
# on, so it must not count on what it has seen before a yield.
Sliced: TypeAlias = Generator[None, None, _T]


class Slice(Protocol):
    """The present slice of some work. After a yield, the same object stands for the next slice."""

    @property
    def now(self) -> float: ...

    def has_time(self) -> bool:
        """Whether the work may go on without a yield."""

    def extend_after_replay(self) -> None:
        """Give more time to work that has spent this slice repeating what earlier ones did."""


class Unhurried(NamedTuple):
    """A slice that never ends, for a user of the engine who has nothing else to do."""

    now: float

    def has_time(self) -> bool:
        return True

    def extend_after_replay(self) -> None:
        pass


def whole(work: Sliced[_T]) -> _T:
    """Do sliced work to its end, and return its result."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: _T = end.value
            return result


def in_batches(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    """The items in lists of `size`, for work so quick that a look at the clock would slow it."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
