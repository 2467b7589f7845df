"""Recorded decisions of kube-scheduler, beside Podyard's on the same input."""

import gzip
import json
import re

from podyard_service import explain_offline

# What follows the reasons in kube-scheduler's message is about its own internals.
_INTERNALS = re.compile(r"(?<=\.) (no new claims to deallocate|preemption:|not found$).*")


def lines(path):
    with gzip.open(path, "rt") as file:
        return list(file)


def replayed(path):
    """For each case: its id, Podyard's decision and the recorded one."""
    for case in map(json.loads, lines(path)):
        want = case["expect"]
        want["scores"] = _without_zeros(want.get("scores"))
        want["message"] = want["message"] and _INTERNALS.sub("", want["message"])
        found = explain_offline(case["objects"], case["pod"], case["config"])
        got = {field: getattr(found, field) for field in want}
        yield case["id"], got | {"scores": _without_zeros(found.scores)}, want


def _without_zeros(scores):
    """A plugin that skips itself and one that gives 0 decide alike."""
    return {node: {k: v for k, v in each.items() if v} for node, each in (scores or {}).items()}
