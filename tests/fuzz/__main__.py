"""Play the state machines on fresh seeds. A history that fails is printed as a transcript."""

import argparse
import secrets
import sys
from collections import Counter

from tests.fuzz.history import HistoryFailed
from tests.fuzz.job_history import JobHistory, SlicedJobHistory
from tests.fuzz.pod_history import PodHistory
from tests.fuzz.promises.checks import PROMISES
from tests.fuzz.promises.machine import PromiseHistory

MACHINES = {each.name: each for each in (PodHistory, JobHistory, SlicedJobHistory, PromiseHistory)}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--machine", choices=MACHINES, help="default: all")
    parser.add_argument("--histories", type=int, default=100, help="for each (default: 100)")
    parser.add_argument("--seed", type=int, help="of the first history (default: a new one)")
    parser.add_argument("--promise", choices=PROMISES, help="check only this one of the promises")
    parser.add_argument("--count", action="store_true", help="go on, and count breaches by promise")
    options = parser.parse_args(arguments)
    if (options.promise or options.count) and options.machine != PromiseHistory.name:
        parser.error("--promise and --count need --machine promises")
    if options.histories < 1:
        parser.error("--histories must be at least 1")
    first = secrets.randbelow(10**9) if options.seed is None else options.seed
    narrowed = {"promises": [options.promise]} if options.promise else {}
    if options.count:
        return count_breaches(range(first, first + options.histories), **narrowed)
    for name in [options.machine] if options.machine else MACHINES:
        seen = Counter()
        for seed in range(first, first + options.histories):
            try:
                seen += MACHINES[name].play(seed, **narrowed)
            except HistoryFailed as failure:
                print(failure)
                return 1
        counts = ", ".join(f"{what}: {count}" for what, count in sorted(seen.items()))
        print(f"{name}: seeds {first} to {seed} kept every invariant ({counts})", flush=True)
    return 0


def count_breaches(seeds, promises=PROMISES):
    """Print in how many histories each promise is broken, with the first few seeds."""
    broken = {promise: [] for promise in promises}
    for seed in seeds:
        _, reports = PromiseHistory.judge(seed, promises)
        for promise in reports:
            broken[promise].append(seed)
    print(f"promises: seeds {seeds[0]} to {seeds[-1]}")
    for promise, found in broken.items():
        examples = f", such as {' '.join(map(str, found[:8]))}" if found else ""
        print(f"{promise}: broken in {len(found)} of {len(seeds)}{examples}")
    return int(any(broken.values()))


if __name__ == "__main__":
    sys.exit(main())
