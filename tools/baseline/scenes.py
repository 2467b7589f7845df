"""Every kind of stored thing, in every state. To add one, write a function and list it below.

Each scene has nodes of its own. All of them together take less than a second of the server's time,
so no backoff and no grace period ends.
"""

from collections.abc import Callable

from tools.baseline.api import Json
from tools.baseline.cluster import Cluster, node, pod
from tools.baseline.stage import HELD_RESOURCE


def silent_node(cluster: Cluster) -> None:
    cluster.register(node("silent"))
    cluster.run(pod("stranded", "silent", at_most_once=True))
    cluster.connect_agent(node("silent"), holding="stranded")
    cluster.expect("silent", lambda status: "silent_since" in status, "Node")


def described_nodes(cluster: Cluster) -> None:
    cluster.register(node("patched", **{"nvidia.com/gpu": "2"}))
    cluster.connect_agent(node("patched", cpu="16"))
    patch = {
        "set_labels": {"rack": "7"},
        "remove_labels": ["kubernetes.io/hostname"],
        "set_allocatable": {"cpu": "15500m"},
        "set_taints": [{"key": "repair", "value": "fan", "effect": "NoExecute"}],
        "set_conditions": [{"type": "DiskPressure", "status": "True", "reason": "Full"}],
        "images": {"items": [{"names": ["trainer:1"], "size_bytes": 2**33}]},
        "unschedulable": True,
    }
    cluster.call("UpdateNode", name="patched", patch=patch)


def objects(cluster: Cluster) -> None:
    labels = {"app": "web"}
    selector = {"match_labels": labels}
    kinds: dict[str, Json] = {
        "namespace": {},
        "priority_class": {"value": 1000, "description": "Déjà vu 🚀"},
        "pod_disruption_budget": {"spec": {"selector": selector, "min_available": "50%"}},
        "service": {"spec": {"selector": labels}},
        "replica_set": {"spec": {"selector": selector}},
        "replication_controller": {"spec": {"selector": labels}},
        "stateful_set": {"spec": {"selector": selector}},
        "csi_node": {"spec": {"drivers": [{"name": "disk.example", "allocatable": {"count": 3}}]}},
    }
    metadata = {"metadata": {"name": "web", "labels": labels}}
    cluster.call("ApplyObjects", objects=[{kind: metadata | body} for kind, body in kinds.items()])


def jobs(cluster: Cluster) -> None:
    def job(name: str, count: int, limit: int = 3600, **spec: object) -> Json:
        more = {"queue": "team", "active_deadline_seconds": limit, "gpu": {"share_milli": 300}}
        template = {"spec": {"node_name": "batch", **more}}
        tasks = [{"count": count, "template": template}]
        return {"metadata": {"name": name}, "spec": {"tasks": tasks, **spec}}

    shares = {"guarantee": {"nvidia.com/gpu": "1"}, "limit": {"cpu": "64"}, "weight": 2}
    cluster.call(
        "ApplyObjects", objects=[{"queue": {"metadata": {"name": "team"}, "spec": shares}}]
    )
    cluster.register(node("batch", **{"nvidia.com/gpu": "2"}))
    made = [
        job("gang", 2, gang={}, retries=1),
        job("replicas", 1, keep_running=True),
        job("array", 1000, parallelism=2),
        job("after", 1, after=[{"job": "array", "condition": "Finished"}]),
        job("held", 1, held=True),
        job("too-large", 50, gang={}),
        job("ended", 1, held=True),
    ]
    cluster.call("SubmitJobs", jobs=made)
    cluster.call("CancelJob", job={"name": "ended"})


def claims(cluster: Cluster) -> None:
    storage_class = {
        "metadata": {"name": "local"},
        "provisioner": "kubernetes.io/no-provisioner",
        "volume_binding_mode": "WaitForFirstConsumer",
    }
    local, size = {"storage_class_name": "local", "access_modes": ["ReadWriteOnce"]}, "1Gi"
    volume: Json = local | {"capacity": {"storage": size}, "local": {"path": "/mnt/disk"}}
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["store"]}
    volume["node_affinity"] = {"required": {"node_selector_terms": [{"match_expressions": [here]}]}}
    claim = local | {"resources": {"requests": {"storage": size}}}
    stored: list[Json] = [{"storage_class": storage_class}]
    for name in ("one", "two"):
        stored.append({"persistent_volume": {"metadata": {"name": name}, "spec": volume}})
        stored.append({"persistent_volume_claim": {"metadata": {"name": name}, "spec": claim}})
    cluster.call("ApplyObjects", objects=stored)
    cluster.register(node("store"))
    mount = {"name": "data", "persistent_volume_claim": {"claim_name": "one"}}
    cluster.run(pod("database", "store", volumes=[mount]))
    bound = cluster.call("GetObject", ref={"kind": "PersistentVolumeClaim", "name": "one"})
    assert bound["object"]["persistent_volume_claim"]["spec"]["volume_name"]


