"""Faults of processes. A fault strikes one victim, and returns once it has put things right."""

import contextlib
import signal
import time

import grpc

from podyard.v1.pod_service_pb2 import ListPodsRequest


class Missed(Exception):
    """The moment that the fault waits for did not come, so it does not count."""


def kill(cluster, victim, random):
    victim.kill()
    revive(victim, random)


def terminate(cluster, victim, random):
    # A process that is still starting has no handler yet.
    if (code := victim.terminate()) not in (0, -signal.SIGTERM):
        cluster.deaths.append(f"{victim.name} exited with {code} after SIGTERM")
    revive(victim, random)


def freeze(cluster, victim, random):
    victim.freeze()
    hold(cluster, random)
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


def hold(cluster, random):
    """Let a fault last for a moment, or for longer than every lease."""
    time.sleep(random.choice([0.3, 1.5, cluster.node_lease * 1.5 + 1]))


def revive(victim, random):
    time.sleep(random.choice([0, 0.3, 1]))
    victim.revive()
