"""Turns one step's changes into its transaction and the messages that follow it."""

from collections.abc import Mapping

from podyard._internal import event_page_pb2
from podyard._internal.kinds import wrapped
from podyard.v1 import watch_service_pb2 as watch
from podyard.v1.job_service_pb2 import Usage
from podyard.v1.meta_pb2 import ObjectMeta
from podyard_service.engine.model.changes import Changes, ObjectChange
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.objects import Key
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.template import LARGE_TEMPLATE_BYTES
from podyard_service.engine.model.timestamps import seconds_of
from podyard_service.loop.agent_messages import MESSAGE_BYTES, AgentMessages
from podyard_service.loop.outlines import history_record
from podyard_service.loop.past_use_rows import past_use_key, past_use_row
from podyard_service.loop.rows import bare_template, encode_pod, to_row
from podyard_service.loop.wire_format import message_field
from podyard_storage.records import (
    Commit,
    EventPage,
    HistoryRow,
    JobRow,
    NodeRow,
    ObjectRow,
    OutputRow,
    Position,
    TemplateRow,
)

_MOST_SHARED_BYTES = 8 * 2**20  # of templates in one page
_EVENTS_FIELD = event_page_pb2.EventPage.EVENTS_FIELD_NUMBER
_POD_FIELD = watch.Event.POD_FIELD_NUMBER
_TYPE_FIELDS = {
    each: watch.Event(type=each).SerializeToString() for each in watch.EventType.values()
}


