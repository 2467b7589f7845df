"""Converts a pod between its three forms: the engine's record, a stored row and a message."""

import sys
from functools import lru_cache

from podyard.v1 import pod_pb2
from podyard.v1.meta_pb2 import ObjectMeta
from podyard_service.engine.loading.stored import References
from podyard_service.engine.model.pod import Attempt, Eviction, Phase, Pod, SubQueue
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.model.timestamps import seconds_of, set_time
from podyard_service.loop.wire_format import message_field, split_first_field
from podyard_storage.records import PodRow

# kubectl copies a whole manifest into this annotation, environment values included.
MANIFEST_COPY = "kubectl.kubernetes.io/last-applied-configuration"
SUB_QUEUE_NUMBERS: dict[str, pod_pb2.SchedulingQueue.ValueType] = {
    SubQueue.ACTIVE: pod_pb2.SCHEDULING_QUEUE_ACTIVE,
    SubQueue.BACKOFF: pod_pb2.SCHEDULING_QUEUE_BACKOFF,
    SubQueue.UNSCHEDULABLE: pod_pb2.SCHEDULING_QUEUE_UNSCHEDULABLE,
}

_METADATA_FIELD = pod_pb2.Pod.METADATA_FIELD_NUMBER
_STATUS_FIELD = pod_pb2.Pod.STATUS_FIELD_NUMBER
# Pods that are recorded one after another mostly have the same template.
_split_template = lru_cache(maxsize=8)(split_first_field)
# Drivers bind exact strings fastest, and an enum's `value` is a slow property.
_TEXT: dict[str, str] = {each: each.value for each in (*Phase, *SubQueue, *Reason)}
_PHASES = {each.value: each for each in Phase}
_SUB_QUEUES: dict[str | None, SubQueue] = {each.value: each for each in SubQueue}


def to_row(pod: Pod) -> PodRow:
    """The row that stores a pod. `fill_pod` makes the pod's message from it."""
    status_reason = pod.status_reason
    shape = pod.shape
    attempts = pod.attempts
    return PodRow(
        pod.arrival,
        pod.uid,
        shape.namespace,
        pod.name,
        pod.template.id,
        shape.priority,
        _TEXT[pod.phase],
        _TEXT[pod.sub_queue] if pod.sub_queue else None,
        pod.tries,
        pod.backoff_until,
        _TEXT[status_reason.reason],
        status_reason.message,
        ",".join(status_reason.rejected_by),
        attempts[-1].node_name if attempts and not pod.sub_queue else None,
        pod.created_at,
        _encode_status(pod) if attempts or _has_extra_status(pod) else b"",
        pod.revision,
        pod.nominated.name if pod.nominated else None,
        pod.job_name or None,
    )


def from_row(row: PodRow, references: References) -> Pod:
    """The engine's record of a stored pod."""
    status = pod_pb2.PodStatus.FromString(row.attempts) if row.attempts else None
    template = references.templates[row.template_id]
    job = references.job(row.namespace, row.job_name, row.arrival) if row.job_name else None
    preempts = not (status and status.preemption_policy)
    time_limit = status.time_limit_seconds if status else 0
    shape = references.shape(template, row.priority, preempts, time_limit, job)
    pod = Pod(row.arrival, row.uid, row.name, template, shape, row.created_at)
    pod.phase = _PHASES[row.phase]
    pod.sub_queue = _SUB_QUEUES.get(row.queue)
    pod.tries = row.tries
    pod.backoff_until = row.backoff_until
    pod.revision = row.revision
    pod.status_reason = _status_reason(row.reason, row.message, row.rejected_by)
    if row.job_name:
        pod.job_name = sys.intern(row.job_name)
    if status:
        pod.attempts = tuple(map(_decode_attempt, status.attempts))
        pod.victims = tuple(status.victims)
        pod.index = status.task_index
        pod.failures = status.failures
        if status.HasField("finish_time"):
            pod.finished_at = seconds_of(status.finish_time)
    return pod


def fill_pod(message: pod_pb2.Pod, row: PodRow, template: bytes) -> None:
    """Write the whole pod into an empty message."""
    message.MergeFromString(template)
    _fill_from_row(message.metadata, message.status, row)


def encode_pod(row: PodRow, template: bytes) -> bytes:
    """The message of `fill_pod`, serialised. The template's bytes are copied, and not parsed."""
    metadata, status = ObjectMeta(), pod_pb2.PodStatus()
    _fill_from_row(metadata, status, row)
    shared_metadata, spec = _split_template(template)
    return (
        message_field(_METADATA_FIELD, shared_metadata + metadata.SerializeToString())
        + spec
        + message_field(_STATUS_FIELD, status.SerializeToString())
    )


