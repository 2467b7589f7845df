"""What clients, watchers and pods saw during a run, and what the database held at its end."""

from dataclasses import dataclass, field
from typing import NamedTuple

from podyard._internal.kinds import unwrapped
from podyard.v1.watch_service_pb2 import EVENT_TYPE_DELETED

UNFINISHED = ("Pending", "Running")


class Mark(NamedTuple):
    """A line that a pod wrote. All append to one file, so the order needs no clock."""

    word: str  # "start", "alive" or "end"
    uid: str
    attempt: int
    node: str


@dataclass
class Record:
    acknowledged: dict = field(default_factory=dict)  # the uid of each submitted pod, by ticket
    jobs: dict = field(default_factory=dict)  # the same for jobs
    cancelled: set = field(default_factory=set)  # uids, once acknowledged
    deleted: set = field(default_factory=set)
    watched: dict = field(default_factory=dict)  # by watcher: its events since revision 0
    listed: list = field(default_factory=list)  # (revision, {uid: revision} of unfinished pods)
    marks: list = field(default_factory=list)
    surprises: list = field(default_factory=list)  # errors that no outage explains
    # Read from a server that was started after all others had been killed.
    history: list = field(default_factory=list)
    commit_ends: list = field(default_factory=list)  # the last revision of each commit
    pods: dict = field(default_factory=dict)  # by uid


def subject(event):
    """The pod, node, job or other object that an event is about."""
    if event.HasField("other"):
        return unwrapped(event.other)
    return getattr(event, event.WhichOneof("object"))


def revision(event):
    return subject(event).metadata.revision


def apply(event, pods):
    """Bring a dict of pods by uid up to date."""
    if event.type == EVENT_TYPE_DELETED:
        pods.pop(event.pod.metadata.uid, None)
    elif event.HasField("pod"):
        pods[event.pod.metadata.uid] = event.pod


def finished(pod):
    return pod.status.phase in ("Succeeded", "Failed")


def attempts(record):
    """The last committed state of each, by uid and number."""
    return {
        (event.pod.metadata.uid, attempt.number): attempt
        for event in record.history
        for attempt in event.pod.status.attempts
    }
