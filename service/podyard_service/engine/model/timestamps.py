"""Between the engine's times, which are seconds since the epoch, and protobuf's Timestamps."""

from functools import lru_cache

from google.protobuf.timestamp_pb2 import Timestamp


def set_time(timestamp: Timestamp, seconds: float) -> None:
    """Set a Timestamp to a time, rounded to microseconds."""
    timestamp.seconds, timestamp.nanos = _seconds_and_nanos(seconds)


def seconds_of(timestamp: Timestamp) -> float:
    return timestamp.seconds + timestamp.nanos / 1e9


@lru_cache(maxsize=64)  # all that happens in one step has the same time
def _seconds_and_nanos(seconds: float) -> tuple[int, int]:
    whole, micros = divmod(round(seconds * 1e6), 1_000_000)
    return whole, micros * 1000
