"""Each promise objects to a record that breaks it."""

import copy

import pytest

from podyard.v1.pod_pb2 import CAUSE_NODE_LOST, CAUSE_TIMED_OUT
from podyard.v1.watch_service_pb2 import EVENT_TYPE_ADDED, EVENT_TYPE_MODIFIED, Event
from tests.chaos.promises import PROMISES, broken
from tests.chaos.record import Mark, Record, subject
from tests.support.builders import job, node, pod, queue


def sound():
    """On a node with room for one, `a` is lost and runs again, and then `b` runs."""

    def state(uid, kind, phase, *causes):
        message = pod(uid, cpu=1, labels={"fate": "runs"}, at_most_once=True, queue="team")
        message.metadata.uid = message.metadata.annotations["ticket"] = uid
        message.status.phase, message.status.node_name = phase, "n"
        for number, cause in enumerate(causes, 1):
            message.status.attempts.add(number=number, node_name="n", cause=cause)
        return Event(type=kind, pod=message)

    history = [
        Event(type=EVENT_TYPE_ADDED, node=node("n", cpu=1)),
        state("a", EVENT_TYPE_ADDED, "Pending", 0),
        state("b", EVENT_TYPE_ADDED, "Pending", 0),
        state("a", EVENT_TYPE_MODIFIED, "Succeeded", CAUSE_NODE_LOST, 0),
        state("b", EVENT_TYPE_MODIFIED, "Succeeded", 0),
    ]
    for number, event in enumerate(history, 1):
        subject(event).metadata.revision = number
    marks = [("start", "a", 1), ("start", "a", 2), ("end", "a", 2), ("start", "b", 1)]
    return Record(
        acknowledged={"a": "a", "b": "b"},
        watched={"w": copy.deepcopy(history)},
        listed=[(3, {"a": 2, "b": 3})],
        marks=[Mark(*each, "n") for each in [*marks, ("end", "b", 1)]],
        history=history,
        commit_ends=[1, 2, 4, 5],
        pods={event.pod.metadata.uid: copy.deepcopy(event.pod) for event in history[3:]},
    )


def cancel_in_vain(record):
    record.cancelled.add("a")
    record.pods["a"].status.phase = "Running"


def submit_twice(record):
    for events in (record.history, record.watched["w"]):
        events[2].pod.metadata.annotations["ticket"] = "a"


def split_a_gang(record):
    gang = job("g", 2, gang={})
    gang.metadata.revision = 6
    record.history.append(Event(type=EVENT_TYPE_ADDED, job=gang))
    member = copy.deepcopy(record.history[2])
    member.type, member.pod.metadata.revision, member.pod.status.job_name = (
        EVENT_TYPE_MODIFIED,
        7,
        "g",
    )
    record.history.append(member)


def limit_the_parent_queue(record):
    for number, each in enumerate([queue("team", parent="lab"), queue("lab", limit=0)], 6):
        each.metadata.revision = number
        record.history.append(Event(type=EVENT_TYPE_ADDED, other={"queue": each}))


def time_out(record):
    for events in (record.history, record.watched["w"]):
        events[4].pod.status.attempts[0].eviction.cause = CAUSE_TIMED_OUT


BREACHES = [
    ("no_queue_passes_its_limit", limit_the_parent_queue),
    ("no_time_limit_ends_early", time_out),
    ("every_job_runs_each_task_to_its_end", lambda r: r.jobs.update(lost="lost")),
    ("no_gang_is_partly_bound", split_a_gang),
    ("no_acknowledged_pod_is_lost", lambda r: r.pods.pop("a")),
    ("no_retry_submits_twice", submit_twice),
    ("acknowledged_cancels_and_deletes_hold", lambda r: r.deleted.add("a")),
    ("acknowledged_cancels_and_deletes_hold", cancel_in_vain),
    ("no_attempt_starts_twice", lambda r: r.marks.append(Mark("start", "b", 1, "n"))),
    ("only_committed_attempts_start", lambda r: r.marks.append(Mark("start", "b", 2, "n"))),
    ("at_most_once_pods_never_overlap", lambda r: r.marks.append(Mark("alive", "a", 1, "n"))),
    ("no_node_is_overcommitted", lambda r: r.commit_ends.append(3)),
    ("no_node_is_overcommitted", lambda r: r.marks.append(Mark("alive", "a", 2, "n"))),
    ("watches_are_ordered_and_gapless", lambda r: r.watched["w"].pop(2)),
    ("watches_are_ordered_and_gapless", lambda r: r.watched["w"].append(r.history[-1])),
    ("watches_are_ordered_and_gapless", lambda r: r.watched["w"].reverse()),
    ("watches_show_only_what_is_committed", lambda r: r.watched["w"][1].pod.ClearField("status")),
    ("lists_agree_with_watches", lambda r: r.listed.append((4, {"a": 2, "b": 3}))),
    ("every_feasible_pod_is_placed", lambda r: r.pods["b"].ClearField("status")),
    ("every_feasible_pod_is_placed", lambda r: r.marks.pop()),
    ("nothing_fails_unexplained", lambda r: r.surprises.append("an agent has exited")),
]


def test_a_sound_record_keeps_every_promise():
    assert broken(sound()) == {}


@pytest.mark.parametrize(("name", "spoil"), BREACHES)
def test_a_breach_is_found_by_its_promise_alone(name, spoil):
    record = sound()
    spoil(record)
    assert list(broken(record)) == [name]


def test_every_promise_has_a_breach_here():
    assert {name for name, _ in BREACHES} == {each.__name__ for each in PROMISES}