class Journal:
    """Gives each object that a step has changed the next revision, a row and one event.

    A row for each event would double the rows written, so events are stored in pages. A large
    template is stored once in a page, however many pods have it.

    Invariants:
    - A journal records one step, and neither writes to the database nor sends anything.
    - The commit's pages hold one event for each revision after `base`, in order.
    - Jobs' events come after all others.
    - Each recorded node, object, pod and job is stamped with its event's revision. That is the only
      change that the journal makes to the engine's records.
    """

    def __init__(self, base: Position, now: float, messages: AgentMessages) -> None:
        self._commit = Commit(base.term, base.revision, base.revision)
        self._now = now
        self._messages = messages
        self._earlier_labels: Mapping[Pod | Job, dict[str, str]] = {}
        self._page = event_page_pb2.EventPage()  # the open page, without its events
        self._events: list[bytes] = []  # the open page's events, each serialised as a field
        self._page_bytes = 0
        self._large_templates: set[int] = set()  # the ids of those that some event has had
        self._shared: dict[int, int] = {}  # by id: a template's index in the page
        self._shared_bytes = 0

    def record(self, changes: Changes) -> Commit:
        """Build the step's transaction, and add its Binds and Evicts to the `AgentMessages`.

        `StepRunner` commits the transaction next, and then sends the batch.
        """
        commit = self._commit
        commit.templates = [
            TemplateRow(each.id, each.data, each.parsed.owner, each.parsed.queue_name)
            for each in changes.new_templates.values()
        ]
        self._earlier_labels = changes.earlier_labels
        commit.scripts = list(changes.new_scripts.items())
        commit.deleted_scripts = changes.dropped_scripts
        commit.last_job_number = changes.last_job_number
        commit.deleted_templates = changes.dropped_templates
        for node, labels in changes.nodes.items():
            self._record_node(node, labels)
        for key, change in changes.objects.items():
            self._record_object(key, change)
        returned = {row.name for row in commit.nodes}
        commit.deleted_nodes = [name for name in commit.deleted_nodes if name not in returned]
        bound = set(changes.binds)
        for pod in changes.pods:
            self._record_pod(pod, pod in bound)
        for pod, attempt, offset, data in changes.output_tails:
            if not pod.removed:
                commit.outputs.append(OutputRow(pod.arrival, attempt, offset, data))
        for job in changes.jobs:  # after their pods, so that a job's end is its last event
            self._record_job(job)
        commit.history = [_history_row(job) for job in changes.finished_jobs if job.finished_at]
        returned = {row.key for row in commit.jobs}
        commit.deleted_jobs = [key for key in commit.deleted_jobs if key not in returned]
        for (day, queue, owner), seconds in changes.usages.items():
            data = Usage(resource_seconds=seconds).SerializeToString()
            commit.usages.append(ObjectRow(f"{day}/{queue}/{owner}", data, commit.revision))
        for user, ended in changes.past_uses.items():
            if ended:
                commit.usages.append(past_use_row(user, ended, commit.revision))
            else:
                commit.deleted_usages.append(past_use_key(user))
        self._close_page()
        for pod in changes.new_time_limits:
            self._messages.time_limit(pod)
        for evict in changes.evicts:
            self._messages.evict(evict, self._now)
        return commit

    def _record_node(self, node: Node, labels: dict[str, str]) -> None:
        """Record a node. `labels` are those that it had before the step."""
        commit = self._commit
        metadata = node.message.metadata
        stored = bool(metadata.revision)
        metadata.revision = commit.revision + 1
        data = node.message.SerializeToString()
        earlier = labels if labels != node.labels else None
        self._add_event(watch.Event.NODE_FIELD_NUMBER, data, stored, node.removed, earlier)
        if not node.removed:
            sources = node.sources
            row = NodeRow(
                node.name,
                data,
                sources.patch,
                commit.revision,
                sources.registered,
                sources.reported,
            )
            commit.nodes.append(row)
        elif stored:
            commit.deleted_nodes.append(node.name)

    def _record_object(self, key: Key, change: ObjectChange) -> None:
        """Record an object. One that was deleted and made again gets an event for each."""
        commit = self._commit
        before, after = change
        if before and after and before.metadata.uid != after.metadata.uid:
            self._record_object(key, ObjectChange(before, None))
            commit.deleted_objects.pop()
            before = None
        if not (message := after or before):
            return
        message.metadata.revision = commit.revision + 1
        data = wrapped(message).SerializeToString()
        earlier = None
        if before and before.metadata.labels != message.metadata.labels:
            earlier = before.metadata.labels
        self._add_event(watch.Event.OTHER_FIELD_NUMBER, data, bool(before), not after, earlier)
        if after:
            commit.objects.append(ObjectRow("/".join(key), data, commit.revision))
        else:
            commit.deleted_objects.append("/".join(key))

    def _record_job(self, job: Job) -> None:
        commit = self._commit
        message = job.message
        metadata = message.metadata
        stored = bool(metadata.revision)
        metadata.revision = commit.revision + 1
        data = message.SerializeToString()
        earlier = self._earlier_labels.get(job)
        self._add_event(watch.Event.JOB_FIELD_NUMBER, data, stored, job.removed, earlier)
        if not job.removed:
            row = JobRow(
                str(job),
                data,
                commit.revision,
                job.status.number,
                job.templates[0].parsed.owner,
                job.queue_name,
                job.status.phase,
                seconds_of(metadata.creation_timestamp),
            )
            commit.jobs.append(row)
        elif stored:
            commit.deleted_jobs.append(str(job))

    def _record_pod(self, pod: Pod, bound: bool) -> None:
        """Record a pod, and its Bind if this step has `bound` it and it still has its node."""
        commit = self._commit
        template = pod.template.data
        stored = bool(pod.revision)
        removed = pod.removed
        pod.revision = commit.revision + 1
        row = to_row(pod)
        shared = b""
        if len(template) > LARGE_TEMPLATE_BYTES:
            if row.template_id in self._large_templates:
                template, shared = bare_template(row.namespace), template
            self._large_templates.add(row.template_id)
        data = encode_pod(row, template)
        self._add_event(_POD_FIELD, data, stored, removed, self._earlier_labels.get(pod))
        if shared:
            self._refer_to_template(row.template_id, shared)
        if not removed:
            if stored:
                commit.changed_pods.append(row)
            else:
                commit.new_pods.append(row)
        elif stored:
            commit.deleted_pods.append(pod.arrival)
        if bound and pod.node:
            self._messages.bind(pod, data, shared)

    def _refer_to_template(self, id: int, data: bytes) -> None:
        """Note that the last event's pod lacks this template, and add that to the page once."""
        page = self._page
        if id not in self._shared:
            self._shared[id] = len(page.templates)
            self._shared_bytes += len(data)
            page.templates.append(data)
        page.template_of[len(self._events) - 1] = self._shared[id]

    def _add_event(
        self,
        field: int,
        data: bytes,
        stored: bool,
        gone: bool,
        earlier_labels: Mapping[str, str] | None,
    ) -> None:
        """Take the next revision for an event that has a serialised object in this field.

        `earlier_labels` are given if they have changed, so that a watcher sees the object leave
        its selector.
        """
        event = _TYPE_FIELDS[_type_of(stored, gone)] + message_field(field, data)
        if stored and earlier_labels is not None:
            event += watch.Event(previous=ObjectMeta(labels=earlier_labels)).SerializeToString()
        event = message_field(_EVENTS_FIELD, event)
        if self._page_bytes + len(event) > MESSAGE_BYTES or self._shared_bytes > _MOST_SHARED_BYTES:
            self._close_page()
        self._events.append(event)
        self._page_bytes += len(event)
        self._commit.revision += 1

    def _close_page(self) -> None:
        if count := len(self._events):
            last = self._commit.revision
            data = b"".join([*self._events, self._page.SerializeToString()])
            self._commit.events.append(EventPage(last - count + 1, last, self._now, data))
            self._page = event_page_pb2.EventPage()
            self._events.clear()
            self._shared.clear()
            self._page_bytes = self._shared_bytes = 0


def _history_row(job: Job) -> HistoryRow:
    return HistoryRow(
        job.status.number,
        job.namespace,
        job.message.metadata.owner,
        job.queue_name,
        job.status.phase,
        job.status.finish_time.ToMicroseconds() / 1e6,
        history_record(job.message).SerializeToString(),
    )


def _type_of(stored: bool, gone: bool) -> watch.EventType.ValueType:
    if gone:
        return watch.EVENT_TYPE_DELETED
    return watch.EVENT_TYPE_MODIFIED if stored else watch.EVENT_TYPE_ADDED
