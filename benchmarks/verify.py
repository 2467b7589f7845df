"""Checks a scheduler's final placements, so that a fast wrong answer does not count."""

from collections import Counter, defaultdict

from benchmarks.workloads import MAX_SKEW, ZONE, Manifest, Workload, name_of, size_of


def violations(workload: Workload, placed: dict[str, str]) -> list[str]:
    """What is wrong with `placed` (live pod name -> node name); empty if nothing."""
    found = []
    if missing := sum(name_of(p) not in placed for p in workload.pods):
        found.append(f"{missing} pods not bound")

    nodes = {name_of(n): n for n in workload.nodes}
    tenants: defaultdict[str, list[Manifest]] = defaultdict(list)
    for pod in workload.setup_pods + workload.pods:
        if name_of(pod) in placed:
            tenants[placed[name_of(pod)]].append(pod)

    zones = Counter({n["metadata"]["labels"].get(ZONE): 0 for n in workload.nodes})
    for name, pods in tenants.items():
        if name not in nodes:
            found.append(f"{name} is not a node")
            continue
        cpu, memory = map(sum, zip(*map(size_of, pods), strict=True))
        cpu_limit, memory_limit = size_of(nodes[name])
        slots = int(nodes[name]["status"]["allocatable"]["pods"])
        if cpu > cpu_limit or memory > memory_limit or len(pods) > slots:
            found.append(f"{name} is overcommitted")
        if sum("affinity" in p["spec"] for p in pods) > 1:
            found.append(f"{name} breaks anti-affinity")
        zone = nodes[name]["metadata"]["labels"].get(ZONE)
        zones[zone] += sum("topologySpreadConstraints" in p["spec"] for p in pods)
    if max(zones.values()) - min(zones.values()) > MAX_SKEW:
        found.append(f"zone skew above {MAX_SKEW}")
    return found
