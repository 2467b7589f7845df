"""`python -m tests.chaos [--loopback sqlite|postgres] --faults N --seed S`."""

import argparse
import math
import shutil
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from functools import partial

import pytest

from tests.chaos import __doc__ as about
from tests.chaos import decks
from tests.chaos.cluster import Cluster
from tests.chaos.hosts import HostCluster
from tests.chaos.promises import PROMISES, broken
from tests.chaos.session import NODE_LEASE, Session, tally
from tests.support import namespaces
from tests.support.postgres import PostgresServer

_DECKS = {None: decks.HOSTS, "sqlite": decks.SQLITE, "postgres": decks.POSTGRES}

tell = partial(print, flush=True)


def main():
    options, deck = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    if not options.loopback and not namespaces.inside():
        namespaces.require()
        return namespaces.run([sys.executable, "-m", "tests.chaos", *sys.argv[1:]]).returncode
    started = time.monotonic()
    with ExitStack() as stack:
        cluster = stack.enter_context(make_cluster(options, stack))
        session = Session(cluster, deck, options.seed, tell=tell)
        breaches = True
        try:
            breaches = broken(session.run(options.faults, seconds=options.minutes * 60))
            report(session, breaches, options, time.monotonic() - started)
        finally:
            if breaches:
                keep_logs(session)
    return bool(breaches)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=about)
    add = parser.add_argument
    add("--loopback", choices=["sqlite", "postgres"], help="run on loopback, not across hosts")
    add("--faults", type=int, default=200, metavar="N")
    add("--minutes", type=float, default=math.inf, metavar="M", help="start no fault after this")
    add("--seed", type=int, default=1, metavar="S")
    add("--only", action="append", metavar="FAULTS", help="such as 'isolate *'; repeatable")
    add("--skip", action="append", default=[], metavar="FAULTS", help="the same, to leave out")
    options = parser.parse_args()
    if options.faults < 0:
        parser.error("--faults must be 0 or more")
    deck = _DECKS[options.loopback]

    def matching(patterns):
        for pattern in patterns:
            if not (found := [name for name in deck if fnmatch(name, pattern)]):
                parser.error(f"no fault matches {pattern!r}; there are: {', '.join(deck)}")
            yield from found

    if not (chosen := set(matching(options.only or ["*"])) - set(matching(options.skip))):
        parser.error("--skip leaves no fault")
    return options, {name: fault for name, fault in deck.items() if name in chosen}


def make_cluster(options, stack):
    if not options.loopback:
        return HostCluster(NODE_LEASE, options.seed)
    postgres = None
    if options.loopback == "postgres":
        postgres = stack.enter_context(closing(PostgresServer()))
        postgres.initialize()
        postgres.start()
    return Cluster(postgres, NODE_LEASE)


def report(session, breaches, options, seconds):
    where = f"on loopback with {options.loopback}" if options.loopback else "across hosts"
    tell(f"\n{session.applied.total()} faults {where}, seed {options.seed}, in {seconds:.0f} s")
    for name, count in sorted(session.applied.items()) + list(tally(session.record).items()):
        tell(f"{count:7}  {name}")
    tell("\nSeconds from a fault, with no other among the servers, until a new pod is bound")
    for name, times in sorted(session.failovers.items()):
        median = statistics.median(times)
        tell(f"  {name}: median {median:.2f}, worst {max(times):.2f} of {len(times)}")
    tell()
    for name in (each.__name__ for each in PROMISES):
        tell(f"{'BROKEN' if name in breaches else 'kept':>7}  {name}")
        for line in breaches.get(name, [])[:5]:
            tell(f"           {line}")


def keep_logs(session):
    """Copy the logs and the pods' marks, and write out the committed events."""
    folder = tempfile.mkdtemp(prefix="podyard-chaos-logs-")
    for path in [*session.cluster.folder.glob("*.log"), session.cluster.folder / "marks"]:
        shutil.copy(path, folder)
    with open(f"{folder}/events", "w") as file:
        for event in session.record.history:
            print(*str(event).split(), file=file)
    tell(f"The logs are in {folder}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except pytest.skip.Exception as skipped:
        tell(f"Skipped: {skipped.msg}")
    except pytest.fail.Exception as failed:
        sys.exit(failed.msg)
