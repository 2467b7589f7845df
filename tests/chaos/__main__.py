"""`python -m tests.chaos --db sqlite|postgres --faults N --seed S`."""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.chaos import __doc__ as about
from tests.chaos.promises import PROMISES, broken
from tests.chaos.session import Session, tally
from tests.support.postgres import PostgresServer

_TARGETS = {"kill leader": 5, "terminate leader": 1}  # seconds, with a replica to take over

tell = partial(print, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=about)
    parser.add_argument("--db", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--faults", type=int, default=200, metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="S")
    options = parser.parse_args()
    if options.faults < 0:
        parser.error("--faults must be 0 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    with ExitStack() as stack:
        postgres = None
        if options.db == "postgres":
            postgres = stack.enter_context(closing(PostgresServer()))
            postgres.initialize()
            postgres.start()
        session = stack.enter_context(Session(postgres, options.seed, tell=tell))
        breaches = True
        try:
            breaches = broken(session.run(options.faults))
            report(session, breaches, options)
        finally:
            if breaches:
                keep_logs(session)
    return bool(breaches)


def report(session, breaches, options):
    tell(f"\n{session.applied.total()} faults on {options.db}, seed {options.seed}")
    for name, count in sorted(session.applied.items()) + list(tally(session.record).items()):
        tell(f"{count:7}  {name}")
    tell("\nSeconds from a fault, with no other among the servers, until a new pod is bound")
    for name, times in sorted(session.failovers.items()):
        target = options.db == "postgres" and _TARGETS.get(name)
        tell(
            f"  {name}: median {statistics.median(times):.2f}, worst {max(times):.2f}"
            f" of {len(times)}" + (f" (target {target})" if target else "")
        )
    tell()
    for name in (each.__name__ for each in PROMISES):
        tell(f"{'BROKEN' if name in breaches else 'kept':>7}  {name}")
        for line in breaches.get(name, [])[:5]:
            tell(f"           {line}")


def keep_logs(session):
    folder = tempfile.mkdtemp(prefix="podyard-chaos-logs-")
    for path in [*session.cluster.folder.glob("*.log"), session.cluster.folder / "marks"]:
        shutil.copy(path, folder)
    tell(f"The logs are in {folder}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        sys.exit(missing.msg)
