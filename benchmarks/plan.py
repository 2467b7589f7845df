"""Which systems run which workloads, and in what order."""

from collections.abc import Sequence

PODYARD = "podyard"
ON_POSTGRES = "podyard-postgresql"
KUBE = "kube-scheduler"
NOMAD = "nomad"

TITLES = {
    PODYARD: "Podyard",
    ON_POSTGRES: "Podyard on PostgreSQL",
    KUBE: "kube-scheduler",
    NOMAD: "Nomad",
}

# Memory and restart are measured on this workload.
FOOTPRINT = "basic"

_LEFT_OUT = {
    ON_POSTGRES: {"latency"},  # only its rates have an aim
    KUBE: {"queues"},
    NOMAD: {"queues", "spread", "mixed"},  # it has no hard spread, and no affinity between jobs
}

# Kubernetes takes one pod a call in any case, so one run stands for both workloads.
SAME_RUN = {("singles", KUBE): "basic"}


def is_peer(system: str) -> bool:
    return system not in (PODYARD, ON_POSTGRES)


def can_run(system: str, workload: str) -> bool:
    return workload not in _LEFT_OUT.get(system, ())


def turns(workload: str, systems: Sequence[str], repeats: int, peer_repeats: int) -> list[str]:
    """The peers' runs lie evenly among Podyard's, so that a slow spell falls on them all."""
    able = [system for system in systems if can_run(system, workload)]
    ours = [system for system in able if not is_peer(system)]
    theirs = [system for system in able if is_peer(system)] * peer_repeats
    moments = [((at + 0.5) / repeats, system) for at in range(repeats) for system in ours]
    moments += (((at + 1) / (len(theirs) + 1), system) for at, system in enumerate(theirs))
    return [system for _, system in sorted(moments, key=lambda moment: moment[0])]
