"""Faults of a cluster across hosts: in the network, clocks and disks, and PostgreSQL's failover.

A fault in the network counts only if the router has dropped or delayed a packet for it.
"""

import contextlib
import itertools
import shutil
import time

from tests.chaos.faults import Missed, hold
from tests.support.network import both_ways

_HOUR = 3600
_BITE_SECONDS = 2
_REVISION = "SELECT revision FROM podyard_state"


def isolate(cluster, victim, random):
    _impair(cluster, random, both_ways(victim.host, _others(cluster, victim)), loss=1)


def partition(cluster, victim, random):
    """Cut it off from half of the other hosts. Those still reach the rest."""
    others = _others(cluster, victim)
    half = random.sample(others, len(others) // 2)
    _impair(cluster, random, both_ways(victim.host, half), loss=1)


def drop_incoming(cluster, victim, random):
    _impair(cluster, random, [(each, victim.host) for each in _others(cluster, victim)], loss=1)


def drop_outgoing(cluster, victim, random):
    _impair(cluster, random, [(victim.host, each) for each in _others(cluster, victim)], loss=1)


def cut_off_database(cluster, victim, random):
    """Agents and clients still reach the server."""
    databases = [each.host for each in cluster.postgres.servers]
    _impair(cluster, random, both_ways(victim.host, databases), loss=1)


def cut_off_standby(cluster, database, random):
    """Commits wait meanwhile."""
    first, second = database.servers
    _impair(cluster, random, both_ways(first.host, [second.host]), loss=1)


def lose_packets(cluster, victim, random):
    paths = both_ways(victim.host, _others(cluster, victim))
    _impair(cluster, random, paths, loss=random.choice([0.05, 0.2, 0.4]))


def delay_packets(cluster, victim, random):
    paths = both_ways(victim.host, _others(cluster, victim))
    delay = random.choice([0.02, 0.1, 0.5])
    _impair(cluster, random, paths, delay=delay, jitter=delay / 2)


def step_clock_forward(cluster, victim, random):
    _step(cluster, victim.clock, _HOUR, random)


def step_clock_back(cluster, victim, random):
    _step(cluster, victim.clock, -_HOUR, random)


def fail_over(cluster, database, random):
    """The primary crashes, and its host resets the connections."""
    database.stop()
    database.promote()
    database.restore_standby()


def fail_over_silently(cluster, database, random):
    """The primary's host goes silent, as in a power cut, and stays so after the promotion."""
    with cluster.network.impaired(both_ways(database.host, _others(cluster, database)), loss=1):
        database.stop()
        database.promote()
        hold(cluster, random)
    database.restore_standby()


def fail_over_during_commit(cluster, database, random):
    """The primary crashes with a commit that the standby lacks, and that is therefore lost."""
    primary, standby = database.primary, database.standby
    with cluster.network.impaired([(primary.host, standby.host)], loss=1):
        _await_bite(lambda: database.is_waiting() or _is_ahead(primary, standby))
        time.sleep(0.5)  # time enough to publish, for a server that would
        database.stop()
        database.promote()
    database.restore_standby()


def _is_ahead(primary, standby):
    return standby.value(_REVISION) < primary.value(_REVISION)


def _others(cluster, victim):
    return [each for each in cluster.network.hosts if each != victim.host]


def _impair(cluster, random, paths, **how):
    with cluster.network.impaired(paths, **how) as impairment:
        hold(cluster, random)
        _await_bite(lambda: impairment.dropped or impairment.delayed)


def _await_bite(has_bitten):
    deadline = time.monotonic() + _BITE_SECONDS
    while not has_bitten():
        if time.monotonic() > deadline:
            raise Missed
        time.sleep(0.05)


def _step(cluster, clock, seconds, random):
    """Putting the clock right is a second step, the other way."""
    clock.set_offset(seconds)
    hold(cluster, random)
    clock.set_offset(0)


def fill_agents_disk(cluster, agent, random):
    """Use up the space of the state folder's disk, and half of the time its inodes too."""
    filler = agent.state_dir / "filler"
    filler.mkdir()
    with contextlib.suppress(OSError):
        (filler / "large").write_bytes(bytes(2**25))
    if random.random() < 0.5:
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (filler / str(number)).touch()
    assert shutil.disk_usage(filler).free < 2**20
    hold(cluster, random)
    shutil.rmtree(filler)
