"""The faults that each kind of cluster gets. A run deals them as from a shuffled pack of cards."""

from collections.abc import Callable
from typing import NamedTuple

from tests.chaos import faults, host_faults, proxy_faults
from tests.chaos.cluster import CAN_LIMIT_FILES


class Fault(NamedTuple):
    strike: Callable  # takes the cluster, the victim and a Random
    victim: str  # "leader", "follower", "agent" or "database"
    part: str  # such as "process" or "network": each part of a victim has one fault at a time

    def __str__(self):
        return f"{self.strike.__name__} {self.victim}"


def _deck(strikes, victims, part="process"):
    """Each strike at each victim, by name."""
    made = (Fault(strike, victim, part) for strike in strikes for victim in victims.split())
    return {str(fault): fault for fault in made}


_SIGNALS = [faults.kill, faults.terminate, faults.freeze]
_EVERYWHERE = (
    _deck(_SIGNALS, "leader agent")
    | _deck([faults.outlast_lease], "agent")
    | _deck([faults.kill_supervisor, faults.freeze_supervisor], "agent", "supervisor")
)
_IMPAIRMENTS = [
    host_faults.isolate,
    host_faults.partition,
    host_faults.drop_incoming,
    host_faults.drop_outgoing,
    host_faults.lose_packets,
    host_faults.delay_packets,
]
_STEPS = [host_faults.step_clock_forward, host_faults.step_clock_back]
_FAILOVERS = [
    host_faults.fail_over,
    host_faults.fail_over_silently,
    host_faults.fail_over_during_commit,
]
_AT_COMMITS = [
    proxy_faults.cut_before_commit,
    proxy_faults.cut_after_commit,
    proxy_faults.kill_before_commit,
    proxy_faults.kill_after_commit,
    proxy_faults.freeze_inside_transaction,
    proxy_faults.freeze_before_transaction,
]

HOSTS = (
    _EVERYWHERE
    | _deck(_SIGNALS, "follower")
    | _deck([faults.restart, *_FAILOVERS], "database")
    | _deck(_IMPAIRMENTS, "leader follower agent database", "network")
    | _deck([host_faults.cut_off_database], "leader follower", "network")
    | _deck([host_faults.cut_off_standby], "database", "network")
    | _deck([host_faults.fill_agents_disk], "agent", "disk")
    | _deck(_STEPS, "leader follower agent database", "clock")
)
SQLITE = (
    _EVERYWHERE
    | _deck([proxy_faults.cut_clients, proxy_faults.stall_clients], "leader")
    | _deck([faults.fill_disk] * CAN_LIMIT_FILES, "leader")
)
POSTGRES = (
    _EVERYWHERE
    | _deck([*_AT_COMMITS, proxy_faults.cut_database], "leader")
    | _deck([faults.restart], "database")
)

# After these, the time until scheduling resumes is measured.
TIMED = ("kill leader", "terminate leader", "freeze_inside_transaction leader")
