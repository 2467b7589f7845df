"""A page of committed events, with the indexes by which watches find theirs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from podyard._internal.event_page_pb2 import EventPage as PageMessage
from podyard._internal.kinds import Manifest, unwrapped
from podyard.v1.pod_pb2 import Pod
from podyard.v1.watch_service_pb2 import Event
from podyard_storage.records import EventPage

# The fields by which events can be found. Each gives an event no value, one, or several.
EVERY_EVENT = "every"  # its only value is ""
NAME = "name"
JOB = "job"
NODE = "node"
LABEL = "label"  # its values are "KEY=VALUE", and "KEY" for any value

_FEW_LABEL_SETS = 16
_KINDS = {"pod": "Pod", "job": "Job", "node": "Node"}


class Scope(NamedTuple):
    """A kind of object, in one namespace or in none."""

    kind: str
    namespace: str


def subject_of(event: Event) -> Manifest:
    """The pod, node, job or other object that an event is about."""
    if event.HasField("other"):
        return unwrapped(event.other)
    if event.HasField("job"):
        return event.job
    return event.pod if event.HasField("pod") else event.node


class Page:
    """The events of consecutive revisions. It is parsed and indexed once, for all watchers.

    Events are named by their indexes. An index of a field is built only if some watch needs it.
    """

    def __init__(self, stored: EventPage) -> None:
        self.first = stored.first_revision
        self.last = stored.last_revision
        self.created_at = stored.created_at
        self.data = stored.data
        self._indexes: dict[tuple[Scope, str], dict[str, list[int]]] = {}

    @cached_property
    def _message(self) -> PageMessage:
        return PageMessage.FromString(self.data)

    @cached_property
    def events(self) -> Sequence[Event]:
        """The events as they are stored: a pod may lack its template, all but the namespace."""
        return self._message.events

    @property
    def is_whole(self) -> bool:
        """Whether no pod lacks its template, so that `data` can be sent as a WatchResponse."""
        return not self._message.templates

    @cached_property
    def _templates(self) -> dict[int, tuple[bytes, Pod]]:
        """What each event's pod lacks, as bytes and parsed."""
        parsed = [(data, Pod.FromString(data)) for data in self._message.templates]
        return {index: parsed[at] for index, at in self._message.template_of.items()}

    def missing_template(self, index: int) -> bytes:
        """What must be merged into an event's pod to make it whole, if anything."""
        return self._templates[index][0] if index in self._templates else b""

    def labels(self, index: int) -> Mapping[str, str]:
        if index in self._templates:
            return self._templates[index][1].metadata.labels
        return subject_of(self.events[index]).metadata.labels

    @cached_property
    def scopes(self) -> dict[Scope, list[int]]:
        """The events of each scope."""
        found: dict[tuple[str, str], list[int]] = {}
        for index, event in enumerate(self.events):
            field = event.WhichOneof("object") or "other"
            subject = unwrapped(event.other) if field == "other" else getattr(event, field)
            kind = _KINDS.get(field) or type(subject).__name__
            found.setdefault((kind, subject.metadata.namespace), []).append(index)
        return {Scope(*key): indexes for key, indexes in found.items()}

    @cached_property
    def label_sets(self) -> list[dict[str, str]] | None:
        """The distinct labels of the events' objects, before and after; None if they are many."""
        found: list[dict[str, str]] = []
        for index, event in enumerate(self.events):
            sets = [self.labels(index)]
            if event.HasField("previous"):
                sets.append(event.previous.labels)
            for labels in sets:
                if (plain := {key: labels[key] for key in labels}) not in found:
                    found.append(plain)
            if len(found) > _FEW_LABEL_SETS:
                return None
        return found

    def by_value(self, scope: Scope, field: str) -> Mapping[str, list[int]]:
        """A scope's events, under each value that they have in a field."""
        if field == EVERY_EVENT:
            return {"": self.scopes[scope]}
        if (found := self._indexes.get((scope, field))) is None:
            found = self._indexes[scope, field] = {}
            for index, value in self._values(scope, field):
                found.setdefault(value, []).append(index)
        return found

    def _values(self, scope: Scope, field: str) -> Iterable[tuple[int, str]]:
        events, indexes = self.events, self.scopes[scope]
        if field == LABEL:
            return self._label_values(indexes)
        if scope.kind == "Pod" and field == NAME:
            return ((i, events[i].pod.metadata.name) for i in indexes)
        if scope.kind == "Pod" and field == JOB:
            return ((i, events[i].pod.status.job_name) for i in indexes)
        if scope.kind == "Pod":
            return ((i, each.node_name) for i in indexes for each in events[i].pod.status.attempts)
        if field in (NAME, scope.kind.lower()):  # a job's own job, or a node's own node
            return ((i, subject_of(events[i]).metadata.name) for i in indexes)
        return ()

    def _label_values(self, indexes: list[int]) -> Iterator[tuple[int, str]]:
        """An event has its object's labels, and those that the object had before the change."""
        for index in indexes:
            event = self.events[index]
            sets = [self.labels(index)]
            if event.HasField("previous"):
                sets.append(event.previous.labels)
            for labels in sets:
                for key in labels:
                    yield index, key
                    yield index, f"{key}={labels[key]}"
