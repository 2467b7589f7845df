"""Checks a scheduler's placements, so that a fast wrong answer does not count.

The cluster is checked as it stands at the end of each wave. No pod leaves during a wave, so each
check holds in whatever order the scheduler took the wave's pods.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from benchmarks.manifests import REQUIRED, Manifest, Wave, Workload, name_of, size_of
from benchmarks.matching import meets_node_affinity, meets_node_selector, selects, tolerates

_NODE_RULES = {
    "nodeSelector": meets_node_selector,
    "node affinity": meets_node_affinity,
    "tolerations": tolerates,
}


def violations(
    workload: Workload, placed: Mapping[str, str], watched: Mapping[str, str] | None = None
) -> list[str]:
    """What is wrong; empty if nothing.

    `placed` gives the node of each pod that is live at the end, and `watched` of each that has
    finished by then.
    """
    waves = workload.waves or [Wave(workload.pods, [])]
    finished = {name for wave in waves for name in wave.exits}
    where = {**{name: node for name, node in (watched or {}).items() if name in finished}, **placed}
    found = []
    if missing := sum(name_of(p) not in where for p in workload.pods):
        found.append(f"{missing} pods not bound")
    if lingering := len(finished & placed.keys()):
        found.append(f"{lingering} finished pods still hold a node")
    nodes = {name_of(n): n for n in workload.nodes}
    found += (f"{name} is not a node" for name in where.values() if name not in nodes)

    node_of = {pod: nodes[name] for pod, name in where.items() if name in nodes}
    layout = _Layout(workload.nodes, node_of)
    live = [p for p in workload.setup_pods if name_of(p) in node_of]
    for wave in waves:
        new = [p for p in wave.pods if name_of(p) in node_of]
        before, after = _Census(live, node_of), _Census(live + new, node_of)
        found += layout.overcommitted(live + new)
        for pod in new:
            found += (f"{name_of(pod)} breaks its {r}" for r in layout.broken(pod, before, after))
        found += (
            f"{name_of(pod)} breaks its anti-affinity"
            for pod in live + new
            if not all(layout.is_apart(pod, t, after) for t in _terms(pod, "podAntiAffinity"))
        )
        gone = set(wave.exits)
        live = [p for p in live + new if name_of(p) not in gone]
    return list(dict.fromkeys(found))


class _Census:
    """Where the pods that a term selects are, at one moment."""

    def __init__(self, pods: list[Manifest], node_of: Mapping[str, Manifest]) -> None:
        self._hosts: defaultdict[frozenset[tuple[str, str]], list[Manifest]] = defaultdict(list)
        for pod in pods:
            self._hosts[frozenset(_labels(pod).items())].append(node_of[name_of(pod)])
        self._counts: dict[str, Counter[str]] = {}

    def count(self, term: Manifest) -> Counter[str]:
        """By topology domain."""
        if (key := json.dumps(term)) not in self._counts:
            self._counts[key] = Counter(
                _labels(node)[term["topologyKey"]]
                for labels, hosts in self._hosts.items()
                if selects(term["labelSelector"], dict(labels))
                for node in hosts
            )
        return self._counts[key]


class _Layout:
    def __init__(self, nodes: list[Manifest], node_of: Mapping[str, Manifest]) -> None:
        self._nodes = nodes
        self._node_of = node_of
        self._domains: dict[str, set[str]] = {}

    def overcommitted(self, pods: list[Manifest]) -> Iterator[str]:
        tenants = defaultdict(list)
        for pod in pods:
            tenants[name_of(self._node_of[name_of(pod)])].append(pod)
        for name, together in tenants.items():
            node = self._node_of[name_of(together[0])]
            cpu, memory = map(sum, zip(*map(size_of, together), strict=True))
            cpu_limit, memory_limit = size_of(node)
            slots = int(node["status"]["allocatable"]["pods"])
            if cpu > cpu_limit or memory > memory_limit or len(together) > slots:
                yield f"{name} is overcommitted"

    def broken(self, pod: Manifest, before: _Census, after: _Census) -> Iterator[str]:
        """The rules that bind a pod only when it is placed, and that this one does not keep."""
        node = self._node_of[name_of(pod)]
        yield from (rule for rule, kept in _NODE_RULES.items() if not kept(pod["spec"], node))
        if not all(self._is_near(pod, t, before, after) for t in _terms(pod, "podAffinity")):
            yield "affinity"
        for rule in pod["spec"].get("topologySpreadConstraints", ()):
            if rule["whenUnsatisfiable"] == "DoNotSchedule" and not self._is_even(pod, rule, after):
                yield "topology spread"

    def is_apart(self, pod: Manifest, term: Manifest, census: _Census) -> bool:
        itself = selects(term["labelSelector"], _labels(pod))
        return census.count(term)[self._domain(pod, term)] == int(itself)

    def _is_near(self, pod: Manifest, term: Manifest, before: _Census, after: _Census) -> bool:
        domain = self._domain(pod, term)
        if not selects(term["labelSelector"], _labels(pod)):
            return domain in after.count(term)
        # Pods that seek their own kind cannot open a domain, except the very first.
        earlier = before.count(term)
        return domain in earlier if earlier else len(after.count(term)) == 1

    def _is_even(self, pod: Manifest, rule: Manifest, census: _Census) -> bool:
        """Exits may leave a domain too full, but then it must not have been given this pod."""
        spec, counts = pod["spec"], census.count(rule)
        key = json.dumps([rule["topologyKey"], spec.get("nodeSelector"), spec.get("affinity")])
        if key not in self._domains:  # by default, taints do not keep a domain from counting
            self._domains[key] = {
                _labels(node)[rule["topologyKey"]]
                for node in self._nodes
                if meets_node_selector(spec, node) and meets_node_affinity(spec, node)
            }
        domains = self._domains[key]
        least = 0 if len(domains) > len(counts) else min((counts[d] for d in domains), default=0)
        return bool(counts[self._domain(pod, rule)] - least <= rule["maxSkew"])

    def _domain(self, pod: Manifest, term: Manifest) -> str:
        return _labels(self._node_of[name_of(pod)])[term["topologyKey"]]


def _labels(manifest: Manifest) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"]["labels"]
    return labels


def _terms(pod: Manifest, kind: str) -> list[Manifest]:
    return list(pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ()))
