"""Running totals of the loop's steps, for /metrics. They outlast any one engine."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from podyard_service.engine.model.changes import Changes, TryResult

_TRY_SECONDS = (25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1, 10)
_COMMIT_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_BIND_SECONDS = (*_COMMIT_SECONDS, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Histogram:
    """Counts of values in buckets, and their sum, as Prometheus wants them."""

    def __init__(self, bounds: Iterable[float]) -> None:
        self.bounds = (*bounds, math.inf)
        self.counts = [0] * len(self.bounds)  # of the values above one bound and up to the next
        self.sum = 0.0

    def add(self, values: list[float]) -> None:
        """Count the values. This sorts the list in place."""
        values.sort()
        self.sum += sum(values)
        done = 0
        while done < len(values):
            bucket = bisect_left(self.bounds, values[done])
            end = bisect_right(values, self.bounds[bucket], done)
            self.counts[bucket] += end - done
            done = end


class Counters:
    """The counters and histograms of tries, binds, preemptions and commits.

    A metrics library takes a lock for each value, and a bind would bring three. So a whole step's
    values are sorted into buckets at once, and the library sees only the totals.

    Invariants:
    - No count ever falls.
    - Tries, binds and preemptions count only once their step is committed.
    """

    def __init__(self, profiles: Iterable[str]) -> None:
        keys = [(profile, result.value) for profile in profiles for result in TryResult]
        self.tries = Counter(dict.fromkeys(keys, 0))
        self.try_seconds: dict[tuple[str, str], Histogram] = defaultdict(
            lambda: Histogram(_TRY_SECONDS), {key: Histogram(_TRY_SECONDS) for key in keys}
        )
        self.bind_seconds = Histogram(_BIND_SECONDS)
        self.tries_per_pod = Histogram((1, 2, 4, 8, 16))
        self.victims = Histogram((1, 2, 4, 8, 16, 32, 64))
        self.commit_seconds = Histogram(_COMMIT_SECONDS)
        self.step_seconds = Histogram(_COMMIT_SECONDS)
        self.commit_failures = 0

    def count(self, changes: Changes, try_seconds: Sequence[float], now: float) -> None:
        """Add a step that is committed. `try_seconds` go with `changes.tries`, one to each."""
        alike: dict[tuple[str, TryResult | None, int], list[float]] = defaultdict(list)
        for key, seconds in zip(changes.tries, try_seconds, strict=True):
            alike[key].append(seconds)
        for (profile, result, pods), values in alike.items():
            if result:
                self.tries[profile, result.value] += pods * len(values)
                self.try_seconds[profile, result.value].add(values)
        if first := [pod for pod in changes.binds if pod.attempts[-1].number == 1]:
            self.bind_seconds.add([max(now - pod.created_at, 0.0) for pod in first])
            self.tries_per_pod.add([pod.tries for pod in first])
        if changes.preemptions:
            self.victims.add([*changes.preemptions])
