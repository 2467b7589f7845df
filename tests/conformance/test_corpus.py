"""Decisions recorded from kube-scheduler 1.34.3. docs/conformance.md describes the cases."""

import gzip
import json
import re
from pathlib import Path

import pytest

from podyard_service import explain_offline

TOPICS = sorted((Path(__file__).parent / "corpus").glob("*.jsonl.gz"))
# What follows the reasons in kube-scheduler's message is about its own internals.
INTERNALS = re.compile(r"(?<=\.) (no new claims to deallocate|preemption:|not found$).*")


def without_zeros(scores):
    """A plugin that skips itself and one that gives 0 decide alike."""
    return {node: {k: v for k, v in each.items() if v} for node, each in (scores or {}).items()}


def test_the_whole_corpus_is_there():
    assert len(TOPICS) == 12


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("topic", TOPICS, ids=lambda path: path.name.split(".")[0])
def test_every_decision_is_kube_schedulers(topic):
    with gzip.open(topic, "rt") as lines:
        cases = [json.loads(line) for line in lines]
    assert cases
    for case in cases:
        want = case["expect"]
        want["scores"] = without_zeros(want.get("scores"))
        want["message"] = want["message"] and INTERNALS.sub("", want["message"])
        found = explain_offline(case["objects"], case["pod"], case["config"])
        got = {field: getattr(found, field) for field in want}
        assert got | {"scores": without_zeros(found.scores)} == want, case["id"]
