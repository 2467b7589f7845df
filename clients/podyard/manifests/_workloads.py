"""Kubernetes' Job and its controllers of replicas, as Podyard's jobs."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.empty_pb2 import Empty

from podyard._internal.documents.errors import FieldError, quoted
from podyard._internal.documents.values import as_boolean, as_integer, as_list, as_mapping, as_text
from podyard._internal.kinds import KINDS, Manifest
from podyard.manifests._convert import converter
from podyard.manifests._losses import Losses
from podyard.manifests._meanings import complete
from podyard.v1.job_pb2 import Job, TaskGroup
from podyard.v1.objects_pb2 import Namespace, ReplicaSet, ReplicationController, StatefulSet
from podyard.v1.pod_pb2 import Pod

_T = TypeVar("_T")

# The object that lends each controller's selector.
LENDERS: dict[str, type[ReplicaSet | ReplicationController | StatefulSet]] = {
    "Deployment": ReplicaSet,
    "ReplicaSet": ReplicaSet,
    "ReplicationController": ReplicationController,
    "StatefulSet": StatefulSet,
}
BATCH_JOB = "KubernetesJob"  # its type in the schema, since Podyard has a Job of its own

_DEFAULT_BACKOFF_LIMIT = 6
_MOST_RETRIES = 1_000_000
_JOB_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
# Kubernetes' controllers put these on their pods, and a constraint may count on them.
_ABSENT_LABELS = (
    *_JOB_NAME_LABELS,
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "controller-uid",
    "statefulset.kubernetes.io/pod-name",
)


class _Spec:
    """A workload's spec. What is not taken from it remains, to be accounted for."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.rest: dict[str, Any] = {}
        if body.get("spec") is not None:
            self.rest.update(_at(as_mapping, body["spec"], "spec"))

    def take(self, key: str, read: Callable[[Any], _T]) -> _T | None:
        value = self.rest.pop(key, None)
        return None if value is None else _at(read, value, "spec", key)

    def count(self, key: str) -> int | None:
        return self.take(key, lambda value: as_integer(value, range(2**31)))

    def template(self, kind: str, losses: Losses) -> Pod | None:
        read = converter(Pod.DESCRIPTOR, "PodTemplateSpec", f"{kind} field spec.template.")
        pod = self.take("template", lambda value: Pod(**read(value, losses)))
        if pod is not None:
            complete(pod, {}, losses)
        return pod


def from_controller(kind: str, body: dict[str, Any], losses: Losses) -> list[Manifest]:
    """The object that lends its selector and, if it has a template, the job of its replicas."""
    spec, lender_type = _Spec(body), LENDERS[kind]
    replicas, pod = spec.count("replicas"), spec.template(kind, losses)
    stateful = pod is not None and kind == "StatefulSet"
    claims = spec.take("volumeClaimTemplates", as_list) if stateful else None
    if claims:
        raise FieldError(
            "Podyard does not create a claim for each replica; create the claims, and write a Job"
            " of podyard/v1 with one task for each that names it under persistentVolumeClaim",
            "spec",
            "volumeClaimTemplates",
        )
    in_order = stateful and _starts_in_order(spec)
    if body.get("spec") is not None:
        body = body | {"spec": spec.rest}
    lender = lender_type(**converter(lender_type.DESCRIPTOR, kind, f"{kind} field ")(body, losses))
    complete(lender, {}, losses)
    if pod is None:
        if replicas or kind == "Deployment":
            losses.add(f"a {kind} with no template creates no pods, and only lends its selector")
        return [lender]
    if isinstance(lender, ReplicationController):
        if not lender.spec.selector:
            lender.spec.selector.update(pod.metadata.labels)
    elif not lender.spec.HasField("selector"):
        lender.spec.selector.match_labels.update(pod.metadata.labels)
    if any(o.controller and o.kind == "Deployment" for o in lender.metadata.owner_references):
        losses.add(f"a {kind} that a Deployment owns creates no pods: apply the Deployment")
        return [lender]
    replicas = 1 if replicas is None else replicas
    if in_order and replicas > 1:
        losses.add("a StatefulSet's replicas start together: none waits for the one before it")
    pod.spec.restart_policy = pod.spec.restart_policy or "Always"
    del pod.metadata.owner_references[:]
    pod.metadata.owner_references.add(
        api_version=KINDS[lender_type.__name__].api_version,
        kind=lender_type.__name__,
        name=lender.metadata.name,
        controller=True,
    )
    _warn_of_absent_labels(pod, losses)
    job = Job(metadata=lender.metadata)
    job.spec.keep_running = True
    job.spec.tasks.append(TaskGroup(template=pod, count=replicas))
    return [lender, job]


