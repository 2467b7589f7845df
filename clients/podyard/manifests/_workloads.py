"""Kubernetes' Job and its controllers of replicas, as Podyard's jobs."""

from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.empty_pb2 import Empty

from podyard._internal.documents.errors import FieldError, quoted
from podyard._internal.documents.values import as_boolean, as_integer, as_list, as_mapping, as_text
from podyard._internal.kinds import KINDS, Manifest
from podyard.manifests._convert import converter
from podyard.manifests._defaults import apply_defaults
from podyard.manifests._unsupported import ReadContext
from podyard.v1.job_pb2 import Job, TaskGroup
from podyard.v1.objects_pb2 import Namespace, ReplicaSet, ReplicationController, StatefulSet
from podyard.v1.pod_pb2 import Pod

_T = TypeVar("_T")

# For each controller, the kind of object that owns its pods and holds its selector.
OWNER_KINDS: dict[str, type[ReplicaSet | ReplicationController | StatefulSet]] = {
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
    """A workload's spec, from which fields are taken one by one.

    Invariants:
    - `rest` holds the fields not yet taken, which the caller must account for.
    - The manifest itself is never changed.
    """

    def __init__(self, body: dict[str, Any]) -> None:
        self.rest: dict[str, Any] = {}
        if body.get("spec") is not None:
            self.rest.update(_at(as_mapping, body["spec"], "spec"))

    def take(self, key: str, read: Callable[[Any], _T]) -> _T | None:
        """Remove a field and read its value. None if it is missing or null."""
        value = self.rest.pop(key, None)
        return None if value is None else _at(read, value, "spec", key)

    def count(self, key: str) -> int | None:
        return self.take(key, lambda value: as_integer(value, range(2**31)))

    def template(self, kind: str, context: ReadContext) -> Pod | None:
        read = converter(Pod.DESCRIPTOR, "PodTemplateSpec", f"{kind} field spec.template.")
        pod = self.take("template", lambda value: Pod(**read(value, context)))
        if pod is not None:
            apply_defaults(pod, {}, context)
        return pod


def from_controller(kind: str, body: dict[str, Any], context: ReadContext) -> list[Manifest]:
    """A controller as the owner that holds its selector and, with a template, its replicas' job."""
    spec = _Spec(body)
    owner_type = OWNER_KINDS[kind]
    replicas = spec.count("replicas")
    pod = spec.template(kind, context)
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
    owner = owner_type(**converter(owner_type.DESCRIPTOR, kind, f"{kind} field ")(body, context))
    apply_defaults(owner, {}, context)
    if pod is None:
        if replicas or kind == "Deployment":
            context.warn(f"a {kind} with no template creates no pods, and only lends its selector")
        return [owner]
    if isinstance(owner, ReplicationController):
        if not owner.spec.selector:
            owner.spec.selector.update(pod.metadata.labels)
    elif not owner.spec.HasField("selector"):
        owner.spec.selector.match_labels.update(pod.metadata.labels)
    if any(o.controller and o.kind == "Deployment" for o in owner.metadata.owner_references):
        context.warn(f"a {kind} that a Deployment owns creates no pods: apply the Deployment")
        return [owner]
    replicas = 1 if replicas is None else replicas
    if in_order and replicas > 1:
        context.warn("a StatefulSet's replicas start together: none waits for the one before it")
    pod.spec.restart_policy = pod.spec.restart_policy or "Always"
    del pod.metadata.owner_references[:]
    pod.metadata.owner_references.add(
        api_version=KINDS[owner_type.__name__].api_version,
        kind=owner_type.__name__,
        name=owner.metadata.name,
        controller=True,
    )
    _warn_of_absent_labels(pod, context)
    job = Job(metadata=owner.metadata)
    job.spec.keep_running = True
    job.spec.tasks.append(TaskGroup(template=pod, count=replicas))
    return [owner, job]


def _starts_in_order(spec: _Spec) -> bool:
    return spec.take("podManagementPolicy", _one_of("OrderedReady", "Parallel")) != "Parallel"


def from_batch_job(body: dict[str, Any], context: ReadContext) -> Job:
    """Kubernetes' Job as a job with one group of tasks."""
    spec = _Spec(body)
    job = Job()
    # A Namespace is the message that has metadata and nothing else.
    head = converter(Namespace.DESCRIPTOR, BATCH_JOB, "Job field ")(body | {"spec": None}, context)
    job.metadata.CopyFrom(Namespace(**head).metadata)
    pod = spec.template("Job", context)
    job.spec.held = bool(spec.take("suspend", as_boolean))
    # Every task has an index, so the two modes come to the same.
    spec.take("completionMode", _one_of("NonIndexed", "Indexed"))
    own_labels = spec.take("manualSelector", as_boolean)
    count = _size(job, spec, context)
    job.spec.retries = min(_retries(spec, count, context), _MOST_RETRIES)
    deadline = spec.take("activeDeadlineSeconds", lambda value: as_integer(value, range(1, 2**63)))
    others = converter(Empty.DESCRIPTOR, f"{BATCH_JOB}Spec", "Job field spec.")
    _at(lambda rest: others(rest, context), spec.rest, "spec")
    if pod is None:
        raise FieldError("a Job of batch/v1 needs a template", "spec")
    if deadline:
        pod.spec.active_deadline_seconds = min(
            deadline, pod.spec.active_deadline_seconds or deadline
        )
        context.warn(
            "a Job's activeDeadlineSeconds limits each run of each task, and not the whole job:"
            " waiting does not count, and a task that times out is retried"
        )
    _convert_restart_policy(pod, context)
    if job.metadata.name and not own_labels:
        for key in _JOB_NAME_LABELS:
            pod.metadata.labels.setdefault(key, job.metadata.name)
    _warn_of_absent_labels(pod, context)
    job.spec.tasks.append(TaskGroup(template=pod, count=count))
    return job


def _size(job: Job, spec: _Spec, context: ReadContext) -> int:
    """Sets the job's parallelism, and returns the number of its tasks."""
    completions = spec.count("completions")
    parallelism = spec.count("parallelism")
    if completions == 0:
        raise FieldError("a job needs at least one task; use 1 or more", "spec", "completions")
    if parallelism == 0:
        job.spec.held = True
        context.warn("a Job with parallelism 0 is held; once released, it runs one task at a time")
    job.spec.parallelism = parallelism or 1
    if completions is None and job.spec.parallelism > 1:
        context.warn(
            "a Job with parallelism and no completions has that many tasks, and all of them must"
            " succeed; in Kubernetes one is enough"
        )
    return completions or job.spec.parallelism


def _retries(spec: _Spec, count: int, context: ReadContext) -> int:
    """The retries of each task, from backoffLimitPerIndex or else backoffLimit."""
    overall = spec.count("backoffLimit")
    each = spec.count("backoffLimitPerIndex")
    if each is not None:
        if overall is not None and overall < (each + 1) * count:
            context.warn(
                "ignored Job field spec.backoffLimit: Podyard counts failures by task, so only"
                " backoffLimitPerIndex holds"
            )
        return each
    if count > 1:
        context.warn(
            f"a Job's backoffLimit ({_DEFAULT_BACKOFF_LIMIT} by default) counts for each task, and"
            " not for the whole job: when one fails for good, the others still run"
        )
    return _DEFAULT_BACKOFF_LIMIT if overall is None else overall


def _convert_restart_policy(pod: Pod, context: ReadContext) -> None:
    """Refuse the policy Always for a Job's tasks, and read OnFailure as Never."""
    if pod.spec.restart_policy == "Always":
        problem = "a Job's tasks must be able to end; use Never, or a Deployment"
        raise FieldError(problem, "spec", "template", "spec", "restartPolicy")
    if pod.spec.restart_policy == "OnFailure":
        # An agent's restarts do not count as retries, so they would go on for ever.
        pod.spec.restart_policy = "Never"
        context.warn(
            "a Job's restartPolicy OnFailure is read as Never, so that backoffLimit holds: a task"
            " that fails runs again whole, perhaps on another node"
        )


def _warn_of_absent_labels(pod: Pod, context: ReadContext) -> None:
    """Warn if a constraint names a label that only Kubernetes' controllers would add."""
    constraints = "".join(map(str, [pod.spec.affinity, *pod.spec.topology_spread_constraints]))
    for key in _ABSENT_LABELS:
        if f'"{key}"' in constraints and key not in pod.metadata.labels:
            context.warn(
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
    """Read a value, and put `path` before the path of an error."""
    try:
        return read(value)
    except FieldError as error:
        raise error.under(*path) from None
