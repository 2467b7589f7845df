"""Hundreds of unlike jobs on unlike nodes, interleaved, in waves with exits between them.

Every pod has a node whatever came before it, so no scheduler has to wait or preempt. A job has one
hard rule over zones at most, which always leaves it a zone, and its choice of nodes is drawn again
until the rest of the workload could not fill them: see `_Cluster.has_room`.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.manifests import (
    HOSTNAME,
    NODE_SIZES,
    POD_SLOTS,
    PREFERRED,
    REQUIRED,
    ZONE,
    Manifest,
    Wave,
    Workload,
    node,
    pod,
    priority_classes,
    size_of,
)
from benchmarks.matching import meets_node_affinity, meets_node_selector, tolerates
from benchmarks.servers import RunError

PODS_PER_JOB = 5000 / 300
WAVES = 10
EXITING = 0.1  # of the live pods, after each wave but the last
PRIORITIES = {"idle": 10, "batch": 100, "normal": 500, "serving": 1000, "urgent": 5000}

ZONES = ("zone-a", "zone-b", "zone-c")
ARCH = "kubernetes.io/arch"
# label -> value -> its share of the nodes
LABELS = {
    "pool": {"general": 40, "compute": 20, "spot": 15, "batch": 15, "reserved": 10},
    "disk": {"ssd": 60, "hdd": 40},
    ARCH: {"amd64": 70, "arm64": 30},
    "generation": {"3": 20, "4": 30, "5": 30, "6": 20},
}
TAINTS = {
    "spot": {"key": "spot", "value": "true", "effect": "PreferNoSchedule"},
    "batch": {"key": "dedicated", "value": "batch", "effect": "NoSchedule"},
    "reserved": {"key": "reserved", "value": "true", "effect": "NoExecute"},
}
# Bound before the clock starts and never ended, so that a job can require their company.
SERVICES = ("cache", "database", "gateway", "registry")

_LEAST_LOAD = 0.25
_DRAWS = 200


@dataclass
class _Job:
    name: str
    count: int
    millicores: int
    mib: int
    affinity: defaultdict[str, Manifest] = field(default_factory=lambda: defaultdict(dict))
    spread: list[Manifest] = field(default_factory=list)
    zonal: bool = False  # other pods decide which zone it may use
    barred: int = 0  # the most nodes that other pods can close to it by a rule over hostnames


class _Cluster:
    def __init__(self, nodes: list[Manifest], peak_load: float) -> None:
        self._peak_load = peak_load
        alike = defaultdict(list)
        for each in nodes:
            alike[tuple(each["metadata"]["labels"][key] for key in (ZONE, *LABELS))].append(each)
        self._kinds = [(same[0], [size_of(n)[0] / 1000 for n in same]) for same in alike.values()]

    def has_room(self, job: _Job, spec: Manifest) -> bool:
        """Whether the job keeps a node though the whole load were placed to deny it one.

        To close a node takes more load than its cores less the pod's own, or a pod in each slot.
        """
        own = _load(job.millicores, job.mib)
        cores_in: dict[str, list[float]] = {zone: [] for zone in (ZONES if job.zonal else [""])}
        for sample, cores in self._kinds:
            if all(f(spec, sample) for f in (meets_node_selector, meets_node_affinity, tolerates)):
                cores_in[sample["metadata"]["labels"][ZONE] if job.zonal else ""] += cores
        return all(
            sum(
                min(cores - own, POD_SLOTS * _LEAST_LOAD)
                for cores in sorted(usable, reverse=True)[job.barred :]
            )
            > self._peak_load
            for usable in cores_in.values()
        )


def mixed(nodes: int, pods: int, rng: random.Random) -> Workload:
    machines = [_node(index, rng) for index in range(nodes)]
    services = [pod(f"{app}-{i}", app, 250, 512) for app in SERVICES for i in range(2)]
    jobs = _jobs(pods, rng)
    for job in jobs:
        _add_rules_between_pods(job, jobs, rng)

    order = [(job, f"{job.name}-{index}") for job in jobs for index in range(job.count)]
    rng.shuffle(order)
    parts = [order[pods * at // WAVES : pods * (at + 1) // WAVES] for at in range(WAVES)]
    live: dict[str, float] = {}
    peak, exits = 0.0, []
    for part in parts:
        live |= {name: _load(job.millicores, job.mib) for job, name in part}
        peak = max(peak, sum(live.values()))
        exits.append([] if part is parts[-1] else rng.sample(list(live), int(len(live) * EXITING)))
        for name in exits[-1]:
            del live[name]

    cluster = _Cluster(machines, peak + sum(_load(*size_of(each)) for each in services))
    specs = {job.name: _spec(job, cluster, rng) for job in jobs}
    waves = [
        Wave([pod(n, job.name, job.millicores, job.mib, **specs[job.name]) for job, n in part], out)
        for part, out in zip(parts, exits, strict=True)
    ]
    return Workload(
        machines,
        [each for wave in waves for each in wave.pods],
        setup_pods=services,
        classes=priority_classes(PRIORITIES),
        waves=waves,
    )


def _load(millicores: int, mib: int) -> float:
    """In cores. Every node has 4 GiB a core or more, so this bounds memory too."""
    return max(millicores / 1000, mib / 4096, _LEAST_LOAD)


def _node(index: int, rng: random.Random) -> Manifest:
    manifest = node(index, *rng.choice(NODE_SIZES), zone=ZONES[index % len(ZONES)])
    labels = manifest["metadata"]["labels"]
    for key, shares in LABELS.items():
        (labels[key],) = rng.choices(list(shares), list(shares.values()))
    if taint := TAINTS.get(labels["pool"]):
        manifest["spec"] = {"taints": [taint]}
    return manifest


def _jobs(pods: int, rng: random.Random) -> list[_Job]:
    """Many small ones and a few large."""
    jobs = [
        _Job(
            f"job-{number:03d}",
            count=1,
            millicores=10 * round(5 * 40 ** rng.random()),  # 50 to 2,000
            mib=round(64 * 128 ** rng.random()),  # 64 to 8,192
        )
        for number in range(max(1, round(pods / PODS_PER_JOB)))
    ]
    weights = [rng.lognormvariate(0, 1) for _ in jobs]
    for job in rng.choices(jobs, weights, k=pods - len(jobs)):
        job.count += 1
    return jobs


def _add_rules_between_pods(job: _Job, jobs: list[_Job], rng: random.Random) -> None:
    def term(key: str, app: str = job.name) -> Manifest:
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}

    def add(kind: str, strength: str, rule: Manifest) -> None:
        if strength == PREFERRED:
            rule = {"weight": rng.randint(1, 100), "podAffinityTerm": rule}
        job.affinity[kind].setdefault(strength, []).append(rule)

    def spread(key: str, otherwise: str) -> None:
        job.spread.append(
            term(key) | {"maxSkew": rng.randint(1, 3), "whenUnsatisfiable": otherwise}
        )

    over_zones = rng.random()
    if over_zones < 0.15:
        spread(ZONE, "DoNotSchedule")
    elif over_zones < 0.22:
        add("podAffinity", REQUIRED, term(ZONE))
    elif over_zones < 0.29:
        add("podAffinity", REQUIRED, term(ZONE, rng.choice(SERVICES)))
    elif over_zones < 0.5 and job.count <= len(ZONES):
        add("podAntiAffinity", REQUIRED, term(ZONE))
    job.zonal = bool(job.spread or job.affinity)

    over_hosts = rng.random()
    if over_hosts < 0.15:
        add("podAntiAffinity", REQUIRED, term(HOSTNAME))
        job.barred += job.count
    elif over_hosts < 0.2:
        spread(HOSTNAME, "DoNotSchedule")
        job.barred += job.count
    elif over_hosts < 0.27:
        rival = rng.choice(jobs)
        add("podAntiAffinity", REQUIRED, term(HOSTNAME, rival.name))
        job.barred += rival.count
        rival.barred += job.count

    if rng.random() < 0.2:
        spread(rng.choice((ZONE, HOSTNAME)), "ScheduleAnyway")
    if rng.random() < 0.15:
        friend = rng.choice((rng.choice(jobs).name, rng.choice(SERVICES)))
        add("podAffinity", PREFERRED, term(rng.choice((ZONE, HOSTNAME)), friend))
    if rng.random() < 0.15:
        foe = rng.choice((job.name, rng.choice(jobs).name))
        add("podAntiAffinity", PREFERRED, term(rng.choice((ZONE, HOSTNAME)), foe))


def _spec(job: _Job, cluster: _Cluster, rng: random.Random) -> Manifest:
    rank = rng.choice(list(PRIORITIES))
    for _ in range(_DRAWS):
        affinity = dict(job.affinity)
        if wishes := _node_affinity(rng):
            affinity["nodeAffinity"] = wishes
        keys = rng.sample(("pool", "disk", ARCH), rng.choice((0, 0, 0, 1, 1, 2)))
        parts = {
            "priorityClassName": rank,
            "priority": PRIORITIES[rank],
            "nodeSelector": {key: rng.choice(list(LABELS[key])) for key in keys},
            "tolerations": [_toleration(t, rng) for t in TAINTS.values() if rng.random() < 0.3],
            "affinity": affinity,
            "topologySpreadConstraints": job.spread,
        }
        spec = {key: part for key, part in parts.items() if part}
        if cluster.has_room(job, spec):
            return spec
    raise RunError("mixed needs more nodes, or another seed, to be sure of a node for every pod")


def _node_affinity(rng: random.Random) -> Manifest:
    def term() -> Manifest:
        keys = rng.sample((ZONE, *LABELS), rng.randint(1, 2))
        return {"matchExpressions": [_expression(key, rng) for key in keys]}

    affinity: Manifest = {}
    if rng.random() < 0.4:
        affinity[REQUIRED] = {"nodeSelectorTerms": [term() for _ in range(rng.randint(1, 2))]}
    if rng.random() < 0.35:
        weights = [rng.randint(1, 100) for _ in range(rng.randint(1, 3))]
        affinity[PREFERRED] = [{"weight": weight, "preference": term()} for weight in weights]
    return affinity


def _expression(key: str, rng: random.Random) -> Manifest:
    if key == "generation":
        return {"key": key, "operator": rng.choice(("Gt", "Lt")), "values": [rng.choice("45")]}
    values = list(ZONES if key == ZONE else LABELS[key])
    some = rng.sample(values, rng.randrange(1, len(values)))
    return {"key": key, "operator": rng.choice(("In", "NotIn")), "values": some}


def _toleration(taint: Manifest, rng: random.Random) -> Manifest:
    return rng.choice((taint | {"operator": "Equal"}, {"key": taint["key"], "operator": "Exists"}))
