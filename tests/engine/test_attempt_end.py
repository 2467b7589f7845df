"""What follows the end of an attempt, as tables."""

import pytest

from podyard.v1.job_pb2 import FailureRule
from podyard.v1.pod_pb2 import Cause
from podyard_service.engine.lifecycle.attempt_end import (
    Action,
    FailurePolicy,
    Retry,
    after_attempt,
    job_retry,
)
from podyard_service.engine.model.pod import Attempt, Eviction
from tests.support.builders import job, node, pod


def cause(name):
    return Cause.Value(f"CAUSE_{name}")


# The attempt's cause, its eviction's cause, the pod's traits; then the action, and the cause shown.
OUTCOMES = """
SUCCEEDED     -             -                  RETRY     SUCCEEDED
FAILED        -             -                  RETRY     FAILED
FAILED        -             never              RETRY     FAILED
SUCCEEDED     PREEMPTED     -                  RETRY     SUCCEEDED
FAILED        TIMED_OUT     -                  RETRY     FAILED
SUCCEEDED     CANCELLED     -                  FINISH    SUCCEEDED
FAILED        DELETED       replica            FINISH    FAILED
CANCELLED     CANCELLED     -                  FINISH    CANCELLED
DELETED       DELETED       replica            FINISH    DELETED
NODE_LOST     CANCELLED     -                  FINISH    CANCELLED
REFUSED       DELETED       -                  FINISH    DELETED
TIMED_OUT     TIMED_OUT     -                  RETRY     TIMED_OUT
NODE_LOST     TIMED_OUT     never              RETRY     TIMED_OUT
REFUSED       -             -                  BACK_OFF  REFUSED
REFUSED       -             never              BACK_OFF  REFUSED
REFUSED       PREEMPTED     -                  BACK_OFF  REFUSED
REFUSED       -             for-good           RETRY     REFUSED
REFUSED       -             for-good,replica   RETRY     REFUSED
PREEMPTED     PREEMPTED     -                  REQUEUE   PREEMPTED
RECLAIMED     RECLAIMED     -                  REQUEUE   RECLAIMED
DRAINED       DRAINED       replica            REQUEUE   DRAINED
TAINTED       TAINTED       -                  REQUEUE   TAINTED
GANG_STOPPED  GANG_STOPPED  -                  REQUEUE   GANG_STOPPED
NODE_LOST     -             -                  REQUEUE   NODE_LOST
NODE_LOST     PREEMPTED     -                  REQUEUE   NODE_LOST
PREEMPTED     PREEMPTED     never              FINISH    PREEMPTED
NODE_LOST     -             never              FINISH    NODE_LOST
NODE_LOST     -             never,replica      RETRY     NODE_LOST
"""


def outcome(ended_by, evicted_by="-", traits="", repeats=1, rules=(), **fields):
    eviction = None if evicted_by == "-" else Eviction(cause(evicted_by), "told to stop", 0)
    attempt = Attempt(1, "n", 0, cause=cause(ended_by), eviction=eviction, **fields)
    return after_attempt(
        attempt,
        requeue="never" not in traits,
        replica="replica" in traits,
        refused_for_good="for-good" in traits,
        repeats=repeats,
        policy=FailurePolicy(rules, 3 if "capped" in traits else 0, "stopping" in traits),
    )


@pytest.mark.parametrize(
    "row", OUTCOMES.strip().splitlines(), ids=lambda row: " ".join(row.split())
)
def test_the_outcome_of_an_attempt(row):
    *given, action, shown = row.split()
    found = outcome(*given)
    assert (found.action, found.cause) == (Action[action], cause(shown))


@pytest.mark.parametrize(
    ("ended_by", "evicted_by", "reported", "message"),
    [
        ("FAILED", "-", "", "exit code 3"),
        ("FAILED", "CANCELLED", "out of memory", "out of memory"),
        ("PREEMPTED", "PREEMPTED", "killed", "told to stop"),
        ("NODE_LOST", "PREEMPTED", "the agent lost it", "the agent lost it"),
        ("NODE_LOST", "PREEMPTED", "", "told to stop"),
        ("NODE_LOST", "CANCELLED", "the agent lost it", "told to stop"),
        ("REFUSED", "-", "no disk", "node n refused it: no disk"),
    ],
)
def test_the_message_of_an_outcome(ended_by, evicted_by, reported, message):
    assert outcome(ended_by, evicted_by, message=reported, exit_code=3).message == message