def bare_template(namespace: str) -> bytes:
    """What an event has in place of a large template: the namespace, by which watches find it."""
    return pod_pb2.Pod(metadata=ObjectMeta(namespace=namespace)).SerializeToString()


def _fill_from_row(metadata: ObjectMeta, status: pod_pb2.PodStatus, row: PodRow) -> None:
    metadata.name = row.name
    metadata.uid = row.uid
    metadata.revision = row.revision
    set_time(metadata.creation_timestamp, row.created_at)
    status.phase = row.phase
    status.priority = row.priority
    status.arrival = row.arrival
    status.tries = row.tries
    if row.attempts:
        status.MergeFromString(row.attempts)
    if row.job_name:
        status.job_name = row.job_name
    if row.reason:
        status.reason = row.reason
        status.message = row.message
    if row.queue:
        status.queue = SUB_QUEUE_NUMBERS[row.queue]
        if row.rejected_by:
            status.rejected_by.extend(row.rejected_by.split(","))
        if row.nominated_node:
            status.nominated_node_name = row.nominated_node
        if row.backoff_until is not None:
            set_time(status.backoff_until, row.backoff_until)
    elif row.node_name:
        status.node_name = row.node_name
        attempt = status.attempts[-1]
        if attempt.HasField("start_time"):
            status.start_time.CopyFrom(attempt.start_time)
        if attempt.HasField("eviction") and not attempt.cause:
            metadata.deletion_timestamp.CopyFrom(attempt.eviction.deadline)


def fill_eviction(message: pod_pb2.Eviction, eviction: Eviction) -> None:
    message.cause = eviction.cause
    message.message = eviction.message
    message.preemptor = eviction.preemptor
    set_time(message.deadline, eviction.deadline)


@lru_cache(maxsize=4096)
def _status_reason(reason: str, message: str, rejected_by: str) -> StatusReason:
    """A stored status reason, as one object for all the pods that have it."""
    return StatusReason(
        Reason(reason), message, tuple(rejected_by.split(",")) if rejected_by else ()
    )


def _has_extra_status(pod: Pod) -> bool:
    """Whether a pod with no attempts has anything for `_encode_status` to store."""
    shape = pod.shape
    return bool(
        pod.victims or pod.finished_at or pod.index or shape.max_duration or not shape.preempts
    )


def _encode_status(pod: Pod) -> bytes:
    """A PodStatus that holds what has no column, above all the attempts."""
    status = pod_pb2.PodStatus()
    if pod.victims:
        status.victims.extend(pod.victims)
    if pod.job_name:
        status.task_index = pod.index
        status.failures = pod.failures
    if pod.shape.max_duration:
        status.time_limit_seconds = pod.shape.scheduling_class.time_limit
    if pod.finished_at:
        set_time(status.finish_time, pod.finished_at)
    if not pod.shape.preempts:
        status.preemption_policy = "Never"
    for attempt in pod.attempts:
        message = status.attempts.add()
        message.number = attempt.number
        message.node_name = attempt.node_name
        set_time(message.bind_time, attempt.bound_at)
        if attempt.started_at is not None:
            set_time(message.start_time, attempt.started_at)
        if attempt.ended_at is not None:
            set_time(message.end_time, attempt.ended_at)
            message.cause = attempt.cause
        if attempt.exit_code is not None:
            message.exit_code = attempt.exit_code
        if attempt.message or attempt.restarts:
            message.message = attempt.message
            message.restart_count = attempt.restarts
        if attempt.devices:
            message.devices.extend(attempt.devices)
        if attempt.usage is not None:
            message.usage.MergeFromString(attempt.usage)
        if attempt.results:
            message.results.update(attempt.results)
        if attempt.eviction:
            fill_eviction(message.eviction, attempt.eviction)
    return status.SerializeToString()


def _decode_attempt(message: pod_pb2.Attempt) -> Attempt:
    has = message.HasField
    return Attempt(
        message.number,
        sys.intern(message.node_name),
        seconds_of(message.bind_time),
        seconds_of(message.start_time) if has("start_time") else None,
        seconds_of(message.end_time) if has("end_time") else None,
        message.cause,
        message.exit_code if has("exit_code") else None,
        message.message,
        message.restart_count,
        _eviction(message.eviction) if has("eviction") else None,
        tuple(message.devices),
        message.usage.SerializeToString() if has("usage") else None,
        dict(message.results) if message.results else None,
    )


def _eviction(message: pod_pb2.Eviction) -> Eviction:
    return Eviction(message.cause, message.message, seconds_of(message.deadline), message.preemptor)
