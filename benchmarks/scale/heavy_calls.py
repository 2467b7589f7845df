"""Calls that are legal, and as heavy as the stated limits allow.

Each scenario is a generator. It yields a name, and the requests that are then sent all at once.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf.message import Message

from benchmarks.scale.rig import Setup, template
from podyard import node
from podyard.v1 import job_service_pb2 as jobs
from podyard.v1 import node_service_pb2 as nodes
from podyard.v1 import pod_service_pb2 as pods
from podyard.v1.job_pb2 import Job
from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.object_service_pb2 import ApplyObjectsRequest
from podyard.v1.objects_pb2 import Object, Service, ServiceSpec
from podyard.v1.pod_pb2 import Pod

Scenario = Callable[[Setup], Iterator[tuple[str, Sequence[Message]]]]

_BATCH = 10_000
_TOO_LARGE = 999_000  # millicores


def _pod(name: str, millicores: int = 10, mib: int = 10, kib: int = 0, **spec: Any) -> Pod:
    message = Pod.FromString(template("heavy", millicores, mib, **spec))
    message.metadata.name = name
    if kib:
        message.spec.containers[0].env.add(name="DATA", value="x" * (kib * 1024))
    return message


def _unlike(prefix: str, count: int, millicores: int = 10, kib: int = 0) -> list[Pod]:
    first = _pod("", kib=kib)
    found = []
    for index in range(count):
        found.append(message := Pod())
        message.CopyFrom(first)
        message.metadata.name = f"{prefix}-{index}"
        requests = message.spec.containers[0].resources.requests
        requests["cpu"] = f"{millicores + index % 100}m"
        requests["memory"] = f"{10 + index // 100}Mi"
    return found


def _job(name: str, tasks: int, task: Pod, gang: bool = False) -> Job:
    message = Job()
    message.metadata.name = name
    message.spec.tasks.add(count=tasks, template=task)
    if gang:
        message.spec.gang.SetInParent()
    return message


def _all_pods() -> pods.PodTargets:
    targets = pods.PodTargets()
    targets.selector.match_labels["app"] = "heavy"
    return targets


def waiting_gangs(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    size = setup.of(_BATCH)
    gangs = [_job(f"g{n}", size, _pod("", _TOO_LARGE + n), gang=True) for n in range(20)]
    refs = [jobs.JobRef(name=each.metadata.name) for each in gangs]
    yield "20 unlike gangs of 10,000 that cannot fit", [jobs.SubmitJobsRequest(jobs=gangs)]
    joining = node("extra", cpu=1)
    yield "a node joins", [nodes.RegisterNodesRequest(nodes=[joining])]
    yield "demand", [pods.GetDemandRequest()]
    yield "each is explained", [jobs.ExplainJobRequest(job=each) for each in refs]
    yield "100 lists of 5,000 pods", [pods.ListPodsRequest(page_size=5000)] * 100
    yield "all are deleted", [jobs.DeleteJobRequest(job=each) for each in refs]


def running_gangs(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    for label, name, size, kib in (
        ("a gang of 5,000 with 100 KiB of environment", "wide", 5000, 100),
        ("a gang of 10,000 that fits", "long", _BATCH, 0),
    ):
        gang = _job(name, setup.of(size), _pod("", kib=kib), gang=True)
        yield label, [jobs.SubmitJobsRequest(jobs=[gang])]
        yield f"{label}, cancelled", [jobs.CancelJobRequest(job=jobs.JobRef(name=name))]


def affinities(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    own = {"labelSelector": {"matchLabels": {"app": "heavy"}}}
    spread = [
        own | {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"}
        for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
    ]
    apart = [own | {"topologyKey": "kubernetes.io/hostname"}]
    one_each = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    for label, size, task in (
        ("a gang of 2,000, spread twice", 2000, _pod("", topologySpreadConstraints=spread)),
        ("a gang of 5,000, one to a node", 5000, _pod("", affinity=one_each)),
    ):
        gang = _job(f"g{size}", setup.of(size), task, gang=True)
        yield label, [jobs.SubmitJobsRequest(jobs=[gang])]
        ref = jobs.JobRef(name=gang.metadata.name)
        yield f"{label}, cancelled", [jobs.CancelJobRequest(job=ref)]
    labelled = _unlike("l", setup.of(5000))
    for each in labelled:
        each.metadata.labels["own"] = each.metadata.name
    yield "5,000 pods with unlike labels", [pods.SubmitPodsRequest(pods=labelled)]
    picky = _pod("picky")
    affinity = picky.spec.affinity
    for number in range(100):
        avoided = affinity.pod_anti_affinity.preferred_during_scheduling_ignored_during_execution
        term = avoided.add(weight=1).pod_affinity_term
        term.topology_key = "kubernetes.io/hostname"
        liked = affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
        preference = liked.add(weight=1).preference
        for key in range(10):
            preference.match_expressions.add(key=f"k{number}-{key}", operator="Exists")
        for key in range(2):
            term.label_selector.match_expressions.add(
                key=f"k{number}-{key}", operator="DoesNotExist"
            )
    yield "a pod with the most conditions", [pods.SubmitPodsRequest(pods=[picky])]
    listing = pods.ListPodsRequest()
    values = [f"v{number}" for number in range(_BATCH)]
    listing.selector.match_expressions.add(key="own", operator="In", values=values)
    yield "20 lists by 10,000 values", [listing] * 20


def unlike_pods(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    count = setup.of(_BATCH)
    batch = _unlike("p", count)
    yield "a dry run of 10,000 unlike pods", [pods.SubmitPodsRequest(pods=batch, dry_run=True)]
    yield "10,000 unlike pods", [pods.SubmitPodsRequest(pods=batch)]
    large = _unlike("large", count, _TOO_LARGE, kib=3)
    yield "10,000 unlike pods in 32 MB that cannot fit", [pods.SubmitPodsRequest(pods=large)]
    named = pods.PodTargets(pods=[pods.PodRef(name=each.metadata.name) for each in batch])
    yield "10,000 pods are cancelled by name", [pods.CancelPodsRequest(targets=named)]
    yield "20,000 pods are deleted by selector", [pods.DeletePodsRequest(targets=_all_pods())]
    unnamed = _pod("")
    unnamed.metadata.generate_name = "one-"
    yield "1,000 submits at once", [pods.SubmitPodsRequest(pods=[unnamed] * 50)] * setup.of(1000)


def arrays(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    array, ref = _job("a", setup.of(100_000), _pod("")), jobs.JobRef(name="a")
    yield "an array of 100,000 that fits", [jobs.SubmitJobsRequest(jobs=[array])]
    yield "its usage", [jobs.GetUsageRequest()]
    yield "its priority", [jobs.UpdateJobRequest(job=ref, priority=-1)]
    yield "its deletion", [jobs.DeleteJobRequest(job=ref)]
    many = [_job(f"j{n}", 1, _pod("", _TOO_LARGE)) for n in range(setup.of(_BATCH))]
    yield "10,000 jobs", [jobs.SubmitJobsRequest(jobs=many)]
    last = jobs.JobRef(name=many[-1].metadata.name)
    yield "100 estimates", [jobs.GetJobRequest(job=last)] * 100


def cluster_changes(setup: Setup) -> Iterator[tuple[str, Sequence[Message]]]:
    count = setup.of(_BATCH)
    services = [
        Object(
            service=Service(
                metadata=ObjectMeta(name=name), spec=ServiceSpec(selector={"app": name})
            )
        )
        for name in (f"s{n}" for n in range(count))
    ]
    yield "10,000 objects", [ApplyObjectsRequest(objects=services)]
    joining = [node(f"new-{n}", cpu=1000, memory="1Ti", pods=_BATCH) for n in range(count)]
    yield "10,000 nodes", [nodes.RegisterNodesRequest(nodes=joining)]
    for name in ("new-0", "new-1"):
        array = _job(name, count, _pod("", nodeName=name))
        yield f"10,000 pods on the node {name}", [jobs.SubmitJobsRequest(jobs=[array])]
    yield "one is drained", [nodes.DrainNodeRequest(name="new-0")]
    yield "the other is deleted", [nodes.DeleteNodeRequest(name="new-1", force=True)]