def bound_pods(cluster: Cluster) -> None:
    cluster.register(node("busy"))
    cluster.submit(pod("bound", "busy"))
    main = {"name": "main", "command": ["serve"], "env": [{"name": "GREETING", "value": "¡hola!"}]}
    cluster.run(pod("web", "busy", containers=[main], priority_class_name="web"))
    cluster.run(pod("second-attempt", "busy", restart_policy="OnFailure"))
    cluster.report("second-attempt", lost={})
    cluster.report("second-attempt", running={}, restart_count=2, message="restarted")
    for name, method in (("cancelling", "CancelPods"), ("deleting", "DeletePods")):
        cluster.run(pod(name, "busy"))
        cluster.call(method, targets={"pods": [{"name": name}]})
        cluster.expect(name, _is_evicted)


def finished_pods(cluster: Cluster) -> None:
    cluster.register(node("done"), node("gone"))
    for name, code in (("succeeded", 0), ("failed", 3)):
        cluster.run(pod(name, "done"))
        cluster.report(name, exited={"exit_code": code})
    cluster.submit(pod("refused", "done"), pod("cancelled", cpu="99"), pod("deleted", cpu="99"))
    cluster.report("refused", refused={"permanent": True}, message="no such program")
    cluster.call("CancelPods", targets={"pods": [{"name": "cancelled"}]})
    cluster.call("DeletePods", targets={"pods": [{"name": "deleted"}]})
    cluster.run(pod("lost", "gone", requeue="Never"))
    cluster.call("DeleteNode", name="gone", force=True)
    for name in ("failed", "refused", "cancelled", "lost"):
        cluster.expect(name, lambda status: status["phase"] == "Failed")


def evictions(cluster: Cluster) -> None:
    cluster.register(node("drained"), node("tainted"), node("contested", cpu="2"))
    for name in ("drained", "tainted"):
        cluster.run(pod(name, name))
    cluster.call("DrainNode", name="drained")
    taint = {"key": "leaving", "effect": "NoExecute"}
    cluster.call("UpdateNode", name="tainted", patch={"set_taints": [taint]})
    for name in ("victim", "preempted"):
        cluster.run(pod(name, "contested"))
    cluster.submit(pod("nominee", "contested", cpu="2", priority=10))
    cluster.expect("nominee", lambda status: status.get("nominated_node_name"))
    cluster.report("preempted", exited={"exit_code": 143, "signalled": True})
    for name in ("drained", "tainted", "victim"):
        cluster.expect(name, _is_evicted)


def tokens_and_receipts(cluster: Cluster) -> None:
    grants: dict[str, Json] = {
        "admin": {},
        "viewer": {},
        "agent": {"nodes": ["busy", "gpu-*"]},
        "submitter": {"namespaces": ["team"], "priority_classes": ["web"], "account": "nobody"},
    }
    secrets = {}
    for role, grant in grants.items():
        token = {"name": f"the-{role}", "role": f"ROLE_{role.upper()}"} | grant
        secrets[role] = cluster.call("CreateToken", token=token)["secret"]
    request = {"pods": [pod("", cpu="99") | {"metadata": _GENERATED}], "request_id": "again"}
    cluster.call("SubmitPods", secrets["submitter"], **request)
    cluster.remember("SubmitPods", secrets["submitter"], **request)
    cluster.remember("ListPods", secrets["viewer"])


def queues(cluster: Cluster) -> None:
    cluster.register(node("picky", **{HELD_RESOURCE: "1"}))
    main = {"name": "main", "resources": {"limits": {HELD_RESOURCE: "1"}}}
    cluster.submit(pod("active", containers=[main]), pod("backoff", "picky"))
    cluster.report("backoff", refused={}, message="not now")
    cluster.submit(pod("unschedulable", cpu="99"), pod("reranked", cpu="99"))
    cluster.call("UpdatePod", pod={"name": "reranked"}, priority=-5)
    for name in ("active", "backoff", "unschedulable"):
        cluster.expect(name, _waits_in(name))


def _is_evicted(status: Json) -> bool:
    return "eviction" in status["attempts"][-1] and "node_name" in status


def _waits_in(queue: str) -> Callable[[Json], bool]:
    return lambda status: status.get("queue") == f"SCHEDULING_QUEUE_{queue.upper()}"


_GENERATED = {"generate_name": "retried-", "namespace": "team", "annotations": {"note": "a\nb"}}

# Each act has a server, and so a term, of its own, with this node lease.
ACTS: list[tuple[str, list[Callable[[Cluster], None]]]] = [
    ("1s", [silent_node]),
    (
        "1h",
        [
            described_nodes,
            objects,
            claims,
            bound_pods,
            finished_pods,
            evictions,
            tokens_and_receipts,
            jobs,
            queues,
        ],
    ),
]
