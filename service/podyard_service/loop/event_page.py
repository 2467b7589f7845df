"""A page of committed events, with the indexes by which watches find theirs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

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

_Labels = frozenset[tuple[str, str]]


class Scope(NamedTuple):
    """A kind of object, in one namespace or in none."""

    kind: str
    namespace: str


def subject_of(event: Event) -> Manifest:
    """The pod, node, job or other object that an event is about."""
    if event.HasField("pod"):
        return event.pod
    if event.HasField("job"):
        return event.job
    return unwrapped(event.other) if event.HasField("other") else event.node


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
        labels: Mapping[str, str] = self._subjects[index].metadata.labels
        return labels

    @cached_property
    def _subjects(self) -> list[Any]:
        """Each event's object. Reaching into a message is slow, so all indexes share this list."""
        return [subject_of(event) for event in self.events]

    @cached_property
    def scopes(self) -> dict[Scope, list[int]]:
        """The events of each scope."""
        found: defaultdict[tuple[type, str], list[int]] = defaultdict(list)
        for index, subject in enumerate(self._subjects):
            found[type(subject), subject.metadata.namespace].append(index)
        return {Scope(kind.__name__, namespace): each for (kind, namespace), each in found.items()}

    @cached_property
    def label_sets(self) -> list[dict[str, str]] | None:
        """The distinct labels of the events' objects, before and after; None if they are many."""
        distinct = {labels for scope in self.scopes for labels in self._by_labels[scope]}
        return None if len(distinct) > _FEW_LABEL_SETS else [dict(each) for each in distinct]

    @cached_property
    def _by_labels(self) -> dict[Scope, dict[_Labels, list[int]]]:
        """Each scope's events, under their objects' labels and those that these had before."""
        found: dict[Scope, dict[_Labels, list[int]]] = {}
        for scope, indexes in self.scopes.items():
            by_labels: defaultdict[_Labels, list[int]] = defaultdict(list)
            found[scope] = by_labels
            for index in indexes:
                by_labels[_frozen(self.labels(index))].append(index)
                if (event := self.events[index]).HasField("previous"):
                    by_labels[_frozen(event.previous.labels)].append(index)
        return found

    def by_value(self, scope: Scope, field: str) -> Mapping[str, list[int]]:
        """A scope's events, under each value that they have in a field."""
        if field == EVERY_EVENT:
            return {"": self.scopes[scope]}
        if (found := self._indexes.get((scope, field))) is None:
            found = self._indexes[scope, field] = {}
            if field == LABEL:
                for labels, indexes in self._by_labels[scope].items():
                    for key, value in labels:
                        found.setdefault(key, []).extend(indexes)
                        found.setdefault(f"{key}={value}", []).extend(indexes)
            else:
                for index, value in self._values(scope, field):
                    found.setdefault(value, []).append(index)
        return found

    def _values(self, scope: Scope, field: str) -> list[tuple[int, str]]:
        subjects, indexes = self._subjects, self.scopes[scope]
        if scope.kind == "Pod" and field == JOB:
            return [(i, subjects[i].status.job_name) for i in indexes]
        if scope.kind == "Pod" and field == NODE:  # a slice is quicker than protobuf's iterator
            return [(i, each.node_name) for i in indexes for each in subjects[i].status.attempts[:]]
        if field in (NAME, scope.kind.lower()):  # a job's own job, or a node's own node
            return [(i, subjects[i].metadata.name) for i in indexes]
        return []


def _frozen(labels: Mapping[str, str]) -> _Labels:
    return frozenset([(key, labels[key]) for key in labels])  # a protobuf map's `items` is slower
