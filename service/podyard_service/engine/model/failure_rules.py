"""A job's failure rules: their actions, and which rule an attempt matches."""

from collections.abc import Iterable
from enum import StrEnum

from podyard.v1 import job_pb2, pod_pb2
from podyard_service.engine.model.pod import Cause

# The ends of an attempt that are not the pod's doing, and by default use no retry.
INTERRUPTIONS = (
    pod_pb2.CAUSE_NODE_LOST,
    pod_pb2.CAUSE_PREEMPTED,
    pod_pb2.CAUSE_RECLAIMED,
    pod_pb2.CAUSE_TAINTED,
    pod_pb2.CAUSE_DRAINED,
)
FAILURES = (pod_pb2.CAUSE_FAILED, pod_pb2.CAUSE_TIMED_OUT, pod_pb2.CAUSE_REFUSED)
RULE_CAUSES = (*FAILURES, *INTERRUPTIONS)  # those that a rule may name


class RuleAction(StrEnum):
    """The values of `FailureRule.action`."""

    RETRY = "Retry"
    IGNORE = "Ignore"
    FAIL_TASK = "FailTask"
    FAIL_JOB = "FailJob"


def matching_action(
    rules: Iterable[job_pb2.FailureRule], cause: Cause, exit_code: int | None
) -> RuleAction | None:
    """The action of the first rule that matches an attempt which ended so."""
    for rule in rules:
        if rule.causes:
            matches = cause in rule.causes
        elif cause != pod_pb2.CAUSE_FAILED:
            matches = False  # the exit code of a pod that was stopped says nothing about its work
        elif rule.exit_codes:
            matches = exit_code in rule.exit_codes
        else:
            matches = exit_code not in rule.except_exit_codes
        if matches:
            return RuleAction(rule.action)
    return None