def _starts_in_order(spec: _Spec) -> bool:
    return spec.take("podManagementPolicy", _one_of("OrderedReady", "Parallel")) != "Parallel"


def from_batch_job(body: dict[str, Any], losses: Losses) -> Job:
    spec, job = _Spec(body), Job()
    # A Namespace is the message that has metadata and nothing else.
    head = converter(Namespace.DESCRIPTOR, BATCH_JOB, "Job field ")(body | {"spec": None}, losses)
    job.metadata.CopyFrom(Namespace(**head).metadata)
    pod = spec.template("Job", losses)
    job.spec.held = bool(spec.take("suspend", as_boolean))
    # Every task has an index, so the two modes come to the same.
    spec.take("completionMode", _one_of("NonIndexed", "Indexed"))
    own_labels = spec.take("manualSelector", as_boolean)
    count = _size(job, spec, losses)
    job.spec.retries = min(_retries(spec, count, losses), _MOST_RETRIES)
    deadline = spec.take("activeDeadlineSeconds", lambda value: as_integer(value, range(1, 2**63)))
    others = converter(Empty.DESCRIPTOR, f"{BATCH_JOB}Spec", "Job field spec.")
    _at(lambda rest: others(rest, losses), spec.rest, "spec")
    if pod is None:
        raise FieldError("a Job of batch/v1 needs a template", "spec")
    if deadline:
        pod.spec.active_deadline_seconds = min(
            deadline, pod.spec.active_deadline_seconds or deadline
        )
        losses.add(
            "a Job's activeDeadlineSeconds limits each run of each task, and not the whole job:"
            " waiting does not count, and a task that times out is retried"
        )
    _settle_restarts(pod, losses)
    if job.metadata.name and not own_labels:
        for key in _JOB_NAME_LABELS:
            pod.metadata.labels.setdefault(key, job.metadata.name)
    _warn_of_absent_labels(pod, losses)
    job.spec.tasks.append(TaskGroup(template=pod, count=count))
    return job


def _size(job: Job, spec: _Spec, losses: Losses) -> int:
    """Sets the job's parallelism, and returns the number of its tasks."""
    completions, parallelism = spec.count("completions"), spec.count("parallelism")
    if completions == 0:
        raise FieldError("a job needs at least one task; use 1 or more", "spec", "completions")
    if parallelism == 0:
        job.spec.held = True
        losses.add("a Job with parallelism 0 is held; once released, it runs one task at a time")
    job.spec.parallelism = parallelism or 1
    if completions is None and job.spec.parallelism > 1:
        losses.add(
            "a Job with parallelism and no completions has that many tasks, and all of them must"
            " succeed; in Kubernetes one is enough"
        )
    return completions or job.spec.parallelism


def _retries(spec: _Spec, count: int, losses: Losses) -> int:
    overall, each = spec.count("backoffLimit"), spec.count("backoffLimitPerIndex")
    if each is not None:
        if overall is not None and overall < (each + 1) * count:
            losses.add(
                "ignored Job field spec.backoffLimit: Podyard counts failures by task, so only"
                " backoffLimitPerIndex holds"
            )
        return each
    if count > 1:
        losses.add(
            f"a Job's backoffLimit ({_DEFAULT_BACKOFF_LIMIT} by default) counts for each task, and"
            " not for the whole job: when one fails for good, the others still run"
        )
    return _DEFAULT_BACKOFF_LIMIT if overall is None else overall


def _settle_restarts(pod: Pod, losses: Losses) -> None:
    if pod.spec.restart_policy == "Always":
        problem = "a Job's tasks must be able to end; use Never, or a Deployment"
        raise FieldError(problem, "spec", "template", "spec", "restartPolicy")
    if pod.spec.restart_policy == "OnFailure":
        # An agent's restarts do not count as retries, so they would go on for ever.
        pod.spec.restart_policy = "Never"
        losses.add(
            "a Job's restartPolicy OnFailure is read as Never, so that backoffLimit holds: a task"
            " that fails runs again whole, perhaps on another node"
        )


def _warn_of_absent_labels(pod: Pod, losses: Losses) -> None:
    constraints = "".join(map(str, [pod.spec.affinity, *pod.spec.topology_spread_constraints]))
    for key in _ABSENT_LABELS:
        if f'"{key}"' in constraints and key not in pod.metadata.labels:
            losses.add(
                f"a constraint names the label {key}, which Podyard does not put on these pods;"
                " use a label of the template"
            )


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if (choice := as_text(value)) not in choices:
            raise FieldError(f"expected {' or '.join(choices)}, found {quoted(value)}")
        return choice

    return read


def _at(read: Callable[[Any], _T], value: Any, *path: str) -> _T:
    try:
        return read(value)
    except FieldError as error:
        raise error.under(*path) from None
