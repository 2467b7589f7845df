"""A job's failure rules as `--on-failure` takes them and `describe job` shows them."""

import re

from podyard._internal.enums import enum_names
from podyard.v1.job_pb2 import FailureRule
from podyard.v1.pod_pb2 import Cause
from podyard_cli.terminal import UsageFailure

_ACTIONS = ("Retry", "Ignore", "FailTask", "FailJob")
_CODES = re.compile(r"(not:)?([0-9]{1,9}(?:,[0-9]{1,9})*)")


def read_rule(text: str) -> FailureRule:
    """Read a rule such as "42,43=FailJob", "not:75=FailTask" or "Preempted,NodeLost=Retry"."""
    when, _, word = _folded(text).partition("=")
    action = next((each for each in _ACTIONS if _folded(each) == word), None)
    if not action:
        raise UsageFailure(
            f"--on-failure {text!r} names no action; "
            "end it with =Retry, =Ignore, =FailTask or =FailJob"
        )
    rule = FailureRule(action=action)
    causes = {_folded(name): number for number, name in enum_names(Cause.DESCRIPTOR).items()}
    if match := _CODES.fullmatch(when):
        codes = rule.except_exit_codes if match[1] else rule.exit_codes
        codes.extend(map(int, match[2].split(",")))
    elif all(name in causes for name in when.split(",")):
        rule.causes.extend(Cause.ValueType(causes[name]) for name in when.split(","))
    else:
        raise UsageFailure(
            f"--on-failure {text!r} names neither exit codes nor causes; "
            "start it like 42,43 or not:75 or TimedOut,NodeLost"
        )
    return rule


def rule_text(rule: FailureRule) -> str:
    """A rule in the form that `read_rule` reads."""
    names = enum_names(Cause.DESCRIPTOR)
    words = [names.get(cause, str(cause)) for cause in rule.causes]
    words += map(str, [*rule.exit_codes, *rule.except_exit_codes])
    return f"{'not:' if rule.except_exit_codes else ''}{','.join(words)}={rule.action}"


def _folded(text: str) -> str:
    """Lower case with no dash between letters, so that fail-job is FailJob."""
    return re.sub(r"(?<=[a-z])-(?=[a-z])", "", text.lower())
