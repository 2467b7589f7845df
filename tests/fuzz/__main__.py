"""Play the state machines on fresh seeds. A history that fails is printed as a transcript."""

import argparse
import secrets
import sys
from collections import Counter

from tests.fuzz.history import HistoryFailed
from tests.fuzz.job_history import JobHistory
from tests.fuzz.pod_history import PodHistory

MACHINES = {each.name: each for each in (PodHistory, JobHistory)}


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--machine", choices=MACHINES, help="default: each of them")
    parser.add_argument("--histories", type=int, default=100, help="for each (default: 100)")
    parser.add_argument("--seed", type=int, help="of the first history (default: a new one)")
    options = parser.parse_args(arguments)
    if options.histories < 1:
        parser.error("--histories must be at least 1")
    first = secrets.randbelow(10**9) if options.seed is None else options.seed
    for name in [options.machine] if options.machine else MACHINES:
        seen = Counter()
        for seed in range(first, first + options.histories):
            try:
                seen += MACHINES[name].play(seed)
            except HistoryFailed as failure:
                print(failure)
                return 1
        counts = ", ".join(f"{what}: {count}" for what, count in sorted(seen.items()))
        print(f"{name}: seeds {first} to {seed} kept every invariant ({counts})", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