RULES = [
    FailureRule(exit_codes=[42, 143], action="FailJob"),
    FailureRule(exit_codes=[42, 75], action="Ignore"),
    FailureRule(except_exit_codes=[1], action="FailTask"),
    FailureRule(causes=[cause("PREEMPTED")], action="Retry"),
    FailureRule(causes=map(cause, ["TIMED_OUT", "NODE_LOST", "TAINTED"]), action="Ignore"),
    FailureRule(causes=map(cause, ["REFUSED", "DRAINED"]), action="FailJob"),
]

# As above; then the exit code, how many attempts in a row ended so, and the action under RULES.
RULED = """
SUCCEEDED     -             -          0    1  RETRY
FAILED        -             -          42   1  FAIL_JOB
FAILED        -             -          75   1  BACK_OFF
FAILED        -             -          2    1  FINISH
FAILED        -             -          1    1  RETRY
FAILED        CANCELLED     -          75   1  FINISH
FAILED        -             stopping   42   1  RETRY
FAILED        TIMED_OUT     stopping   42   1  FAIL_JOB
GANG_STOPPED  GANG_STOPPED  stopping   143  1  REQUEUE
RECLAIMED     RECLAIMED     -          143  2  REQUEUE
PREEMPTED     PREEMPTED     stopping   143  1  RETRY
DRAINED       DRAINED       -          143  1  FAIL_JOB
TAINTED       TAINTED       never      143  1  REQUEUE
TIMED_OUT     TIMED_OUT     -          143  1  BACK_OFF
REFUSED       -             -          0    1  BACK_OFF
REFUSED       -             for-good   0    1  FAIL_JOB
NODE_LOST     -             capped     0    1  REQUEUE
NODE_LOST     -             capped     0    2  BACK_OFF
NODE_LOST     -             capped     0    3  FINISH
NODE_LOST     -             -          0    9  BACK_OFF
"""


@pytest.mark.parametrize("row", RULED.strip().splitlines(), ids=lambda row: " ".join(row.split()))
def test_the_outcome_under_failure_rules(row):
    *given, code, repeats, action = row.split()
    assert outcome(*given, int(repeats), RULES, exit_code=int(code)).action is Action[action]


GANG = {"gang": {}, "retries": 2}


@pytest.mark.parametrize(
    ("spec", "progress", "failures", "ran_for", "succeeded", "retry"),
    [
        ({}, {}, 0, 1, False, Retry(None, 0)),
        ({"retries": 2}, {}, 0, 1, True, Retry(None, 0)),
        ({"retries": 2}, {}, 0, 1, False, Retry(10, 1)),
        ({"retries": 2}, {}, 1, 1, False, Retry(20, 2)),
        ({"retries": 2}, {}, 2, 1, False, Retry(None, 2)),
        ({"retries": 2}, {"ending": "Cancelled"}, 0, 1, False, Retry(None, 0)),
        ({"retries": 99, "retry_backoff_seconds": 3}, {}, 50, 1, False, Retry(3 * 64, 51)),
        ({"retries": 2, "retry_backoff_seconds": 0}, {}, 1, 1, False, Retry(0, 2)),
        ({"keep_running": True}, {}, 3, 1, True, Retry(80, 4)),
        ({"keep_running": True}, {}, 3, 601, False, Retry(10, 1)),
        (GANG, {}, 0, 1, False, Retry(10, 1, failed_run=True)),
        (GANG, {"failed_runs": 1}, 0, 1, False, Retry(20, 1, failed_run=True)),
        (GANG, {"failed_runs": 2}, 0, 1, False, Retry(None, 0, failed_run=True)),
        (GANG, {"failed_runs": 2, "counted": True}, 0, 1, False, Retry(0, 0)),
        (GANG, {"restarting": True}, 0, 1, False, Retry(0, 0)),
        (GANG | {"gang": {"min_members": 1}}, {"failed_runs": 2}, 0, 1, False, Retry(10, 1)),
    ],
)
def test_a_jobs_retry(world, spec, progress, failures, ran_for, succeeded, retry):
    world.add(node("n"))
    world.start(job("j", 2, pod("", 1), **spec))
    subject, task = world.job("j"), world["j-0"]
    subject.progress.MergeFrom(type(subject.progress)(**progress))
    task.failures = failures
    before = subject.message.SerializeToString()
    assert job_retry(subject, task, succeeded, world.now + ran_for) == retry
    assert (subject.message.SerializeToString(), task.failures) == (before, failures)
