"""The faults. Each strikes one victim, and returns once it has put things right again."""

import contextlib
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import grpc

from podyard.v1.pod_service_pb2 import ListPodsRequest
from tests.chaos.cluster import CAN_LIMIT_FILES
from tests.support.processes import eventually
from tests.support.proxy import BEGIN, COMMIT

_TRAP_SECONDS = 10


class Missed(Exception):
    """The moment that the fault waits for did not come, so it does not count."""


class Fault(NamedTuple):
    strike: Callable  # takes the cluster, the victim and a Random
    victim: str  # "leader", "follower", "agent" or "database"

    def __str__(self):
        return f"{self.strike.__name__} {self.victim}"


def kill(cluster, victim, random):
    victim.kill()
    _restart(victim, random)


def terminate(cluster, victim, random):
    # A process that is still starting has no handler yet.
    if (code := victim.terminate()) not in (0, -signal.SIGTERM):
        cluster.deaths.append(f"{victim.name} exited with {code} after SIGTERM")
    _restart(victim, random)


def freeze(cluster, victim, random):
    """For a moment, or for longer than every lease."""
    victim.freeze()
    time.sleep(random.choice([0.3, 1.5, cluster.node_lease * 1.5 + 1]))
    victim.thaw()


def outlast_lease(cluster, agent, random):
    """Its pods run on, unless they are at-most-once, while the server gives them to other nodes."""

    def given_up():
        with contextlib.suppress(grpc.RpcError):
            wire = random.choice(cluster.replicas).wire
            request = ListPodsRequest(node_name=agent.name, phases=["Pending", "Running"])
            return not wire.pods.ListPods(request, **wire.call | {"timeout": 1}).pods
        return False

    strike, mend = random.choice([(agent.kill, agent.revive), (agent.freeze, agent.thaw)])
    strike()
    # Leases start afresh after each outage, and nothing is given up while most nodes are silent.
    deadline = time.monotonic() + cluster.node_lease * 3
    time.sleep(cluster.node_lease)
    while time.monotonic() < deadline and not given_up():
        time.sleep(0.2)
    mend()


def restart(cluster, database, random):
    database.stop()
    time.sleep(random.uniform(0, 1))
    database.start()


def fill_disk(cluster, victim, random):
    # The limit holds for its log too, so some lines may be missing there.
    victim.limit_files(4096)
    time.sleep(random.uniform(0.2, 1.5))
    victim.limit_files(None)


def cut_clients(cluster, victim, random):
    victim.front.cut()


def stall_clients(cluster, victim, random):
    _stall(victim.front, random)


def cut_database(cluster, victim, random):
    victim.back.cut()


def stall_database(cluster, victim, random):
    _stall(victim.back, random)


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
    _restart(victim, random)


def kill_after_commit(cluster, victim, random):
    with _trapped(victim, COMMIT) as trap:
        victim.kill()
        trap.lose_answer()
    _restart(victim, random)


def freeze_inside_transaction(cluster, victim, random):
    _freeze_until_replaced(cluster, victim, COMMIT)


def freeze_before_transaction(cluster, victim, random):
    """It wakes with a whole commit still to send, which only the fence can stop."""
    _freeze_until_replaced(cluster, victim, BEGIN)


def timed(on_postgres):
    """The faults after which the time until scheduling resumes is measured."""
    strikes = [kill, terminate, freeze_inside_transaction] if on_postgres else [kill, terminate]
    return [Fault(strike, "leader") for strike in strikes]


def deck(on_postgres):
    """Every fault that the database allows."""
    on_all = [kill, terminate, freeze]
    on_servers = [*on_all, cut_clients, stall_clients]
    faults = [Fault(strike, "agent") for strike in (*on_all, outlast_lease)]
    if not on_postgres:
        return faults + [Fault(s, "leader") for s in on_servers + [fill_disk] * CAN_LIMIT_FILES]
    on_servers += [cut_database, stall_database]
    on_leaders = [
        *on_servers,
        cut_before_commit,
        cut_after_commit,
        kill_before_commit,
        kill_after_commit,
        freeze_inside_transaction,
        freeze_before_transaction,
    ]
    faults += [Fault(strike, "leader") for strike in on_leaders]
    return [*faults, *(Fault(s, "follower") for s in on_servers), Fault(restart, "database")]


def _restart(victim, random):
    time.sleep(random.choice([0, 0.3, 1]))
    victim.revive()


def _stall(proxy, random):
    """What was held up then arrives late, or never."""
    proxy.stall()
    time.sleep(random.choice([0.3, 1.5, 4]))
    if random.random() < 0.5:
        proxy.cut()
    proxy.flow()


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
