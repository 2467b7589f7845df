"""A set of task indexes as text, such as "1,3-5"."""

from bisect import bisect_right

# A job's status is serialised at each reconcile and copied into each event, so it must stay small.
MOST_RANGES = 256


def with_index(text: str, index: int) -> str:
    """The ranges with one index more. Beyond MOST_RANGES, the highest range is dropped."""
    ranges = text.split(",") if text else []
    start = stop = bisect_right(ranges, index, key=_first)  # the slice that the new range replaces
    first = last = index
    if start and _last(ranges[start - 1]) >= index - 1:
        start -= 1
        first = _first(ranges[start])
        last = max(index, _last(ranges[start]))
    if stop < len(ranges) and _first(ranges[stop]) == index + 1:
        last = _last(ranges[stop])
        stop += 1
    ranges[start:stop] = [str(first) if first == last else f"{first}-{last}"]
    return ",".join(ranges[:MOST_RANGES])


def _first(text: str) -> int:
    return int(text.partition("-")[0])


def _last(text: str) -> int:
    return int(text.rpartition("-")[2])
