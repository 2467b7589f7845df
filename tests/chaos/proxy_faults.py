"""Faults in the proxies of a cluster on loopback.

A proxy reads what a server sends to PostgreSQL, so it can strike at a chosen statement. Across
hosts, TLS hides the statements.
"""

import contextlib
import time

from tests.chaos.faults import Missed, revive
from tests.support.processes import eventually
from tests.support.proxy import BEGIN, COMMIT

_TRAP_SECONDS = 10


def cut_clients(cluster, victim, random):
    victim.front.cut()


def stall_clients(cluster, victim, random):
    """What was held up then arrives late, or never."""
    victim.front.stall()
    time.sleep(random.choice([0.3, 1.5, 4]))
    if random.random() < 0.5:
        victim.front.cut()
    victim.front.flow()


def cut_database(cluster, victim, random):
    victim.back.cut()


def cut_before_commit(cluster, victim, random):
    with _trapped(victim, COMMIT) as trap:
        random.choice([trap.lose_request, trap.strand])()


def cut_after_commit(cluster, victim, random):
    with _trapped(victim, COMMIT) as trap:
        trap.lose_answer()


def kill_before_commit(cluster, victim, random):
    with _trapped(victim, COMMIT) as trap:
        time.sleep(0.5)  # time enough to publish, for a server that would
        victim.kill()
        trap.lose_request()
    revive(victim, random)


def kill_after_commit(cluster, victim, random):
    with _trapped(victim, COMMIT) as trap:
        victim.kill()
        trap.lose_answer()
    revive(victim, random)


def freeze_inside_transaction(cluster, victim, random):
    _freeze_until_replaced(cluster, victim, COMMIT)


def freeze_before_transaction(cluster, victim, random):
    """It wakes with a whole commit still to send, which only the fence can stop."""
    _freeze_until_replaced(cluster, victim, BEGIN)


@contextlib.contextmanager
def _trapped(victim, word):
    trap = victim.back.trap(word)
    try:
        if not trap.sprung.wait(_TRAP_SECONDS):
            raise Missed
        yield trap
    finally:
        trap.release()


def _freeze_until_replaced(cluster, victim, word):
    with _trapped(victim, word):
        victim.freeze()
        try:
            eventually(lambda: cluster.leader() not in (None, victim), timeout=60)
            # Clients take seconds to leave the frozen one, and only then has the successor work.
            inherited, patience = cluster.revision(), time.monotonic() + _TRAP_SECONDS
            eventually(lambda: cluster.revision() > inherited or time.monotonic() > patience)
            time.sleep(0.3)  # for the watchers to see it
        finally:
            victim.thaw()
